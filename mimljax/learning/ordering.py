"""One order for the training bags, whatever order they came in."""

import numpy as np

from mimljax.bags import Bags


def canonical_order(bags: Bags, fingerprints: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """By their features, and among copies by their labels and weights.

    Folds, samples and rounding all follow the order, so with this none of them can change a model.
    """
    marks = np.packbits(np.hstack([bags.require_labels(), bags.unknown]), axis=1)
    return np.lexsort((weights, *marks.T, fingerprints))
