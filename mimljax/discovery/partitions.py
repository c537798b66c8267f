"""Numbering and filling the clusters."""

import numpy as np


def by_size(classes: np.ndarray, n_clusters: int) -> np.ndarray:
    """The class numbers, largest class first, so that equal partitions get equal numbers."""
    first = np.full(n_clusters, len(classes))
    np.minimum.at(first, classes, np.arange(len(classes)))
    return np.lexsort((first, -np.bincount(classes, minlength=n_clusters)))


def renumbered(classes: np.ndarray, n_clusters: int) -> np.ndarray:
    return np.argsort(by_size(classes, n_clusters))[classes]


def cheapest(costs: np.ndarray, fewest: np.ndarray) -> np.ndarray:
    """A cluster for each bag at the least total cost, with at least `fewest` bags in each.

    Each missing bag arrives by the cheapest chain of moves from a cluster that can spare one.
    A general assignment solver would be cubic in the bags.
    """
    clusters: np.ndarray = costs.argmin(1)
    count = len(fewest)
    while True:
        spare = np.bincount(clusters, minlength=count) - fewest
        if spare.min() >= 0:
            return clusters
        prices = np.full((count, count), np.inf)
        movers = np.zeros((count, count), int)
        for cluster in np.unique(clusters):
            members = np.flatnonzero(clusters == cluster)
            extra = costs[members].astype(float) - costs[members, cluster][:, None]
            # Each move costs a little more, so that rounding cannot give a cycle a negative cost.
            prices[cluster] = extra.min(0) + 1e-11
            movers[cluster] = members[extra.argmin(0)]
        reach = np.where(spare > 0, 0, np.inf)
        source = np.full(count, -1)
        for _ in range(count):
            through = reach[:, None] + prices
            source = np.where(through.min(0) < reach, through.argmin(0), source)
            reach = np.minimum(reach, through.min(0))
        target = np.where(spare < 0, reach, np.inf).argmin()
        for _ in range(count):
            if source[target] >= 0:
                clusters[movers[source[target], target]] = target
                target = source[target]
