"""Groups of novel things, found by clustering them together with things of the known classes.

The known classes show which differences do not matter, and how fine a class is. Choosing the number
of clusters by them follows Vaze et al. (CVPR 2022) in outline.
"""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, silhouette_samples
from sklearn.preprocessing import normalize

from mimljax.bags.rows import draw
from mimljax.review.recurrence import SMALLEST_TYPICAL_GROUP, k_means

NO_CLASS, UNNAMED = -1, -2
"""In place of a class's number: a novel thing, and a known one whose class is not given."""

_MOST_FITTED = 3000
_AXES_WHITENED, _AXES_CLUSTERED = 48, 16
_RIDGE = 0.3
_NEW_CLUSTERS = (1, 2, 3, 4, 6, 8, 12, 16, 24)


def _on_axes(points: np.ndarray, fitted: np.ndarray, count: int) -> np.ndarray:
    if count >= min(len(fitted), points.shape[1]) or not np.ptp(points[fitted], axis=0).any():
        return points
    return PCA(count, random_state=0).fit(points[fitted]).transform(points)


def _embedded(points: np.ndarray, classes: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Loudness does not count, and nor do the directions in which a known class varies."""
    points = _on_axes(normalize(points), fitted, min(_AXES_WHITENED, len(fitted) // 2 + 1))
    members = [points[classes == name] for name in np.unique(classes[classes >= 0])]
    within = np.concatenate([points[:0], *(part - part.mean(0) for part in members)])
    if within.any():
        variances, axes = np.linalg.eigh(within.T @ within / len(within))
        points = points @ axes / np.sqrt(variances + _RIDGE * variances.mean())
    return normalize(_on_axes(points - points[fitted].mean(0), fitted, _AXES_CLUSTERED))


def _silhouettes(points: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    is_defined = 1 < len(set(clusters)) < len(points)
    return silhouette_samples(points, clusters) if is_defined else np.zeros(len(points))


def _novel_fractions(clusters: np.ndarray, is_novel: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(clusters, is_novel, count) / np.bincount(clusters, minlength=count).clip(1)


def _redivided(
    points: np.ndarray, is_novel: np.ndarray, centres: np.ndarray, seed: int
) -> np.ndarray:
    """The centres, with those of the mostly novel clusters found again from their points alone.

    The known classes cannot show that two new ones share a cluster, so a few more are tried.
    """
    clusters = cdist(points, centres).argmin(1)
    is_new = _novel_fractions(clusters, is_novel, len(centres)) > 0.5
    new = points[is_novel & is_new[clusters]]
    counts = range(is_new.sum(), min(is_new.sum() + 2, len(new) // SMALLEST_TYPICAL_GROUP) + 1)
    if is_new.sum() < 2 or not counts:
        return centres
    clusterings = (k_means(new, count, seed) for count in counts)
    best = max(clusterings, key=lambda one: _silhouettes(new, one.labels_).mean())
    return np.concatenate([centres[~is_new], best.cluster_centers_])


def ranked_beside_known(
    points: np.ndarray, classes: np.ndarray, n_groups: int | None, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `ranked_groups`, for the novel points. A group ranks high if large, tight and novel."""
    fitted = draw(len(points), _MOST_FITTED, seed)
    points, is_novel = _embedded(points, classes, fitted), classes == NO_CLASS
    n_classes = len(np.unique(classes[classes >= 0]))
    most = max(len(fitted) // SMALLEST_TYPICAL_GROUP, n_classes + 1)
    counts = [min(n_classes + count, most) for count in _NEW_CLUSTERS]
    if n_groups is not None:
        fitted, counts = np.flatnonzero(is_novel)[:: is_novel.sum() // _MOST_FITTED + 1], [n_groups]
    sample, names = points[fitted], classes[fitted]
    counts = sorted({min(count, len(sample)) for count in counts})
    clusterings = [k_means(sample, count, seed) for count in counts]
    if n_classes > 1:
        fits = [
            adjusted_rand_score(names[names >= 0], one.labels_[names >= 0]) for one in clusterings
        ]
    else:
        fits = [_silhouettes(sample, one.labels_).mean() for one in clusterings]
    best = clusterings[int(np.argmax(fits))]
    centres = best.cluster_centers_
    if n_groups is None:
        centres = _redivided(sample, names == NO_CLASS, centres, seed)
    clusters = cdist(sample, centres).argmin(1)
    tightness = np.bincount(
        clusters, _silhouettes(sample, clusters) * (names == NO_CLASS), len(centres)
    )
    # A cluster that is mostly of known things holds what the model missed, and is no new class.
    merits = tightness * _novel_fractions(clusters, names == NO_CLASS, len(centres))
    distances = cdist(points[is_novel], centres)
    return distances.argmin(1), distances.min(1), merits
