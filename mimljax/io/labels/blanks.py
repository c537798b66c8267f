"""Whether an empty cell among class names means no labels, or that nobody knows."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from mimljax.bags import words
from mimljax.bags.checks import some_of
from mimljax.io.cells import texts
from mimljax.io.common import DataError, Options, option
from mimljax.io.labels.names import is_list
from mimljax.io.tables.table import Table

_SET_NAMES = ("labels", "baglabels", "labelset", "classes", "tags")
# A column that is named for things found may well be empty where there were none.
_FINDS = re.compile(
    r"species|tax(on|a)|bird|animal|commonname|scientificname|call|sound|event|annotation|finding"
    r"|object|defect|^tag$"
)


def _is_written_empty(cell: object) -> bool:
    return is_list(cell) or (isinstance(cell, str) and not cell.strip())


def with_nulls_marked(table: Table, frame: pd.DataFrame, options: Options) -> pd.DataFrame:
    """Replace nulls by `?` in each column that also holds lists or empty texts.

    Such a column has another way to say that a bag has no labels, so its nulls mean unknown.
    """
    if not table.has_nulls or options.has_events or options.blank is not None:
        return frame
    frame = frame.copy()
    for column, cells in frame.items():
        if cells.isna().any() and any(map(_is_written_empty, cells)):
            frame[column] = cells.astype(object).where(cells.notna(), "?")
    return frame


def holds_sets(table: Table, column: pd.Series, cells: Sequence[Sequence[str]]) -> bool:
    """Whether the column is a list of each bag's classes, and not one result for each."""
    # The arrays of formats such as MATLAB's hold sets: an empty cell, {}, is the empty set.
    is_array = table.implied is not None and not table.guesses_bag
    return (
        words.name_key(table.heading(column)) in _SET_NAMES
        or any(len(cell) > 1 for cell in cells)
        or is_array
        or (column.dtype == object and any(map(is_list, column)))
    )


def _unites_several(column: pd.Series, owners: np.ndarray) -> bool:
    """Whether the rows of some bag name different classes."""
    named = pd.Series(texts(column)).replace("", None)
    return bool(named.groupby(owners).nunique().max() > 1)


def _ambiguous(table: Table, column: pd.Series, rows: np.ndarray, what: str) -> DataError:
    return table.error(
        column.index[rows.argmax()],
        f"the label column {table.heading(column)!r} is {what} here, on {rows.sum():,} of its "
        f"{len(rows):,} rows. Set {option('blank')} to 'empty' if those bags have no class, or to "
        "'unknown' if nobody checked them.",
    )


def unknown_rows(
    table: Table,
    column: pd.Series,
    is_blank: np.ndarray,
    owners: np.ndarray,
    found: Collection[str],
    is_of_sets: bool,
    options: Options,
) -> np.ndarray:
    """Which of the blank rows are unknown, in a column with no word for no class.

    `found` are the classes that the column names.
    """
    if options.union_labels:  # A row may be left blank because another one has the label.
        is_blank = is_blank & ~np.isin(owners, owners[~is_blank])
    if not is_blank.any():
        return is_blank
    is_null = is_blank & column.isna().to_numpy() & table.has_nulls
    if not found:
        return is_null if is_of_sets else is_blank
    if not is_of_sets:
        # With a class such as "normal" to say that nothing was found, a blank cannot mean that.
        if any(map(words.names_absence, (*found, *options.classes))):
            return is_blank
        if len(found) > 1 and not (options.union_labels and _unites_several(column, owners)):
            if _FINDS.search(words.name_key(table.heading(column))):
                what = f"empty, beside {some_of(sorted(found))},"
                raise _ambiguous(table, column, is_blank, what)
            return is_blank
    # A null could mean either: pandas reads an empty cell as one, and so does a join mark a bag
    # that had no row of labels.
    if is_null.any():
        raise _ambiguous(table, column, is_null, "null")
    return np.zeros_like(is_blank)
