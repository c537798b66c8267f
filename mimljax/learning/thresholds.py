"""Thresholds that hold a false-alarm rate, from the scores of held-out bags."""

import numbers
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from mimljax.bags.checks import some_of
from mimljax.bags.screening import BagWarning
from mimljax.likelihood.models.protocol import Terms
from mimljax.model.inference import Scored
from mimljax.model.sizes import Sizes
from mimljax.model.task import Task, positive_class
from mimljax.model.thresholds import Thresholds, class_terms

# For other sizes, negatives are sampled down to as many as raise this many alarms.
_ALARMS_IN_A_FOLD = 20
_UNIONS_FOR_A_BAG, _MOST_UNIONS, _MOST_JOINED = 8, 2**13, 512


class HeldOut(NamedTuple):
    """The bags of one fold, as a model that did not see them scores them."""

    scored: Scored
    probabilities: np.ndarray
    lacks: np.ndarray
    """Which classes each is known to lack. It and `probabilities` are `[bags, C]`."""


def check_rate(rate: Any, task: Task) -> None:
    if not (isinstance(rate, numbers.Real) and 0 < float(rate) < 1):
        raise ValueError(
            "false_alarm_rate (--false-alarm-rate) must be above 0 and below 1, such as 0.01 for "
            f"one bag in a hundred, not {rate!r}."
        )
    if task.is_one_of_many:
        raise ValueError(
            f"Each bag has exactly one of {len(task.classes)} classes and gets the likeliest, so "
            "no class has a threshold for false_alarm_rate to set. Leave it out; or, to detect "
            "each class on its own, give y as a set for each bag."
        )


def _alarms_allowed(rate: float, negatives: int) -> int:
    """A new negative is as likely to take any of the `negatives + 1` places in their order."""
    return min(int(rate * (negatives + 1) * (1 + 1e-12)), negatives)


def _threshold(negatives: np.ndarray, rate: float) -> float:
    allowed = _alarms_allowed(rate, len(negatives))
    return float(np.sort(negatives)[-allowed] if allowed else negatives.max(initial=0.5))


def _warn_of_doubt(values: dict[Any, float], counts: dict[Any, int], rate: float) -> None:
    """From each detected class's threshold, and its number of negatives."""
    few = [name for name, count in counts.items() if not _alarms_allowed(rate, count)]
    if few:
        warnings.warn(
            f"Too few negatives for a false-alarm rate of {rate:g}, which needs "
            f"{np.ceil(1 / rate - 1 - 1e-9):.0f} held-out bags without the class: "
            f"{some_of(few)} (with {some_of(counts[name] for name in few)}). "
            "Their thresholds are above all of those and at least "
            "0.5, but the rate may not hold. Add bags without them, or raise the rate.",
            BagWarning,
            stacklevel=4,
        )
    saturated = [name for name, value in values.items() if value >= 1]
    if saturated:
        warnings.warn(
            f"Too many held-out bags without the classes {some_of(saturated)} get a "
            f"probability of 1, so at a false-alarm rate of {rate:g} no bag is flagged for "
            "them. Check those bags' labels, and that each class is in several groups; or "
            "raise the rate or the penalty.",
            BagWarning,
            stacklevel=4,
        )


def at_training_sizes(
    probabilities: np.ndarray, lacks: np.ndarray, rate: float, task: Task, positive_label: Any
) -> Thresholds:
    """From held-out probabilities, and the bags known to lack each class. Both are `[bags, C]`."""
    columns = range(len(task.classes))
    values = np.array([_threshold(probabilities[lacks[:, c], c], rate) for c in columns])
    positive = task.positive
    if task.one_label:
        if positive is None:
            positive = positive_class(task.classes, positive_label)
        values[1 - positive] = 1 - values[positive]
    detected = {task.classes[c]: c for c in columns if positive in (None, c)}
    _warn_of_doubt(
        {name: values[column] for name, column in detected.items()},
        {name: lacks[:, column].sum() for name, column in detected.items()},
        rate,
    )
    return Thresholds(values, positive)


class _Negatives(NamedTuple):
    """The held-out bags of one fold that lack one class, as totals at each size of a grid."""

    totals: np.ndarray
    """`[bags, grid]`, over a bag's instances in a random order. They stop at the bag's end."""
    weights: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(
        cls,
        terms: Terms,
        column: int,
        bags: Sequence[slice],
        grid: np.ndarray,
        rng: np.random.Generator,
    ) -> Self:
        sizes = np.array([rows.stop - rows.start for rows in bags])
        totals, total_weights = np.zeros((2, len(bags), len(grid)))
        for number, rows in enumerate(bags):
            values, weights = terms.values[rows, column], terms.weights[rows, column]
            order, ends = rng.permutation(len(values)), grid.clip(1, len(values)) - 1
            totals[number] = (values * weights)[order].cumsum()[ends]
            total_weights[number] = weights[order].cumsum()[ends]
        return cls(totals, total_weights, sizes)

    def resized(self) -> np.ndarray:
        """`[bags, grid]`: the mean of a part of each bag, or of the bag repeated to that size."""
        return np.asarray(self.totals / self.weights)

    def joined(self, grid: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`[unions, grid]`: the means of unions of these bags, of about each size."""
        members = np.ceil(grid / self.sizes.mean()).astype(int).clip(1, _MOST_JOINED)
        count = min(_UNIONS_FOR_A_BAG * len(self.sizes), _MOST_UNIONS)
        drawn = rng.integers(len(self.sizes), size=(count, members[-1]))
        totals, weights = (
            part[:, -1][drawn].cumsum(1)[:, members - 1] for part in (self.totals, self.weights)
        )
        return np.asarray(totals / weights)


def _at_each_size(
    folds: Sequence[_Negatives], sizes: Sizes, rate: float, rng: np.random.Generator
) -> np.ndarray:
    """A large real bag is more alike inside than a union of bags, and less than one bag repeated.

    Either may raise more alarms, so the threshold is the higher of theirs.
    """

    def highest_allowed(means: list[np.ndarray]) -> np.ndarray:
        ranked = np.sort(np.concatenate(means), 0)
        return np.asarray(ranked[-max(_alarms_allowed(rate, len(ranked)), 1)])

    grid = sizes.grid()
    if not folds:
        return np.full(len(grid), np.nan)
    resized = highest_allowed([fold.resized() for fold in folds])
    joined = highest_allowed([fold.joined(grid, rng) for fold in folds])
    return np.where(grid >= sizes.largest, np.maximum(resized, joined), resized)


def following_size(
    thresholds: Thresholds,
    folds: Sequence[HeldOut],
    sizes: Sizes,
    rate: float,
    seed: int,
) -> Thresholds:
    """With thresholds for bags outside the training sizes, if the bag model has terms."""
    grid, rng = sizes.grid(), np.random.default_rng(seed)
    most_negatives = int(_ALARMS_IN_A_FOLD / rate)
    by_class: list[list[_Negatives]] = [[] for _ in thresholds.values]
    for fold in folds:
        terms = class_terms(fold.scored)
        if terms is None:
            return thresholds
        for column in np.flatnonzero(fold.lacks.any(0)).tolist():
            lacking = np.flatnonzero(fold.lacks[:, column])
            if len(lacking) > most_negatives:
                lacking = rng.permutation(lacking)[:most_negatives]
            bags = [slice(*fold.scored.bags.offsets[bag : bag + 2]) for bag in lacking]
            by_class[column].append(_Negatives.of(terms, column, bags, grid, rng))
    means = [_at_each_size(negatives, sizes, rate, rng) for negatives in by_class]
    return thresholds._replace(sizes=grid, means=np.column_stack(means))
