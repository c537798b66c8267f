"""Reading the table of questions once a person has filled it in."""

import difflib
import hashlib
import os
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mimljax.bags import NOVEL, Bags
from mimljax.bags.answers import Answer, has_single_labels, merged
from mimljax.bags.checks import some_of
from mimljax.bags.screening import in_classes, require_bags
from mimljax.estimators.labels import positive_class
from mimljax.io.cells import as_flag, as_text, name_key
from mimljax.io.common import DataError, Options, explained, notice
from mimljax.io.frames import frame_table
from mimljax.io.names import plain_label, says_unknown, spelling_key
from mimljax.io.roles import Header
from mimljax.io.rows import data_rows
from mimljax.io.sources import TABLE_SUFFIXES, TABLES, suffix_of

_UNSURE = re.compile(
    r".*\?|-+|skip|unsure|not ?sure|unknown|(do ?n.?t|do not) know|(maybe|perhaps|probably)\b.*",
    re.I,
)
_NO_CLASS = (NOVEL, "none", "nothing", "background")
_FLAGS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
_SEPARATORS = re.compile(r"[,|/+&]| and | or ")


class _Row(NamedTuple):
    place: str
    bag: str
    instance: str
    answer: str
    guess: str
    check: str


def check_code(features: np.ndarray) -> str:
    """Ties an answer to its instance. It is letters, which no spreadsheet reads as a number."""
    values = np.sort(features.astype("<f4").ravel() + np.float32(0))
    digest = hashlib.sha256(values.tobytes()).digest()
    return "".join("bcdfghjkmnpqstvz"[byte % 16] for byte in digest[:6])


def _key(text: str) -> str:
    """`winter-wren` is `Winter Wren`, but `-1` is not `1`."""
    return re.sub(r"(?<=[^\W\d])[-_](?=[^\W\d])", "", spelling_key(text))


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
        with warnings.catch_warnings(action="ignore"):
            is_answered = path.is_file() and bool(_rows(path))
    except DataError:
        return
    if is_answered:
        raise ValueError(f"{path}: it holds answers, which would be lost. Choose another name.")


class _Reader:
    """It gathers the names first, since one row may rule out a class that another names."""

    def __init__(self, bags: Bags, rows: Sequence[_Row], is_yes_or_no: bool) -> None:
        self._bags, self._position = bags, {name: bag for bag, name in enumerate(bags.ids)}
        self._exact = {as_text(name): name for name in bags.class_names}
        self._is_yes_or_no = is_yes_or_no
        self._loose = {_key(text): name for text, name in self._exact.items()}
        self.new: Counter[Any] = Counter()
        is_numbered = all(type(name) is int for name in bags.class_names or [""])
        for row in rows:
            for text in (text for text, has in self._statements(row) if has):
                if self._class(text) is None:
                    self._refuse_list(row, text)
                    is_number = is_numbered and text.isdecimal()
                    self._loose[_key(text)] = int(text) if is_number else plain_label(text)
                if (name := self._class(text)) not in (*bags.class_names, NOVEL):
                    self.new[name] += 1

    def _class(self, text: str) -> Any:
        name = self._exact.get(text, self._loose.get(_key(text)))
        return NOVEL if name is None and text.casefold() in _NO_CLASS else name

    def _refuse_list(self, row: _Row, text: str) -> None:
        if self._flag(text) is not None or any(map(self._class, _SEPARATORS.split(text))):
            raise DataError(
                f"{row.place}: {row.answer!r} is not clear. Write yes or no alone, or a class; for "
                "a whole bag, join its classes with ';'."
            )

    def _flag(self, text: str) -> bool | None:
        if text in self._exact:
            return None
        if len(self._exact) == 1:
            return as_flag(text)
        has_numbers = any(map(str.isdecimal, self._exact))
        return (_FLAGS | ({} if has_numbers else {"1": True, "0": False})).get(text.casefold())

    def _tidied(self, row: _Row) -> str:
        return row.answer if self._class(row.answer) is not None else row.answer.rstrip(".! ")

    def _statements(self, row: _Row) -> list[tuple[str, bool]]:
        """Each name in the answer, and whether it is there."""
        text = self._tidied(row)
        if text not in self._exact and (says_unknown(text) or _UNSURE.fullmatch(text)):
            return []
        if (flag := self._flag(text)) is not None:
            if not row.guess and len(self._exact) != 1:
                raise DataError(
                    f"{row.place}: there is no guess to say yes or no to. Write the class, 'not' "
                    "and a class, or 'novel'."
                )
            return [(row.guess or next(iter(self._exact)), flag)]
        statements = []
        for part in filter(None, map(str.strip, text.split(";"))):
            lacked = part not in self._exact and re.fullmatch(r"not?\s+(.*)", part, re.I)
            statements.append((lacked[1] if lacked else part, not lacked))
        return statements

    def _locate(self, row: _Row) -> tuple[int, int | None]:
        if (bag := self._position.get(row.bag)) is None:
            raise DataError(
                f"{row.place}: the data has no bag {row.bag!r}. Give the data that the questions "
                "came from; add new bags to it with NA for their labels. Ids are text, so check "
                "that no spreadsheet has turned 007 into 7."
            )
        if not row.instance:
            return bag, None
        instances, number = self._bags[bag], plain_label(row.instance)
        found = [int(number)] if number.isdecimal() and int(number) < len(instances) else []
        if row.check and [check_code(instances[own]) for own in found] != [row.check]:
            found = [n for n, own in enumerate(instances) if check_code(own) == row.check]
            if len(found) != 1:  # With one, the bag's rows have only been sorted anew.
                raise DataError(
                    f"{row.place}: instance {row.instance} of the bag {row.bag!r} is not the one "
                    "that was asked about. Give the data that the questions came from. If only its "
                    "features have changed, delete the column 'check'."
                )
        if not found:
            raise DataError(
                f"{row.place}: the bag {row.bag!r} has no instance {row.instance!r}. Give a number "
                f"from 0 to {len(instances) - 1}, or leave it empty for the whole bag."
            )
        return bag, int(self._bags.offsets[bag]) + found[0]

    def answers(self, row: _Row) -> list[Answer]:
        if not (said := [(self._class(text), has) for text, has in self._statements(row)]):
            return []
        bag, instance = self._locate(row)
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
        is_list = instance is None and present and self._flag(self._tidied(row)) is None
        if is_list and not self._is_yes_or_no:  # The bag lacks all the others.
            said = [own for own in said if own[0] != NOVEL]
            said += [(name, name in present) for name in (*self._bags.class_names, *self.new)]
        return [Answer(bag, instance, name, has, row.place) for name, has in said]


def _note_changes(before: Bags, after: Bags, new: Counter[Any], source: str) -> None:
    spelled = {spelling_key(as_text(name)): name for name in after.class_names}
    for name, count in new.items():
        key = spelling_key(as_text(name))
        alike = [
            spelled[own] for own in difflib.get_close_matches(key, spelled.keys() - {key}, 1, 0.8)
        ]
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
    bags: Bags, *answers: pd.DataFrame | str | os.PathLike[str], positive_label: Any = None
) -> Bags:
    """The bags with what a person has answered in a `review_table`, ready for `fit`.

    An instance's answer is its class, old or new; `novel` for none of them; `not` and a class; or
    `yes` or `no` to the guess. A whole bag's is `yes` or `no` to the guess, `not` and a class, or
    all its classes joined by `;`, or `none`. Empty and doubtful answers are skipped.

    Answers overrule the bags' labels. A new class is unknown in the bags that nobody checked.

    Args:
        bags: The `Bags` that the questions came from, or more.
        *answers: Each a DataFrame, or a CSV, TSV or xlsx file, with the columns `bag`, `instance`
            and `answer`. Give the tables of all the rounds together.
        positive_label: If each bag has one of two labels, the one that a single instance gives it.
            By default it is chosen as the classifiers choose it.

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
    positive = None
    if rows and len(bags.class_names) == 2 and has_single_labels(bags):
        positive = positive_class(bags.class_names, positive_label)
    reader = _Reader(bags, rows, positive is not None)
    if not (found := [answer for row in rows for answer in reader.answers(row)]):
        return bags
    _note_changes(
        bags,
        result := merged(bags, found, positive),
        reader.new,
        " and ".join(dict.fromkeys(names)),
    )
    return result
