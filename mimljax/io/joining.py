"""Labels from a second file with a row for each bag, joined by id."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.io import names
from mimljax.io.cells import name_key, texts
from mimljax.io.common import DataError, Options, Reading, notice, option
from mimljax.io.labelling import bag_labels
from mimljax.io.roles import Header, looks_like_id
from mimljax.io.rows import bag_ids, data_rows, first_rows
from mimljax.io.sources import TABLE_SUFFIXES, TABLES, suffix_of
from mimljax.io.table import NO_HEADER, Table


def _open(path: Path, options: Options) -> tuple[Table, Header, int]:
    """`bag_column` may name the first file's column, where this one has the usual name."""
    errors = []
    for own in (options, options.but(bag_column=None)):
        try:
            table = TABLES[TABLE_SUFFIXES.get(suffix_of(path), "csv")](path, own)
            if table.how.get("header") == NO_HEADER:
                raise DataError(f"{path}: no column is named 'bag'. Add a header.")
            header = Header(table.name, table.header)
            return table, header, header.bag_column(own)
        except DataError as error:
            errors.append(error)
    raise errors[0]


def _label_columns(header: Header, taken: set[int], options: Options) -> list[int]:
    """Unless they are named, they are all the columns that have no other use."""
    if named := header.label_columns(options, taken):
        return named
    rest = [c for c in range(len(header.names)) if c not in taken and not header.is_saved_index(c)]
    if not rest:
        raise DataError(f"{header.source}: it has no column of labels. Add one named 'labels'.")
    doubtful = [header.names[column] for column in rest if looks_like_id(header.names[column])]
    if 0 < len(doubtful) < len(rest):
        raise DataError(
            f"{header.source}: it is not clear whether {some_of(doubtful)} hold labels. "
            f"Name the columns that do with {option('labels')}."
        )
    return rest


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


def join_labels(
    reading: Reading, source: str, path: Path, options: Options, suffix: str = ""
) -> Reading:
    """Give the bags their labels. The table's ids may end in `suffix`, as file names do."""
    bags, sheet = reading.bags, None if "sheet" in reading.how else options.sheet
    table, header, bag = _open(
        path, options.but(format=None, delimiter=None, sheet=sheet, progress=None)
    )
    lacking = [name for name in options.keep if not Header(source, [*bags.columns]).matching(name)]
    kept = header.select(lacking, "carried columns")
    columns = _label_columns(header, {bag, *kept}, options)
    frame = pd.concat(data_rows(table, bag))
    owners, ids = bag_ids(table, frame[bag])
    if all(name.endswith(suffix) for name in ids) and set(ids) != set(bags.ids):
        ids = tuple(name.removesuffix(suffix) for name in ids)
    if set(ids) != set(bags.ids):
        raise DataError(
            f"{path}: the bags {some_of(sorted(set(bags.ids) - set(ids)))} of {source} have no row "
            f"in it, and its bags {some_of(sorted(set(ids) - set(bags.ids)))} are not in {source}. "
            "Ids are text, so 007 is not 7; make the two agree."
        )
    rows = pd.Index(ids).get_indexer(bags.ids)
    of_instance = first_rows(owners)[rows].repeat(bags.sizes)
    carried = {table.header[column]: texts(frame[column])[of_instance] for column in kept}
    bags = dataclasses.replace(bags, columns={**bags.columns, **carried})
    labels = bag_labels(table, frame[columns], owners, ids, options)
    bags = names.labelled(bags, labels and labels.of(rows))
    bags = _without_label_features(bags, [table.header[column] for column in columns], source)
    return reading.including(path, "labels", bags)
