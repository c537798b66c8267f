"""Reading the table of questions once a person has filled it in."""

import difflib
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mimljax.bags import NOVEL, Bags
from mimljax.bags.answers import Answer, merged
from mimljax.bags.checks import some_of
from mimljax.bags.screening import in_classes, require_bags
from mimljax.io.cells import as_flag, as_text, name_key
from mimljax.io.common import DataError, Options, explained, notice
from mimljax.io.frames import frame_table
from mimljax.io.names import plain_label, says_unknown, spelling_key
from mimljax.io.roles import Header
from mimljax.io.rows import data_rows
from mimljax.io.sources import TABLE_SUFFIXES, TABLES, suffix_of

_UNSURE = re.compile(r"\?+|-+|skip|unsure|not ?sure|unknown|maybe|(do ?n.?t|do not) know", re.I)
_NO_CLASS = (NOVEL, "none", "nothing")
_FLAGS = {"yes": True, "no": False, "true": True, "false": False}


class _Row(NamedTuple):
    place: str
    bag: str
    instance: str
    answer: str
    guess: str
    instances: str


def _rows(source: Any) -> list[_Row]:
    """Those that have an answer."""
    is_frame = hasattr(source, "columns")
    if not is_frame and not isinstance(source, str | os.PathLike):
        raise TypeError(f"Give answers as a path or a DataFrame, not {type(source).__name__}.")
    with explained("The DataFrame" if is_frame else source):
        if is_frame:
            table = frame_table(source)
        else:
            kind = TABLE_SUFFIXES.get(suffix_of(path := Path(source)), "csv")
            table = TABLES[kind](path, Options(bag_column="bag"))
        header = Header(table.name, table.header)
        header.select(_Row._fields[1:4], "the columns of a table of answers")
        columns = [header.conventional([name_key(name)]) for name in _Row._fields[1:]]
        rows = [
            _Row(
                f"{table.name}, {table.unit} {line}",
                *(as_text(cells[own[0]]) if own else "" for own in columns),
            )
            for chunk in data_rows(table, columns[0][0])
            for line, *cells in chunk.itertuples()
        ]
    return [row for row in rows if row.answer]


def refuse_overwriting(path: Path) -> None:
    """Answers are hours of someone's work."""
    try:
        is_answered = path.is_file() and bool(_rows(path))
    except DataError:
        return
    if is_answered:
        raise ValueError(f"{path}: it holds answers, which would be lost. Choose another name.")


class _Reader:
    def __init__(self, bags: Bags, rows: Sequence[_Row]) -> None:
        self._bags, self._position = bags, {name: bag for bag, name in enumerate(bags.ids)}
        self._exact = {as_text(name): name for name in bags.class_names}
        self._loose = {spelling_key(text): name for text, name in self._exact.items()}
        self._is_numbered = bool(bags.class_names) and all(
            type(name) is int for name in bags.class_names
        )
        self.new: Counter[Any] = Counter()
        for row in (row for row in rows if not self._is_unsure(row.answer)):
            for text in self._names_in(row):
                if self._class(text) is None:
                    is_number = self._is_numbered and text.isdecimal()
                    self._loose[spelling_key(text)] = int(text) if is_number else plain_label(text)
                if (name := self._class(text)) not in bags.class_names:
                    self.new[name] += 1

    def _class(self, text: str) -> Any:
        return self._exact.get(text, self._loose.get(spelling_key(text)))

    def _is_unsure(self, text: str) -> bool:
        return text not in self._exact and (says_unknown(text) or bool(_UNSURE.fullmatch(text)))

    def _flag(self, text: str) -> bool | None:
        """Beside several classes, `1` and `Y` may well be the names of more."""
        if text in self._exact:
            return None
        return as_flag(text) if len(self._exact) == 1 else _FLAGS.get(text.casefold())

    def _negated(self, text: str) -> str | None:
        found = None if self._class(text) is not None else re.fullmatch(r"not\s+(.*)", text, re.I)
        return found and found[1]

    def _names_in(self, row: _Row) -> list[str]:
        """The classes that a row says are there."""
        if (flag := self._flag(row.answer)) is not None:
            texts = [row.guess] * flag
        else:
            texts = [] if self._negated(row.answer) else [t.strip() for t in row.answer.split(";")]
        return [t for t in texts if t in self._exact or t.casefold() not in ("", *_NO_CLASS)]

    def _locate(self, row: _Row) -> tuple[int, int | None]:
        if (bag := self._position.get(row.bag)) is None:
            raise DataError(
                f"{row.place}: the data has no bag {row.bag!r}. Give the data that the questions "
                "came from; add new bags to it with NA for their labels. Ids are text, so check "
                "that no spreadsheet has turned 007 into 7."
            )
        start, end = self._bags.offsets[bag : bag + 2]
        if plain_label(row.instances) not in ("", str(end - start)):
            raise DataError(
                f"{row.place}: the bag {row.bag!r} had {row.instances} instances, and now has "
                f"{end - start}. Give the data that the questions came from."
            )
        if not row.instance:
            return bag, None
        if not (number := plain_label(row.instance)).isdecimal() or int(number) >= end - start:
            raise DataError(
                f"{row.place}: the bag {row.bag!r} has no instance {row.instance!r}. Give a number "
                f"from 0 to {end - start - 1}, or leave it empty for the whole bag."
            )
        return bag, int(start) + int(number)

    def _lacked(self, row: _Row, text: str) -> Any:
        if (name := self._class(text)) is None:
            raise DataError(
                f"{row.place}: {row.answer!r} does not say which class is absent. Write 'not' and "
                f"one of {some_of(self._loose.values())}; or the class that it is, or 'novel'."
            )
        return name

    def answers(self, row: _Row) -> Iterator[Answer]:
        if self._is_unsure(row.answer):
            return
        bag, instance = self._locate(row)
        flag, names = self._flag(row.answer), list(map(self._class, self._names_in(row)))
        if flag is not None and not row.guess and len(self._exact) == 1:
            yield Answer(bag, instance, self._bags.class_names[0], flag, row.place)
        elif flag is not None and not row.guess:
            raise DataError(f"{row.place}: there is no guess to say yes or no to. Write the class.")
        elif flag is False or self._negated(row.answer):
            lacked = self._lacked(row, self._negated(row.answer) or row.guess)
            yield Answer(bag, instance, lacked, False, row.place)
        elif instance is None and flag is None:  # All that the bag has.
            for name in (*self._bags.class_names, *self.new):
                yield Answer(bag, None, name, name in names, row.place)
        elif len(names) > 1:
            raise DataError(
                f"{row.place}: {row.answer!r} is several classes. Give an instance one."
            )
        elif names or instance is not None:
            yield Answer(bag, instance, names[0] if names else NOVEL, True, row.place)


def _note_changes(before: Bags, after: Bags, new: Counter[Any], source: str) -> None:
    spelled = {spelling_key(as_text(name)): name for name in after.class_names}
    for name, count in new.items():
        key = spelling_key(as_text(name))
        alike = [
            spelled[own] for own in difflib.get_close_matches(key, spelled.keys() - {key}, 1, 0.8)
        ]
        notice(
            f"{source}: {name!r} is a new class, named in {count} of the answers. It is unknown in "
            "the bags that nobody checked for it."
            + "".join(f" If it is a misspelling of {own!r}, correct it." for own in alike)
        )
    if before.labels is not None:
        changed = (before.labels != in_classes(after, before.class_names).labels) & ~before.unknown
        if names := some_of(before.ids[bag] for bag in np.flatnonzero(changed.any(1)).tolist()):
            notice(f"{source}: the answers overrule labels of the bags {names}.")


def with_answers(bags: Bags, *answers: pd.DataFrame | str | os.PathLike[str]) -> Bags:
    """The bags with what a person has answered in a `review_table`, ready for `fit`.

    An instance's answer is its class, old or new; `novel` for none of them; `not` and a class; or
    `yes` or `no` to the guess. A whole bag's is `yes` or `no` to the guess, `not` and a class, or
    all its classes joined by `;`, or `none`. Empty answers and `?` are skipped.

    Answers overrule the bags' labels. A new class is unknown in the bags that nobody checked.

    Args:
        bags: The `Bags` that the questions came from, or more.
        *answers: Each a DataFrame, or a CSV, TSV or xlsx file, with the columns `bag`, `instance`
            and `answer`. Give the tables of all the rounds together.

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
        if not (own := _rows(source)):
            notice(f"{name}: its column 'answer' is empty, so it changes nothing.")
        rows += own
    reader = _Reader(bags, rows)
    if not (found := [answer for row in rows for answer in reader.answers(row)]):
        return bags
    _note_changes(
        bags, result := merged(bags, found), reader.new, " and ".join(dict.fromkeys(names))
    )
    return result
