"""Which rows of a table hold data, and which bag each belongs to."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mimljax.bags.checks import some_of
from mimljax.bags.groups import group_key, names_a_group
from mimljax.bags.words import name_key, says_missing
from mimljax.io.cells import as_text, factorize, is_fraction, is_number, texts
from mimljax.io.common import DataError, Options, notice, option
from mimljax.io.tables.roles import LABEL_NAMES
from mimljax.io.tables.table import Table

_ROUNDED_ID = re.compile(r"[1-9][.,][0-9]+E\+[1-9][0-9]")
_FEWEST_ROWS_TO_JUDGE = 4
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
    if 2 * len(ids) <= len(owners):
        return
    start = f"{table.name}: nothing names a bag, and {column}, where one is expected,"
    cure = (
        f"Add a header that names the column 'bag', or set {option('bag_column')}. If these are "
        f"the bags, set {option('verbatim_ids')}."
    )
    are_numbers = all(map(is_number, ids))
    if are_numbers and (fractions := list(filter(is_fraction, ids))):
        raise DataError(f"{start} holds measurements such as {some_of(fractions[:3])}. {cure}")
    if table.is_declared or len(owners) < _FEWEST_ROWS_TO_JUDGE:  # ARFF has a row for each bag.
        return
    if len(ids) == len(owners):
        raise DataError(f"{start} never repeats, so every bag would have one instance. {cure}")
    numbers = pd.to_numeric(pd.Series(ids), errors="coerce")
    is_scattered = not numbers.is_monotonic_increasing and numbers.max() - numbers.min() >= len(ids)
    if are_numbers and is_scattered:
        raise DataError(f"{start} seldom repeats, as a measurement would. {cure}")


def id_cells(table: Table, frame: pd.DataFrame, bag: int, prefixes: list[int]) -> pd.Series:
    """The bag column, after the values of any columns that start its ids: `north/rec1`."""
    if not prefixes:
        return frame[bag]
    first, *rest = (pd.Series(texts(frame[column]), frame.index) for column in (*prefixes, bag))
    return first.str.cat(rest, sep="/").where(rest[-1] != "", "").rename(bag)


def refuse_merged_bags(
    table: Table,
    frame: pd.DataFrame,
    columns: Iterable[int],
    bag: int,
    owners: np.ndarray,
    *,
    is_joined: bool = False,
) -> None:
    """Two sites may each have a `rec1`. `columns` are those that could tell them apart."""
    for column in (column for column in columns if names_a_group(table.header[column])):
        codes, values = factorize(frame[column])
        if (codes == codes[first_rows(owners)][owners]).all():
            continue
        keys = pd.Series(pd.factorize(pd.Series(list(map(group_key, values))))[0][codes])
        keys = keys.where(keys >= 0)  # A missing value differs from nothing.
        differs = keys.notna() & (keys != keys.groupby(owners).transform("first"))
        for row in np.flatnonzero(differs)[:1]:
            other = np.argmax((owners == owners[row]) & keys.notna())
            name = table.header[column]
            cure = f"set {option('bag_column')} to both columns: {name},{table.header[bag]}"
            raise table.error(
                frame.index[row],
                f"bag {as_text(frame[bag].iloc[row])!r} has {values[codes[row]]!r} in the column "
                f"{name!r}, but {values[codes[other]]!r} on {table.unit} {frame.index[other]}. If "
                f"these are different bags, {'give them different ids' if is_joined else cure}. If "
                f"they are one, set {option('verbatim_ids')}.",
            )


def bag_ids(table: Table, cells: pd.Series, options: Options) -> tuple[np.ndarray, tuple[str, ...]]:
    """The number of each row's bag, and the ids in the order that they come."""
    (owners, ids), column = factorize(cells), table.heading(cells)
    for code, name in enumerate(ids):
        is_error = name.startswith("#") and says_missing(name)  # Such as a spreadsheet's #REF!.
        if not name or "\n" in name or "\r" in name or is_error:
            raise table.error(
                cells.index[np.argmax(owners == code)],
                "the bag's id runs over several lines. Check its quotes."
                if re.search("[\r\n]", name)
                else f"the column {column!r} is {name or 'empty'}. Give every row its bag.",
            )
    if options.verbatim_ids:
        return owners, tuple(ids)
    if table.guesses_bag:
        _check_guess(table, f"column {cells.name + 1}", owners, ids)
    if rounded := list(filter(_ROUNDED_ID.fullmatch, ids)):
        raise DataError(
            f"{table.name}: a spreadsheet seems to have rounded the ids {some_of(rounded)}, which "
            "merges bags. Export them again from a column that is formatted as text. If they are "
            f"right, set {option('verbatim_ids')}."
        )
    if _SUMMARY.fullmatch(last := ids[owners[-1]]) and owners[-1] not in owners[:-1]:
        message = f"the last row, {last!r}, looks like a summary. Remove it, or rename the bag."
        raise table.error(cells.index[-1], message)
    return owners, tuple(ids)


def first_rows(owners: np.ndarray) -> np.ndarray:
    """Of each bag, where bags are numbered as they first come."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(owners), prepend=-1))
