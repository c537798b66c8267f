"""Which variable holds the instances, and how it divides into bags."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from mimljax.bags import Bags
from mimljax.io.cells import as_text, texts
from mimljax.io.common import option
from mimljax.io.formats.variables.contents import (
    BAG_OF_ROW,
    FEATURES,
    LABELS,
    Variables,
    is_one_hot,
    short_name,
)


class FoundBags(NamedTuple):
    bags: Bags
    variable: str
    orientation: str | None = None
    """For a cell array: whether the instances were the rows or the columns of its matrices."""


def _from_matrices(variables: Variables, matrices: Iterable[np.ndarray]) -> Bags:
    return Bags.from_list(matrices, ids=variables.texts_named("ids", "bag_ids", "bag_names"))


def _orientation(variables: Variables, name: str) -> str:
    """Bags vary in size and share their features, so the axis that varies is the instances'."""
    if variables.options.orientation:
        return variables.options.orientation
    filled = [cell for cell in variables.cells[name] if cell.size]
    heights = {cell.shape[0] for cell in filled}
    widths = {cell.shape[1] for cell in filled}
    if variables.instances_in_rows or len(heights) != 1:
        return "rows"
    if len(widths) == 1:
        raise variables.error(
            f"every bag of {name!r} is {min(heights)} x {min(widths)}, so its instances could "
            f"be its rows or its columns. Say which with {option('orientation')}."
        )
    return "columns"


def _from_cells(variables: Variables, name: str, orientation: str) -> Bags:
    matrices = []
    for cell in variables.cells[name]:
        if not cell.size:
            matrices.append(cell[:0])
        else:
            matrices.append(cell if orientation == "rows" else cell.T)
    return _from_matrices(variables, matrices)


def _from_offsets(variables: Variables, rows: np.ndarray, offsets: np.ndarray) -> Bags:
    are_valid = (
        offsets.dtype.kind in "iu"
        and len(offsets) >= 2
        and offsets[0] == 0
        and offsets[-1] == len(rows)
        and (offsets[1:] >= offsets[:-1]).all()
    )
    if not are_valid:
        raise variables.error(f"make offsets whole numbers that rise from 0 to {len(rows)}.")
    return _from_matrices(variables, np.split(rows, offsets[1:-1]))


def _from_rows(variables: Variables, name: str) -> Bags:
    """Bags from one matrix of instances, with offsets or with a bag id for each row."""
    rows = variables.arrays[name]
    offsets = variables.array_named("offsets")
    if offsets is not None:
        return _from_offsets(variables, rows, offsets.ravel())
    owners = variables.array_named(*BAG_OF_ROW)
    if owners is None or owners.size != len(rows):
        raise variables.error(f"{name!r} has {len(rows)} rows. Add an array 'bag' with their bags.")
    row_ids = texts(pd.Series(owners.ravel()))
    seen = list(dict.fromkeys(row_ids))
    # Labels with a row for each bag follow the ids that are listed, or else the sorted ids.
    listed = variables.texts_named("ids")
    ids = list(listed or map(as_text, np.unique(owners)))
    if sorted(ids) != sorted(seen):
        raise variables.error("'ids' must list each bag of 'bag' once. Make the two agree.")
    labels = variables.array_named(*LABELS)
    if not listed and ids != seen and labels is not None and len(rows) not in labels.shape:
        raise variables.error(
            "the bags do not come in sorted order, so the order of the labels is not clear. "
            "List it in an array 'ids'."
        )
    codes = pd.Index(ids).get_indexer(row_ids)
    order = np.argsort(codes, kind="stable")
    offsets = np.r_[0, np.bincount(codes).cumsum()]
    return Bags(rows[order], offsets, ids=tuple(ids), source_rows=order)


def _from_padded(variables: Variables, name: str) -> Bags:
    """Bags from a `[bags, instances, features]` array, without the rows that a mask rules out."""
    padded = variables.arrays[name]
    mask = variables.array_named("mask")
    if mask is None:
        return _from_matrices(variables, padded)
    if mask.shape != padded.shape[:2]:
        raise variables.error(
            f"the mask has shape {mask.shape}. Give it the shape {padded.shape[:2]}."
        )
    matrices = (bag[bag_mask > 0] for bag, bag_mask in zip(padded, mask, strict=True))
    return _from_matrices(variables, matrices)


def _candidates(variables: Variables) -> list[str]:
    """The variables that could be the bags. Unless one is asked for, only the likeliest kind."""
    numeric = {
        name: array for name, array in variables.arrays.items() if array.dtype.kind in "biuf"
    }
    flat = [name for name, array in numeric.items() if array.ndim == 2]
    padded = []
    if variables.instances_in_rows:
        padded = [name for name, array in numeric.items() if array.ndim == 3]
    if variables.options.variable:
        return [*variables.cells, *padded, *flat]
    label_lists = variables.label_lists()
    not_labels = [name for name in variables.cells if name not in label_lists]
    not_truth = [name for name in not_labels if not is_one_hot(variables.cells[name])]
    named_flat = [name for name in flat if short_name(name) in FEATURES]
    return not_truth or not_labels or padded or named_flat or list(variables.cells)


def find_bags(variables: Variables) -> FoundBags:
    """The file's bags, with no labels yet."""
    name = variables.choose(
        _candidates(variables), variables.options.variable, "the bags", "variable"
    )
    if name in variables.cells:
        orientation = _orientation(variables, name)
        return FoundBags(_from_cells(variables, name, orientation), name, orientation)
    if variables.arrays[name].ndim == 2:
        return FoundBags(_from_rows(variables, name), name)
    return FoundBags(_from_padded(variables, name), name)
