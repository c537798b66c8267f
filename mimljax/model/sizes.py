"""The sizes of the training bags, and what holds for bags of other sizes."""

import warnings
from typing import NamedTuple, Self

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.screening import BagWarning
from mimljax.likelihood.models.protocol import Terms

# The range ends at most this factor beyond these quantiles, so that one odd bag cannot widen it.
_TAIL, _BEYOND_THE_TAIL = 0.05, 3
# A warning names the bags that are this factor outside the range.
_FAR = 2
_GRID = np.unique(np.round(2 ** np.arange(0, 24.1, 0.25)).astype(int))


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

    def grid(self) -> np.ndarray:
        """Sizes on both sides of these, close enough to interpolate between."""
        return np.union1d(_GRID[self.outside(_GRID)], self)

    def warn_of(self, bags: Bags, thresholds_follow: bool) -> None:
        far = self.outside(bags.sizes, _FAR)
        if not far.any():
            return
        cure = (
            "Their thresholds follow their sizes, but check the false alarms on bags of this size."
            if thresholds_follow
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
