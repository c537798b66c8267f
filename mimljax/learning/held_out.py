"""The training bags on which settings are chosen, and their folds."""

import numpy as np

from mimljax.bags import Bags, memory
from mimljax.bags.folds import fold_masks

_FEWEST_SAMPLED, _SAMPLED_FOR_A_LABEL = 40, 5
_FEW_BAGS = 200
_FEWEST_BAGS = 10


def sample_of_bags(bags: Bags, weights: np.ndarray, width: int, seed: int) -> np.ndarray:
    """A mask of all the bags, if inputs of this width fit in memory for them.

    Otherwise it has a few with and without each label, and then any. They are whole, since a part
    of a bag may lack what gave it its label.
    """
    most_entries = memory.floats_for(memory.INPUTS)
    if len(bags.instances) * width <= most_entries:
        return np.ones(len(bags), bool)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(weights))
    labels = bags.require_labels()[order]
    marks = np.hstack([labels, ~labels & ~bags.unknown[order]])
    is_needed = (marks & (marks.cumsum(0, np.int32) <= _SAMPLED_FOR_A_LABEL)).any(1)
    order = order[np.argsort(~is_needed, kind="stable")]
    fitting = np.searchsorted(bags.sizes[order].cumsum() * width, most_entries, "right")
    return np.isin(np.arange(len(bags)), order[: max(fitting, is_needed.sum(), _FEWEST_SAMPLED)])


def held_out_folds(
    bags: Bags, weights: np.ndarray, seed: int, groups: np.ndarray | None
) -> list[np.ndarray]:
    """Masks of the usable bags: more when bags are few, and none when they are too few."""
    count = np.count_nonzero(weights)
    if count < _FEWEST_BAGS:
        return []
    return fold_masks(bags, weights > 0, 5 if count < _FEW_BAGS else 3, seed, groups)
