"""Thresholds on the bags' probabilities, and the decisions that follow from them."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit


class Decisions(NamedTuple):
    flagged: np.ndarray
    thresholds: np.ndarray | None
    """Both are `[bags, C]`."""


def shifted(probabilities: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """With `shifts` added to their log odds. A shift of 0 does not even round."""
    return np.where(shifts == 0, probabilities, expit(logit(probabilities) + shifts))


def interpolated(sizes: np.ndarray, grid: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """One class's shifts at these sizes, from those at the sizes of a grid."""
    return np.asarray(np.interp(np.log(np.maximum(sizes, 1)), np.log(grid), shifts))


class Thresholds(NamedTuple):
    values: np.ndarray
    """A bag of the mean training size has a class whose probability is above its value."""
    positive: int | None
    """With two single labels, the one that raises an alarm. Every other bag gets the other."""
    sizes: np.ndarray | None = None
    """A grid of bag sizes; None if the values serve every size."""
    shifts: np.ndarray | None = None
    """`[sizes, C]`: what a bag of each size adds to the values' log odds."""

    def at(self, sizes: np.ndarray) -> np.ndarray:
        """The thresholds for bags of these sizes, `[bags, C]`."""
        if self.sizes is None or self.shifts is None:
            return np.tile(self.values, (len(sizes), 1))
        columns = [interpolated(sizes, self.sizes, shifts) for shifts in self.shifts.T]
        return shifted(self.values, np.column_stack(columns))

    def decide(self, probabilities: np.ndarray, sizes: np.ndarray) -> Decisions:
        thresholds = self.at(sizes)
        flagged = probabilities > thresholds
        if self.positive is not None:
            flagged[:, 1 - self.positive] = ~flagged[:, self.positive]
        return Decisions(flagged, thresholds)
