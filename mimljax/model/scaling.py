"""The scales that a model learns for its features."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

import numpy as np

from mimljax.bags.rows import InMemory, Rows, as_rows

SCALINGS = ("standard", "rank", "shared")
_KNOTS = 101
_THREADS = 4
_ROWS_FOR_A_PROJECTION = 50_000


def _mid_ranks(knots: np.ndarray) -> np.ndarray:
    """Where each knot lies in a uniform variable of variance 1. Tied knots share their middle."""
    middle = np.searchsorted(knots, knots, "left") + np.searchsorted(knots, knots, "right")
    ranks: np.ndarray = (middle / (2 * len(knots)) - 0.5) * 12**0.5
    return ranks


def _transposed(values: np.ndarray) -> np.ndarray:
    """Transposing a few rows at a time is several times as fast as all at once."""
    columns = np.empty(values.shape[::-1], np.promote_types(values.dtype, np.float32))
    for place, few in InMemory(values).small_chunks():
        columns[:, place] = few.T
    return columns


def _percentiles(column: np.ndarray) -> np.ndarray:
    places = np.linspace(0, len(column) - 1, _KNOTS)
    return np.interp(places, np.arange(len(column)), np.sort(column))


class Moments(NamedTuple):
    """Of each column."""

    lowest: np.ndarray
    highest: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, rows: Rows, is_used: np.ndarray) -> Self:
        """In one pass."""
        lowest = highest = rows.take(np.array([is_used.argmax()]))[0]
        origin = lowest.astype(float)
        sums, squares = np.zeros((2, rows.shape[1]))
        for place, chunk in rows.small_chunks():
            used = chunk if is_used[place].all() else chunk[is_used[place]]
            if len(used):
                lowest, highest = np.minimum(lowest, used.min(0)), np.maximum(highest, used.max(0))
                moved = used.astype(float)
                moved -= origin  # So squares do not cancel.
                sums += moved.sum(0)
                squares += np.einsum("rf,rf->f", moved, moved)
        mean = sums / is_used.sum()
        return cls(lowest, highest, origin + mean, squares / is_used.sum() - mean**2)


class Scaling(NamedTuple):
    centre: np.ndarray
    factor: np.ndarray
    """0 for a constant column, about which training says nothing."""
    knots: np.ndarray | None
    """For rank scaling, each column's percentiles."""

    @classmethod
    def learn(cls, values: np.ndarray, kind: str, whole: Moments | None = None) -> Self:
        """`whole` is of all the rows, if `values` is a sample of them."""
        values = np.asarray(values)
        lowest, highest, mean, variance = whole or (
            *(values.min(0), values.max(0)),
            *(values.mean(0, dtype=np.float64), values.var(0, dtype=np.float64)),
        )
        varies = (highest != lowest) & (variance > 0)  # A constant's variance may not come to 0.
        if kind == "shared" and varies.any():
            variance = np.full_like(variance, variance[varies].mean())
        factor = np.where(varies, np.where(varies, variance, 1) ** -0.5, 0)
        knots = None
        if kind == "rank":
            knots = np.array(list(map(_percentiles, _transposed(values))))
            knots[:, 0], knots[:, -1] = lowest, highest
        return cls(mean, factor, knots)

    def apply(self, values: np.ndarray) -> np.ndarray:
        scaled = np.empty(values.shape, np.float32)
        if self.knots is None:
            for place, chunk in as_rows(values).small_chunks():
                moved = chunk.astype(float)  # NumPy is far slower where it casts as it goes.
                moved -= self.centre
                moved *= self.factor
                scaled[place] = moved
            return scaled
        knots, ranks = self.knots, list(map(_mid_ranks, self.knots))

        def in_place(columns: np.ndarray, indices: np.ndarray) -> None:
            for index in indices:
                columns[index] = np.interp(columns[index], knots[index], ranks[index])

        # Searching among the knots takes many times as long as the rest, so the cores share it.
        parts = np.array_split(np.arange(len(ranks)), _THREADS)
        with ThreadPoolExecutor(_THREADS) as threads:
            for outer, chunk in as_rows(values).chunks():
                columns = _transposed(chunk)
                list(threads.map(functools.partial(in_place, columns), parts))
                for place, few in InMemory(scaled[outer]).small_chunks():
                    few[:] = columns[:, place].T
        return scaled


class Projection(NamedTuple):
    """Scaling, then the leading principal components, scaled to a mean variance of 1."""

    scaling: Scaling
    axes: np.ndarray

    @classmethod
    def learn(cls, arrays: Sequence[np.ndarray], kind: str, n_components: int | None) -> Self:
        fraction = min(_ROWS_FOR_A_PROJECTION / sum(map(len, arrays)), 1)
        parts = [as_rows(array).sample(round(fraction * len(array)), 0) for array in arrays]
        sample = np.concatenate(parts)
        scaling = Scaling.learn(sample, kind)
        scaled = scaling.apply(sample)
        variances, axes = np.linalg.eigh((scaled.T @ scaled / len(scaled)).astype(float))
        variances, axes = variances[::-1][:n_components], axes[:, ::-1][:, :n_components]
        return cls(scaling, (axes / (variances.mean() ** 0.5 or 1)).astype(np.float32))

    def apply(self, values: np.ndarray) -> np.ndarray:
        projected = np.empty((len(values), self.axes.shape[1]), np.float32)
        for place, chunk in as_rows(values).chunks():
            projected[place] = self.scaling.apply(chunk) @ self.axes
        return projected
