"""Feature columns of a table that are really labels."""

import dataclasses

import numpy as np
import pandas as pd

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.words import name_key
from mimljax.io.cells import texts
from mimljax.io.common import DataError, Options, notice, option

_BAGS_TO_JUDGE_BY = 5
# With fewer, a true feature such as the patient's sex may match a label by chance.
_BAGS_FOR_A_COPY = 12


def without_label_columns(bags: Bags, label_columns: list[str], source: str) -> Bags:
    """Drop the features that are named like label columns, as after a merge with the labels."""
    label_keys = set(map(name_key, label_columns))
    given = np.array(bags.feature_names or (), object)
    leaked = np.array([name_key(name) in label_keys for name in given], bool)
    if not leaked.any():
        return bags
    if leaked.all():
        raise DataError(f"{source}: all its columns are labels. Add a column for each feature.")
    notice(f"{source}: {some_of(given[leaked])} are columns of labels, so they are not features.")
    kept = tuple(given[~leaked])
    return dataclasses.replace(bags, instances=bags.instances[:, ~leaked], feature_names=kept)


def _constant_flags(bags: Bags) -> list[int]:
    """The features that are 0/1 and never change within a bag, as label columns would be."""
    first = bags.instances[bags.offsets[:-1]]
    are_flags = np.isin(first, (-1, 0, 1)).all(0)
    differ_between_bags = (first != first[0]).any(0)
    return [
        column
        for column in np.flatnonzero(are_flags & differ_between_bags).tolist()
        if (bags.instances[:, column] == first[:, column].repeat(bags.sizes)).all()
    ]


def _copies_a_label(bags: Bags, column: int) -> bool:
    """Whether a feature equals some class, or its opposite, in every bag where that is known."""
    flags = bags.instances[bags.offsets[:-1], column] == 1
    checked = ~bags.unknown
    agreements = ((flags[:, None] == bags.require_labels()) & checked).sum(0)
    is_exact = (agreements == 0) | (agreements == checked.sum(0))
    return bool((is_exact & (checked.sum(0) >= _BAGS_FOR_A_COPY)).any())


def without_label_copies(bags: Bags, source: str, options: Options) -> Bags:
    """Move features that copy a label into `columns`, and report others that look like labels."""
    if options.features or np.count_nonzero(bags.sizes > 1) < _BAGS_TO_JUDGE_BY:
        return bags
    suspects = _constant_flags(bags)
    names = np.array(bags.feature_names, object)
    copies = []
    if bags.labels is not None:
        copies = [column for column in suspects if _copies_a_label(bags, column)]
    if len(copies) >= len(names):  # Removing them would leave no features.
        copies = []
    others = some_of(names[column] for column in suspects if column not in copies)
    if others:
        message = (
            f"{source}: the columns {others} are 0/1 and constant within each bag, as labels are. "
            f"If they are labels, name them with {option('labels')}; if not, set "
            f"{option('features')}."
        )
        if bags.labels is None and not options.labels_files:
            raise DataError(message)
        notice(message)
    if not copies:
        return bags
    notice(
        f"{source}: {some_of(names[copies])} give away every bag's label, so they are carried "
        f"along and are not features. To overrule that, set {option('features')}."
    )
    carried = {names[column]: texts(pd.Series(bags.instances[:, column])) for column in copies}
    return dataclasses.replace(
        bags,
        instances=np.delete(bags.instances, copies, 1),
        feature_names=tuple(np.delete(names, copies)),
        columns={**bags.columns, **carried},
    )
