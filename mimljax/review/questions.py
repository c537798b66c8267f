"""Chooses the bags and instances that are most worth a person's time to check."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mimljax.estimators.novel_groups import NovelGroups
from mimljax.model.predictions import Predictions, detected_columns
from mimljax.review.candidates import rank_scaler
from mimljax.review.recurrence import k_means

WHOLE_BAG = -1
# Each of the first `_LEADING_GROUPS` groups gets `_LEAD` times as many questions as a later one.
_LEADING_GROUPS = 3
_LEAD = 3
_MOST_CANDIDATES = 2000


class Question(NamedTuple):
    bag: int
    row: int
    """Among all the instances, or `WHOLE_BAG`."""
    why: str
    guess: Any = ""
    """The class that a yes or a no is about."""
    probability: float = np.nan


def _apportion(count: int, weights: np.ndarray) -> np.ndarray:
    """Split `count` into whole numbers in proportion to the weights. Rounding favours the first."""
    ends = np.ceil(count * np.cumsum(weights) / (weights.sum() or 1) - 1e-9)
    return np.diff(ends.astype(int), prepend=0)


def _doubtful_labels(predictions: Predictions, count: int) -> Iterator[Question]:
    """The checked labels that the model contradicts, the most firmly first."""
    if predictions.bags.labels is None:
        return
    probabilities = predictions.bag_probabilities
    given = predictions.given_labels()
    doubt = np.where(given, 1 - probabilities, probabilities) * predictions.checked_labels()
    doubt = np.where(predictions.has_verdict[:, None], doubt, 0)[:, detected_columns(predictions)]
    count = min(count, int(np.count_nonzero(doubt.max(1) > 0.5)))
    for bag in np.argsort(-doubt.max(1), kind="stable")[:count]:
        column = detected_columns(predictions)[doubt[bag].argmax()]
        why = "label may be wrong" if given[bag, column] else "label may be missing"
        yield Question(bag, WHOLE_BAG, why, predictions.classes[column], probabilities[bag, column])


class _Instances:
    """Questions on the instances whose labels are not known, and that were not yet asked about."""

    def __init__(self, predictions: Predictions, groups: NovelGroups | None, seed: int) -> None:
        self._predictions = predictions
        self._groups = groups
        self._seed = seed
        self._owners = predictions.bags.bag_of_instance
        self._is_open = ~predictions.bags.is_known
        self._rng = np.random.default_rng(seed)
        self._scaled = rank_scaler(predictions.bags)

    def _ask(self, row: int, why: str, column: int | None = None) -> Question:
        """The question on a row, which is not asked again. `column` is the class to guess."""
        self._is_open[row] = False
        if column is None:
            return Question(self._owners[row], row, why)
        guess = self._predictions.classes[column]
        probability = self._predictions.probabilities[row, column]
        return Question(self._owners[row], row, why, guess, probability)

    def _varied(self, weights: np.ndarray, count: int) -> np.ndarray:
        """The rows nearest to `count` weighted k-means centres, so that no two are much alike."""
        rows = self._rng.permutation(np.flatnonzero(self._is_open & (weights > 0)))
        rows = rows[np.argsort(-1.0 * weights[rows], kind="stable")[: max(_MOST_CANDIDATES, count)]]
        if not 0 < count < len(rows):
            return rows[:count]
        points = self._scaled(rows)
        clustering = k_means(points, count, self._seed, weights[rows] / weights[rows].max())
        return rows[np.unique(clustering.transform(points).argmin(0))]

    def _by_class(self, weights: np.ndarray, count: int, why: str) -> Iterator[Question]:
        detected = detected_columns(self._predictions)
        has_any = (weights[self._is_open] > 0).any(0)[detected]
        for column, quota in zip(detected, _apportion(count, has_any), strict=True):
            if not quota:
                continue
            for row in self._varied(weights[:, column], quota):
                yield self._ask(row, why, column)

    def of_groups(self, count: int) -> Iterator[Question]:
        """Members of each novel group. Typical ones name its class; outer ones find its limits."""
        if self._groups is None:
            return
        of_row = np.concatenate(self._groups.groups)
        numbers = np.arange(len(self._groups.examples))
        quotas = _apportion(count, np.where(numbers < _LEADING_GROUPS, _LEAD, 1))
        for number, quota in enumerate(quotas):
            rows = self._varied(of_row == number, quota)
            if len(rows):
                points = self._scaled(rows)
                order = np.linalg.norm(points - points.mean(0), axis=1).argsort(kind="stable")
                for place, row in enumerate(rows[order]):
                    is_near = 2 * place < len(rows)
                    yield self._ask(row, "typical of its group" if is_near else "edge of its group")

    def unchecked(self, count: int) -> Iterator[Question]:
        """Detections in bags not checked for the class. Wrong ones become negative examples."""
        if self._predictions.bags.labels is not None:
            unknown = ~self._predictions.checked_labels()[self._owners]
            finds = unknown & (self._predictions.probabilities > 0.5)
            yield from self._by_class(finds, count, "bag not checked")

    def unfamiliar(self, count: int) -> Iterator[Question]:
        scores = self._predictions.unfamiliarity
        trained_on = self._predictions.trained_on
        if scores is not None and trained_on is not None:
            excess = np.where(trained_on[self._owners], 0, scores - 1)
            yield from (
                self._ask(row, "unlike the training data") for row in self._varied(excess, count)
            )

    def uncertain(self, count: int) -> Iterator[Question]:
        probabilities = self._predictions.probabilities.clip(0, 1)
        return self._by_class(np.sqrt(probabilities * (1 - probabilities)), count, "uncertain")


def choose(
    predictions: Predictions, groups: NovelGroups | None, count: int, seed: int
) -> list[Question]:
    chosen: list[Question] = []
    if not len(predictions.probabilities):
        return chosen
    instances = _Instances(predictions, groups, seed)
    # Each kind takes at most the given fraction of the questions that are left.
    kinds: list[tuple[Callable[[int], Iterator[Question]], float]] = [
        (lambda quota: _doubtful_labels(predictions, quota), 0.1),
        (instances.unchecked, 0.3),
        (instances.unfamiliar, 0.1),
        (instances.of_groups, 0.55),
        (instances.uncertain, 1),
        (instances.of_groups, 1),
    ]
    for kind, fraction in kinds:
        chosen += kind(round(fraction * (count - len(chosen))))
    return chosen
