"""Each bag's id and labels, from the columns of a table."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mimljax.bags.checks import some_of
from mimljax.bags.labels import Labels, is_missing, sets_to_matrix
from mimljax.io import names
from mimljax.io.cells import as_flag, as_text, factorize, name_key
from mimljax.io.common import DataError, Options, notice, option
from mimljax.io.roles import LABEL_NAMES
from mimljax.io.table import NO_HEADER, Table

_ROUNDED_ID = re.compile(r"[1-9][.,][0-9]+E\+[1-9][0-9]")
_SUMMARY = re.compile(r"(grand )?totals?:?|sum|average|mean", re.IGNORECASE)
_YES, _NO, _BLANK, _UNKNOWN = "yn_?"


def bag_ids(table: Table, cells: pd.Series) -> tuple[np.ndarray, tuple[str, ...]]:
    """The number of each row's bag, and the ids in the order that they come."""
    owners, ids = factorize(cells)
    for code, name in enumerate(ids):
        if not name or "\n" in name or "\r" in name:
            raise table.error(
                cells.index[np.argmax(owners == code)],
                "the bag's id runs over several lines. Check its quotes."
                if name
                else f"the column {table.header[cells.name]!r} is empty. Give every row its bag.",
            )
    if rounded := list(filter(_ROUNDED_ID.fullmatch, ids)):
        notice(
            f"{table.name}: a spreadsheet seems to have rounded the ids {some_of(rounded)}, which "
            "can merge bags. Format the column as text."
        )
    if _SUMMARY.fullmatch(last := ids[owners[-1]]) and owners[-1] not in owners[:-1]:
        message = f"the last row, {last!r}, looks like a summary. Remove it, or rename the bag."
        raise table.error(cells.index[-1], message)
    return owners, tuple(ids)


def _given(table: Table, cell: Any) -> Any:
    """In the classic formats, only a missing value has no text."""
    return "?" if table.implied is not None and is_missing(cell) else cell


def _mark(text: str) -> str | None:
    if not text or names.says_unknown(text):
        return _UNKNOWN if text else _BLANK
    return {True: _YES, False: _NO, None: None}[as_flag(text)]


def _from_flags(table: Table, frame: pd.DataFrame) -> Labels:
    """A column for each class. Where absence is written out, a blank means something else."""
    header, marks = [table.header[column] for column in frame], np.empty(frame.shape, "U1")
    for position, (_, cells) in enumerate(frame.items()):
        codes, texts = factorize(cells, lambda cell: as_text(_given(table, cell)))
        if None in (letters := list(map(_mark, texts))):
            raise table.error(
                cells.index[np.argmax(codes == letters.index(None))],
                f"the label column {header[position]!r} holds {texts[letters.index(None)]!r}. "
                f"Write 1, 0 or NA, or choose the columns with {option('labels')}.",
            )
        marks[:, position] = np.array(letters)[codes]
    unknown = (marks == _UNKNOWN) | ((marks == _BLANK) & (marks == _NO).any(0))
    merge = names.Spellings(zip(header, (marks == _YES).sum(0) + 1, strict=True), table.name)
    classes = tuple(dict.fromkeys(map(merge, header)))
    columns = sets_to_matrix([{merge(name)} for name in header], classes)
    return Labels((marks == _YES) @ columns, unknown @ columns, classes)


def from_names(table: Table, column: pd.Series, options: Options) -> Labels | None:
    """One column of class names. A blank is the empty set, except among yeses and noes."""
    separator = "\0" if table.is_declared else options.label_separator
    codes, cells = factorize(
        column, lambda cell: names.split_labels(_given(table, cell), separator)
    )
    in_lists = {name for cell in cells if len(cell) > 1 for name in cell}  # So these are classes.
    sets = [
        None if len(cell) == 1 and names.says_unknown(cell[0]) and cell[0] not in in_lists else cell
        for cell in cells
    ]
    words = {names.spelling_key(name) for cell in sets for name in cell or ()}
    is_yes_or_no = not in_lists and len(words) == 2 and set(map(as_flag, words)) == {True, False}
    if is_yes_or_no and not all(sets):
        sets = [(cell if as_flag(cell[0]) else ()) if cell else None for cell in sets]
    if table.implied is not None:
        sets = [names.signed_label(*cell) if cell and not cell[1:] else cell for cell in sets]
    found = [name for cell in sets for name in cell or ()]
    names.refuse_other_separators(found, table.name, options)
    labels = names.label_matrix(sets, np.bincount(codes).clip(max=100), table.name)
    return labels and labels.of(codes)


def _are_flags(table: Table, frame: pd.DataFrame) -> bool:
    """Several label columns hold 0/1. One holds names, unless it is 0/1 and named for a class."""
    if frame.shape[1] != 1 or table.implied is not None:
        return frame.shape[1] != 1 or bool(table.implied and table.implied.labels)
    if name_key(table.header[frame.columns[0]]) in LABEL_NAMES:
        return False
    texts = {
        text.lower() for text in factorize(frame.iloc[:, 0])[1] if not names.says_unknown(text)
    }
    return bool(texts) and texts <= {"", "0", "1", "true", "false"}


def first_rows(owners: np.ndarray) -> np.ndarray:
    """Bags are numbered as they first come."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(owners), prepend=-1))


def united(rows: Labels, owners: np.ndarray) -> Labels:
    """A bag has each class that any of its rows has."""
    present, unknown = (pd.DataFrame(own).groupby(owners).any().to_numpy(bool) for own in rows[:2])
    return Labels(present, unknown & ~present, rows.classes)


def bag_labels(
    table: Table, frame: pd.DataFrame, owners: np.ndarray, ids: Sequence[str], options: Options
) -> Labels | None:
    """From the label columns, and the number of each row's bag."""
    if _are_flags(table, frame):
        rows: Labels | None = _from_flags(table, frame)
    else:
        rows = from_names(table, frame.iloc[:, 0], options)
    if rows is None:
        return None
    first = first_rows(owners)
    labels = rows.of(first)
    if len(conflicts := np.flatnonzero((rows.matrix != labels.matrix[owners]).any(1))):
        here, there = conflicts[0], first[owners[conflicts[0]]]
        now, before = (
            "NA" if own.unknown.all() else list(itertools.compress(own.classes, own.matrix))
            for own in map(rows.of, (here, there))
        )
        cure = (
            "With no header, the columns are read as label, bag, features. Add a header."
            if table.how.get("header") == NO_HEADER
            else "Repeat a bag's whole label set on each of its rows; "
            "labels of single instances go in a column 'instance_label'."
        )
        raise table.error(
            frame.index[here],
            f"bag {ids[owners[here]]!r} has the labels {now} here but {before} on {table.unit} "
            f"{frame.index[there]}. Conflicting bags: "
            f"{some_of(ids[bag] for bag in np.unique(owners[conflicts]))}. {cure}",
        )
    if labels.unknown.any():  # If any row of a bag says that a class is absent, it was checked.
        np.logical_and.at(labels.unknown, owners, rows.unknown)
    return labels


def filled_rows(table: Table, bag: int) -> Any:
    """The table's chunks without their blank rows."""
    is_empty = True
    for chunk in table.chunks:
        if (nameless := chunk[bag].astype("string").str.strip().fillna("") == "").any():
            is_blank = chunk[nameless].map(as_text).eq("").all(axis=1)
            chunk = chunk.drop(is_blank.index[is_blank])
        if len(chunk):
            is_empty = False
            yield chunk
    if is_empty:
        raise DataError(f"{table.name}: it has a header but no rows. Add the data below it.")
