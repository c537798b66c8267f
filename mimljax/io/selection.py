"""The options that choose columns, for formats whose bags are matrices and not rows of a table."""

import dataclasses

import numpy as np

from mimljax.io import names, sheets
from mimljax.io.cells import as_text
from mimljax.io.common import Options, Reading
from mimljax.io.roles import Header, carried_columns, without_ids


def select_columns(reading: Reading, source: str, options: Options) -> Reading:
    """Columns with no names of their own answer to f1, f2 and so on."""
    bags = reading.bags
    if bags.instances.ndim != 2:
        return reading
    width = bags.instances.shape[1]
    if bags.feature_names is None and len(options.features) == width:
        # A model asks for its features by name. Nameless ones can only be matched by position.
        options = dataclasses.replace(options, features=())
    own = list(bags.feature_names or sheets.numbered(width))
    header = Header(sheets.Sheet(source, [*own, *bags.columns], iter(()), {}))
    kept = {column for column in carried_columns(header, options) if column < width}
    truths = header.select([options.truth_column] if options.truth_column else [], "the truth")
    chosen = header.select(options.features, "features") or range(width)
    features = {c: own[c] for c in chosen if c < width and c not in kept and c not in truths}
    if not options.features:
        candidates, features = features, without_ids(source, features)
        kept |= candidates.keys() - features.keys()
    if len(features) == width and not truths:
        return reading

    def texts(column: int) -> np.ndarray:
        if column >= width:
            return bags.columns[header.names[column]]
        return np.array([as_text(value) for value in bags.instances[:, column]], object)

    return reading._replace(
        bags=dataclasses.replace(
            bags,
            instances=bags.instances[:, list(header.some_features(features))],
            feature_names=bags.feature_names and tuple(features.values()),
            truth=names.true_names(list(texts(truths[0])), bags.class_names)
            if truths
            else bags.truth,
            columns={**bags.columns, **{own[column]: texts(column) for column in sorted(kept)}},
        )
    )
