"""Reads the answered rows of a table of questions, and refuses to overwrite such a table."""

import itertools
import os
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from mimljax.bags.words import name_key
from mimljax.io.cells import as_text
from mimljax.io.common import DataError, Options, explained
from mimljax.io.tables.delimited import Delimited
from mimljax.io.tables.frames import frame_table
from mimljax.io.tables.roles import Header
from mimljax.io.tables.rows import data_rows
from mimljax.io.tables.sources import TABLE_SUFFIXES, open_table, suffix_of
from mimljax.io.tables.table import Table

BACKGROUND = "background"
"""The `why` of a question on a stretch in which no sound was found."""

_OPTIONS = Options(bag_column="bag")
_NEEDED = ("bag", "instance", "answer")
_STANDARD_COLUMNS = (*_NEEDED, "guess", "check", "why", "probability", "novelgroup")


class AnswerRow(NamedTuple):
    place: str
    bag: str
    instance: str
    answer: str
    guess: str
    check: str
    why: str
    others: tuple[tuple[str, str], ...]
    """The name and the cell of each further column, such as those that were carried along."""


def _is_text(path: Path) -> bool:
    return TABLE_SUFFIXES.get(suffix_of(path), "csv") == "csv"


def _refuse_split_cells(path: Path, table: Table) -> None:
    """Raise at a row with more cells than the header, as from an unquoted comma in an answer.

    The table reader would miss it in a question on a whole bag, whose row ends in empty cells.
    """
    rows = Delimited(path, _OPTIONS).rows()
    rows = itertools.dropwhile(lambda row: "bag" not in map(name_key, row[1]), rows)
    width = None
    for line, cells in rows:
        width = width or (len(cells) if "answer" in map(name_key, cells) else None)
        if width and len(cells) > width:
            raise table.error(
                line,
                f"it has {len(cells)} cells where the table has {width} columns. Put quotes around "
                "an answer that holds a comma; join a bag's classes with ';'.",
            )


def _row(table: Table, line: int, cells: list[Any]) -> AnswerRow:
    named = list(zip(table.header, map(as_text, cells), strict=True))
    by_key = {name_key(name): cell for name, cell in named}
    return AnswerRow(
        place=f"{table.name}, {table.unit} {line}",
        bag=by_key["bag"],
        instance=by_key["instance"],
        answer=by_key["answer"],
        guess=by_key.get("guess", ""),
        check=by_key.get("check", ""),
        why=by_key.get("why", ""),
        others=tuple(pair for pair in named if name_key(pair[0]) not in _STANDARD_COLUMNS),
    )


def _all_rows(source: Any) -> list[AnswerRow]:
    is_frame = hasattr(source, "columns")
    if not is_frame and not isinstance(source, str | os.PathLike):
        raise TypeError(f"Give answers as a path or a DataFrame, not {type(source).__name__}.")
    with explained("The DataFrame" if is_frame else source):
        table = frame_table(source) if is_frame else open_table(Path(source), _OPTIONS)
        header = Header(table.name, table.header)
        bag = header.select(_NEEDED, "the columns of a table of answers")[0]
        if not is_frame and _is_text(Path(source)):
            _refuse_split_cells(Path(source), table)
        table.chunks = list(table.chunks)
        has_questions = any(map(len, table.chunks))
        chunks = data_rows(table, bag) if has_questions else ()
        return [_row(table, line, cells) for chunk in chunks for line, *cells in chunk.itertuples()]


def answered_rows(source: Any) -> list[AnswerRow]:
    return [row for row in _all_rows(source) if row.answer]


def _asks_questions(names: Iterable[Any]) -> bool:
    keys = {name_key(as_text(name)) for name in names}
    return bool(keys & {"answer", "answers"}) or {"why", "guess"} <= keys


def _holds_work(path: Path, rewritten: Collection[str] | None) -> bool:
    """Whether the file is a table of questions with an answer, or a column that a person filled.

    Raises `DataError` if the file cannot be read well enough to tell.
    """
    try:
        with explained(path):
            names = open_table(path, _OPTIONS).header
    except DataError:
        if not _is_text(path):
            raise
        with explained(path):  # The column `bag` may have been renamed.
            names = [cell for _, cells in Delimited(path, _OPTIONS).head for cell in cells]
    if not _asks_questions(names):
        return False
    if rewritten is None:
        # `question_table` writes `check` last, so any column after it is a person's.
        keys = list(map(name_key, names))
        added = names[keys.index("check") + 1 :] if "check" in keys else []
    else:
        added = [name for name in names if name not in rewritten]
    return any(
        row.answer or any(cell for name, cell in row.others if name in added)
        for row in _all_rows(path)
    )


def _is_ours(path: Path) -> bool:
    """Whether it starts like a model file, a picture or a page, and so cannot hold answers."""
    with path.open("rb") as file:
        start = file.read(64)
    return b"header.json" in start or start.startswith((b"\x89PNG", b"%PDF", b"<!doctype html"))


def refuse_overwriting(path: Path, rewritten: Collection[str] | None = None) -> None:
    """Raise if the file holds answers, or is unreadable and so might. They are hours of work.

    `rewritten` are the columns of the table that would replace it. Any other may be a person's.
    """
    if not path.is_file() or not path.stat().st_size or _is_ours(path):
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            holds_work = _holds_work(path, rewritten)
    except DataError as error:
        raise ValueError(
            f"{path}: it may hold answers, which would be lost. Choose another name, or remove "
            f"it. It cannot be read: {error}"
        ) from None
    if holds_work:
        raise ValueError(
            f"{path}: it holds answers, which would be lost, or a filled column that the new table "
            "lacks. Choose another name."
        )
