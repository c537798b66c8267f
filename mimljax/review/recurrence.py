"""Groups that look like classes. A class recurs in a few bags, and background is everywhere."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist, squareform
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
from sklearn.neighbors import NearestNeighbors

from mimljax.discovery import starts

_MOST_ROWS = 20_000
_MOST_OF_A_BAG = 500
_MOST_AXES = 64
_RESTARTS = 5
_ROWS_FOR_SILHOUETTE = 3000
SMALLEST_TYPICAL_GROUP = 5
_CLUSTER_COUNTS = (12, 24, 48)
# More clusters are taken only if they raise the silhouette by this much.
_SILHOUETTE_GAIN = 0.05
_RIDGE = 0.1
# Smoothing first averages an instance with its `_BAG_MATES` nearest in its bag, itself included.
# A mate counts only if it is nearer than the fraction `_NEARER_THAN` of `_STRANGERS` random
# instances. The result is then averaged with up to `_NEIGHBOURS` nearest in any bag.
_BAG_MATES = 3
_NEARER_THAN = 0.85
_STRANGERS = 200
_NEIGHBOURS = 10
# Two clusters are joined if their counts in the bags correlate by at least `_LEAST_CORRELATION`,
# and their means are at most `_WIDEST_GAP` standard deviations apart.
_LEAST_CORRELATION = 0.4
_WIDEST_GAP = 10
# A floor on the divisor of a correlation, which would be noise for a cluster that hardly recurs.
_LEAST_EXCESS = 2


def k_means(rows: np.ndarray, count: int, seed: int, weights: np.ndarray | None = None) -> KMeans:
    return starts.k_means(rows, count, seed, n_init=_RESTARTS, weights=weights)


def _by_bag(owners: np.ndarray) -> list[np.ndarray]:
    return np.split(np.arange(len(owners)), np.flatnonzero(np.diff(owners)) + 1)


def _sample(owners: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows drawn bag by bag, because a few rows from each bag would not show what recurs in it."""
    bags = _by_bag(owners)
    parts = [rng.permutation(bags[bag])[:_MOST_OF_A_BAG] for bag in rng.permutation(len(bags))]
    return np.sort(np.concatenate(parts)[:_MOST_ROWS])


def _bag_mates(rows: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """`[rows, _BAG_MATES]`: each row and its nearest in its bag. A row pads a small bag itself."""
    mates = np.tile(np.arange(len(rows))[:, None], _BAG_MATES)
    for members in _by_bag(owners):
        order = cdist(rows[members], rows[members]).argsort(1, kind="stable")[:, :_BAG_MATES]
        mates[members, : order.shape[1]] = members[order]
    return mates


def _whitening(rows: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """A matrix that shrinks the directions in which nearest neighbours in a bag differ.

    Such neighbours are mostly of one class, so those directions do not tell classes apart.
    """
    steps = rows - rows[_bag_mates(rows, owners)[:, 1]]
    steps = steps[steps.any(1)]
    if len(steps) <= rows.shape[1]:
        return np.eye(rows.shape[1])
    variances, axes = np.linalg.eigh(steps.T @ steps / len(steps))
    return axes / np.sqrt(variances + _RIDGE * variances.mean())


def _smoothed(rows: np.ndarray, owners: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    mates = _bag_mates(rows, owners)
    strangers = rows[rng.integers(len(rows), size=_STRANGERS)]
    reach = np.quantile(cdist(rows, strangers), 1 - _NEARER_THAN, axis=1, keepdims=True)
    is_near = np.linalg.norm(rows[mates] - rows[:, None], axis=2) <= reach
    rows = rows[np.where(is_near, mates, mates[:, :1])].mean(1)
    count = int(np.clip(len(rows) // (4 * _NEIGHBOURS), 1, _NEIGHBOURS))
    return rows[NearestNeighbors(n_neighbors=count).fit(rows).kneighbors(rows)[1]].mean(1)


def _counts(clusters: np.ndarray, owners: np.ndarray, bags: int, count: int) -> np.ndarray:
    """The number of each cluster's instances in each bag, `[clusters, bags]`."""
    cells = clusters.astype(int) * bags + owners
    return np.bincount(cells, minlength=count * bags).reshape(count, bags).astype(float)


def _correlations(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """How much more often than by chance two clusters occur in one bag, `[clusters, clusters]`.

    As in a correlation, that excess is divided by the geometric mean of each one's with itself.
    """
    fractions = np.maximum(counts.sum(1), 1) / sizes.sum()
    by_chance = np.outer(fractions, fractions) * max(sizes @ (sizes - 1), 1)
    excess = (counts @ counts.T - np.diag(counts.sum(1))) / by_chance - 1
    self_excess = np.maximum(np.diag(excess), _LEAST_EXCESS)
    return excess / np.sqrt(np.outer(self_excess, self_excess))


def _has_gap(first: np.ndarray, second: np.ndarray) -> bool:
    if not (len(first) and len(second)):
        return False
    axis = first.mean(0) - second.mean(0)
    variance = np.concatenate(
        [(cluster - cluster.mean(0)) @ axis for cluster in (first, second)]
    ).var()
    return bool(axis @ axis > _WIDEST_GAP * np.sqrt(variance))


def _joined(rows: np.ndarray, clusters: np.ndarray, correlations: np.ndarray) -> np.ndarray:
    """Each cluster's group. Clusters that are close and occur in the same bags are joined."""
    if len(correlations) == 1:
        return np.zeros(1, int)
    distances = np.maximum(1 - correlations, 0)
    for first, second in np.argwhere(np.triu(correlations >= _LEAST_CORRELATION, 1)):
        if _has_gap(rows[clusters == first], rows[clusters == second]):
            distances[first, second] = 1
    tree = linkage(squareform(distances, checks=False), "complete")
    return fcluster(tree, 1 - _LEAST_CORRELATION, "distance") - 1


def _recurrence(counts: np.ndarray) -> np.ndarray:
    """A score for each group, which is high if the group is concentrated in few bags.

    It is the number of bags that would hold the group if its instances were scattered at random,
    divided by one more than the number that do hold it.
    """
    scattered = 1 - (1 - counts.sum(1, keepdims=True) / counts.sum()) ** counts.sum(0)
    return scattered.sum(1) / (np.count_nonzero(counts, 1) + 1)


def _silhouette(rows: np.ndarray, groups: np.ndarray) -> float:
    return float(silhouette_score(rows, groups)) if 1 < len(set(groups)) < len(rows) else 0


def ranked_groups(
    rows: np.ndarray, owners: np.ndarray, sizes: np.ndarray, n_groups: int | None, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's group, its distance to its cluster's centre, and each group's recurrence."""
    rng = np.random.default_rng(seed)
    sample = _sample(owners, rng)
    if min(len(sample), rows.shape[1]) > _MOST_AXES and np.ptp(rows[sample], axis=0).any():
        rows = PCA(_MOST_AXES, random_state=seed).fit(rows[sample]).transform(rows)
    rows = rows @ _whitening(rows[sample].astype(float), owners[sample])
    smooth = rows.copy()
    smooth[sample] = _smoothed(rows[sample], owners[sample], rng)

    def grouping(count: int) -> tuple[np.ndarray, np.ndarray]:
        found = k_means(smooth[sample], count, seed)
        groups = found.predict(smooth)
        distances = np.linalg.norm(rows - found.cluster_centers_[groups], axis=1)
        if n_groups is None:
            # Count the raw rows. Smoothing pulls a bag's instances into one cluster, which would
            # hide the clusters that occur together.
            counts = _counts(found.predict(rows), owners, len(sizes), count)
            groups = _joined(rows, groups, _correlations(counts, sizes))[groups]
        return groups, distances

    most = len(sample) if n_groups else max(len(sample) // SMALLEST_TYPICAL_GROUP, 1)
    groups, distances = grouping(min(n_groups or _CLUSTER_COUNTS[0], most))
    some = rng.permutation(sample)[:_ROWS_FOR_SILHOUETTE]
    finer_counts = [] if n_groups else [count for count in _CLUSTER_COUNTS[1:] if count <= most]
    for count in finer_counts:
        finer_groups, finer_distances = grouping(count)
        before = _silhouette(rows[some], groups[some])
        after = _silhouette(rows[some], finer_groups[some])
        if after <= before + _SILHOUETTE_GAIN:
            break
        groups, distances = finer_groups, finer_distances
    return groups, distances, _recurrence(_counts(groups, owners, len(sizes), groups.max() + 1))
