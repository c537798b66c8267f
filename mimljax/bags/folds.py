"""Cross-validation folds for bags, which spread every label as evenly as they can."""

from typing import Any

import numpy as np

from mimljax.bags.ragged import Bags


def fold_masks(
    bags: Bags, used: np.ndarray, n_folds: int, seed: int, groups: np.ndarray | None
) -> list[np.ndarray]:
    """A mask for each fold of the `used` bags. There are no more folds than groups, or bags.

    A single group cannot be held out, so then the folds split it.
    """
    used_groups = None if groups is None or len(set(groups[used])) < 2 else groups[used]
    n_units = int(used.sum()) if used_groups is None else len(set(used_groups))
    n_folds = min(n_folds, n_units)
    if n_folds < 2:
        return []
    labels = bags.require_labels()[used]
    if used_groups is not None:
        # A group is named by its first bag, so that its own name cannot change the folds.
        _, firsts, numbers = np.unique(used_groups, return_index=True, return_inverse=True)
        used_groups = firsts[numbers]
    folds = np.full(len(bags), -1)
    folds[used] = assign_folds(
        labels, n_folds, groups=used_groups, seed=seed, unknown=bags.unknown[used]
    )
    masks = [folds == fold for fold in range(n_folds)]
    return [mask for mask in masks if mask.any()]


def assign_folds(
    labels: np.ndarray, n_folds: int, *, groups: Any = None, seed: int = 0, unknown: Any = None
) -> np.ndarray:
    """A fold number for each bag, from a boolean `[bags, classes]` matrix.

    A label on two bags (or in two groups) is put in two folds where the others allow it, and so
    stays in every training set. Bags with the same value in `groups` stay together. For a class
    that is `unknown` somewhere, the bags that were checked and lack it are spread too.
    """
    units = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
    n_units = int(units.max(initial=-1)) + 1
    if not 2 <= n_folds <= n_units:
        raise ValueError(
            f"Cannot make {n_folds} folds from {n_units} {'bags' if groups is None else 'groups'}. "
            "Ask for at least 2 folds, and no more than there are of those."
        )
    # Two more columns are spread like labels: the bags with no label, and all the bags, which
    # keeps the folds even in size.
    marks = np.column_stack([labels, ~labels.any(1), np.ones(len(labels), bool)])
    if unknown is not None and unknown.any():
        marks[:, -2] &= ~unknown.all(1)
        marks = np.column_stack([marks, (~labels & ~unknown)[:, unknown.any(0)]])
    counts = np.zeros((n_units, marks.shape[1]))
    np.add.at(counts, units, marks)
    fractions = counts / np.maximum(counts.sum(0), 1)

    rng = np.random.default_rng(seed)
    rarest_first = np.lexsort((rng.random(n_units), -fractions.max(1)))
    filled = np.zeros((n_folds, marks.shape[1]))
    fold_of = np.zeros(n_units, int)
    for unit in rarest_first:
        crowding = filled @ fractions[unit]
        fold_of[unit] = rng.choice(np.flatnonzero(crowding <= crowding.min() * (1 + 1e-9)))
        filled[fold_of[unit]] += fractions[unit]
    return fold_of[units]
