"""Labels from a second file, with a row for each bag or for each event, joined by id."""

import dataclasses
import itertools
from pathlib import Path

import numpy as np
import pandas as pd

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.labels import Labels
from mimljax.io import names
from mimljax.io.cells import name_key, texts
from mimljax.io.common import DataError, Options, Reading, explained, notice, option
from mimljax.io.label_table import label_table
from mimljax.io.labelling import bag_labels
from mimljax.io.matching import ambiguous_ids, match_ids
from mimljax.io.rows import bag_ids, first_rows
from mimljax.io.sources import TABLE_SUFFIXES, TABLES, suffix_of
from mimljax.io.table import Table


def _without_label_features(bags: Bags, label_columns: list[str], source: str) -> Bags:
    """A table that was merged with its labels holds them too."""
    keys, given = set(map(name_key, label_columns)), np.array(bags.feature_names or (), object)
    if not (leaked := np.array([name_key(name) in keys for name in given], bool)).any():
        return bags
    if leaked.all():
        raise DataError(f"{source}: all its columns are labels. Add a column for each feature.")
    notice(f"{source}: {some_of(given[leaked])} are columns of labels, so they are not features.")
    kept = tuple(given[~leaked])
    return dataclasses.replace(bags, instances=bags.instances[:, ~leaked], feature_names=kept)


def _matched(
    bags: Bags, ids: tuple[str, ...], source: str, table: Table, options: Options
) -> tuple[Bags, np.ndarray]:
    """The bags that stay, and the position of each in `ids`, or -1."""
    found = match_ids(bags.ids, ids)
    ours = [bags.ids[bag] for bag in np.flatnonzero(found < 0).tolist()]
    unused = [ids[row] for row in np.setdiff1d(np.arange(len(ids)), found)]
    lacking, extra = some_of(ours), some_of(unused)
    if doubtful := ambiguous_ids(ours, unused):
        raise DataError(
            f"{table.name}: the bags {some_of(doubtful)} of {source} and its own "
            f"{some_of(ambiguous_ids(unused, doubtful))} could be paired in several ways. Write "
            "the same ids on both sides, with their folders and suffixes."
        )
    if lacking and (options.unlabelled is None or (found < 0).all()):
        theirs = f"its bags {extra} are not in {source}" if extra else f"it lists {some_of(ids)}"
        raise DataError(
            f"{table.name}: the bags {lacking} of {source} have no row in it, and {theirs}. "
            f"Make the ids agree: they are text, so 007 is not 7. If only some bags have labels, "
            f"set {option('unlabelled')} to drop, unknown or empty."
        )
    if extra:
        notice(f"{table.name}: its bags {extra} are not in {source}, so their rows are not used.")
    if lacking and options.unlabelled == "drop":
        notice(f"{source}: leaving out the bags {lacking}, which have no row in {table.name}.")
        return dataclasses.replace(bags[found >= 0], _drawn_from=None), found[found >= 0]
    return bags, found


def _value_of_each(table: Table, cells: pd.Series, owners: np.ndarray) -> np.ndarray:
    values = texts(cells)
    first = values[first_rows(owners)]
    if len(differing := np.flatnonzero(values != first[owners])):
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
    bags = bags[np.argsort(codes, kind="stable")] if (np.diff(codes) < 0).any() else bags
    joined = dataclasses.replace(
        bags, offsets=offsets, ids=tuple(ids), labels=None, _drawn_from=None
    )
    return joined, first_rows(codes)


def _labels_of(labels: Labels, rows: np.ndarray, header: list[str], options: Options) -> Labels:
    """Row -1 is a bag that the table lacks. A class that only unused rows name is no class."""
    matrix, unknown, classes = labels.of(rows)
    matrix[rows < 0], unknown[rows < 0] = False, options.unlabelled == "unknown"
    is_used = matrix.any(0) | np.isin(classes, header) | (not matrix.any())
    return Labels(
        matrix[:, is_used], unknown[:, is_used], tuple(itertools.compress(classes, is_used))
    )


def _join(reading: Reading, source: str, table: Table, options: Options) -> Reading:
    frame, bag, columns, kept, group, has_events = label_table(table, reading.bags, options)
    owners, ids = bag_ids(table, frame[bag])
    bags, rows = _matched(reading.bags, ids, source, table, options)
    carried = dict(bags.columns)
    for column in kept:
        values = np.append(_value_of_each(table, frame[column], owners), "")
        carried[table.header[column]] = values[rows].repeat(bags.sizes)
    bags, how = dataclasses.replace(bags, columns=carried), dict(reading.how)
    if group is not None:
        if missing := set(filter(names.says_unknown, _value_of_each(table, frame[group], owners))):
            raise DataError(
                f"{table.name}: the column {table.header[group]!r} holds {some_of(missing)}, which "
                "would join unrelated bags. Give each of those rows a value."
            )
        first, (owners, ids) = first_rows(owners), bag_ids(table, frame[group])
        rows = np.where(rows < 0, -1, owners[first[rows]])
        new_ids = np.where(rows < 0, np.array(bags.ids, object), np.array(ids, object)[rows])
        bags, members = _joined(bags, new_ids, table.header[bag])
        rows, how["joined by"] = rows[members], table.header[group]
    options = options.but(union_labels=options.union_labels or has_events, has_events=has_events)
    labels = bag_labels(table, frame[columns], owners, ids, options) if columns else None
    named = [table.header[column] for column in columns]
    bags = names.labelled(bags, labels and _labels_of(labels, rows, named, options))
    how["matched on"] = table.header[bag]
    how["label columns"] = some_of(named) + (", united over events" if has_events else "")
    return reading._replace(bags=_without_label_features(bags, named, source), how=how)


def join_labels(reading: Reading, source: str, path: Path, options: Options) -> Reading:
    sheet = None if "sheet" in reading.how else options.sheet
    own = options.but(format=None, delimiter=None, sheet=sheet, progress=None, is_of_labels=True)
    with explained(path):
        table = TABLES[TABLE_SUFFIXES.get(suffix_of(path), "csv")](path, own)
        joined = _join(reading, source, table, options)
    return joined.including(path, "labels", joined.bags)
