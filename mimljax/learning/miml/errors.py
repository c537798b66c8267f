"""Each held-out bag's share of a model's error, so that two models can be compared with a noise."""

import numpy as np

from mimljax.bags import Bags

# Each label's probability is mixed with this much of the opposite, so that no wrong label rules.
_SMOOTHING = 0.005


def log_losses(probabilities: np.ndarray, bags: Bags, weights: np.ndarray) -> np.ndarray:
    """Their plain mean is the loss. The `weights` have a mean of 1."""
    of_label = np.where(bags.require_labels(), probabilities, 1 - probabilities)
    losses = -np.log(_SMOOTHING + (1 - _SMOOTHING) * of_label) * ~bags.unknown
    return np.asarray(losses.mean(1) * weights)


def _ranking_losses(scores: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """One class's 1 - AUC, plus each bag's influence on it. The bags have weights on two sides."""
    positive, negative = positive / positive.sum(), negative / negative.sum()
    _, places = np.unique(scores, return_inverse=True)
    positives, negatives = (np.bincount(places, side) for side in (positive, negative))
    negatives_above = (1 - negatives.cumsum() + negatives / 2)[places]
    positives_below = (positives.cumsum() - positives / 2)[places]
    loss = positive @ negatives_above
    influence = positive * (negatives_above - loss) + negative * (positives_below - loss)
    return np.asarray(loss + len(scores) * influence)


def ranking_losses(probabilities: np.ndarray, bags: Bags, weights: np.ndarray) -> np.ndarray:
    """Their mean is 1 - AUC over the classes, and their standard error is DeLong's."""
    labels = bags.require_labels()
    sides = (weights * side.T for side in (labels, ~labels & ~bags.unknown))
    by_class = [
        _ranking_losses(scores, positive, negative)
        for scores, positive, negative in zip(probabilities.T, *sides, strict=True)
        if positive.any() and negative.any()
    ]
    return np.mean(by_class, 0) if by_class else np.full(len(bags), 0.5)
