"""First guesses at the bags' classes: k-means on one point for each bag."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from mimljax.bags import Bags

_RESTARTS = 20


def k_means(points: np.ndarray, n_clusters: int, seed: int, restarts: int = _RESTARTS) -> KMeans:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The estimators name empty clusters.
        return KMeans(n_clusters, n_init=restarts, random_state=seed).fit(points)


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
