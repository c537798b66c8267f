"""The k-means centres that summarise the training instances, and their radius."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2

from mimljax.bags import Bags, memory
from mimljax.bags.folds import fold_masks
from mimljax.bags.rows import as_rows, draw
from mimljax.learning import means
from mimljax.model.unfamiliarity import CENTRES, HELD_OUT_QUANTILE, Centres, distances, in_ranges

_FEWEST_ROWS, _MOST_ROWS = 2**11, 2**14
_SEEDS_AT_ONCE = 32
_LLOYD_STEPS = 4
_RADIUS_FOLDS = 3
# The fraction of a column that is left out of its range at each end, so that no outlier mutes it.
_TRIMMED = 0.001
# In ranges of a column. Data that only repeats itself would have a radius of 0.
_LEAST_RADIUS = 1e-3


def _ranges(values: np.ndarray) -> np.ndarray:
    """Deviations would blow up a column that is seldom away from 0, such as a pixel."""
    lowest, low, high, highest = np.quantile(values, [0, _TRIMMED, 1 - _TRIMMED, 1], axis=0)
    ranges = np.where(high > low, high - low, highest - lowest)
    # A change in a column that never varied is unfamiliar too.
    return np.where(ranges > 0, ranges, np.median(ranges[ranges > 0]) if ranges.any() else 1)


def _seeds(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """k-means++, several at a time, so that rare kinds of instance get a centre.

    SciPy's own measures all the earlier seeds again for each new one, and is far slower.
    """
    seeds = rows[rng.integers(len(rows), size=1)]
    squares = distances(rows, seeds) ** 2
    while len(seeds) < CENTRES and squares.any():
        count = min(len(seeds), _SEEDS_AT_ONCE, CENTRES - len(seeds), int((squares > 0).sum()))
        drawn = rows[rng.choice(len(rows), count, replace=False, p=squares / squares.sum())]
        seeds = np.vstack([seeds, drawn])
        squares = np.minimum(squares, distances(rows, drawn) ** 2)
    return seeds


def _k_means(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    rows = means.distinct(rows)
    with warnings.catch_warnings(action="ignore"):  # It warns of empty clusters, which are dropped.
        centres, _ = kmeans2(rows, _seeds(rows, rng), _LLOYD_STEPS - 1, minit="matrix")
    return means.cluster_means(rows, centres)  # The last step.


def learn_centres(bags: Bags, used: np.ndarray, groups: np.ndarray | None, seed: int) -> Centres:
    rng, bag_of_row = np.random.default_rng(seed), bags.bag_of_instance
    fitting = memory.floats_for(memory.CENTRES) // bags.instances.shape[1]
    count = int(np.clip(fitting, _FEWEST_ROWS, _MOST_ROWS))
    drawn = draw(np.flatnonzero(used[bag_of_row]), count, rng)
    values = as_rows(bags.instances).take(drawn).astype(float)
    ordered = np.sort(
        np.ascontiguousarray(values.T)
    ).T  # Sorted columns give their quantiles sooner.
    origin, ranges = np.median(ordered, 0), _ranges(ordered)
    rows = in_ranges(values, origin, ranges)

    held_out = []
    for fold in fold_masks(bags, used, _RADIUS_FOLDS, seed, groups):
        is_out = fold[bag_of_row[drawn]]
        if not is_out.all():
            held_out.append(distances(rows[is_out], _k_means(rows[~is_out], rng)))
    centres = _k_means(rows, rng)
    measured = np.concatenate(held_out or [distances(rows, centres)])
    radius = float(np.quantile(measured if len(measured) else 0, HELD_OUT_QUANTILE))
    return Centres(origin, ranges, centres, max(radius, _LEAST_RADIUS))
