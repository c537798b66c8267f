"""Glitches: values such as -99999, which an enormous gap parts from the rest of their column.

One would set the column's scale, and outweigh every label. So it counts as missing, and the
column's median stands in for it. What is rare but near, or far but varied, may be a class.
"""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from mimljax.bags import Bags, memory
from mimljax.bags.evidence import imputed, with_imputed
from mimljax.bags.rows import Rows, as_rows
from mimljax.bags.screening import BagWarning

_SAMPLE_ROWS = 2**12
# At each end of a column, glitches take at most this many distinct values. They fill at most this
# many rows too, or this fraction of the rows if that is more.
_FEW, _MOST_FRACTION = 8, 0.05
# The gap, in spans of the column's other values. A bell curve's is about 10, or 70 deviations.
_GAP, _WIDEST_GAP = 3.0, 1000.0
# With this many distinct values, a column says so little about its tail that the gap is doubled.
_COARSE = 150
# The least gap, in spans of a typical column: a quiet column may light up as far as the others.
_LEAST_GAP = 4.0
# The least gap is this many times as wide in a constant column, whose unit nothing shows.
_CONSTANT = 1e4
_SHOWN = 3


def _core(ordered: np.ndarray, distinct: np.ndarray) -> tuple[float, float]:
    """The range of the values that are too common, or too varied, to be glitches."""
    rows = min(max(_FEW, int(_MOST_FRACTION * len(ordered))), (len(ordered) - 1) // 4)
    values = min(_FEW, len(distinct) - 1)
    return min(ordered[rows], distinct[values]), max(ordered[-1 - rows], distinct[-1 - values])


def _gap(ordinary: np.ndarray, least: float) -> float:
    """How far beyond these sorted, distinct values the next may lie. A heavy tail widens it."""
    if len(ordinary) == 1:
        return _CONSTANT * least or np.inf
    span, tenth = ordinary[-1] - ordinary[0], len(ordinary) // 10
    heaviness = span / (ordinary[-1 - tenth] - ordinary[tenth])
    spans = min(_GAP * heaviness * (1 + _COARSE / len(ordinary)), _WIDEST_GAP)
    return float(max(spans * span, least))


def _grown(
    distinct: np.ndarray, core: tuple[float, float], least: float
) -> tuple[float, float, float]:
    """The core takes in the nearest value until that is too far. Its ends then, and the gap."""
    first, last = np.searchsorted(distinct, core)
    while True:
        gap = _gap(distinct[first : last + 1], least)
        below = distinct[first] - distinct[first - 1] if first else np.inf
        above = distinct[last + 1] - distinct[last] if last + 1 < len(distinct) else np.inf
        if min(below, above) >= gap:
            return distinct[first], distinct[last], gap
        if below < above:
            first -= 1
        else:
            last += 1


def _ordinary(ordered: np.ndarray, far: Sequence[np.ndarray]) -> np.ndarray:
    """`[3, columns]` from `_grown`, for a sample's sorted columns and each one's other values."""
    distinct = [np.union1d(column, more) for column, more in zip(ordered, far, strict=True)]
    cores = list(map(_core, ordered, distinct))
    spans = [high - low for low, high in cores if high > low]
    typical_span = float(np.median(spans)) if spans else 0.0
    # A sparse column that was standardised reaches one over the root of its density.
    changes = np.count_nonzero(ordered != ordered[:, [ordered.shape[1] // 2]], axis=1)
    least = _LEAST_GAP * typical_span * np.sqrt(ordered.shape[1] / np.maximum(changes, 1))
    return np.array(list(map(_grown, distinct, cores, least))).T


def _beyond(rows: Rows, low: np.ndarray, high: np.ndarray) -> list[np.ndarray]:
    """Each column's values outside its bounds, in one pass."""
    found: list[list[np.ndarray]] = [[np.zeros(0)] for _ in low]
    for _, chunk in rows.chunks():
        for column in np.flatnonzero((chunk.min(0) < low) | (chunk.max(0) > high)):
            values = chunk[:, column]
            found[column].append(
                np.unique(values[(values < low[column]) | (values > high[column])])
            )
    return list(map(np.concatenate, found))


class Bounds(NamedTuple):
    """Of each column. A value below `low` or above `high` is a glitch."""

    low: np.ndarray
    high: np.ndarray
    medians: np.ndarray

    @classmethod
    def learn(cls, rows: Rows, extremes: np.ndarray) -> tuple[Self, bool]:
        """From finite rows, and each column's lowest and highest value.

        With them comes whether the rows hold a glitch.
        """
        ordered = np.ascontiguousarray(rows.sample(_SAMPLE_ROWS, 0).T, float)
        ordered.sort()
        low, high, gap = _ordinary(ordered, [np.zeros(0)] * len(ordered))
        near = low - (high - low), high + (high - low)
        if len(rows) > _SAMPLE_ROWS and ((extremes < near[0]) | (extremes > near[1])).any():
            # A sample may miss a glitch, or hold so little of a rare class that it looks like one.
            low, high, gap = _ordinary(ordered, _beyond(rows, *near))
        bounds = cls(low - gap, high + gap, np.median(ordered, 1))
        return bounds, bool(bounds._is_out(extremes).any())

    def _is_out(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((values < self.low) | (values > self.high))

    def _is_glitch(self, values: np.ndarray) -> np.ndarray:
        """A row of -999 may be within bounds in its wide columns, so a repeat in a row counts."""
        is_glitch = self._is_out(values)
        for row in np.flatnonzero(is_glitch.any(1)):
            is_glitch[row] = np.isin(values[row], values[row, is_glitch[row]])
        return is_glitch

    def _filled(self, values: np.ndarray) -> np.ndarray:
        filled = np.array(values, np.promote_types(values.dtype, np.float32))
        for _, chunk in as_rows(filled).chunks(most_bytes=memory.CACHE_ENTRIES):
            np.copyto(chunk, self.medians, where=self._is_glitch(chunk))
        return filled

    def _place(self, bags: Bags, row: int, count: int) -> str:
        values = as_rows(bags.instances).take(np.array([row]))[0]
        column = int(self._is_out(values).argmax())
        name = column if bags.feature_names is None else bags.feature_names[column]
        others = f" and {count - 1:,} more" if count > 1 else ""
        bag = int(np.searchsorted(bags.offsets, row, side="right")) - 1
        return (
            f"bag {bags.ids[bag]!r} has {float(values[column]):g} in column {name!r}{others}, "
            f"at its instance {row - bags.offsets[bag]}"
        )

    def _warn(self, bags: Bags, counts: np.ndarray) -> None:
        rows = np.flatnonzero(counts).tolist()
        places = [self._place(bags, row, counts[row]) for row in rows[:_SHOWN]]
        if len(rows) > _SHOWN:
            places.append(f"and so on, in {len(rows):,} instances")
        warnings.warn(
            f"Some values are far outside the rest of the training data: {'; '.join(places)}. "
            "They count as missing, and the column's median stands in. Correct or remove them. "
            "If they are real, give the column on a scale that brings them nearer, such as its "
            "logarithm.",
            BagWarning,
            stacklevel=1,  # One place, so that it is shown once.
        )

    def mend(self, bags: Bags) -> Bags:
        """The bags with medians for glitches, which are named. Clean bags come back as they are."""
        rows = as_rows(bags.instances)
        counts = rows.apply(lambda chunk: np.count_nonzero(self._is_glitch(chunk), axis=1))
        if not counts.any():
            return bags
        self._warn(bags, counts)
        fractions, width = imputed(bags), len(self.medians)
        if fractions is not None:
            counts = counts + np.round(fractions * width)  # In counts, so that a whole row makes 1.
        mended = dataclasses.replace(bags, instances=rows.map(self._filled).array)
        return with_imputed(mended, np.minimum(counts / width, 1))
