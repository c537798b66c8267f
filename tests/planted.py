"""Small data sets whose right answers are known."""

import numpy as np

from mimljax import Bags

CLASSES = ["jay", "owl", "wren"]
CENTRES = {"jay": (5, 0, 0), "owl": (0, 5, 0), "wren": (0, 0, 5), "novel": (-3, -3, -3)}
QUICK = {"scorer": "linear", "penalty": 0.01, "novel_weight": 0.9}


def birds(n_bags=48, seed=0):
    """Bags of two to four points from four well-separated clouds, one of them never labelled."""
    rng = np.random.default_rng(seed)
    truth = [rng.choice(list(CENTRES), rng.integers(2, 5)).tolist() for _ in range(n_bags)]
    return Bags.from_list(
        [rng.normal([CENTRES[name] for name in bag], 0.7) for bag in truth],
        [set(bag) - {"novel"} for bag in truth],
        class_names=CLASSES,
        feature_names=["pitch", "length", "slope"],
        truth=truth,
    )


def needles(n_bags=60, size=6, seed=0, shift=6):
    """Odd bags hold one instance, their first, that is shifted along feature 1."""
    rng = np.random.default_rng(seed)
    instances, y = rng.normal(size=(n_bags, size, 3)), np.arange(n_bags) % 2
    instances[y == 1, 0, 1] += shift
    return list(instances), y
