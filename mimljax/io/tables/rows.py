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
from mimljax.io.tables.table import LABEL_NAMES, Table

_ROUNDED_ID = re.compile(r"[1-9][.,][0-9]+E\+[1-9][0-9]")
_NO_ID = re.compile(r"|[-\u2013\u2014#]|[(\[].*[)\]]|units?:?|id|text|string|name", re.IGNORECASE)
_FEWEST_ROWS_TO_JUDGE = 4
_SUMMARY = re.compile(r"(grand )?totals?:?|sum|average|mean", re.IGNORECASE)


def _is_header(table: Table, line: int, cells: list[str], bag: int) -> bool:
    """Whether a row repeats the header, as it does in files that were joined end to end."""
    row_keys = [key for key in map(name_key, cells) if key]
    header_keys = [key for key in map(name_key, table.header) if key]
    if row_keys == header_keys:
        return True
    shared = {key for key in set(row_keys) & set(header_keys) if not is_number(key)}
    if name_key(table.header[bag]) in shared and len(shared) > 1:
        raise table.error(line, "a second header has other columns. Give all the parts the same.")
    return False


def refuse_units(table: Table, chunk: pd.DataFrame, bag: int | None) -> None:
    """Refuse a first row that has no bag and no number, but text above numbers or in brackets."""
    if len(chunk) < 2:
        return
    first, second = ([as_text(cell) for cell in row] for row in chunk.iloc[:2].to_numpy(object))
    if bag is not None and (not _NO_ID.fullmatch(first[bag]) or first[bag] == second[bag]):
        return
    units = [
        cell
        for cell, below in zip(first, second, strict=True)
        if not is_number(cell) and (is_number(below) or cell[0] in "([")
    ]
    if units and not any(re.fullmatch(r"[-+0-9.,]*[0-9]", cell) for cell in first):
        raise table.error(
            chunk.index[0],
            f"this looks like a row of units ({some_of(units)}), and not of data. Remove it.",
        )


def data_rows(table: Table, bag: int, *, may_be_empty: bool = False) -> Iterator[pd.DataFrame]:
    """The table's chunks without blank rows or repeated headers."""
    # Only a row whose id is empty, or is the name of a column, needs a closer look.
    suspect_ids = pa.array(["", *(name.lower() for name in table.header if not is_number(name))])
    row_count = 0
    header_lines = []
    for chunk in table.chunks:
        ids = chunk[bag].map(as_text) if chunk[bag].dtype == object else chunk[bag]
        keys = pc.utf8_trim(pa.array(ids.astype("string")), " \t\xa0\ufeff").fill_null("")
        # Arrow's is_in is used because pandas' isin converts all of `suspect_ids` on each call,
        # which is slow for a wide table.
        suspects = np.asarray(pc.is_in(pc.utf8_lower(keys), suspect_ids))
        if suspects.any():
            rows = {line: list(map(as_text, row)) for line, *row in chunk[suspects].itertuples()}
            repeats = [line for line, row in rows.items() if _is_header(table, line, row, bag)]
            blanks = [line for line, row in rows.items() if not any(row)]
            chunk = chunk.drop(repeats + blanks)
            header_lines += repeats
        if not row_count:
            refuse_units(table, chunk, bag)
        row_count += len(chunk)
        if len(chunk):
            yield chunk
    if not row_count and not may_be_empty:
        raise DataError(f"{table.name}: it has a header but no rows. Add the data below it.")
    if header_lines:
        notice(f"{table.name}: skipping a repeated header at {table.unit} {some_of(header_lines)}.")


def refuse_transposed(table: Table, first_ids: pd.Series) -> None:
    """Refuse a table that has no column of labels, but has a row that is named like one."""
    ids = [name_key(as_text(cell)) for cell in first_ids]
    if len(set(ids)) == len(ids) > 1 and {*ids[:3], ids[-1]} & set(LABEL_NAMES):
        raise DataError(
            f"{table.name}: its labels are in a row, so it seems to be transposed. Save it with a "
            "row for each instance and a column for each feature."
        )


def _check_guess(table: Table, column: str, owners: np.ndarray, ids: np.ndarray) -> None:
    """Refuse a bag column that was chosen by its position, if it seems to hold measurements.

    Ids repeat and are seldom fractions. Measurements seldom repeat, and come in no order.
    """
    if 2 * len(ids) <= len(owners):
        return
    cause = "it has no header, so nothing" if table.is_headerless else "nothing"
    start = f"{table.name}: {cause} names a bag, and {column}, where one is expected,"
    cure = (
        f"Add a header that names the column 'bag', or set {option('bag_column')}. If these are "
        f"the bags, set {option('verbatim_ids')}."
    )
    are_numbers = all(map(is_number, ids))
    fractions = list(filter(is_fraction, ids)) if are_numbers else []
    if fractions:
        raise DataError(f"{start} holds measurements such as {some_of(fractions[:3])}. {cure}")
    # A relational ARFF file has one row for each bag, so its ids are not expected to repeat.
    if table.is_declared or len(owners) < _FEWEST_ROWS_TO_JUDGE:
        return
    if len(ids) == len(owners):
        raise DataError(f"{start} never repeats, so every bag would have one instance. {cure}")
    numbers = pd.to_numeric(pd.Series(ids), errors="coerce")
    is_scattered = not numbers.is_monotonic_increasing and numbers.max() - numbers.min() >= len(ids)
    if are_numbers and is_scattered:
        raise DataError(f"{start} seldom repeats, as a measurement would. {cure}")


def id_cells(table: Table, frame: pd.DataFrame, bag: int, prefixes: list[int]) -> pd.Series:
    """Each row's bag id. With `prefixes`, the values of those columns come first: `north/rec1`."""
    if not prefixes:
        return frame[bag]
    parts = [pd.Series(texts(frame[column]), frame.index) for column in (*prefixes, bag)]
    ids = parts[0].str.cat(parts[1:], sep="/")
    # A row with no bag keeps an empty id, so that `bag_ids` refuses it.
    return ids.where(parts[-1] != "", "").rename(bag)


def refuse_merged_bags(
    table: Table,
    frame: pd.DataFrame,
    columns: Iterable[int],
    bag: int,
    owners: np.ndarray,
    *,
    is_joined: bool = False,
) -> None:
    """Refuse a bag whose rows differ in a site or a patient, among `columns`.

    Two sites may each have a `rec1`, and reading the two as one bag would mix their instances.
    """
    for column in columns:
        name = table.header[column]
        if not names_a_group(name):
            continue
        codes, values = factorize(frame[column])
        if (codes == codes[first_rows(owners)][owners]).all():
            continue
        group_of_value, _ = pd.factorize(pd.Series(list(map(group_key, values))))
        groups = pd.Series(group_of_value[codes])
        groups = groups.where(groups >= 0)  # A row whose group is missing conflicts with none.
        differs = groups.notna() & (groups != groups.groupby(owners).transform("first"))
        if not differs.any():
            continue
        row = np.flatnonzero(differs)[0]
        other = np.argmax((owners == owners[row]) & groups.notna())
        if is_joined:
            cure = "give them different ids"
        else:
            cure = f"set {option('bag_column')} to both columns: {name},{table.header[bag]}"
        raise table.error(
            frame.index[row],
            f"bag {as_text(frame[bag].iloc[row])!r} has {values[codes[row]]!r} in the column "
            f"{name!r}, but {values[codes[other]]!r} on {table.unit} {frame.index[other]}. If "
            f"these are different bags, {cure}. If they are one, set {option('verbatim_ids')}.",
        )


def bag_ids(table: Table, cells: pd.Series, options: Options) -> tuple[np.ndarray, tuple[str, ...]]:
    """The number of each row's bag, and the ids in the order that they come."""
    owners, ids = factorize(cells)
    column = table.heading(cells)
    for code, name in enumerate(ids):
        is_error = name.startswith("#") and says_missing(name)  # Such as a spreadsheet's #REF!.
        if "\n" in name or "\r" in name:
            problem = "the bag's id runs over several lines. Check its quotes."
        elif not name or is_error:
            problem = f"the column {column!r} is {name or 'empty'}. Give every row its bag."
        else:
            continue
        raise table.error(cells.index[np.argmax(owners == code)], problem)
    if options.verbatim_ids:
        return owners, tuple(ids)
    if table.guesses_bag:
        _check_guess(table, f"column {cells.name + 1}", owners, ids)
    rounded = list(filter(_ROUNDED_ID.fullmatch, ids))
    if rounded:
        raise DataError(
            f"{table.name}: a spreadsheet seems to have rounded the ids {some_of(rounded)}, which "
            "merges bags. Export them again from a column that is formatted as text. If they are "
            f"right, set {option('verbatim_ids')}."
        )
    last = ids[owners[-1]]
    if _SUMMARY.fullmatch(last) and owners[-1] not in owners[:-1]:
        message = f"the last row, {last!r}, looks like a summary. Remove it, or rename the bag."
        raise table.error(cells.index[-1], message)
    return owners, tuple(ids)


def first_rows(owners: np.ndarray) -> np.ndarray:
    """The first row of each bag. `owners` must number the bags in the order that they come."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(owners), prepend=-1))
