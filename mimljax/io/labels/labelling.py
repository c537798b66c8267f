"""Each bag's labels, from the columns of a table."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mimljax.bags import words
from mimljax.bags.checks import some_of
from mimljax.bags.labels import Labels
from mimljax.io.cells import texts
from mimljax.io.common import Options, as_names, notice, option
from mimljax.io.labels import flag_columns
from mimljax.io.labels.blanks import with_nulls_marked
from mimljax.io.labels.name_column import from_names
from mimljax.io.labels.names import split_labels
from mimljax.io.labels.presence import as_marked
from mimljax.io.tables.rows import first_rows
from mimljax.io.tables.table import Table

_OF_NAMES = re.compile(
    r"(primary|secondary|first|second|third|other|additional)?"
    r"(labels?|class(es)?|species|calls?|annotations?|tags?|findings?|diagnos[ie]s|column)[0-9]*"
)


def _list_names(table: Table, frame: pd.DataFrame, options: Options) -> bool:
    """Whether several columns, such as species1 and species2, each hold more names of classes."""
    keys = [words.name_key(table.header[column]) for column in frame]
    if len(keys) < 2 or not all(map(_OF_NAMES.fullmatch, keys)):
        return False
    found = {text for _, cells in frame.items() for text in texts(cells)} - {""}
    found = {text for text in found if not words.says_missing(text, options.missing)}
    # Two words, of which one is a no, are results: label1 and label2 are then classes.
    negative = as_names(options.negative_label)
    has_no = any(words.names_absence(text) or words.is_among(text, negative) for text in found)
    is_result = len(found) <= 2 and has_no and not any(map(words.says_nothing, found))
    return bool(found) and not is_result and all(words.as_flag(text) is None for text in found)


def row_labels(
    table: Table, frame: pd.DataFrame, owners: np.ndarray, options: Options
) -> Labels | None:
    """Each row's labels, from the label columns in `frame`. `owners` numbers each row's bag."""
    flags = flag_columns.from_vectors(frame.iloc[:, 0]) if frame.shape[1] == 1 else None
    if flags is not None:
        numbers = [str(column + 1) for column in flags]
        notice(f"{table.name}: reading each list as flags for the classes {some_of(numbers)}.")
        return flag_columns.from_flags(Table(table.name, numbers, unit=table.unit), flags, options)
    if _list_names(table, frame, options):
        lists = [
            [name for cell in row for name in split_labels(cell, options.label_separator)]
            for row in frame.to_numpy(object)
        ]
        column = pd.Series(lists, frame.index, object, name=frame.columns[0])
        return from_names(table, column, owners, options)
    frame = with_nulls_marked(table, frame, options)
    if flag_columns.hold_flags(table, frame, options):
        return flag_columns.from_flags(table, frame, options)
    return from_names(table, frame.iloc[:, 0], owners, options)


def united(rows: Labels, owners: np.ndarray) -> Labels:
    """Each bag's labels, when it has every class that any of its rows has."""
    present = pd.DataFrame(rows.matrix).groupby(owners).any().to_numpy(bool)
    unknown = pd.DataFrame(rows.unknown).groupby(owners).any().to_numpy(bool)
    return Labels(present, unknown & ~present, rows.classes)


def _shown(labels: Labels, row: int) -> str:
    """One row's labels, for an error message."""
    if labels.unknown[row].all():
        return "NA"
    return str(list(itertools.compress(labels.classes, labels.matrix[row])))


def bag_labels(
    table: Table,
    frame: pd.DataFrame,
    owners: np.ndarray,
    ids: Sequence[str],
    options: Options,
    presence: pd.Series | None = None,
) -> Labels | None:
    """Each bag's labels. Its rows must agree on them, unless `union_labels` is set.

    `presence` says of each row whether its label is there, or was looked for and is not.
    """
    if presence is not None:
        options = options.but(union_labels=True, has_events=True)
    rows = row_labels(table, frame, owners, options)
    if rows is None:
        return None
    if options.union_labels:
        if presence is not None:
            rows = as_marked(table, rows, presence, options)
        return united(rows, owners)
    first = first_rows(owners)
    labels = rows.of(first)
    conflicts = np.flatnonzero((rows.matrix != labels.matrix[owners]).any(1))
    if len(conflicts):
        here = conflicts[0]
        there = first[owners[here]]
        now = _shown(rows, here)
        before = _shown(rows, there)
        cure = (
            " Repeat a bag's whole label set on each of its rows, or give each bag the labels of "
            f"all its rows with {option('union_labels')}."
        )
        raise table.error(
            frame.index[here],
            f"bag {ids[owners[here]]!r} has the labels {now} here but {before} on {table.unit} "
            f"{frame.index[there]}. Conflicting bags: "
            f"{some_of(ids[bag] for bag in np.unique(owners[conflicts]))}."
            + ("" if table.is_headerless else cure),
        )
    if labels.unknown.any():
        # A class stays unknown for a bag only if it is unknown on every one of the bag's rows.
        np.logical_and.at(labels.unknown, owners, rows.unknown)
    return labels
