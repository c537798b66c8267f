"""Seeded random bags. They include one instance, as many labels as instances, and no labels."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

SIZES = (1, 3, 4)
CLASSES = 3
FEATURES = 2
DRAWS = 4


class Bag(NamedTuple):
    x: np.ndarray
    """`[n, FEATURES]`"""
    w: np.ndarray
    """`[FEATURES, outputs]`"""
    other_w: np.ndarray
    labels: np.ndarray
    """Boolean `[classes]`"""
    novel: bool

    @property
    def logits(self) -> np.ndarray:
        return self.x @ self.w

    @property
    def label_set(self) -> frozenset[int]:
        """The labels, as columns of the logits."""
        return frozenset((np.flatnonzero(self.labels) + self.novel).tolist())

    @property
    def scores(self) -> np.ndarray:
        return self.logits[:, 0]

    @property
    def positive(self) -> bool:
        return bool(self.labels[0])


def _bags(
    classes: int, novel: bool, fewest_labels: int, draws: int, scale: float = 1
) -> Iterator[Bag]:
    rng = np.random.default_rng(0)
    for n, labels in itertools.product(SIZES, itertools.product([False, True], repeat=classes)):
        for _ in range(draws if fewest_labels <= sum(labels) <= n else 0):
            w, other_w = scale * rng.normal(size=(2, FEATURES, classes + novel))
            yield Bag(rng.normal(size=(n, FEATURES)), w, other_w, np.array(labels), novel)


def with_novel() -> Iterator[Bag]:
    return _bags(CLASSES, True, 0, DRAWS)


def without_novel() -> Iterator[Bag]:
    return _bags(CLASSES, False, 1, DRAWS)


def label_sets() -> Iterator[Bag]:
    return itertools.chain(with_novel(), without_novel())


def saturated_label_sets() -> Iterator[Bag]:
    return itertools.chain(*(_bags(CLASSES, True, 0, 2, scale) for scale in (30, 400)))


def binary() -> Iterator[Bag]:
    return _bags(1, False, 0, 3 * DRAWS)


def positive() -> Iterator[Bag]:
    return (bag for bag in binary() if bag.positive)


def negative() -> Iterator[Bag]:
    return (bag for bag in binary() if not bag.positive)


def saturated_binary() -> Iterator[Bag]:
    return _bags(1, False, 0, 3 * DRAWS, scale=40)


def in_threes() -> Iterator[tuple[Bag, ...]]:
    """Data sets of three bags that share their weights."""
    bags = list(with_novel())
    third = len(bags) // 3
    for chosen in zip(bags[:third], bags[third:], bags[2 * third :], strict=False):
        yield tuple(bag._replace(w=chosen[0].w, other_w=chosen[0].other_w) for bag in chosen)
