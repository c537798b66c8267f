"""Which rows of a table hold data, and which bag each belongs to."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mimljax.bags.checks import some_of
from mimljax.io.cells import EXCEL_ERROR, as_text, factorize, is_fraction, is_number, name_key
from mimljax.io.common import DataError, notice, option
from mimljax.io.roles import LABEL_NAMES
from mimljax.io.table import Table

_ROUNDED_ID = re.compile(r"[1-9][.,][0-9]+E\+[1-9][0-9]")
_SUMMARY = re.compile(r"(grand )?totals?:?|sum|average|mean", re.IGNORECASE)


def _is_header(table: Table, line: int, cells: list[str], bag: int) -> bool:
    """Files that were joined end to end repeat their header."""
    own, header = ([key for key in map(name_key, row) if key] for row in (cells, table.header))
    shared = {key for key in set(own) & set(header) if not is_number(key)}
    if own != header and name_key(table.header[bag]) in shared and len(shared) > 1:
        raise table.error(line, "a second header has other columns. Give all the parts the same.")
    return own == header


def data_rows(table: Table, bag: int) -> Iterator[pd.DataFrame]:
    """The table's chunks without blank rows or repeated headers."""
    words = pa.array(["", *(name.lower() for name in table.header if not is_number(name))])
    count, headers = 0, []
    for chunk in table.chunks:
        ids = chunk[bag].map(as_text) if chunk[bag].dtype == object else chunk[bag]
        keys = pc.utf8_trim(pa.array(ids.astype("string")), " \t\xa0\ufeff").fill_null("")
        # pandas' isin converts every word on each call, which is slow for a wide table.
        suspects = np.asarray(pc.is_in(pc.utf8_lower(keys), words))
        if suspects.any():
            rows = {line: list(map(as_text, row)) for line, *row in chunk[suspects].itertuples()}
            repeats = [line for line, row in rows.items() if _is_header(table, line, row, bag)]
            chunk = chunk.drop(repeats + [line for line, row in rows.items() if not any(row)])
            headers += repeats
        count += len(chunk)
        if len(chunk):
            yield chunk
    if not count:
        raise DataError(f"{table.name}: it has a header but no rows. Add the data below it.")
    if headers:
        notice(f"{table.name}: skipping a repeated header at {table.unit} {some_of(headers)}.")


def refuse_transposed(table: Table, first_ids: pd.Series) -> None:
    """For a table with no column of labels: they may be one of its rows."""
    ids = [name_key(as_text(cell)) for cell in first_ids]
    if len(set(ids)) == len(ids) > 1 and {*ids[:3], ids[-1]} & set(LABEL_NAMES):
        raise DataError(
            f"{table.name}: its labels are in a row, so it seems to be transposed. Save it with a "
            "row for each instance and a column for each feature."
        )


def _check_guess(table: Table, column: str, owners: np.ndarray, ids: np.ndarray) -> None:
    """Measurements seldom repeat, and ids are seldom fractions."""
    if 2 * len(ids) <= len(owners) or not all(map(is_number, ids)):
        return
    cure = f"Add a header that names the column 'bag', or set {option('bag_column')}."
    if fractions := list(filter(is_fraction, ids)):
        raise DataError(
            f"{table.name}: nothing names a bag, and {column}, where one is expected, holds "
            f"measurements such as {some_of(fractions[:3])}. {cure}"
        )
    numbers = pd.to_numeric(pd.Series(ids), errors="coerce")
    if not numbers.is_monotonic_increasing and numbers.max() - numbers.min() >= len(ids):
        notice(f"{table.name}: taking {column} for the bag, though it seldom repeats. {cure}")


def bag_ids(table: Table, cells: pd.Series) -> tuple[np.ndarray, tuple[str, ...]]:
    """The number of each row's bag, and the ids in the order that they come."""
    (owners, ids), column = factorize(cells), table.header[cells.name]
    for code, name in enumerate(ids):
        if not name or "\n" in name or "\r" in name or EXCEL_ERROR.fullmatch(name):
            raise table.error(
                cells.index[np.argmax(owners == code)],
                "the bag's id runs over several lines. Check its quotes."
                if re.search("[\r\n]", name)
                else f"the column {column!r} is {name or 'empty'}. Give every row its bag.",
            )
    if table.guesses_bag:
        _check_guess(table, f"column {cells.name + 1}", owners, ids)
    if rounded := list(filter(_ROUNDED_ID.fullmatch, ids)):
        notice(
            f"{table.name}: a spreadsheet seems to have rounded the ids {some_of(rounded)}, which "
            "can merge bags. Format the column as text."
        )
    if _SUMMARY.fullmatch(last := ids[owners[-1]]) and owners[-1] not in owners[:-1]:
        message = f"the last row, {last!r}, looks like a summary. Remove it, or rename the bag."
        raise table.error(cells.index[-1], message)
    return owners, tuple(ids)


def first_rows(owners: np.ndarray) -> np.ndarray:
    """Of each bag, where bags are numbered as they first come."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(owners), prepend=-1))
