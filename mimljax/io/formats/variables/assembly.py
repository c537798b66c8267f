"""The one path from the variables of a file to `Bags`."""

import dataclasses

import numpy as np
import pandas as pd

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.groups import names_a_group
from mimljax.io.cells import texts
from mimljax.io.common import Reading, notice
from mimljax.io.formats.variables.contents import LABELS, Variables, is_binary, short_name
from mimljax.io.formats.variables.instances import find_bags
from mimljax.io.formats.variables.labels import (
    convert_label_lists,
    label_variable,
    with_labels,
    with_truth,
)
from mimljax.io.tables.selection import select_columns
from mimljax.io.tables.table import numbered

# With fewer bags, a true feature could match the labels by chance.
_BAGS_FOR_A_COPY = 8


def _with_groups(variables: Variables, bags: Bags) -> Bags:
    """Move the arrays that name each bag's patient or site into the bags' columns.

    They leave `variables`, so that they cannot be taken for labels.
    """
    columns = dict(bags.columns)
    for name in list(variables.arrays):
        if not names_a_group(short_name(name)) or name in variables.options.labels:
            continue
        if variables.arrays[name].size not in (len(bags), len(bags.instances)):
            continue
        values = texts(pd.Series(variables.arrays.pop(name).ravel()))
        if len(values) == len(bags):
            values = values.repeat(bags.sizes)
        elif bags.source_rows is not None:
            values = values[bags.source_rows]
        columns[name.rpartition(".")[2]] = values
    return dataclasses.replace(bags, columns=columns)


def _with_splits(variables: Variables, bags: Bags) -> Bags:
    """Carry along the splits in `keep` that have a value for each bag, and report the others."""
    kept = {
        name: texts(pd.Series(split.ravel())).repeat(bags.sizes)
        for name, split in variables.splits.items()
        if name in variables.options.keep and split.size == len(bags)
    }
    unused = some_of(name for name in variables.splits if name not in kept)
    if unused:
        notice(f"{variables.path}: {unused} look like splits, and are not used. All bags are read.")
    return dataclasses.replace(bags, columns={**bags.columns, **kept})


def _without_label_column(bags: Bags, source: str) -> Bags:
    """Leave out the last feature if it is each instance's label, as in many benchmark files."""
    last = bags.instances[:, -1]
    width = bags.instances.shape[1]
    if width <= 1 or len(bags.class_names) != 1 or len(bags) < _BAGS_FOR_A_COPY:
        return bags
    if not is_binary(last):
        return bags
    is_known = ~bags.unknown[:, 0]
    marked = np.array([(part == 1).any() for part in bags.split(last)])[is_known]
    positive = bags.require_labels()[is_known, 0]
    if (marked != positive).any() or marked.all():
        return bags
    notice(f"{source}: the last feature gives away every bag's label, so it is left out.")
    *other_names, last_name = bags.feature_names or numbered(width)
    return dataclasses.replace(
        bags,
        instances=bags.instances[:, :-1],
        feature_names=tuple(other_names) if bags.feature_names else None,
        # The column is carried along, so that a model that was trained with it can still find it.
        columns={**bags.columns, last_name: texts(pd.Series(last))},
    )


def read_variables(variables: Variables, format_name: str) -> Reading:
    source = str(variables.path)
    bags, bags_name, orientation = find_bags(variables)
    bags = _with_groups(variables, bags)
    feature_names = variables.texts_named("feature_names") or ()
    if len(feature_names) == bags.instances.shape[1]:
        bags = dataclasses.replace(bags, feature_names=feature_names)

    convert_label_lists(variables, bags, bags_name)
    labels_name = None
    if not variables.options.labels_files:
        labels_name = label_variable(variables, bags, bags_name)
        unread = some_of(name for name in variables.cells if short_name(name) in LABELS)
        if labels_name is not None:
            bags = with_labels(variables, bags, labels_name)
            bags = with_truth(variables, bags, bags_name)
            bags = _without_label_column(bags, source)
        elif unread:
            notice(
                f"{source}: the cells of {unread} are not read as labels. "
                "Save a 0/1 matrix with a row for each bag, or cells of class names or numbers."
            )
    bags = _with_splits(variables, bags)

    how = {"format": format_name, "bags": bags_name}
    if orientation is not None:
        how["instances"] = f"in {orientation}"
    how["labels"] = labels_name or "none"
    return select_columns(Reading(bags, how), source, variables.options)
