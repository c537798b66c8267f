"""What a person's time is best spent on checking."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mimljax.estimators.novel_groups import NovelGroups
from mimljax.model.predictions import Predictions, detected_columns
from mimljax.review.candidates import rank_scaler
from mimljax.review.recurrence import kmeans

WHOLE_BAG = -1
# The first groups get this many times the questions of the others.
_LEADING_GROUPS, _LEAD = 3, 3
_MOST_CANDIDATES = 2000


class Question(NamedTuple):
    bag: int
    row: int
    """Among all the instances, or `WHOLE_BAG`."""
    why: str
    guess: Any = ""
    """The class that a yes or a no is about."""
    probability: float = np.nan


def _shared_out(count: int, weights: np.ndarray) -> np.ndarray:
    """Whole numbers in proportion to the weights. Of few, the first gets one."""
    ends = np.ceil(count * np.cumsum(weights) / (weights.sum() or 1) - 1e-9)
    return np.diff(ends.astype(int), prepend=0)


def _doubtful_labels(predictions: Predictions, count: int) -> Iterator[Question]:
    """The checked labels that the model contradicts, the most firmly first."""
    if predictions.bags.labels is None:
        return
    chances, given = predictions.bag_probabilities, predictions.given_labels()
    doubt = np.where(given, 1 - chances, chances) * predictions.checked_labels()
    doubt = np.where(predictions.has_verdict[:, None], doubt, 0)[:, detected_columns(predictions)]
    count = min(count, int(np.count_nonzero(doubt.max(1) > 0.5)))
    for bag in np.argsort(-doubt.max(1), kind="stable")[:count]:
        column = detected_columns(predictions)[doubt[bag].argmax()]
        why = "label may be wrong" if given[bag, column] else "label may be missing"
        yield Question(bag, WHOLE_BAG, why, predictions.classes[column], chances[bag, column])


class _Instances:
    """Questions on the instances whose labels are not known, and that were not yet asked about."""

    def __init__(self, predictions: Predictions, groups: NovelGroups | None, seed: int) -> None:
        self._predictions, self._groups, self._seed = predictions, groups, seed
        self._owners, self._is_open = predictions.bags.bag_of_instance, ~predictions.bags.is_known
        self._rng, self._scaled = np.random.default_rng(seed), rank_scaler(predictions.bags)

    def _ask(self, row: int, why: str, column: int | None = None) -> Question:
        """With a `column`, the question is whether it has that class."""
        self._is_open[row] = False
        if column is None:
            return Question(self._owners[row], row, why)
        guess, chance = (
            self._predictions.classes[column],
            self._predictions.probabilities[row, column],
        )
        return Question(self._owners[row], row, why, guess, chance)

    def _varied(self, weights: np.ndarray, count: int) -> np.ndarray:
        """The rows nearest to `count` weighted k-means centres. Like ones would teach the same."""
        rows = self._rng.permutation(np.flatnonzero(self._is_open & (weights > 0)))
        rows = rows[np.argsort(-1.0 * weights[rows], kind="stable")[: max(_MOST_CANDIDATES, count)]]
        if not 0 < count < len(rows):
            return rows[:count]
        points = self._scaled(rows)
        clustering = kmeans(points, count, self._seed, weights[rows] / weights[rows].max())
        return rows[np.unique(clustering.transform(points).argmin(0))]

    def _by_class(self, weights: np.ndarray, count: int, why: str) -> Iterator[Question]:
        detected = detected_columns(self._predictions)
        has_any = (weights[self._is_open] > 0).any(0)[detected]
        for column, own in zip(detected, _shared_out(count, has_any), strict=True):
            for row in self._varied(weights[:, column], own) if own else ():
                yield self._ask(row, why, column)

    def of_groups(self, count: int) -> Iterator[Question]:
        """Typical members name a group. The others show where it ends, and give it negatives."""
        if self._groups is None:
            return
        of_row, numbers = np.concatenate(self._groups.groups), np.arange(len(self._groups.examples))
        shares = _shared_out(count, np.where(numbers < _LEADING_GROUPS, _LEAD, 1))
        for number, own in enumerate(shares):
            if len(rows := self._varied(of_row == number, own)):
                points = self._scaled(rows)
                order = np.linalg.norm(points - points.mean(0), axis=1).argsort(kind="stable")
                for place, row in enumerate(rows[order]):
                    is_near = 2 * place < len(rows)
                    yield self._ask(row, "typical of its group" if is_near else "edge of its group")

    def unchecked(self, count: int) -> Iterator[Question]:
        """Finds in bags that nobody checked for the class. The wrong ones are its negatives."""
        if self._predictions.bags.labels is not None:
            unknown = ~self._predictions.checked_labels()[self._owners]
            finds = unknown & (self._predictions.probabilities > 0.5)
            yield from self._by_class(finds, count, "bag not checked")

    def unfamiliar(self, count: int) -> Iterator[Question]:
        scores, trained_on = self._predictions.unfamiliarity, self._predictions.trained_on
        if scores is not None and trained_on is not None:
            excess = np.where(trained_on[self._owners], 0, scores - 1)
            yield from (
                self._ask(row, "unlike the training data") for row in self._varied(excess, count)
            )

    def uncertain(self, count: int) -> Iterator[Question]:
        chances = self._predictions.probabilities.clip(0, 1)
        return self._by_class(np.sqrt(chances * (1 - chances)), count, "uncertain")


def choose(
    predictions: Predictions, groups: NovelGroups | None, count: int, seed: int
) -> list[Question]:
    chosen: list[Question] = []
    if not len(predictions.probabilities):
        return chosen
    instances = _Instances(predictions, groups, seed)
    # Each kind takes at most its share of the questions that are left.
    kinds: list[tuple[Callable[[int], Iterator[Question]], float]] = [
        (lambda own: _doubtful_labels(predictions, own), 0.1),
        (instances.unchecked, 0.3),
        (instances.unfamiliar, 0.1),
        (instances.of_groups, 0.55),
        (instances.uncertain, 1),
        (instances.of_groups, 1),
    ]
    for kind, share in kinds:
        chosen += kind(round(share * (count - len(chosen))))
    return chosen
