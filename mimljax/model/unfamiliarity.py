"""How far an instance is from the training instances, which k-means centres stand for."""

import functools
from typing import NamedTuple

import numpy as np

from mimljax.bags import memory
from mimljax.bags.rows import InMemory, RowFunction, Rows

CENTRES = 256
HELD_OUT_QUANTILE = 0.99
NEEDS_REFITTING = (
    "This model comes from an older mimljax, and holds no summary of its training instances. "
    "Refit it to get unfamiliarity scores."
)
# In ranges of a column. Beyond this, a squared distance would overflow float32.
_FARTHEST = 1e12


def _in_cache(function: RowFunction, rows: np.ndarray) -> np.ndarray:
    """So few rows at a time that their distances to the centres stay in the processor's cache."""
    chunks = InMemory(rows).chunks(width=CENTRES, most_bytes=2 * memory.CACHE_ENTRIES)
    return np.concatenate([function(chunk) for _, chunk in chunks] or [function(rows)])


def in_ranges(values: np.ndarray, origin: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    def scaled(chunk: np.ndarray) -> np.ndarray:
        return ((chunk - origin) / ranges).clip(-_FARTHEST, _FARTHEST).astype(np.float32)

    return _in_cache(scaled, values)


def distances(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """From each row to its nearest centre."""
    half_squares = np.square(centres).sum(1) / 2

    def of(chunk: np.ndarray) -> np.ndarray:
        # The product finds the nearest centre quickly, but loses the digits of a short distance.
        gaps = chunk - centres[(half_squares - chunk @ centres.T).argmin(1)]
        return np.asarray(np.sqrt(np.square(gaps, out=gaps).sum(1)), float)

    return _in_cache(of, rows)


class Centres(NamedTuple):
    origin: np.ndarray
    ranges: np.ndarray
    centres: np.ndarray
    """In ranges from the origin."""
    radius: float
    """All but a few instances of held-out bags are within this distance of a centre."""

    def scores(self, rows: Rows) -> np.ndarray:
        scale = functools.partial(in_ranges, origin=self.origin, ranges=self.ranges)
        return rows.apply(lambda chunk: distances(scale(chunk), self.centres)) / self.radius
