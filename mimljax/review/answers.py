"""What the answers in a table of questions say, and the bags that follow from them."""

import difflib
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mimljax.bags import NOVEL, Bags, words
from mimljax.bags.checks import some_of
from mimljax.bags.screening import in_classes, require_bags
from mimljax.bags.words import spelling_key
from mimljax.io.cells import as_text
from mimljax.io.common import DataError, as_names, notice
from mimljax.model.task import has_single_labels, positive_class
from mimljax.review.answer_places import locate
from mimljax.review.answer_rows import AnswerRow, answered_rows
from mimljax.review.merging import Answer, merged

_HEDGED = re.compile(r".*\?|-|skip|(maybe|perhaps|probably|possibly)\b.*", re.I)
_DECLARED = re.compile(r"new\s*:\s*(.+)", re.I)
# How sentences start and are punctuated, and the names of classes seldom are.
_REMARK = re.compile(
    r"[,(:?]|^(non|same|too|looks?|sounds?|seems?|very|i|it|see|ask)\b|^new$", re.I
)
_LACKED = re.compile(r"not?\s+(.*)", re.I)
_SEPARATORS = re.compile(r"[,|/+&]| and | or ")


class _Statement(NamedTuple):
    text: str
    has: bool
    is_declared: bool = False
    """Whether it says in so many words that it names a new class."""


def _misspelt(text: str, classes: Iterable[Any]) -> list[Any]:
    """The class, if any, that the text may be a slip for."""
    spelled = {spelling_key(as_text(name)): name for name in classes}
    key = spelling_key(text)
    return [spelled[own] for own in difflib.get_close_matches(key, spelled.keys() - {key}, 1, 0.8)]


class _Reader:
    """It gathers the names first, since one row may rule out a class that another names."""

    def __init__(
        self, bags: Bags, rows: Sequence[AnswerRow], is_yes_or_no: bool, missing: Collection[str]
    ) -> None:
        self._bags, self._is_yes_or_no, self._missing = bags, is_yes_or_no, missing
        self._exact = {as_text(name): name for name in bags.class_names}
        self._loose = {spelling_key(text): name for text, name in self._exact.items()}
        self._said = {row: said for row in rows if (said := self._statements(row))}
        self.new: Counter[Any] = Counter()
        mentions: dict[str, list[tuple[AnswerRow, _Statement]]] = {}
        for row, statements in self._said.items():
            for own in statements:
                if self._class(own.text) is None:
                    mentions.setdefault(spelling_key(own.text), []).append((row, own))
        skipped = [own for key, own in mentions.items() if not self._adds_class(key, own)]
        for unclear in skipped:
            self._skip(unclear)

    def _class(self, text: str) -> Any:
        name = self._exact.get(text, self._loose.get(spelling_key(text)))
        is_none = words.says_nothing(text) or spelling_key(text) in (NOVEL, "background")
        return NOVEL if name is None and is_none else name

    def _adds_class(self, key: str, mentions: list[tuple[AnswerRow, _Statement]]) -> bool:
        """No list of remarks such as `idk` is complete, so a new name needs more than one answer.

        On a whole bag, free text is more often a remark on its label, and never enough.
        """
        named = [(row, own) for row, own in mentions if own.has]
        for row, own in named:
            self._refuse_list(row, own.text)
        is_repeated = len({(row.bag, row.instance) for row, _ in mentions}) > 1
        is_remark = words.is_verdict(key) or any(_REMARK.search(own.text) for _, own in named)
        is_seen = any(row.instance for row, _ in named) and not is_remark
        if not (is_repeated and is_seen) and not any(own.is_declared for _, own in named):
            return False
        text = named[0][1].text
        is_numbered = all(type(name) is int for name in self._bags.class_names or [""])
        self._loose[key] = (
            int(text) if is_numbered and text.isdecimal() else words.plain_label(text)
        )
        self.new[self._loose[key]] = len(named)
        return True

    def _skip(self, mentions: list[tuple[AnswerRow, _Statement]]) -> None:
        """A name that is only ever ruled out stays, and is refused with the other mistakes."""
        if not (named := [(row, own) for row, own in mentions if own.has]):
            return
        row, text = named[0][0], named[0][1].text
        others = f", here and in {len(mentions) - 1} more answers" * (len(mentions) > 1)
        hints = (f" Did you mean {own!r}?" for own in _misspelt(text, self._loose.values()))
        notice(
            f"{row.place}: {text!r} is no class, and is skipped{others}.{''.join(hints)} Write a "
            f"class, or yes or no to the guess. If it is a new class, write 'new: {text}' once."
        )
        for row, _ in mentions:
            self._said.pop(row, None)

    def _refuse_list(self, row: AnswerRow, text: str) -> None:
        if self._flag(text) is not None or any(map(self._class, _SEPARATORS.split(text))):
            raise DataError(
                f"{row.place}: {row.answer!r} is not clear. Write yes or no alone, or a class; for "
                "a whole bag, join its classes with ';'."
            )

    def _flag(self, text: str) -> bool | None:
        """Among several classes, a lone letter or a number may be one more."""
        key = spelling_key(text)
        if self._class(text) is not None:
            return None
        is_number = key.lstrip("+-").isdecimal() and any(map(str.isdecimal, self._exact))
        is_letter = len(key) == 1 and key.isalpha() and not words.are_flags({key, "y", "n"})
        return None if len(self._exact) != 1 and (is_number or is_letter) else words.as_flag(text)

    def _statements(self, row: AnswerRow) -> list[_Statement]:
        """Each name in the answer, and whether it is there."""
        text = row.answer if row.answer in self._exact else words.tidied(row.answer)
        is_unsure = words.says_missing(text, self._missing) or _HEDGED.fullmatch(text)
        if is_unsure and self._class(text) is None:
            return []
        if (flag := self._flag(text)) is not None:
            if not row.guess and len(self._exact) != 1:
                raise DataError(
                    f"{row.place}: there is no guess to say yes or no to. Write the class, 'not' "
                    "and a class, or 'novel'."
                )
            # A guess comes from the model, which may have classes from an earlier round.
            return [_Statement(row.guess or next(iter(self._exact)), flag, is_declared=True)]
        statements = []
        for part in filter(None, map(str.strip, text.split(";"))):
            if self._class(part) is not None:
                statements.append(_Statement(part, True))
            elif declared := _DECLARED.fullmatch(part):
                statements.append(_Statement(declared[1], True, is_declared=True))
            elif words.says_missing(part, self._missing) or _HEDGED.fullmatch(part):
                return []
            else:
                lacked = _LACKED.fullmatch(part)
                statements.append(_Statement(lacked[1] if lacked else part, not lacked))
        return statements

    def _answers_in(self, row: AnswerRow, bag: int, instance: int | None) -> list[Answer]:
        said = [(self._class(own.text), own.has) for own in self._said[row]]
        if any(name in (None, NOVEL) and not has for name, has in said):
            raise DataError(
                f"{row.place}: {row.answer!r} does not say which class is absent. Write 'not' and "
                f"one of {some_of(self._loose.values())}; or the class that it is, or 'novel'."
            )
        if instance is not None and len(said) > 1:
            raise DataError(
                f"{row.place}: {row.answer!r} is several classes. For an instance, name the one "
                "that it is, or one that it is not, or write 'novel'."
            )
        present = [name for name, has in said if has]
        # New names alone add to a bag's labels, so that no slip of the pen erases them.
        is_list = any(name not in self.new for name in present) and self._flag(row.answer) is None
        if instance is None and is_list and not self._is_yes_or_no:  # The bag lacks all the others.
            said = [own for own in said if own[0] != NOVEL]
            said += [(name, name in present) for name in (*self._bags.class_names, *self.new)]
        return [Answer(bag, instance, name, has, row.place) for name, has in said]

    def answers(self) -> list[Answer]:
        places = zip(self._said, locate(self._bags, list(self._said)), strict=True)
        return [answer for row, place in places for answer in self._answers_in(row, *place)]


def _note_changes(before: Bags, after: Bags, new: Counter[Any], source: str) -> None:
    for name, count in new.items():
        alike = _misspelt(as_text(name), after.class_names)
        alike = [own for own in alike if new.get(own, count) >= count]
        notice(
            f"{source}: {name!r} is a new class, named in {count} of the answers. It is unknown in "
            "the bags that nobody checked for it."
            + "".join(f" If it is a misspelling of {own!r}, correct it." for own in alike)
        )
    if before.labels is not None:
        changed = (before.labels != in_classes(after, before.class_names).labels) & ~before.unknown
        if names := some_of(before.ids[bag] for bag in np.flatnonzero(changed.any(1)).tolist()):
            notice(f"{source}: the answers overrule labels of the bags {names}.")
        if (
            len(before.class_names) > 1
            and has_single_labels(before)
            and not has_single_labels(after)
        ):
            notice(
                f"{source}: with these answers a bag no longer has exactly one label, so a model "
                "will predict a set of labels for each."
            )


def with_answers(
    bags: Bags,
    *answers: pd.DataFrame | str | os.PathLike[str],
    positive_label: Any = None,
    missing: str | Iterable[str] | None = None,
) -> Bags:
    """The bags with what a person has answered in a `review_table`, ready for `fit`.

    An instance's answer is its class, old or new; `novel` for none of them; `not` and a class; or
    `yes` or `no` to the guess. A whole bag's is `yes` or `no` to the guess, `not` and a class, or
    all its classes joined by `;`, or `none`. Empty and doubtful answers are skipped.

    Answers overrule the bags' labels. A new name becomes a class if an instance is given it and a
    second answer has it too, or if it is written as `new: owl`. Otherwise its answers are skipped,
    with a warning. A new class is unknown in the bags that nobody checked.

    Args:
        bags: The `Bags` that the questions came from, or more.
        *answers: Each a DataFrame, or a CSV, TSV or xlsx file, with the columns `bag`, `instance`
            and `answer`. Give the tables of all the rounds together.
        positive_label: If each bag has one of two labels, the one that a single instance gives it.
            By default it is chosen as the classifiers choose it.
        missing: More words that mean unknown. Answers that are one of them are skipped.

    Returns:
        New `Bags` that share these instances, with `labels`, `unknown` and `known` brought up to
        date. A warning names each new class, and each bag whose labels were overruled.

    Raises:
        ValueError: If an answer names no instance of these bags, or contradicts another.

    Examples:
        >>> import warnings
        >>> import numpy as np
        >>> import pandas as pd
        >>> import mimljax
        >>> bags = mimljax.Bags.from_list(np.ones((2, 2, 3)), [{"jay"}, set()], ids=["am", "pm"])
        >>> table = pd.DataFrame({"bag": "am", "instance": [0, 1], "answer": ["owl", "not owl"]})
        >>> with warnings.catch_warnings(action="ignore"):  # It says that the owl is a new class.
        ...     bags = mimljax.with_answers(bags, table)
        >>> bags.class_names, bags.known.tolist()
        (('jay', 'owl'), ['owl', 'not owl', None, None])
        >>> bags.unknown.tolist()
        [[False, False], [False, True]]
    """
    require_bags("bags", bags)
    names, rows = ["The DataFrame" if hasattr(own, "columns") else str(own) for own in answers], []
    for name, source in zip(names, answers, strict=True):
        if not (own := answered_rows(source)):
            notice(f"{name}: its column 'answer' is empty, so it changes nothing.")
        rows += own
    positive = None
    if rows and len(bags.class_names) == 2 and has_single_labels(bags):
        positive = positive_class(bags.class_names, positive_label)
    reader = _Reader(bags, rows, positive is not None, as_names(missing))
    if not (found := reader.answers()):
        return bags
    _note_changes(
        bags,
        result := merged(bags, found, positive),
        reader.new,
        " and ".join(dict.fromkeys(names)),
    )
    return result
