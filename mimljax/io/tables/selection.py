"""The options that choose columns, for formats whose bags are matrices and not rows of a table."""

import dataclasses

import numpy as np
import pandas as pd

from mimljax.bags.checks import some_of
from mimljax.io.cells import texts
from mimljax.io.common import Options, Reading, notice
from mimljax.io.labels import names
from mimljax.io.tables.roles import Header
from mimljax.io.tables.table import numbered


def select_columns(reading: Reading, source: str, options: Options) -> Reading:
    """Columns with no names answer to f1, f2 and so on."""
    bags, width = reading.bags, reading.bags.instances.shape[1]
    if bags.instances.ndim != 2 or not width:
        return reading
    if bags.feature_names is None and len(options.features) == width:
        # A model asks for its features by name. Nameless ones can only be matched by position.
        options = options.but(features=())
    header = Header(source, [*(bags.feature_names or numbered(width)), *bags.columns])
    if lacking := set(options.features) & bags.columns.keys():
        options = options.but(features=tuple(f for f in options.features if f not in lacking))
    truths = header.select(filter(None, [options.truth_column]), "the truth")[:1]
    kept = header.kept_columns(options)
    features = header.features(options, set(truths), [*kept, *range(width, len(header.names))])
    if len(features) == width and not truths:
        return reading
    rest = set(range(width)) - features.keys() - set(truths)
    if options.classes and options.features and (unused := rest - set(kept)):
        left_out = some_of(header.names[column] for column in sorted(unused))
        notice(f"{source}: leaving out the columns {left_out}, which the model lacks.")
    values, others = bags.instances, list(bags.columns.values())

    def text_of(column: int) -> np.ndarray:
        return texts(pd.Series(values[:, column] if column < width else others[column - width]))

    carried = sorted(kept if options.features else rest)
    bags = dataclasses.replace(
        bags,
        instances=bags.instances[:, list(features)],
        feature_names=bags.feature_names and tuple(features.values()),
        columns={
            **bags.columns,
            **{header.names[c]: text_of(c) for c in carried},
        },
    )
    for column in truths:
        truth = names.true_names(text_of(column), bags.class_names, options.missing)
        bags = dataclasses.replace(bags, truth=truth)
    return reading._replace(bags=bags)
