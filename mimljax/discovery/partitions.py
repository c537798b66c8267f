"""Numbering and filling the clusters."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def by_size(classes: np.ndarray, n_clusters: int) -> np.ndarray:
    """The class numbers, largest class first, so that equal partitions get equal numbers."""
    first = np.full(n_clusters, len(classes))
    np.minimum.at(first, classes, np.arange(len(classes)))
    return np.lexsort((first, -np.bincount(classes, minlength=n_clusters)))


def renumbered(classes: np.ndarray, n_clusters: int) -> np.ndarray:
    return np.argsort(by_size(classes, n_clusters))[classes]


def cheapest(costs: np.ndarray, fewest: np.ndarray) -> np.ndarray:
    """A cluster for each bag at the least total cost, with at least `fewest` bags in each."""
    clusters: np.ndarray = costs.argmin(1)
    if (np.bincount(clusters, minlength=len(fewest)) < fewest).any():
        seats = np.repeat(np.arange(len(fewest)), fewest)
        taken, bags = linear_sum_assignment((costs.T - costs.min(1))[seats])
        clusters[bags] = seats[taken]
    return clusters
