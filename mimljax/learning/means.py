"""Means of several distinct instances, which a model keeps in place of the instances themselves.

No instance is in two centres or in two landmarks, so the means cannot be solved for their members.
"""

import numpy as np

FEWEST_MEMBERS = 5
# Rows are copies if they agree along a few directions, to this fraction of the spread of most rows.
_STEP, _DIRECTIONS = 0.002, 8
_LEADERS_AT_ONCE = 64


def distinct(rows: np.ndarray) -> np.ndarray:
    """The scaled rows without their copies and near copies, whose mean would be the row itself."""
    directions = np.random.default_rng(0).normal(size=(rows.shape[1], _DIRECTIONS))
    places = (rows @ directions.astype(np.float32)).astype(float)
    low, high = np.quantile(places, [0.1, 0.9], axis=0)
    spread = (high - low).mean() or places.std(0).mean() or 1
    cells = np.round(places / (_STEP * spread)) + 0.0  # -0.0 becomes 0.0.
    keys = cells.view(f"V{cells.itemsize * _DIRECTIONS}").ravel()  # Bytes sort faster than rows.
    return np.asarray(rows[np.sort(np.unique(keys, return_index=True)[1])])


def cluster_means(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Of the distinct rows nearest each centre. A small cluster's rows go to their next nearest."""
    remoteness = np.square(centres).sum(1) / 2 - rows @ centres.T
    nearest, kept = remoteness.argmin(1), np.arange(len(centres))
    while len(kept) > 1:
        sizes = np.bincount(nearest, minlength=len(centres))[kept]
        if sizes.min() >= FEWEST_MEMBERS:
            break
        members = np.flatnonzero(nearest == kept[sizes.argmin()])
        kept = np.delete(kept, sizes.argmin())
        nearest[members] = kept[remoteness[np.ix_(members, kept)].argmin(1)]
    return np.array([rows[nearest == cluster].mean(0) for cluster in kept])


def _neighbours(rows: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """`[groups, members]`: a random row leads each group, with the nearest rows that are left."""
    size = min(FEWEST_MEMBERS, len(rows))
    count = min(most, len(rows) // size)
    half_squares = np.einsum("rf,rf->r", rows, rows) / 2  # Infinite once a row is taken.
    groups: list[np.ndarray] = []
    while len(groups) < count:
        leaders = rng.permutation(np.flatnonzero(half_squares < np.inf))[:_LEADERS_AT_ONCE]
        for leader, products in zip(leaders, rows[leaders] @ rows.T, strict=True):
            if len(groups) < count and half_squares[leader] < np.inf:
                members = np.argpartition(half_squares - products, size - 1)[:size]
                half_squares[members] = np.inf
                groups.append(np.sort(members))
    return np.array(groups)


def landmarks(rows: np.ndarray, count: int, seed: int) -> np.ndarray:
    """`count` points among the scaled rows: means of neighbours, and then points around those."""
    rng, rows = np.random.default_rng(seed), distinct(rows)
    # By length, so that the bags' order does not matter. Outer rows then get the larger weights,
    # which offsets a mean's pull towards the middle.
    rows = rows[np.argsort(np.einsum("rf,rf->r", rows, rows), kind="stable")]
    groups = rows[_neighbours(rows, count, rng)]
    # With equal weights, a centre that has the same members and one more would give that one away.
    means = np.average(groups, axis=1, weights=np.linspace(1, 2, groups.shape[1]))
    # A small set has too few means for a narrow kernel. Random points give no row away.
    points = np.resize(means, (count, rows.shape[1]))
    scatter = np.sqrt(groups.var(1).mean(0))
    points[len(means) :] += scatter * rng.normal(size=points[len(means) :].shape)
    return points.astype(np.float32)
