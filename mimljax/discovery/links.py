"""The link analysis of UnSL (Kim, Faloutsos and Hebert, 2008), on a graph of matched keypoints."""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from mimljax.discovery.partitions import renumbered
from mimljax.discovery.starts import spectral

_DAMPING = 0.85
_SWEEPS = 60
_WEAK_LINK = 1e-2


def pagerank(graph: sparse.csr_array) -> np.ndarray:
    """The PageRank of each node of a symmetric graph. A walk at a dead end restarts anywhere."""
    count = graph.shape[0]
    degrees = graph.sum(1)
    ranks = np.full(count, 1 / max(count, 1))
    for _ in range(_SWEEPS):
        ranks = _DAMPING * (graph @ (ranks / np.where(degrees > 0, degrees, np.inf)))
        ranks += (1 - ranks.sum()) / max(count, 1)
    return ranks


def affinity(graph: sparse.csr_array, owner: np.ndarray, n_photos: int) -> np.ndarray:
    """`[photos, photos]`: how similar two photos' keypoints' links are, weighted by PageRank.

    A keypoint's rank comes from the part of the graph that touches its own photo.
    """
    result = np.zeros((n_photos, n_photos))
    if not graph.nnz:
        return result
    roles = normalize(graph + sparse.diags_array(graph.max(1).toarray().ravel()))
    by_column = roles.T.tocsr()
    for photo in range(n_photos):
        keypoints = np.flatnonzero(owner == photo)
        linked = np.unique(graph[keypoints].indices)
        if not len(linked):
            continue
        across = graph[keypoints][:, linked]
        ranks = pagerank(sparse.block_array([[None, across], [across.T, None]], format="csr"))
        similar = ranks[: len(keypoints)] @ (roles[keypoints] @ by_column)
        similar[linked] += ranks[len(keypoints) :]
        result[photo] = np.bincount(owner, similar, n_photos)
    np.fill_diagonal(result, 0)
    return result + result.T


def cluster(affinities: np.ndarray, n_clusters: int, seed: int) -> np.ndarray:
    """Spectral clustering on each photo's strongest ties."""
    count = len(affinities)
    if n_clusters in (1, count):
        return np.arange(count) % n_clusters
    weakest_kept = np.sort(affinities)[:, -min(int(2 * np.log(count)) + 2, count)]
    ties = np.where(affinities >= weakest_kept[:, None], affinities, 0)
    # Weak links everywhere keep a photo with no matches from becoming a cluster.
    ties = ties + ties.T + _WEAK_LINK * (ties.sum() / count**2 or 1)
    return renumbered(spectral(ties, n_clusters, seed), n_clusters)


def on_objects(graph: sparse.csr_array, owner: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Which keypoints have a PageRank within their cluster of at least half their photo's best."""
    ranks = np.zeros(len(owner))
    for number in np.unique(clusters):
        inside = np.flatnonzero(clusters[owner] == number)
        part = graph[inside][:, inside]
        ranks[inside] = pagerank(part) * (part.sum(1) > 0)
    best = np.zeros(len(clusters))
    np.maximum.at(best, owner, ranks)
    return ranks > best[owner] / 2
