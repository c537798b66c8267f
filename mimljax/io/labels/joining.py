"""Labels from further files, with a row for each bag or for each event, joined by id."""

import dataclasses
import itertools
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.groups import names_a_person
from mimljax.bags.labels import Labels
from mimljax.bags.words import is_among, says_missing
from mimljax.io.cells import factorize, texts
from mimljax.io.common import DataError, Options, Reading, explained, notice, option
from mimljax.io.labels.label_table import LabelTable, bag_column, holds_split, label_table
from mimljax.io.labels.labelling import bag_labels
from mimljax.io.labels.leaks import without_label_columns
from mimljax.io.labels.matching import id_test, note_unused, paired
from mimljax.io.labels.merging import merged_table
from mimljax.io.labels.names import labelled
from mimljax.io.labels.sources import open_labels
from mimljax.io.tables.roles import Header
from mimljax.io.tables.rows import bag_ids, data_rows, first_rows, id_cells, refuse_merged_bags
from mimljax.io.tables.stacking import FILE_NAME
from mimljax.io.tables.table import Table


def _matched(
    bags: Bags, found: np.ndarray, ids: Sequence[str], source: str, table: Table, options: Options
) -> np.ndarray:
    """Which bags stay. `found` is the position of each in the `ids` that have labels, or -1."""
    lacking = some_of(bags.ids[bag] for bag in np.flatnonzero(found < 0).tolist())
    if lacking and (options.unlabelled is None or (found < 0).all()):
        extra = some_of(ids[row] for row in np.setdiff1d(np.arange(len(ids)), found))
        theirs = (
            f", and its bags {extra} are not in {source}" if extra else f", only {some_of(ids)}"
        )
        if table.absent is not None:
            theirs = " that gives labels"
        raise DataError(
            f"{table.name}: the bags {lacking} of {source} have no row in it{theirs}. "
            f"Make the ids agree: they are text, so 007 is not 7. If only some bags have labels, "
            f"set {option('unlabelled')} to drop, unknown or empty."
        )
    if table.absent is None:
        note_unused(found, ids, source, table.name)
    if lacking and options.unlabelled == "drop":
        notice(f"{source}: leaving out the bags {lacking}, which have no row in {table.name}.")
        return found >= 0
    return np.ones(len(bags), bool)


def _value_of_each(table: Table, cells: pd.Series, owners: np.ndarray) -> np.ndarray:
    """Each bag's value in a column, on which all of its rows must agree."""
    values = texts(cells)
    first = values[first_rows(owners)]
    differing = np.flatnonzero(values != first[owners])
    if len(differing):
        raise table.error(
            cells.index[differing[0]],
            f"the column {table.header[cells.name]!r} holds {values[differing[0]]!r}, but "
            f"{first[owners[differing[0]]]!r} on another row of its bag. Make them agree.",
        )
    return first


def _joined(bags: Bags, groups: np.ndarray, column: str) -> tuple[Bags, np.ndarray]:
    """One bag for each group, and the first member of each. `column` carries the old ids."""
    codes, ids = pd.factorize(groups)
    members = np.array(bags.ids, object).repeat(bags.sizes)
    bags = dataclasses.replace(bags, columns={**bags.columns, column: members})
    offsets = np.r_[0, np.bincount(codes, bags.sizes).cumsum().astype(int)]
    if (np.diff(codes) < 0).any():
        bags = bags[np.argsort(codes, kind="stable")]
    joined = dataclasses.replace(
        bags, offsets=offsets, ids=tuple(ids), labels=None, member_column=column, _drawn_from=None
    )
    return joined, first_rows(codes)


def _labels_of(labels: Labels, rows: np.ndarray, header: list[str], options: Options) -> Labels:
    """The labels at `rows`, where -1 stands for a bag that the table lacks.

    A class that only the other rows name is dropped, unless it has a column of its own.
    """
    matrix, unknown, classes = labels.of(rows)
    matrix[rows < 0] = False
    unknown[rows < 0] = options.unlabelled == "unknown"
    if not matrix.any():
        return Labels(matrix, unknown, classes)
    is_used = matrix.any(0) | np.isin(classes, header)
    return Labels(
        matrix[:, is_used], unknown[:, is_used], tuple(itertools.compress(classes, is_used))
    )


def _group_of_each(cells: pd.Series, owners: np.ndarray, missing: Collection[str]) -> np.ndarray:
    """The first value of each bag that is not missing."""
    codes, values = factorize(cells)
    values = np.array(["" if says_missing(value, missing) else value for value in values], object)
    firsts = pd.Series(values[codes]).replace("", None).groupby(owners).first()
    return firsts.fillna("").to_numpy(object)


def _with_carried(
    bags: Bags,
    rows: np.ndarray,
    table: Table,
    found: LabelTable,
    owners: np.ndarray,
    options: Options,
) -> Bags:
    """The bags with the table's columns in `keep`, and those that name a patient or a site."""
    values = {column: _value_of_each(table, found.frame[column], owners) for column in found.kept}
    for column in found.groups:
        if table.header[column] not in bags.columns:
            values[column] = _group_of_each(found.frame[column], owners, options.missing)
    # A bag that the table lacks has row -1, which picks the empty text that is appended.
    carried = {
        table.header[column]: np.append(per_bag, "")[rows].repeat(bags.sizes)
        for column, per_bag in values.items()
    }
    return dataclasses.replace(bags, columns={**bags.columns, **carried})


def _joining_ids(
    table: Table, found: LabelTable, column: int, owners: np.ndarray, options: Options
) -> tuple[np.ndarray, tuple[str, ...]]:
    """`bag_ids` for the bags that result from joining by `column`."""
    cells = found.frame[column]
    values = set(_value_of_each(table, cells, owners))
    missing = [value for value in values if says_missing(value, options.missing)]
    if missing:
        raise DataError(
            f"{table.name}: the column {table.heading(cells)!r} holds {some_of(missing)}, "
            "which would join unrelated bags. Give each of those rows a value."
        )
    joined_owners, ids = bag_ids(table, cells, options)
    if not options.verbatim_ids:
        # Two hospitals may each have a patient 1, and those must not become one bag.
        others = found.groups + found.kept
        sites = [other for other in others if not names_a_person(table.header[other])]
        refuse_merged_bags(table, found.frame, sites, column, joined_owners, is_joined=True)
    return joined_owners, ids


def _join(reading: Reading, source: str, table: Table, options: Options) -> Reading:
    found = label_table(table, reading.bags, options)
    frame = found.frame
    bag = found.bag
    how = dict(reading.how)
    owners, ids = bag_ids(table, id_cells(table, frame, bag, found.prefixes), options)
    if not options.verbatim_ids:
        refuse_merged_bags(table, frame, found.groups + found.kept, bag, owners)
    bags = reading.bags
    rows = paired(bags.ids, ids, source, table.name, may_share=found.join_by == bag)
    bags = _with_carried(bags, rows, table, found, owners, options)
    if table.absent is not None and found.labels:
        has_labels = ~table.absent[found.labels].all(axis=1).to_numpy()
        rows = np.where(np.isin(rows, owners[has_labels]), rows, -1)
    stays = _matched(bags, rows, ids, source, table, options)
    if not stays.all():
        bags = dataclasses.replace(bags[stays], _drawn_from=None)
        rows = rows[stays]
    if found.join_by is not None:
        first = first_rows(owners)
        owners, ids = _joining_ids(table, found, found.join_by, owners, options)
        rows = np.where(rows < 0, -1, owners[first[rows]])
        new_ids = np.where(rows < 0, np.array(bags.ids, object), np.array(ids, object)[rows])
        names_members = found.join_by != bag and table.header[bag] != FILE_NAME
        bags, members = _joined(bags, new_ids, table.header[bag] if names_members else "file")
        rows = rows[members]
        reading = reading._replace(joined_by=table.header[found.join_by])
        how["joined by"] = table.header[found.join_by]
    named = [table.header[column] for column in found.labels]
    # The user's options outrank the table's hint about -1. If 0 means unknown, -1 must mean no.
    is_overruled = (
        options.verbatim_labels or options.negative_label or is_among("0", options.missing)
    )
    if found.minus_one_is_unknown and not is_overruled:
        options = options.but(missing=(*options.missing, "-1"))
    if found.has_events:
        options = options.but(union_labels=True, has_events=True)
    labels = None
    if found.labels:
        presence = None if found.presence is None else frame[found.presence]
        labels = bag_labels(table, frame[found.labels], owners, ids, options, presence)
    if labels is not None:
        labels = _labels_of(labels, rows, named, options)
    bags = labelled(bags, labels, options.missing)
    how["matched on"] = "/".join(table.header[column] for column in (*found.prefixes, bag))
    how["label columns"] = some_of(named)
    if found.has_events:
        how["label columns"] += ", united over events"
    if found.presence is not None:
        how["presence"] = table.header[found.presence]
    return reading._replace(bags=without_label_columns(bags, named, source), how=how)


def _for_labels(ids: Sequence[str], options: Options) -> Options:
    return options.but(format=None, delimiter=None, progress=None, names_a_bag=id_test(ids))


def read_split(path: Path, ids: Sequence[str], source: str, options: Options) -> list[str]:
    """Each bag's part or fold in a table of its own, or the empty text if it has no row."""
    table = open_labels(path, ids, _for_labels(ids, options.but(sheet=None)))
    header = Header(table.name, table.header)
    bag = bag_column(table, ids, options)
    frame = pd.concat(data_rows(table, bag))
    others = [column for column in frame if column != bag and not header.is_saved_index(column)]
    with_parts = [column for column in others if holds_split(frame[column])]
    columns = header.like("split|k?fold") or with_parts or others
    if len(columns) != 1:
        raise DataError(
            f"{path}: it is not clear which of {some_of(table.header)} is the split. Name that "
            "column 'split', and no other 'fold'."
        )
    owners, listed = bag_ids(table, frame[bag], options)
    rows = paired(ids, listed, source, table.name)
    note_unused(rows, listed, source, table.name)
    return list(np.append(_value_of_each(table, frame[columns[0]], owners), "")[rows])


def join_labels(reading: Reading, source: str, options: Options) -> Reading:
    """The reading with the labels in `labels_files`."""
    ids = reading.bags.ids
    # If the instances came from a workbook, the `sheet` option was meant for that one.
    sheet = options.sheet if reading.sheet is None else None
    table_options = _for_labels(ids, options.but(sheet=sheet))
    tables = [open_labels(path, ids, table_options) for path in options.labels_files]
    with explained(tables[0].name):
        table = merged_table(tables, ids, source, options)
        joined = _join(reading, source, table, options)
    return joined.including(table.name, "labels", joined.bags, table.files)
