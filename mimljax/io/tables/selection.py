"""The options that choose columns, for formats whose bags are matrices and not rows of a table."""

import dataclasses

import numpy as np
import pandas as pd

from mimljax.bags.checks import some_of
from mimljax.io.cells import texts
from mimljax.io.common import Options, Reading, notice
from mimljax.io.labels.names import true_names
from mimljax.io.tables.roles import Header
from mimljax.io.tables.table import numbered


def select_columns(reading: Reading, source: str, options: Options) -> Reading:
    """Apply `features`, `keep` and `truth_column` to bags that have been read whole.

    The options refer to columns that have no names as f1, f2 and so on.
    """
    bags = reading.bags
    width = bags.instances.shape[1]
    if bags.instances.ndim != 2 or not width:
        return reading
    if bags.feature_names is None and len(options.features) == width:
        # A model asks for its features by name. Nameless ones can only be matched by position.
        options = options.but(features=())
    # The columns of the instances come first, and then those that the bags already carry.
    header = Header(source, [*(bags.feature_names or numbered(width)), *bags.columns])
    already_carried = range(width, len(header.names))
    carried_values = list(bags.columns.values())
    options = options.but(
        features=tuple(name for name in options.features if name not in bags.columns)
    )
    truth_columns = header.select_one(options.truth_column, "the truth")
    kept = header.kept_columns(options)
    features = header.features(options, set(truth_columns), [*kept, *already_carried])
    if len(features) == width and not truth_columns:
        return reading
    rest = set(range(width)) - features.keys() - set(truth_columns)
    unused = rest - set(kept)
    if options.classes and options.features and unused:
        left_out = some_of(header.names[column] for column in sorted(unused))
        notice(f"{source}: leaving out the columns {left_out}, which the model lacks.")

    def text_of(column: int) -> np.ndarray:
        if column < width:
            return texts(pd.Series(bags.instances[:, column]))
        return texts(pd.Series(carried_values[column - width]))

    carried = sorted(kept if options.features else rest)
    selected = dataclasses.replace(
        bags,
        instances=bags.instances[:, list(features)],
        feature_names=tuple(features.values()) if bags.feature_names else None,
        columns={**bags.columns, **{header.names[column]: text_of(column) for column in carried}},
    )
    if truth_columns:
        truth = true_names(text_of(truth_columns[0]), bags.class_names, options.missing)
        selected = dataclasses.replace(selected, truth=truth)
    return reading._replace(bags=selected)
