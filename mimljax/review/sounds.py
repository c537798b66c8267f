"""Runs of windows that hold one sound. A person is asked about those, and never about an edge."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from mimljax.bags import Bags
from mimljax.io.chronology import files_of

# A longer run is cut, as it would be long to listen to, and might hold several things.
_MOST_WINDOWS, _MOST_SECONDS = 20, 6
# A run is also cut at a window that is below this fraction of a peak near it on each side.
_VALLEY = 0.8
_NEAR = 5
# At the ends of a run, a window below this fraction of its peak only clips the sound.
_CLIPPED = 0.75


class Runs(NamedTuple):
    """Row numbers, with an entry for each run. No two runs share a row."""

    firsts: np.ndarray
    lasts: np.ndarray
    peaks: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return self.lasts - self.firsts + 1

    @property
    def rows(self) -> np.ndarray:
        """Run after run."""
        shifts = self.firsts - (self.sizes.cumsum() - self.sizes)
        return np.arange(self.sizes.sum()) + shifts.repeat(self.sizes)

    def select(self, chosen: np.ndarray) -> "Runs":
        return Runs(self.firsts[chosen], self.lasts[chosen], self.peaks[chosen])

    def reduce(self, function: np.ufunc, values: np.ndarray) -> np.ndarray:
        """One result for each run, from `values` in the order of `rows`."""
        return function.reduceat(values, self.sizes.cumsum() - self.sizes)


def runs_of(bags: Bags, kinds: np.ndarray, is_cut: np.ndarray | None = None) -> Runs:
    """Neighbours of one kind, other than -1, with the middle as their peak.

    Only windows of sound have neighbours. A run also starts at each row that `is_cut`.
    """
    rows = np.flatnonzero(kinds != -1)
    if bags.sound is None or not len(rows):
        return Runs(rows, rows, rows)
    files = files_of(bags)
    is_new = np.r_[True, (kinds[1:] != kinds[:-1]) | (files[1:] != files[:-1])]
    is_new = (is_new if is_cut is None else is_new | is_cut)[rows]
    places = np.arange(len(rows))
    most = int(np.clip(_MOST_SECONDS / bags.sound.frontend.hop, 1, _MOST_WINDOWS))
    is_first = (places - np.maximum.accumulate(places * is_new)) % most == 0
    firsts, lasts = rows[is_first], rows[np.r_[is_first[1:], True]]
    return Runs(firsts, lasts, (firsts + lasts) // 2)


def _is_valley(salience: np.ndarray) -> np.ndarray:
    before = maximum_filter1d(salience, _NEAR, origin=_NEAR // 2)
    after = maximum_filter1d(salience, _NEAR, origin=-(_NEAR // 2))
    is_lowest = (salience < np.roll(salience, 1)) & (salience <= np.roll(salience, -1))
    return np.asarray(is_lowest & (salience < _VALLEY * np.minimum(before, after)))


def sounds_of(bags: Bags, salience: np.ndarray, is_known: np.ndarray) -> Runs:
    """What stands out from the background, or has a known class."""
    runs = runs_of(
        bags, np.where((salience > 1) | is_known, 0, -1), _is_valley(salience) & ~is_known
    )
    rows, values = runs.rows, salience[runs.rows]
    highest = runs.reduce(np.maximum, values).repeat(runs.sizes)
    is_whole = (values >= _CLIPPED * highest) | is_known[rows]
    return Runs(
        runs.reduce(np.minimum, np.where(is_whole, rows, len(salience))),
        runs.reduce(np.maximum, np.where(is_whole, rows, -1)),
        runs.reduce(np.maximum, np.where(values == highest, rows, -1)),
    )
