"""From the text of labels to classes."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from mimljax.bags import NOVEL, Bags, checks, words
from mimljax.bags.known import ruled_out_names
from mimljax.bags.labels import Labels, is_missing
from mimljax.bags.screening import renamed
from mimljax.bags.words import as_flag, plain_label, says_missing, spelling_key
from mimljax.io.cells import as_text
from mimljax.io.common import DataError, Options, notice, option

_OTHER_SEPARATORS = (",", "|", ";", "/", "+", "\n")
_NUMBER_LIST = re.compile(r"\[[-0-9.,\s]*\]")


def natural_order(name: str) -> list[Any]:
    """A sort key that puts bag2 before bag10."""
    parts = enumerate(re.split(r"([0-9]+)", name))
    return [[(len(part), part) if index % 2 else part for index, part in parts], name]


def is_list(cell: Any) -> bool:
    return isinstance(cell, list | tuple | set | frozenset | np.ndarray)


def as_list(cell: Any) -> list[Any] | None:
    """The items of a list, or of a list of numbers that was written as text."""
    if isinstance(cell, str) and _NUMBER_LIST.fullmatch(cell.strip()):
        return re.findall(r"[-0-9.]+", cell)
    if is_list(cell):
        return ["?" if is_missing(item) else item for item in cell]
    return None


def split_labels(cell: Any, separator: str) -> tuple[str, ...]:
    parts = as_list(cell)
    if parts is None:
        parts = as_text(cell).replace("\uff1b", ";").split(separator)  # A full-width semicolon.
    return tuple(sorted({plain_label(as_text(part)) for part in parts} - {""}))


def is_negative(name: str) -> bool:
    """Whether a label means no class in the classic formats, as 0, -1 and "negative" do."""
    return as_flag(name) is False and (len(name) > 1 or name == "0")


def _is_joined(name: str, known: Collection[str]) -> bool:
    """Whether the name is in brackets, or is other classes with some mark between them."""
    if re.fullmatch(r"""[\[{(]\s*(['"].*['"]|[0-9, ]*)\s*[\]})]|c\(".*""", name):
        return True
    for separator in (*_OTHER_SEPARATORS, None):
        parts = [spelling_key(part) for part in name.split(separator)]
        known_parts = sum(part in known for part in parts)
        needed = 1 if separator in (",", "|") else len(parts)
        if len(parts) > 1 and known_parts >= needed:
            return True
    # Numbers with spaces between them are a list, and so are letters with a bare comma. Within
    # one name, a comma has a space after it or digits around it: "Warbler, Hermit" or "2,4-D".
    return bool(re.search(r"^[0-9]+(\s+[0-9]+)+$|[^\W\d],[^\W\d]", name))


def refuse_other_separators(names: Iterable[str], source: str, options: Options) -> None:
    """Refuse a list of labels with the wrong separator, which would become a class of its own."""
    known = {spelling_key(name): words.tidied(name) for name in sorted(names)}
    for name in known.values():
        if _is_joined(name, known):
            raise DataError(
                f"{source}: the label {name!r} looks like a list. Join a bag's labels with "
                f"{options.label_separator!r} and no brackets, or set {option('label_separator')}. "
                f"If it is one class, set {option('verbatim_labels')}."
            )
    # "Warbler, Hermit" may be one name or two, and nothing in the file tells which.
    doubtful = [name for name in known.values() if re.search(r"[,|\n]", name)]
    if doubtful:
        notice(
            f"{source}: reading each of {checks.some_of(doubtful)} as one class. "
            f"If they are lists, set {option('label_separator')}."
        )


def spellings(uses: Iterable[tuple[str, int]], source: str, verbatim: set[str]) -> dict[str, str]:
    """Each name's class: the most common of the names that differ only in how they are typed."""
    counts: Counter[str] = Counter()
    for name, times in uses:
        counts[name] += times

    def preference(name: str) -> tuple[bool, int, int, str]:
        return name != words.tidied(name), -counts[name], len(name), name

    variants: dict[str, list[str]] = {}
    for name in sorted(counts.keys() - verbatim, key=preference):
        variants.setdefault(spelling_key(name), []).append(name)
    merged = [f"{checks.some_of(rest)} as {first!r}" for first, *rest in variants.values() if rest]
    if merged:
        notice(
            f"{source}: some labels differ only in case, spacing or punctuation. Reading "
            f"{'; '.join(merged[:10])}. To keep them apart, set {option('verbatim_labels')}."
        )
    chosen = {name: group[0] for group in variants.values() for name in group}
    odd = {
        name for name in chosen.values() if words.says_nothing(name) or says_missing(name.lower())
    }
    if odd:
        notice(
            f"{source}: reading {checks.some_of(sorted(odd))} as a class. If it means no labels, "
            f"set {option('negative_label')} to it; if it means unknown, {option('missing')}."
        )
    return {name: chosen.get(name, name) for name in counts}


def _marked_instances(marks: np.ndarray, name: str) -> np.ndarray:
    """Instance labels for data with one class: a yes becomes `name`, and a no becomes novel."""
    flags = {mark: as_flag(mark) for mark in set(marks) - {None, name}}
    meaning = {mark: name if flag else NOVEL for mark, flag in flags.items() if flag is not None}
    return np.array([meaning.get(mark, mark) for mark in marks], object)


def _respelled(
    instance_labels: np.ndarray | None, classes: Sequence[str], missing: Collection[str]
) -> np.ndarray | None:
    if instance_labels is None:
        return None
    return true_names([name or "" for name in instance_labels], classes, missing)


def labelled(bags: Bags, labels: Labels | None, missing: Collection[str]) -> Bags:
    """The bags with these labels, and their instances' labels in the classes' spelling."""
    matrix, unknown, classes = labels or (None, None, ())
    truth = _respelled(bags.truth, classes, missing)
    known = _respelled(bags.known, classes, missing)
    if len(classes) == 1 and known is not None:
        known = _marked_instances(known, classes[0])
    if len(classes) == 1 and truth is not None and as_flag(classes[0]) is None:
        is_flagged = all(as_flag(name) is not None for name in set(truth) - {None})
        if is_flagged:
            truth = _marked_instances(truth, classes[0])
    return dataclasses.replace(
        bags, labels=matrix, unknown=unknown, class_names=classes, truth=truth, known=known
    )


def negatives_as_novel(bags: Bags, negative: str) -> Bags:
    """Relabel as novel the instances that have the `negative` label, unless it is a class."""
    keys = {spelling_key(negative)} - set(map(spelling_key, bags.class_names))
    return renamed(bags, lambda name: NOVEL if spelling_key(name) in keys else name)


def true_names(texts: Any, classes: Sequence[str], missing: Collection[str]) -> np.ndarray:
    """Instance labels in the classes' own spelling, with None where they are unknown."""
    spelling: dict[str, str | None] = {"": None, NOVEL: NOVEL}
    spelling |= {spelling_key(name): name for name in (*ruled_out_names(tuple(classes)), *classes)}
    found = set(texts)
    name_of = {text: spelling.get(spelling_key(text), plain_label(text)) for text in found}
    if classes:  # Until the classes are known, a word such as NA could be one of them.
        unknown = {text for text in found if says_missing(text, missing)} | words.undecided(found)
        name_of |= {text: None for text in unknown if spelling_key(text) not in spelling}
    name_of |= {name: name for name in classes}
    return np.array([name_of[text] for text in texts], object)
