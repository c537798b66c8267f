"""Groups that look like classes. A class recurs in a few bags, and background is everywhere."""

import warnings

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist, squareform
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import silhouette_score
from sklearn.neighbors import NearestNeighbors

_MOST_ROWS, _MOST_OF_A_BAG, _MOST_AXES = 20_000, 500, 64
_ROWS_FOR_SILHOUETTE = 3000
SMALLEST_TYPICAL_GROUP = 5
_CLUSTER_COUNTS = (12, 24, 48)
# More clusters are taken only if they raise the silhouette by this much.
_SILHOUETTE_GAIN = 0.05
_RIDGE = 0.1
# An instance is averaged with itself and its two nearest in the bag, if they are nearer than most
# instances of other bags. It is then averaged with its nearest in any bag.
_BAG_MATES, _NEARER_THAN, _STRANGERS, _NEIGHBOURS = 3, 0.85, 200, 10
# Clusters are joined if they share bags this well, and are at most this many deviations apart.
_LEAST_CORRELATION, _WIDEST_GAP = 0.4, 10
# Clusters that hardly recur have a correlation that is noise.
_LEAST_EXCESS = 2


def kmeans(rows: np.ndarray, count: int, seed: int, weights: np.ndarray | None = None) -> KMeans:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Repeats leave groups empty.
        return KMeans(count, n_init=5, random_state=seed).fit(rows, sample_weight=weights)


def _by_bag(owners: np.ndarray) -> list[np.ndarray]:
    return np.split(np.arange(len(owners)), np.flatnonzero(np.diff(owners)) + 1)


def _sample(owners: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Whole bags, or much of them, since what recurs in a bag would not show in a thin sample."""
    bags = _by_bag(owners)
    parts = [rng.permutation(bags[bag])[:_MOST_OF_A_BAG] for bag in rng.permutation(len(bags))]
    return np.sort(np.concatenate(parts)[:_MOST_ROWS])


def _bag_mates(rows: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Each row and its nearest in its bag. In a small bag, it stands in for those that it lacks."""
    mates = np.tile(np.arange(len(rows))[:, None], _BAG_MATES)
    for own in _by_bag(owners):
        order = cdist(rows[own], rows[own]).argsort(1, kind="stable")[:, :_BAG_MATES]
        mates[own, : order.shape[1]] = own[order]
    return mates


def _whitening(rows: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Shrinks the directions in which neighbours in a bag differ: they are mostly of one class."""
    steps = rows - rows[_bag_mates(rows, owners)[:, 1]]
    if len(steps := steps[steps.any(1)]) <= rows.shape[1]:
        return np.eye(rows.shape[1])
    variances, axes = np.linalg.eigh(steps.T @ steps / len(steps))
    return axes / np.sqrt(variances + _RIDGE * variances.mean())


def _smoothed(rows: np.ndarray, owners: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    mates, strangers = _bag_mates(rows, owners), rows[rng.integers(len(rows), size=_STRANGERS)]
    reach = np.quantile(cdist(rows, strangers), 1 - _NEARER_THAN, axis=1, keepdims=True)
    is_near = np.linalg.norm(rows[mates] - rows[:, None], axis=2) <= reach
    rows = rows[np.where(is_near, mates, mates[:, :1])].mean(1)
    count = int(np.clip(len(rows) // (4 * _NEIGHBOURS), 1, _NEIGHBOURS))
    return rows[NearestNeighbors(n_neighbors=count).fit(rows).kneighbors(rows)[1]].mean(1)


def _counts(clusters: np.ndarray, owners: np.ndarray, bags: int, count: int) -> np.ndarray:
    """`[clusters, bags]`"""
    cells = clusters.astype(int) * bags + owners
    return np.bincount(cells, minlength=count * bags).reshape(count, bags).astype(float)


def _correlations(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """How often two clusters meet in a bag, beyond chance, beside how often each meets itself."""
    shares = np.maximum(counts.sum(1), 1) / sizes.sum()
    by_chance = np.outer(shares, shares) * max(sizes @ (sizes - 1), 1)
    excess = (counts @ counts.T - np.diag(counts.sum(1))) / by_chance - 1
    own = np.maximum(np.diag(excess), _LEAST_EXCESS)
    return excess / np.sqrt(np.outer(own, own))


def _has_gap(first: np.ndarray, second: np.ndarray) -> bool:
    if not (len(first) and len(second)):
        return False
    axis = first.mean(0) - second.mean(0)
    variance = np.concatenate([(own - own.mean(0)) @ axis for own in (first, second)]).var()
    return bool(axis @ axis > _WIDEST_GAP * np.sqrt(variance))


def _joined(rows: np.ndarray, clusters: np.ndarray, correlations: np.ndarray) -> np.ndarray:
    """Each cluster's group. The parts of one class lie side by side, and come in the same bags."""
    if len(correlations) == 1:
        return np.zeros(1, int)
    distances = np.maximum(1 - correlations, 0)
    for first, second in np.argwhere(np.triu(correlations >= _LEAST_CORRELATION, 1)):
        if _has_gap(rows[clusters == first], rows[clusters == second]):
            distances[first, second] = 1
    tree = linkage(squareform(distances, checks=False), "complete")
    return fcluster(tree, 1 - _LEAST_CORRELATION, "distance") - 1


def _recurrence(counts: np.ndarray) -> np.ndarray:
    """The bags that each group would touch if it were scattered, over those that it does touch."""
    scattered = 1 - (1 - counts.sum(1, keepdims=True) / counts.sum()) ** counts.sum(0)
    return scattered.sum(1) / (np.count_nonzero(counts, 1) + 1)


def _silhouette(rows: np.ndarray, groups: np.ndarray) -> float:
    return float(silhouette_score(rows, groups)) if 1 < len(set(groups)) < len(rows) else 0


def ranked_groups(
    rows: np.ndarray, owners: np.ndarray, sizes: np.ndarray, n_groups: int | None, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's group, its distance to its cluster's centre, and each group's recurrence."""
    sample = _sample(owners, rng := np.random.default_rng(seed))
    if min(len(sample), rows.shape[1]) > _MOST_AXES and np.ptp(rows[sample], axis=0).any():
        rows = PCA(_MOST_AXES, random_state=seed).fit(rows[sample]).transform(rows)
    rows = rows @ _whitening(rows[sample].astype(float), owners[sample])
    smooth = rows.copy()
    smooth[sample] = _smoothed(rows[sample], owners[sample], rng)

    def grouping(count: int) -> tuple[np.ndarray, np.ndarray]:
        found = kmeans(smooth[sample], count, seed)
        groups = found.predict(smooth)
        distances = np.linalg.norm(rows - found.cluster_centers_[groups], axis=1)
        if n_groups is None:
            # Smoothing pulls a bag's instances into one cluster, and so hides which clusters meet.
            counts = _counts(found.predict(rows), owners, len(sizes), count)
            groups = _joined(rows, groups, _correlations(counts, sizes))[groups]
        return groups, distances

    most = len(sample) if n_groups else max(len(sample) // SMALLEST_TYPICAL_GROUP, 1)
    groups, distances = grouping(min(n_groups or _CLUSTER_COUNTS[0], most))
    some = rng.permutation(sample)[:_ROWS_FOR_SILHOUETTE]
    for count in () if n_groups else (own for own in _CLUSTER_COUNTS[1:] if own <= most):
        finer = grouping(count)
        before, after = (_silhouette(rows[some], own[some]) for own in (groups, finer[0]))
        if after <= before + _SILHOUETTE_GAIN:
            break
        groups, distances = finer
    return groups, distances, _recurrence(_counts(groups, owners, len(sizes), groups.max() + 1))
