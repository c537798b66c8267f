"""What a model learns about its input columns: their names, stand-ins and scales."""

import dataclasses
import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from mimljax.bags import Bags, disk, mapped
from mimljax.bags.checks import column_order
from mimljax.bags.screening import BagWarning

SCALINGS = ("standard", "rank", "shared")
_KNOTS = 101
_ROWS_TO_LEARN_FROM = 50_000
_BYTES_IN_CACHE = 2**18
_CURE = "Remove it, or ask for the column's median in its place with impute=True (--impute)."


def _filled(medians: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, medians)


def missing_fractions(values: np.ndarray) -> np.ndarray | None:
    """Of each row, in one pass over rows that may be on disk. None if no value is missing."""
    fractions = np.zeros(len(values))
    for start, rows in mapped.stretches(values) if values.size else ():
        fractions[start : start + len(rows)] = (~np.isfinite(rows)).reshape(len(rows), -1).mean(1)
    return fractions if fractions.any() else None


@dataclasses.dataclass(frozen=True)
class Columns:
    count: int
    names: list[str] | None
    medians: np.ndarray | None
    """Stand-ins for missing values, if imputation was asked for."""

    @classmethod
    def learn(cls, bags: Bags, impute: bool) -> Self:
        if bags.instances.ndim != 2 or not bags.instances.shape[1]:
            raise ValueError(
                f"Each instance has shape {bags.instances.shape[1:]}, but the estimators need a "
                "vector of features. Flatten them, or train a network of your own with mimljax.fit."
            )
        medians = None
        if impute:
            known = (column[np.isfinite(column)] for column in disk.sample(bags.instances).T)
            medians = np.array([np.median(column) if len(column) else 0 for column in known], float)
        names = None if bags.feature_names is None else list(bags.feature_names)
        return cls(bags.instances.shape[1], names, medians)

    def _with_carried(self, bags: Bags) -> Bags:
        """A reader may carry along as text a column that the model has as a feature."""
        own = bags.feature_names or [f"f{n + 1}" for n in range(bags.instances.shape[1])]
        wanted = (bags.feature_names and self.names) or [f"f{n + 1}" for n in range(self.count)]
        lacking = [name for name in wanted if name in bags.columns and name not in own]
        if not lacking:
            return bags
        try:
            added = [np.asarray(bags.columns[name], float) for name in lacking]
        except ValueError:
            return bags
        values, names = np.column_stack([bags.instances, *added]), (*own, *lacking)
        return dataclasses.replace(
            bags, instances=values, feature_names=bags.feature_names and names
        )

    def _without_label(self, bags: Bags) -> Bags:
        """A reader leaves out a last feature that repeats the label, but only if it has labels."""
        values, names = bags.instances, bags.feature_names
        if values.shape[1] != self.count + 1 or bags.labels is not None:
            return bags
        if set(np.unique(values[:, -1])) not in ({0, 1}, {-1, 1}, {0}, {-1}, {1}):
            return bags
        if names and self.names and set(names[:-1]) != set(self.names):
            return bags
        warnings.warn(
            "Leaving out the last feature: the model lacks it, and it holds only flags, as a "
            "copy of the label would.",
            BagWarning,
            stacklevel=1,  # One place, so that it is shown once.
        )
        return dataclasses.replace(
            bags, instances=values[:, :-1], feature_names=names and names[:-1]
        )

    def conform(self, bags: Bags) -> Bags:
        """The bags with exactly these columns, in order, and every value finite."""
        if bags.instances.ndim == 2 and bags.instances.shape[1] != self.count:
            bags = self._without_label(self._with_carried(bags))
        values, names = bags.instances, bags.feature_names
        if not len(values):
            values, names = np.zeros((0, self.count), np.float32), None
        elif self.names is not None and names is not None and list(names) != self.names:
            values, names = (
                values[:, column_order(names, self.names, "The data")],
                tuple(self.names),
            )
        if values.shape[1:] != (self.count,):
            raise ValueError(
                f"The instances have {' x '.join(map(str, values.shape[1:]))} features, but the "
                f"model was trained on {self.count}. Give the same features."
            )
        imputed = bags._imputed  # Bags that were conformed before keep their record.
        if self.medians is not None:
            imputed = missing_fractions(values) if imputed is None else imputed
            values = disk.mapping(functools.partial(_filled, self.medians), values)
        conformed = dataclasses.replace(
            bags, instances=values, feature_names=names, _imputed=imputed
        )
        conformed.check_finite(_CURE)
        return conformed


def _mid_ranks(knots: np.ndarray) -> np.ndarray:
    """Where each knot lies in a uniform variable of variance 1. Tied knots share their middle."""
    middle = np.searchsorted(knots, knots, "left") + np.searchsorted(knots, knots, "right")
    ranks: np.ndarray = (middle / (2 * len(knots)) - 0.5) * 12**0.5
    return ranks


def _in_cache(values: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Few enough rows at a time that their float64 copies stay in the processor's cache."""
    for start, stretch in mapped.stretches(values):
        for more, rows in mapped.stretches(stretch, at_once=_BYTES_IN_CACHE):
            yield slice(start + more, start + more + len(rows)), rows


class Moments(NamedTuple):
    """Of each column."""

    lowest: np.ndarray
    highest: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, is_used: np.ndarray) -> Self:
        """In one pass over rows that may be on disk."""
        origin = lowest = highest = values[int(is_used.argmax())]
        sums, squares = np.zeros((2, values.shape[1]))
        for place, rows in _in_cache(values):
            if len(own := rows if is_used[place].all() else rows[is_used[place]]):
                lowest, highest = np.minimum(lowest, own.min(0)), np.maximum(highest, own.max(0))
                moved = np.subtract(own, origin, dtype=np.float64)  # So that squares do not cancel.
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
            levels = np.linspace(0, 1, _KNOTS)
            knots = np.array(
                [np.quantile(np.sort(column.astype(float)), levels) for column in values.T]
            )
            knots[:, 0], knots[:, -1] = lowest, highest
        return cls(mean, factor, knots)

    def apply(self, values: np.ndarray) -> np.ndarray:
        scaled = np.empty(values.shape, np.float32)
        if self.knots is None:
            for place, rows in _in_cache(values):
                scaled[place] = (rows - self.centre) * self.factor
            return scaled
        ranks = list(map(_mid_ranks, self.knots))
        for start, rows in mapped.stretches(values):
            columns = np.empty(rows.shape[::-1])
            for place, own in _in_cache(rows):  # A whole transposed copy is several times slower.
                columns[:, place] = own.T
            for index, column in enumerate(columns):
                column[:] = np.interp(column, self.knots[index], ranks[index])
            for place, own in _in_cache(scaled[start : start + len(rows)]):
                own[:] = columns[:, place].T
        return scaled


class Projection(NamedTuple):
    """Scaling, then the leading principal components, scaled to a mean variance of 1."""

    scaling: Scaling
    axes: np.ndarray

    @classmethod
    def learn(cls, arrays: Sequence[np.ndarray], kind: str, n_components: int | None) -> Self:
        share = min(_ROWS_TO_LEARN_FROM / sum(map(len, arrays)), 1)
        rng = np.random.default_rng(0)
        sample = np.concatenate([rows[rng.random(len(rows)) < share] for rows in arrays])
        scaling = Scaling.learn(sample, kind)
        scaled = scaling.apply(sample)
        variances, axes = np.linalg.eigh((scaled.T @ scaled / len(scaled)).astype(float))
        variances, axes = variances[::-1][:n_components], axes[:, ::-1][:, :n_components]
        return cls(scaling, (axes / (variances.mean() ** 0.5 or 1)).astype(np.float32))

    def apply(self, values: np.ndarray) -> np.ndarray:
        projected = np.empty((len(values), self.axes.shape[1]), np.float32)
        for start, rows in mapped.stretches(values):
            projected[start : start + len(rows)] = self.scaling.apply(rows) @ self.axes
        return projected
