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
from mimljax.review.answered_sounds import (
    Place,
    locate_sounds,
    on_these_recordings,
    with_answered_recordings,
)
from mimljax.review.merging import Answer, merged

_HEDGED = re.compile(r".*\?|-|skip|(maybe|perhaps|probably|possibly)\b.*", re.I)
_DECLARED = re.compile(r"new\s*:\s*(.+)", re.I)
# Text that starts or is punctuated like a sentence is a remark, and seldom the name of a class.
_REMARK = re.compile(
    r"[,(:?]|^(non|same|too|looks?|sounds?|seems?|very|i|it|see|ask)\b|^new$", re.I
)
_LACKED = re.compile(r"not?\s+(.*)", re.I)
_SEPARATORS = re.compile(r"[,|/+&]| and | or ")


class _Statement(NamedTuple):
    text: str
    has: bool
    is_declared: bool = False
    """Whether an unknown name is surely a new class: it follows `new:`, or is the model's guess."""


def _misspelt(text: str, classes: Iterable[Any]) -> list[Any]:
    """The class, if any, that the text may be a slip for."""
    spelled = {spelling_key(as_text(name)): name for name in classes}
    key = spelling_key(text)
    return [
        spelled[match] for match in difflib.get_close_matches(key, spelled.keys() - {key}, 1, 0.8)
    ]


class _Reader:
    """Turns rows into answers. It finds all new classes first, since any row may mention one."""

    def __init__(
        self, bags: Bags, rows: Sequence[AnswerRow], negative: Any, missing: Collection[str]
    ) -> None:
        self._bags = bags
        self._negative = negative
        """Of two single labels, the one that says that the other is absent; or else None."""
        self._missing = missing
        self._exact = {as_text(name): name for name in bags.class_names}
        self._loose = {spelling_key(text): name for text, name in self._exact.items()}
        self._said: dict[AnswerRow, list[_Statement]] = {}
        for row in rows:
            statements = self._statements(row)
            if statements:
                self._said[row] = statements
        self.new: Counter[Any] = Counter()
        mentions: dict[str, list[tuple[AnswerRow, _Statement]]] = {}
        for row, statements in self._said.items():
            for statement in statements:
                if self._class(statement.text) is None:
                    mentions.setdefault(spelling_key(statement.text), []).append((row, statement))
        skipped = [uses for key, uses in mentions.items() if not self._adds_class(key, uses)]
        for unclear in skipped:
            self._skip(unclear)

    def _class(self, text: str) -> Any:
        name = self._exact.get(text, self._loose.get(spelling_key(text)))
        is_none = words.says_nothing(text) or spelling_key(text) in (NOVEL, "background")
        return NOVEL if name is None and is_none else name

    def _adds_class(self, key: str, mentions: list[tuple[AnswerRow, _Statement]]) -> bool:
        """Add the name as a new class if its mentions justify that, and return whether they do.

        It must be declared, or else be given to an instance and occur in a second answer, because
        no list of remarks such as `idk` is complete. Answers on whole bags are never enough: free
        text there is more often a remark on the bag's label.
        """
        named = [(row, statement) for row, statement in mentions if statement.has]
        for row, statement in named:
            self._refuse_list(row, statement.text)
        is_repeated = len({(row.bag, row.instance) for row, _ in mentions}) > 1
        is_remark = words.is_verdict(key) or any(
            _REMARK.search(statement.text) for _, statement in named
        )
        is_seen = any(row.instance for row, _ in named) and not is_remark
        if not (is_repeated and is_seen) and not any(
            statement.is_declared for _, statement in named
        ):
            return False
        text = named[0][1].text
        is_numbered = all(type(name) is int for name in self._bags.class_names or [""])
        self._loose[key] = (
            int(text) if is_numbered and text.isdecimal() else words.plain_label(text)
        )
        self.new[self._loose[key]] = len(named)
        return True

    def _skip(self, mentions: list[tuple[AnswerRow, _Statement]]) -> None:
        """Warn of a name that is no class, and drop the rows that mention it.

        Rows are kept if the name only ever follows `not`, so that `_answers_in` refuses them.
        """
        named = [(row, statement) for row, statement in mentions if statement.has]
        if not named:
            return
        row, statement = named[0]
        text = statement.text
        others = f", here and in {len(mentions) - 1} more answers" if len(mentions) > 1 else ""
        hints = (f" Did you mean {name!r}?" for name in _misspelt(text, self._loose.values()))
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
        """True for a yes, False for a no, and None for any other text.

        With several classes, a letter other than y or n may name a new class, and so may a number
        if some class is numbered. Neither is then read as a yes or a no.
        """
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
        flag = self._flag(text)
        if flag is not None:
            if not row.guess and len(self._exact) != 1:
                raise DataError(
                    f"{row.place}: there is no guess to say yes or no to. Write the class, 'not' "
                    "and a class, or 'novel'."
                )
            # A guess comes from the model, which may have classes from an earlier round.
            return [_Statement(row.guess or next(iter(self._exact)), flag, is_declared=True)]
        statements = []
        parts = [text] if text in self._exact else text.split(";")
        for part in filter(None, map(str.strip, parts)):
            declared = _DECLARED.fullmatch(part)
            if self._class(part) is not None:
                statements.append(_Statement(part, True))
            elif declared:
                statements.append(_Statement(declared[1], True, is_declared=True))
            elif words.says_missing(part, self._missing) or _HEDGED.fullmatch(part):
                return []
            else:
                lacked = _LACKED.fullmatch(part)
                statements.append(_Statement(lacked[1] if lacked else part, not lacked))
        return statements

    def _answers_in(self, row: AnswerRow, bag: int, instance: int | None) -> list[Answer]:
        said = [(self._class(statement.text), statement.has) for statement in self._said[row]]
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
        # An answer that names only new classes adds to the bag's labels and does not replace them,
        # so that a misspelt name cannot erase them.
        is_list = any(name not in self.new for name in present) and self._flag(row.answer) is None
        if instance is None and is_list and self._negative is None:  # The bag lacks all the others.
            said = [(name, has) for name, has in said if name != NOVEL]
            said += [(name, name in present) for name in (*self._bags.class_names, *self.new)]
        return [Answer(bag, instance, name, has, row.place) for name, has in said]

    def _answers_at(self, row: AnswerRow, place: Place) -> list[Answer]:
        if not place.rows:
            return self._answers_in(row, place.bag, None)
        (answer,) = self._answers_in(row, place.bag, place.rows[0])
        if place.within is None:
            return [answer._replace(row=instance) for instance in place.rows]
        # An absence holds for every part of its times, but a sound fills only some of them.
        if answer.has and answer.name not in (NOVEL, self._negative):
            return [answer._replace(row=None)]
        return [answer._replace(row=instance) for instance in place.within]

    def answers(self) -> list[Answer]:
        bags, rows = self._bags, list(self._said)
        if bags.sound is None:
            places = [Place(bag, () if row is None else [row]) for bag, row in locate(bags, rows)]
        else:
            places = locate_sounds(bags, bags.sound, rows)
        pairs = zip(rows, places, strict=True)
        return [answer for row, place in pairs for answer in self._answers_at(row, place)]


def _note_changes(before: Bags, after: Bags, new: Counter[Any], source: str) -> None:
    for name, count in new.items():
        alike = _misspelt(as_text(name), after.class_names)
        alike = [other for other in alike if new.get(other, count) >= count]
        notice(
            f"{source}: {name!r} is a new class, named in {count} of the answers. It is unknown in "
            "the bags that nobody checked for it."
            + "".join(f" If it is a misspelling of {other!r}, correct it." for other in alike)
        )
    if before.labels is not None:
        changed = (before.labels != in_classes(after, before.class_names).labels) & ~before.unknown
        names = some_of(before.ids[bag] for bag in np.flatnonzero(changed.any(1)).tolist())
        if names:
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
    add_recordings: bool = True,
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
        add_recordings: For sound, an answer may be on a recording that is not among the bags. It is
            read from the path in its row, and its answered windows become a bag. False leaves such
            answers out.

    Returns:
        New `Bags` with `labels`, `unknown` and `known` brought up to date.
        A warning names each new class, and each bag whose labels were overruled.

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
    names = ["The DataFrame" if hasattr(source, "columns") else str(source) for source in answers]
    rows = []
    for name, source in zip(names, answers, strict=True):
        answered = answered_rows(source)
        if not answered:
            notice(f"{name}: its column 'answer' is empty, so it changes nothing.")
        rows += answered
    if not rows:
        return bags
    positive = None
    if len(bags.class_names) == 2 and has_single_labels(bags):
        positive = positive_class(bags.class_names, positive_label)
    if bags.sound is not None and add_recordings:
        bags = with_answered_recordings(bags, bags.sound, rows)
    elif bags.sound is not None:
        rows = on_these_recordings(bags, bags.sound, rows)
    negative = None if positive is None else bags.class_names[1 - positive]
    reader = _Reader(bags, rows, negative, as_names(missing))
    found = reader.answers()
    if not found:
        return bags
    result = merged(bags, found, positive)
    _note_changes(bags, result, reader.new, " and ".join(dict.fromkeys(names)))
    return result
