"""First guesses at the bags' classes: clusters of one point for each bag."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.cluster import KMeans, spectral_clustering
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import kneighbors_graph

from mimljax.bags import Bags

_RESTARTS = 20
_NEIGHBOURS = 10
_MOST_BAGS_IN_A_GRAPH = 10_000


class Guess(NamedTuple):
    name: str
    points: np.ndarray
    clusters: np.ndarray


def k_means(
    points: np.ndarray,
    n_clusters: int,
    seed: int,
    *,
    n_init: int = _RESTARTS,
    weights: np.ndarray | None = None,
) -> KMeans:
    with warnings.catch_warnings():
        # Repeated points can leave clusters empty, which the callers allow for or report.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return KMeans(n_clusters, n_init=n_init, random_state=seed).fit(
            points, sample_weight=weights
        )


def spectral(ties: Any, n_clusters: int, seed: int) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A graph in several parts, or a tiny one, is no fault.
        return spectral_clustering(ties, n_clusters=n_clusters, n_init=_RESTARTS, random_state=seed)


def best_rows(bags: Bags, scores: np.ndarray) -> np.ndarray:
    """For each bag, none of them empty, the row of its instance with the highest score."""
    is_best = scores == np.repeat(np.maximum.reduceat(scores, bags.offsets[:-1]), bags.sizes)
    rows = np.flatnonzero(is_best)
    return rows[np.searchsorted(rows, bags.offsets[:-1])]


def first_instances(bags: Bags) -> np.ndarray:
    return bags.instances[bags.offsets[:-1]]


def views(bags: Bags) -> dict[str, np.ndarray]:
    """Ways to sum up each bag in one point."""
    oddness = np.linalg.norm(bags.instances - bags.instances.mean(0), axis=1)
    return {
        "first instance": first_instances(bags),
        "mean instance": np.add.reduceat(bags.instances, bags.offsets[:-1]) / bags.sizes[:, None],
        "oddest instance": bags.instances[best_rows(bags, oddness)],
    }


def guesses(bags: Bags, n_clusters: int, seed: int) -> Iterator[Guess]:
    """Two for each view: k-means finds round classes, and spectral clustering drawn-out ones."""
    points = views(bags)
    for name, view in points.items():
        yield Guess(f"k-means, {name}", view, k_means(view, n_clusters, seed).labels_)
    if (
        n_clusters > 1
        and max(2 * _NEIGHBOURS, 2 * n_clusters) <= len(bags) <= _MOST_BAGS_IN_A_GRAPH
    ):
        for name, view in points.items():
            graph = kneighbors_graph(view, _NEIGHBOURS, include_self=True)
            yield Guess(f"spectral, {name}", view, spectral(graph + graph.T, n_clusters, seed))
