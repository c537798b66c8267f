"""Classes that come in communities in training, and are then met across them."""

import numpy as np

from benchmarks.timing import machine, print_table
from mimljax import MIMLClassifier

FEATURES, SIZE, EACH, DISTANCE, COMMUNITY, BAGS_FOR_A_CLASS, TEST_BAGS = 32, 16, 4, 4, 5, 8, 200


def class_means(classes, rng):
    means = rng.normal(size=(classes, FEATURES))
    return means * (DISTANCE / np.linalg.norm(means, axis=1, keepdims=True))


def bags(label_sets, means, rng):
    """Normal noise, in which each class of a bag moves a few instances to its own mean."""
    X = rng.standard_normal((len(label_sets), SIZE, FEATURES), np.float32)
    Y = np.zeros((len(label_sets), len(means)), int)
    for bag, labels, names in zip(X, Y, label_sets, strict=True):
        bag[: EACH * len(names)] += means[np.repeat(names, EACH)]
        labels[names] = 1
    return list(X), Y


def within(communities, rng):
    members = rng.choice(COMMUNITY, rng.integers(1, 4), replace=False)
    return COMMUNITY * rng.integers(communities) + members


def across(communities, rng):
    return COMMUNITY * rng.choice(communities, 3, replace=False) + rng.integers(COMMUNITY, size=3)


def rows():
    yield "Classes", "Contexts", "Recall", "False alarms"
    for classes in (50, 200):
        rng, communities = np.random.default_rng(classes), classes // COMMUNITY
        means = class_means(classes, rng)
        usual = [within(communities, rng) for _ in range(BAGS_FOR_A_CLASS * classes)]
        train = bags(usual, means, rng)
        X, Y = bags([across(communities, rng) for _ in range(TEST_BAGS)], means, rng)
        for contexts in ("auto", False):
            model = MIMLClassifier("linear", contexts=contexts).fit(*train)
            said, tilt = model.predict(X), model.settings_["contexts"]
            name = f"Tilt {tilt:g}" if tilt else "None"
            yield classes, name, f"{said[Y == 1].mean():.2f}", f"{said[Y == 0].mean():.4f}"


if __name__ == "__main__":
    print(machine())
    print_table(rows())
