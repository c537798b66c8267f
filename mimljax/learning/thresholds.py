"""Thresholds that hold a false-alarm rate, from the scores of held-out bags."""

import numbers
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from mimljax.bags.checks import some_of
from mimljax.bags.screening import BagWarning
from mimljax.learning.misses import Misses
from mimljax.model.inference import Scored
from mimljax.model.sizes import Sizes
from mimljax.model.task import Task, positive_class
from mimljax.model.thresholds import Thresholds, interpolated, shifted

_SIZES_OF_PARTS, _PARTS_OF_A_BAG = 12, 8
# The trend at a size comes mostly from the sizes within this distance in log size.
_BANDWIDTH = 1.5
# A fold is sampled down to as many bags as raise this many alarms, before it is cut into parts.
_ALARMS_IN_A_FOLD = 40
# Beyond the largest training size, the grid has these multiples of it.
_MULTIPLES = 2 ** np.arange(1, 11)


class HeldOut(NamedTuple):
    """The bags of one fold, as a model that did not see them scores them."""

    scored: Scored
    lists: np.ndarray
    """Which classes each is labelled with, `[bags, C]`."""
    lacks: np.ndarray
    """How surely each lacks each class, from 0 to 1. Without missed labels it is one of those."""


class _Scores(NamedTuple):
    """One class in some held-out bags, or in parts of them. Each array is `[bags]`."""

    probabilities: np.ndarray
    lacks: np.ndarray
    sizes: np.ndarray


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


def _alarms_allowed(rate: float, negatives: float) -> int:
    """A new negative is as likely to take any of the `negatives + 1` places in their order."""
    return min(int(rate * (negatives + 1) * (1 + 1e-12)), int(negatives))


def class_threshold(probabilities: np.ndarray, lacks: np.ndarray, rate: float) -> float:
    """From one class's held-out probabilities. Each bag counts as a negative by `lacks`."""
    negatives, weights = probabilities[lacks > 0], lacks[lacks > 0]
    allowed = _alarms_allowed(rate, weights.sum())
    if not allowed:
        return float(negatives[weights > 0.5].max(initial=0.5))
    order = np.argsort(-negatives)
    # The bag at which the expected number of false alarms comes nearest to that allowed.
    place = np.abs(weights[order].cumsum() - allowed).argmin()
    return float(negatives[order[place]])


def _allowing_for_misses(folds: Sequence[HeldOut], positive: int | None) -> Sequence[HeldOut]:
    """A bag that scores as the positives do may be one, and is then no false alarm."""
    miss_rate = folds[0].scored.bag_model.limits.miss_rate if folds else None
    if miss_rate is None:
        return folds
    detected = slice(None) if positive is None else [positive]
    by_fold = [fold.scored.bag_probabilities() for fold in folds]
    probabilities = np.concatenate(by_fold)[:, detected]
    lists = np.concatenate([fold.lists for fold in folds])[:, detected]
    lacks = np.concatenate([fold.lacks for fold in folds])[:, detected]
    misses = Misses.at_rate(probabilities[lists], probabilities[lacks], float(miss_rate))
    return [
        fold._replace(lacks=fold.lacks * (1 - misses.probability_missed(of_fold)))
        for fold, of_fold in zip(folds, by_fold, strict=True)
    ]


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


def _by_class(folds: Sequence[HeldOut], classes: int) -> list[_Scores]:
    no_bags = np.zeros((0, classes), bool)  # A lone bag has no folds.
    probabilities = np.concatenate([no_bags, *(fold.scored.bag_probabilities() for fold in folds)])
    lacks = np.concatenate([no_bags, *(fold.lacks for fold in folds)])
    lacks = np.where(np.isnan(probabilities), 0.0, lacks)  # A part may hold no valid number.
    sizes = np.concatenate([np.zeros(0, int), *(fold.scored.bags.sizes for fold in folds)])
    columns = zip(probabilities.astype(float).T, lacks.T, strict=True)
    return [_Scores(*of_class, sizes) for of_class in columns]


def _parts(fold: HeldOut, grid: np.ndarray, rate: float, rng: np.random.Generator) -> HeldOut:
    """Random parts of the bags, of each size in the grid. A part lacks whatever its bag lacks."""
    bags, rows = fold.scored.bags, []
    sizes: list[int] = []
    owners: list[int] = []
    for bag in rng.permutation(len(bags))[: int(_ALARMS_IN_A_FOLD / rate)]:
        shuffled = bags.offsets[bag] + rng.permutation(bags.sizes[bag])
        for size in grid.tolist():
            count = min(len(shuffled) // size, _PARTS_OF_A_BAG)
            rows.append(shuffled[: count * size])
            sizes += count * [size]
            owners += count * [bag]
    scored = fold.scored.regrouped(np.concatenate(rows), np.array(sizes))
    return HeldOut(scored, fold.lists[owners], fold.lacks[owners])


def _log_odds(probability: float) -> float:
    least = np.finfo(float).epsneg
    return float(logit(np.clip(probability, least, 1 - least)))


def _trend(parts: _Scores, grid: np.ndarray, rate: float, most_negatives: float) -> np.ndarray:
    """The log odds of the threshold for parts of each size, smoothed by local lines in log size."""
    sizes, log_odds, weights = [], [], []
    for size in grid:
        chosen = parts.sizes == size
        # Parts of one bag are alike, so they count for no more than the bags do.
        alarms = _alarms_allowed(rate, min(parts.lacks[chosen].sum(), most_negatives))
        if alarms:
            threshold = class_threshold(parts.probabilities[chosen], parts.lacks[chosen], rate)
            sizes.append(size)
            log_odds.append(_log_odds(threshold))
            weights.append(np.sqrt(alarms))
    if len(sizes) < 2:
        return np.zeros(len(grid))
    trend = []
    for distances in np.log(sizes) - np.log(grid)[:, None]:
        nearness = 1 / (1 + (distances / _BANDWIDTH) ** 4)
        trend.append(np.polyfit(distances, log_odds, 1, w=nearness * weights)[1])
    return np.array(trend)


def _for_larger_bags(scores: _Scores, rate: float) -> np.ndarray:
    """What to add to the log odds of the largest size's threshold, for each of `_MULTIPLES`.

    A bag of k times that size has its odds divided by k, which is enough for most backgrounds. It
    also meets a rare lookalike k times as often, so its threshold is at least that for rate / k.
    """

    def log_odds_at(rate: float) -> float:
        resolved = max(rate, 1 / (scores.lacks.sum() + 1))
        return _log_odds(class_threshold(scores.probabilities, scores.lacks, resolved))

    rarer = np.array([log_odds_at(rate / multiple) for multiple in _MULTIPLES])
    return np.asarray(np.maximum(rarer - np.log(_MULTIPLES) - log_odds_at(rate), 0))


def _following_size(
    bags: _Scores, parts: _Scores, grid: np.ndarray, mean_size: float, rate: float
) -> tuple[float, np.ndarray]:
    """One class's threshold at the mean size, and its shifts at the grid and then its multiples.

    Parts give only the trend. Whole bags set the level, so the rate holds even if parts are
    unlike small bags.
    """
    trend = _trend(parts, grid, rate, bags.lacks.sum())
    shifts = trend - interpolated(np.array(mean_size), grid, trend)
    at_mean_size = shifted(bags.probabilities, -interpolated(bags.sizes, grid, shifts))
    beyond = shifts[-1] + _for_larger_bags(bags._replace(probabilities=at_mean_size), rate)
    return class_threshold(at_mean_size, bags.lacks, rate), np.append(shifts, beyond)


def for_rate(
    folds: Sequence[HeldOut], task: Task, sizes: Sizes, rate: float, positive_label: Any, seed: int
) -> Thresholds:
    rng, classes = np.random.default_rng(seed), len(task.classes)
    positive = task.positive
    if task.classes_compete:
        positive = positive_class(task.classes, positive_label)
    folds = _allowing_for_misses(folds, positive)
    grid = np.unique(np.geomspace(1, sizes.largest, _SIZES_OF_PARTS).round().astype(int))
    bags = _by_class(folds, classes)
    parts = _by_class([_parts(fold, grid, rate, rng) for fold in folds], classes)
    found = [
        _following_size(*both, grid, sizes.mean, rate) for both in zip(bags, parts, strict=True)
    ]
    values = np.array([value for value, _ in found])
    shifts = np.column_stack([of_class for _, of_class in found])
    grid = np.append(grid, sizes.largest * _MULTIPLES)
    # The held-out scores show the tail that the discount assumes, so this cancels it.
    shifts += sizes.shifts(grid)
    if positive is not None:
        values[1 - positive] = 1 - values[positive]
        shifts[:, 1 - positive] = -shifts[:, positive]
    detected = {task.classes[c]: c for c in range(classes) if positive in (None, c)}
    _warn_of_doubt(
        {name: values[column] for name, column in detected.items()},
        {name: round(bags[column].lacks.sum()) for name, column in detected.items()},
        rate,
    )
    return Thresholds(values, positive, grid, shifts)
