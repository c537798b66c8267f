"""M3IC (Zhang et al., 2009): a weight vector for each cluster, with the widest margins for bags.

An instance's margin for cluster u is K / (K - 1) (w_u.x - mean_v w_v.x), and a bag's is the best
of its instances'. Minimise |w|^2 / 2 + C mean(max(0, 1 - margin)).
"""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from mimljax.bags import Bags
from mimljax.discovery.partitions import cheapest
from mimljax.discovery.starts import best_rows

_MOST_ROUNDS = 50
_TOLERANCE = 1e-4


class Solution(NamedTuple):
    weights: np.ndarray
    """`[features, clusters]`"""
    clusters: np.ndarray
    objective: float


def instance_margins(weights: np.ndarray, instances: np.ndarray) -> np.ndarray:
    scores = instances @ weights
    count = weights.shape[1]
    return count / (count - 1) * (scores - scores.mean(1, keepdims=True))


def bag_margins(weights: np.ndarray, bags: Bags) -> np.ndarray:
    return np.maximum.reduceat(instance_margins(weights, bags.instances), bags.offsets[:-1])


def _widest(witnesses: np.ndarray, clusters: np.ndarray, count: int, C: float) -> np.ndarray:
    """The weights with the widest margins. Given each bag's witness and cluster, it is an SVM."""
    contrast = count / (count - 1) * (np.eye(count)[clusters] - 1 / count)
    rows = (witnesses[:, :, None] * contrast[:, None]).reshape(len(clusters), -1)
    # LinearSVC needs two classes. Negating a row together with its label leaves the loss the same.
    signs = (-1) ** np.arange(len(rows))
    svm = LinearSVC(C=C / len(rows), loss="hinge", fit_intercept=False, random_state=0)
    with warnings.catch_warnings():
        # An unconverged fit does no harm: `descend` keeps it only if the objective falls.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return svm.fit(rows * signs[:, None], signs).coef_.reshape(-1, count)


def descend(
    bags: Bags, witnesses: np.ndarray, clusters: np.ndarray, count: int, C: float, fewest: int
) -> Solution:
    """From a point and a cluster for each bag, alternate until the objective stops falling."""
    best = Solution(np.zeros(0), clusters, np.inf)
    everyone = np.arange(len(bags))
    for _ in range(_MOST_ROUNDS):
        weights = _widest(witnesses, clusters, count, C)
        margins = bag_margins(weights, bags)
        # All margins above 1 have a hinge loss of 0. The second term breaks ties for the widest.
        clusters = cheapest(np.maximum(1 - margins, 0) - 1e-6 * margins, np.full(count, fewest))
        hinges = np.maximum(1 - margins[everyone, clusters], 0)
        objective = float(np.square(weights).sum() / 2 + C * hinges.mean())
        if objective > (1 - _TOLERANCE) * best.objective:
            break
        best = Solution(weights, clusters, objective)
        columns = np.repeat(clusters, bags.sizes)[:, None]
        scores = np.take_along_axis(instance_margins(weights, bags.instances), columns, 1)[:, 0]
        witnesses = bags.instances[best_rows(bags, scores)]
    return best
