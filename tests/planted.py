"""Small data sets whose right answers are known."""

import dataclasses

import numpy as np

from mimljax import Bags, Contexts

CLASSES = ["jay", "owl", "wren"]
CENTRES = {"jay": (5, 0, 0), "owl": (0, 5, 0), "wren": (0, 0, 5), "novel": (-3, -3, -3)}
QUICK = {"scorer": "linear", "penalty": 0.01, "novel_weight": 0.9}
CONTEXTS = Contexts(
    np.array([[1, 1, 1], [1, 1, 0], [0, 0, 1], [1, 0, 0], [0, 0, 0]], bool),
    np.float32([-2, 0, 1, 0.5, 0]),
)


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


def imperfect_birds(n_bags=48, seed=0):
    """Of the first 30 bags, each third is unchecked for owls, and each fifth has a known row."""
    bags, early = birds(n_bags, seed), np.arange(min(n_bags, 30))
    unknown, known = np.zeros((n_bags, 3), bool), np.full(len(bags.instances), None)
    unknown[early[::3], 1] = True
    known[bags.offsets[early[::5]]] = bags.truth[bags.offsets[early[::5]]]
    return dataclasses.replace(bags, unknown=unknown, known=known)


def choruses(n_bags=90, seed=0):
    """Twelve segments, of which each of a bag's species makes four. Background has lookalikes."""
    rng, centres = np.random.default_rng(seed), CENTRES | {"novel": (0, 0, 0)}
    sets = [
        [["jay"], ["owl"], ["wren"], ["jay", "wren"], []][rng.integers(5)] for _ in range(n_bags)
    ]
    truth = [(4 * own + 12 * ["novel"])[:12] for own in sets]
    points = [rng.normal(0.5 * np.array([centres[name] for name in bag])) for bag in truth]
    return Bags.from_list(points, list(map(set, sets)), class_names=CLASSES, truth=truth)


def slides(n_bags=60, size=100, seed=0, features=4, shift=3, share=0.05):
    """In odd bags the first few instances are shifted along feature 0."""
    instances = np.random.default_rng(seed).normal(size=(n_bags, size, features))
    instances[1::2, : max(round(share * size), 1), 0] += shift
    return list(instances.astype(np.float32)), np.arange(n_bags) % 2


def needles(n_bags=60, size=6, seed=0, shift=6):
    """Odd bags hold one instance, their first, that is shifted along feature 1."""
    rng = np.random.default_rng(seed)
    instances, y = rng.normal(size=(n_bags, size, 3)), np.arange(n_bags) % 2
    instances[y == 1, 0, 1] += shift
    return list(instances), y


def blobs(label_sets, classes, rng, each=2, size=16):
    """In normal noise, each class of a bag moves a few instances along an axis of its own."""
    X, Y = (
        rng.normal(size=(len(label_sets), size, classes)),
        np.zeros((len(label_sets), classes), int),
    )
    for bag, labels, names in zip(X, Y, label_sets, strict=True):
        bag[np.arange(each * len(names)), np.repeat(names, each)] += 4
        labels[names] = 1
    return list(X.astype(np.float32)), Y
