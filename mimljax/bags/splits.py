"""A split that is given: which bags train and which are scored, or each bag's fold."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np

from mimljax.bags import words
from mimljax.bags.checks import plain, some_of
from mimljax.bags.groups import carried_column, names_a_group, on_both_sides
from mimljax.bags.labels import is_missing
from mimljax.bags.ragged import Bags
from mimljax.bags.screening import BagWarning


class Split(NamedTuple):
    folds: np.ndarray
    """`[bags]`: the fold that holds each bag out, from 0; or -1 for one that is never scored."""
    is_used: np.ndarray
    """`[bags]`: false for a bag that the split gives no place."""


def _texts(bags: Bags, split: Any) -> list[str]:
    """What the split says of each bag, or the empty text."""
    if isinstance(split, str):
        column = carried_column(bags, split, "to split by")
        found = [set(values.tolist()) for values in bags.split(bags.columns[column])]
        for name, distinct in zip(bags.ids, found, strict=True):
            if len(distinct) > 1:
                raise ValueError(
                    f"Bag {name!r} has {some_of(sorted(distinct))} in the column {column!r}. "
                    "Put all of a bag on one side of the split."
                )
        split = [next(iter(distinct), None) for distinct in found]
    if np.ndim(split) != 1:
        raise ValueError("split must be a column's name, or hold one value for each bag.")
    bags.check_one_each(split, "values in the split")
    texts = ["" if is_missing(value) else str(plain(value)).strip() for value in split]
    return ["" if words.says_missing(text) else words.plain_label(text) for text in texts]


def _flags_as_parts(column: str, texts: list[str]) -> list[str]:
    """In a column such as is_test, 0 and 1 are no folds."""
    part = words.split_part(re.sub(r"^(is|in)", "", words.name_key(column)))
    if part is None or any(words.as_flag(text) is None for text in set(texts) - {""}):
        return texts
    meanings = {True: part, False: "test" if part == "train" else "train", None: ""}
    return [meanings[words.as_flag(text)] for text in texts]


def _warn(message: str) -> None:
    warnings.warn(message, BagWarning, stacklevel=4)


def given_split(bags: Bags, split: Any) -> Split:
    """`split` is a carried column's name, or a value for each bag."""
    texts = _texts(bags, split)
    if isinstance(split, str):
        texts = _flags_as_parts(split, texts)
    values = sorted(set(texts) - {""})
    unclear = [
        text for text in values if not words.split_part(text) and words.fold_number(text) is None
    ]
    if unclear:
        raise ValueError(
            f"The split holds {some_of(unclear)}. Write train, validation or test, or the number "
            "of a fold. To hold out whole sites or patients, set groups= (--group)."
        )
    parts = np.array([words.split_part(text) or "" for text in texts])
    numbers = np.array([-1 if fold is None else fold for fold in map(words.fold_number, texts)])
    is_used = np.array(texts) != ""
    if "test" in parts:
        folds = np.where(parts == "test", 0, -1)
    elif (numbers >= 0).any():
        folds = np.where(
            numbers < 0, -1, np.searchsorted(np.unique(numbers[numbers >= 0]), numbers)
        )
    else:
        folds = np.where(parts == "validation", 0, -1)
    if folds.max() < 0 or len(set(folds[is_used])) < 2:
        raise ValueError(
            f"The split holds only {some_of(values) or 'empty cells'}. Mark some bags train and "
            "others test, or number two folds or more."
        )
    if "validation" in parts[folds < 0]:
        _warn(
            f"The {np.count_nonzero(parts == 'validation'):,} validation bags join the training "
            "bags, among which the settings are chosen. They are not scored."
        )
    if not is_used.all():
        left_out = some_of(bags.ids[bag] for bag in np.flatnonzero(~is_used).tolist())
        _warn(f"The bags {left_out} have no place in the split, and are left out.")
    return Split(folds, is_used)


def warn_of_leaks(bags: Bags, folds: np.ndarray, groups: Any) -> None:
    """Name the patients, sites or given groups that are both trained on and scored."""
    columns: dict[str, Any] = {name: name for name in bags.columns if names_a_group(name)}
    if groups is not None:
        columns[groups if isinstance(groups, str) else "groups"] = groups
    for name, grouping in columns.items():
        shared = on_both_sides(bags, grouping, folds)
        if shared:
            _warn(
                f"In {name!r}, {some_of(shared)} have bags on both sides of the split, so the "
                "scores may be better than on new ones. Put all the bags of each on one side."
            )
