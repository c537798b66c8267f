"""How far an instance is from the training instances, which k-means centres stand for."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from mimljax.bags import Bags, mapped
from mimljax.bags.folds import fold_masks

CENTRES = 256
HELD_OUT_QUANTILE = 0.99
_MOST_ROWS, _FEWEST_ROWS, _MOST_ENTRIES = 2**14, 2**11, 2**22
_SEEDS_AT_ONCE = 32
_LLOYD_STEPS = 4
_RADIUS_FOLDS = 3
_ENTRIES_AT_ONCE = 2**17
# The share of a column that is left out of its range at each end, so that no outlier mutes it.
_TRIMMED = 0.001
# In ranges of a column. The first is for data that only repeats itself; the second keeps float32
# from overflowing.
_LEAST_RADIUS, _FARTHEST = 1e-3, 1e12


def _ranges(values: np.ndarray) -> np.ndarray:
    """Not deviations: those would blow up a column that is seldom away from 0, such as a pixel."""
    lowest, low, high, highest = np.quantile(values, [0, _TRIMMED, 1 - _TRIMMED, 1], axis=0)
    ranges = np.where(high > low, high - low, highest - lowest)
    # A change in a column that never varied is unfamiliar too.
    return np.where(ranges > 0, ranges, np.median(ranges[ranges > 0]) if ranges.any() else 1)


def _in_parts(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """A part and its copies stay in the processor's cache."""
    step = max(_ENTRIES_AT_ONCE // max(rows.shape[1], CENTRES), 1)
    return np.concatenate([function(rows[at : at + step]) for at in range(0, len(rows) or 1, step)])


def _scaled(values: np.ndarray, origin: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    return _in_parts(
        lambda own: ((own - origin) / ranges).clip(-_FARTHEST, _FARTHEST).astype(np.float32), values
    )


def _nearest(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    halves = np.square(centres).sum(1) / 2
    return _in_parts(lambda own: (halves - own @ centres.T).argmin(1), rows)


def _distances(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    halves = np.square(centres).sum(1) / 2

    def of(own: np.ndarray) -> np.ndarray:
        gaps = own - centres[(halves - own @ centres.T).argmin(1)]
        return np.asarray(np.sqrt(np.square(gaps, gaps).sum(1)), float)

    return _in_parts(of, rows)


def _centres(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """k-means, in NumPy because `mimljax fit` does not wait for scikit-learn.

    The seeds are drawn as in k-means++, several at a time, so that rare kinds get a centre.
    """
    centres = rows[rng.integers(len(rows), size=1)]
    squares = _distances(rows, centres) ** 2
    while count := min(
        len(centres), _SEEDS_AT_ONCE, CENTRES - len(centres), int(np.count_nonzero(squares))
    ):
        drawn = rows[rng.choice(len(rows), count, replace=False, p=squares / squares.sum())]
        centres, squares = (
            np.vstack([centres, drawn]),
            squares.clip(0, _distances(rows, drawn) ** 2),
        )
    for _ in range(_LLOYD_STEPS):
        order = (nearest := _nearest(rows, centres)).argsort(kind="stable")
        members = np.split(rows[order], np.flatnonzero(np.diff(nearest[order])) + 1)
        centres = np.array([own.mean(0) for own in members])
    return centres


class Centres(NamedTuple):
    origin: np.ndarray
    ranges: np.ndarray
    centres: np.ndarray
    """In ranges from the origin."""
    radius: float
    """All but a few instances of held-out bags are within this distance of a centre."""

    @classmethod
    def learn(
        cls, values: np.ndarray, folds: Sequence[np.ndarray], rng: np.random.Generator
    ) -> Self:
        """`folds` are masks of the rows."""
        values = values.astype(float)
        ordered = np.sort(np.ascontiguousarray(values.T)).T  # Their quantiles are found sooner.
        origin, ranges = np.median(ordered, 0), _ranges(ordered)
        rows = _scaled(values, origin, ranges)
        held_out = [
            _distances(rows[inside], _centres(rows[~inside], rng))
            for inside in folds
            if not inside.all()
        ]
        centres = _centres(rows, rng)
        distances = np.concatenate(held_out or [_distances(rows, centres)])
        radius = float(np.quantile(distances if len(distances) else 0, HELD_OUT_QUANTILE))
        return cls(origin, ranges, centres, max(radius, _LEAST_RADIUS))

    def scores(self, instances: np.ndarray) -> np.ndarray:
        scores = np.empty(len(instances))
        for start, values in mapped.stretches(instances):
            rows = _scaled(values, self.origin, self.ranges)
            scores[start : start + len(rows)] = _distances(rows, self.centres) / self.radius
        return scores


class _Sample(NamedTuple):
    values: np.ndarray
    owners: np.ndarray
    folds: Callable[[], list[np.ndarray]]
    """Gives masks of the bags."""
    rng: np.random.Generator


class LazyCentres:
    """Centres that are found when they are first used or saved. That can take longer than a fit."""

    def __init__(self, source: Centres | _Sample) -> None:
        self._source = source

    @classmethod
    def of(cls, bags: Bags, used: np.ndarray, groups: np.ndarray | None, seed: int) -> Self:
        rng, owner = np.random.default_rng(seed), bags.bag_of_instance
        count = int(np.clip(_MOST_ENTRIES // bags.instances.shape[1], _FEWEST_ROWS, _MOST_ROWS))
        rows = np.sort(rng.permutation(np.flatnonzero(used[owner]))[:count])
        labels = Bags(
            np.empty((len(owner), 0)),
            bags.offsets,
            ids=(),
            labels=bags.require_labels().copy(),
            unknown=bags.unknown.copy(),
        )
        folds = functools.partial(fold_masks, labels, used, _RADIUS_FOLDS, seed, groups)
        return cls(_Sample(bags.instances[rows], owner[rows], folds, rng))

    def get(self) -> Centres:
        if isinstance(source := self._source, _Sample):
            folds = [fold[source.owners] for fold in source.folds()]
            # A copy, so that an interrupted or concurrent call finds the same centres.
            self._source = source = Centres.learn(source.values, folds, copy.deepcopy(source.rng))
        return source

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the centres, and not the training instances."""
        return type(self), (self.get(),)
