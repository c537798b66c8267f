"""From the text of labels to classes."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from mimljax.bags import NOVEL, Bags, checks
from mimljax.bags.known import ruled_out_names
from mimljax.bags.labels import Labels, sets_to_matrix
from mimljax.bags.screening import in_classes, renamed
from mimljax.io.cells import EXCEL_ERROR, as_flag, as_text
from mimljax.io.common import DataError, Options, notice, option

_OTHER_SEPARATORS = (",", "|", ";", "/", "+", "\n")
# What people, SQL, R and spreadsheets in other languages write in place of a label.
_NO_LABEL = re.compile(r"none|n/?a|nan|null|nocall|[-?.]+|\\n|[a-z]+\(0\)|#[a-z]+[!?]?|\[not .*\]")
_UNKNOWN_WORDS = ("na", "n/a", "#n/a", "nan", "null", "?")
# As R, pandas, spreadsheets and ARFF write a missing value. "Na" is more likely sodium.
_UNKNOWN_CELL = re.compile(r"NA|na|<NA>|#?N/A|n/a|NaN|nan|NAN|NULL|null|\?")
_NUMBER_LIST = re.compile(r"\[[-0-9.,\s]*\]")
_WRITTEN_AS_FLOAT = re.compile(r"[+-]?(0|[1-9][0-9]{0,8})(\.0*|(\.[0-9]*)?[eE]\+0[0-9])?")


def plain_label(text: str) -> str:
    """A column of numbered classes is often saved as floats: 1.0 and 1.0e+00 are the class 1."""
    number = text.replace("\u2212", "-")
    is_whole = _WRITTEN_AS_FLOAT.fullmatch(number) and float(number).is_integer()
    return str(int(float(number))) if is_whole else text


def says_unknown(text: str) -> bool:
    return bool(_UNKNOWN_CELL.fullmatch(text) or EXCEL_ERROR.fullmatch(text))


def spelling_key(name: str) -> str:
    return "".join(plain_label(name).casefold().split())


def natural_order(name: str) -> list[Any]:
    """Sorts bag2 before bag10."""
    parts = enumerate(re.split(r"([0-9]+)", name))
    return [[(len(part), part) if index % 2 else part for index, part in parts], name]


def is_list(cell: Any) -> bool:
    return isinstance(cell, list | tuple | set | frozenset | np.ndarray)


def as_list(cell: Any) -> list[Any] | None:
    """The items of a list, or of a list of numbers that was written as text."""
    if isinstance(cell, str) and _NUMBER_LIST.fullmatch(cell.strip()):
        return re.findall(r"[-0-9.]+", cell)
    return list(cell) if is_list(cell) else None


def split_labels(cell: Any, separator: str) -> tuple[str, ...]:
    parts = as_text(cell).split(separator) if (items := as_list(cell)) is None else items
    return tuple(sorted({plain_label(as_text(part)) for part in parts} - {""}))


def is_negative(name: str) -> bool:
    """In the classic formats 0, -1 and "negative" mean no class."""
    return as_flag(name) is False and (len(name) > 1 or name == "0")


def _may_be_list(name: str, known: Collection[str]) -> bool:
    words = list(map(spelling_key, name.split()))
    is_spaced = len(words) > 1 and all(word in known or word.isdigit() for word in words)
    return is_spaced or bool(re.search(r"[,|\n]", name))


def refuse_other_separators(names: Iterable[str], source: str, options: Options) -> None:
    """A list written with the wrong separator would become a class of its own."""
    known = {spelling_key(name): name for name in sorted(names)}
    for name in known.values():
        is_joined = bool(re.fullmatch(r"""[\[{(]\s*(['"].*['"]|[0-9, ]*)\s*[\]})]|c\(".*""", name))
        for separator in _OTHER_SEPARATORS:
            parts = [spelling_key(part) for part in name.split(separator)]
            known_parts = sum(part in known for part in parts)
            is_joined |= len(parts) > 1 and known_parts >= (1 if separator in ",|" else len(parts))
        if is_joined:
            raise DataError(
                f"{source}: the label {name!r} looks like a list. Join a bag's labels with "
                f"{options.label_separator!r} and no brackets, or set {option('label_separator')}."
            )
    # "Warbler, Hermit" may be one name or two, and nothing in the file tells which.
    if doubtful := [name for name in known.values() if _may_be_list(name, known)]:
        notice(
            f"{source}: reading each of {checks.some_of(doubtful)} as one class. "
            f"If they are lists, set {option('label_separator')}."
        )


def spellings(uses: Iterable[tuple[str, int]], source: str, verbatim: set[str]) -> dict[str, str]:
    """Each name's class: the most common of the names that differ only in case or spacing."""
    counts: Counter[str] = Counter()
    for name, times in uses:
        counts[name] += times
    variants: dict[str, list[str]] = {}
    for name in sorted(counts.keys() - verbatim, key=lambda name: (-counts[name], len(name), name)):
        variants.setdefault(spelling_key(name), []).append(name)
    merged = [f"{checks.some_of(rest)} as {first!r}" for first, *rest in variants.values() if rest]
    if merged:
        notice(
            f"{source}: some labels differ only in case or spacing. Reading "
            f"{'; '.join(merged[:10])}. To keep them apart, set {option('verbatim_labels')}."
        )
    chosen = {name: own[0] for own in variants.values() for name in own}
    odd = {own for own in chosen.values() if _NO_LABEL.fullmatch(own.lower()) or says_unknown(own)}
    if odd:
        notice(
            f"{source}: reading {checks.some_of(sorted(odd))} as a class. For no labels, leave the "
            f"cell empty or set {option('negative_label')}; for unknown labels, write NA."
        )
    return {name: chosen.get(name, name) for name in counts}


def label_matrix(sets: Sequence[Iterable[str] | None]) -> Labels | None:
    """None is a bag whose labels are unknown. If no other names a class, there are no labels."""
    listed = [names or () for names in sets]
    classes = tuple(sorted({name for names in listed for name in names}, key=natural_order))
    if not classes and None in sets:
        return None
    unknown = np.repeat([[names is None] for names in sets], len(classes), 1)
    return Labels(sets_to_matrix(listed, classes), unknown, classes)


def _marked_instances(marks: np.ndarray, name: str) -> np.ndarray:
    """Where there is one class, its instances may be marked with a yes or a no."""
    flags = {mark: as_flag(mark) for mark in set(marks) - {None, name}}
    meaning = {mark: name if flag else NOVEL for mark, flag in flags.items() if flag is not None}
    return np.array([meaning.get(mark, mark) for mark in marks], object)


def labelled(bags: Bags, labels: Labels | None) -> Bags:
    """The bags with these labels, and their instances' labels in the classes' spelling."""
    matrix, unknown, classes = labels or (None, None, ())
    truth, known = (
        None if own is None else true_names([name or "" for name in own], classes)
        for own in (bags.truth, bags.known)
    )
    if len(classes) == 1 and known is not None:
        known = _marked_instances(known, classes[0])
    if len(classes) == 1 and truth is not None and as_flag(classes[0]) is None:
        is_flagged = all(as_flag(name) is not None for name in set(truth) - {None})
        truth = _marked_instances(truth, classes[0]) if is_flagged else truth
    return dataclasses.replace(
        bags, labels=matrix, unknown=unknown, class_names=classes, truth=truth, known=known
    )


def negatives_as_novel(bags: Bags, negative: str) -> Bags:
    """An instance whose label means no class is novel."""
    keys = {spelling_key(negative)} - set(map(spelling_key, bags.class_names))
    return renamed(bags, lambda name: NOVEL if spelling_key(name) in keys else name)


def true_names(texts: Any, classes: Sequence[str]) -> np.ndarray:
    """Instance labels in the classes' own spelling, with None where they are unknown."""
    # R writes NA for an empty cell. Until the classes are known, it could be one of them.
    spelling: dict[str, str | None] = dict.fromkeys(_UNKNOWN_WORDS if classes else ())
    spelling |= {"": None, NOVEL: NOVEL}
    spelling |= {spelling_key(name): name for name in (*ruled_out_names(tuple(classes)), *classes)}
    name_of = {text: spelling.get(spelling_key(text), plain_label(text)) for text in set(texts)}
    name_of |= {text: None for text in name_of if EXCEL_ERROR.fullmatch(text)}
    name_of |= {name: name for name in classes}
    return np.array([name_of[text] for text in texts], object)


def in_spelling_of(bags: Bags, classes: Sequence[Any]) -> Bags:
    """Rename the bags' classes and truth to a model's, where only case, spacing or type differs."""
    spelling = {spelling_key(as_text(name)): name for name in classes}
    exact = {as_text(name): name for name in classes}

    def new_name(name: Any) -> Any:
        return exact.get(as_text(name), spelling.get(spelling_key(as_text(name)), name))

    merged = tuple(dict.fromkeys(map(new_name, bags.class_names)))
    bags = renamed(bags, new_name)
    return bags if bags.labels is None else in_classes(bags, merged)
