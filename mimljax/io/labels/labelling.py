"""Each bag's labels, from the columns of a table."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mimljax.bags.checks import some_of
from mimljax.bags.labels import Labels
from mimljax.io.common import Options, notice, option
from mimljax.io.labels import flag_columns
from mimljax.io.labels.blanks import with_nulls_marked
from mimljax.io.labels.name_column import from_names
from mimljax.io.labels.presence import as_marked
from mimljax.io.tables.rows import first_rows
from mimljax.io.tables.table import Table


def row_labels(
    table: Table, frame: pd.DataFrame, owners: np.ndarray, options: Options
) -> Labels | None:
    """From the label columns, and the number of each row's bag."""
    flags = flag_columns.from_vectors(frame.iloc[:, 0]) if frame.shape[1] == 1 else None
    if flags is not None:
        numbers = [str(column + 1) for column in flags]
        notice(f"{table.name}: reading each list as flags for the classes {some_of(numbers)}.")
        return flag_columns.from_flags(Table(table.name, numbers, unit=table.unit), flags, options)
    frame = with_nulls_marked(table, frame, options)
    if flag_columns.hold_flags(table, frame, options):
        return flag_columns.from_flags(table, frame, options)
    return from_names(table, frame.iloc[:, 0], owners, options)


def united(rows: Labels, owners: np.ndarray) -> Labels:
    """A bag has each class that any of its rows has."""
    present, unknown = (pd.DataFrame(own).groupby(owners).any().to_numpy(bool) for own in rows[:2])
    return Labels(present, unknown & ~present, rows.classes)


def bag_labels(
    table: Table,
    frame: pd.DataFrame,
    owners: np.ndarray,
    ids: Sequence[str],
    options: Options,
    presence: pd.Series | None = None,
) -> Labels | None:
    """`presence` says of each row whether its label is there, or was looked for and is not."""
    if presence is not None:
        options = options.but(union_labels=True, has_events=True)
    rows = row_labels(table, frame, owners, options)
    if rows is None:
        return None
    if options.union_labels:
        return united(
            rows if presence is None else as_marked(table, rows, presence, options), owners
        )
    first = first_rows(owners)
    labels = rows.of(first)
    if len(conflicts := np.flatnonzero((rows.matrix != labels.matrix[owners]).any(1))):
        here, there = conflicts[0], first[owners[conflicts[0]]]
        now, before = (
            "NA" if own.unknown.all() else list(itertools.compress(own.classes, own.matrix))
            for own in map(rows.of, (here, there))
        )
        cure = (
            "With no header, the columns are read as label, bag, features. Add a header"
            if table.is_headerless
            else "Repeat a bag's whole label set on each of its rows"
        )
        raise table.error(
            frame.index[here],
            f"bag {ids[owners[here]]!r} has the labels {now} here but {before} on {table.unit} "
            f"{frame.index[there]}. Conflicting bags: "
            f"{some_of(ids[bag] for bag in np.unique(owners[conflicts]))}. {cure}, or give each "
            f"bag the labels of all its rows with {option('union_labels')}.",
        )
    if labels.unknown.any():  # If any row of a bag says that a class is absent, it was checked.
        np.logical_and.at(labels.unknown, owners, rows.unknown)
    return labels
