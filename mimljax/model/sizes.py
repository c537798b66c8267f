"""The sizes of the training bags, and what holds for bags of other sizes."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.screening import BagWarning
from mimljax.likelihood.models.protocol import Terms

# One odd training bag must not vouch for its size.
_TAIL, _BEYOND_THE_TAIL = 0.05, 3
_FAR = 2
_RUNGS = np.unique(np.round(2 ** np.arange(0, 24.1, 0.25)).astype(int))
_UNIONS_FOR_A_BAG, _MOST_UNIONS, _MOST_JOINED = 8, 2**13, 512


class Sizes(NamedTuple):
    smallest: int
    largest: int

    @classmethod
    def learn(cls, sizes: np.ndarray) -> Self:
        low, high = np.quantile(sizes, [_TAIL, 1 - _TAIL])
        return cls(
            int(max(sizes.min(), low / _BEYOND_THE_TAIL)),
            int(min(sizes.max(), high * _BEYOND_THE_TAIL)),
        )

    def outside(self, sizes: np.ndarray, factor: int = 1) -> np.ndarray:
        is_small = (sizes > 0) & (sizes * factor < self.smallest)
        outside: np.ndarray = is_small | (sizes > factor * self.largest)
        return outside

    def rungs(self) -> np.ndarray:
        """Sizes on both sides of these, close enough to interpolate between."""
        return np.union1d(_RUNGS[self.outside(_RUNGS)], self)

    def warn_of(self, bags: Bags, has_thresholds: bool) -> None:
        if not (far := self.outside(bags.sizes, _FAR)).any():
            return
        cure = (
            "Their thresholds follow their sizes, but check the false alarms on bags of this size."
            if has_thresholds
            else "Train on bags of this size, or with false_alarm_rate (--false-alarm-rate), whose "
            "thresholds follow a bag's size."
        )
        warnings.warn(
            f"{far.sum()} of {len(bags)} bags have {_span(bags.sizes[far])} instances, where the "
            f"training bags had {_span(np.array(self))}: "
            f"{some_of(bags.ids[bag] for bag in np.flatnonzero(far).tolist())}. A bag's "
            f"probability depends on its size, so theirs may be far too high or low. {cure}",
            BagWarning,
            stacklevel=4,
        )


def _span(sizes: np.ndarray) -> str:
    return " to ".join(f"{size:,}" for size in np.unique([sizes.min(), sizes.max()]))


def bag_means(terms: Terms, offsets: np.ndarray) -> np.ndarray:
    """`[bags, C]`, with 0 for an empty bag."""
    is_filled, means = np.diff(offsets) > 0, np.zeros((len(offsets) - 1, terms.values.shape[1]))
    totals, weights = (
        np.add.reduceat(part, offsets[:-1][is_filled])
        for part in (terms.values * terms.weights, terms.weights)
    )
    means[is_filled] = totals / weights
    return means


class Negatives(NamedTuple):
    """The held-out bags of one fold that lack one class, as running totals at each rung."""

    totals: np.ndarray
    """`[bags, rungs]`, over a bag's instances in a random order. They stop at the bag's end."""
    weights: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, bags: Sequence[Terms], rungs: np.ndarray, rng: np.random.Generator) -> Self:
        totals, weights = np.zeros((2, len(bags), len(rungs)))
        for number, bag in enumerate(bags):
            order, ends = rng.permutation(len(bag.values)), rungs.clip(1, len(bag.values)) - 1
            totals[number] = (bag.values * bag.weights)[order].cumsum()[ends]
            weights[number] = bag.weights[order].cumsum()[ends]
        return cls(totals, weights, np.array([len(bag.values) for bag in bags]))

    def resized(self) -> np.ndarray:
        """`[bags, rungs]`: the mean of a part of each bag, or of the bag repeated to that size."""
        means: np.ndarray = self.totals / self.weights
        return means

    def joined(self, rungs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`[unions, rungs]`: the means of unions of these bags, of about each size."""
        members = np.ceil(rungs / self.sizes.mean()).astype(int).clip(1, _MOST_JOINED)
        count = min(_UNIONS_FOR_A_BAG * len(self.sizes), _MOST_UNIONS)
        drawn = rng.integers(len(self.sizes), size=(count, members[-1]))
        totals, weights = (
            part[:, -1][drawn].cumsum(1)[:, members - 1] for part in (self.totals, self.weights)
        )
        means: np.ndarray = totals / weights
        return means
