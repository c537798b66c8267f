"""What a person's time is best spent on checking."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mimljax.estimators.annotation import Predictions
from mimljax.estimators.novel_groups import NovelGroups

WHOLE_BAG = -1
# The most that each kind takes of the questions that are left. Uncertain instances get the rest.
SHARES = {"doubtful": 0.1, "unchecked": 0.4, "unfamiliar": 0.1, "groups": 0.85}
_LEADING_GROUPS = 3
_LEAD = 3


class Question(NamedTuple):
    bag: int
    row: int
    """Among all the instances, or `WHOLE_BAG`."""
    why: str
    guess: Any = ""
    """The class that a yes or a no is about."""
    probability: float = np.nan


def _in_turn(queues: Iterable[Iterable[Any]]) -> Iterator[Any]:
    turns = itertools.chain.from_iterable(itertools.zip_longest(*queues))
    return (entry for entry in turns if entry is not None)


def _spread(rows: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """The same rows, with each bag's first before any bag's second."""
    order = np.argsort(owners[rows], kind="stable")
    own = owners[rows][order]
    turn = np.empty(len(rows), int)
    turn[order] = np.arange(len(rows)) - np.searchsorted(own, own)
    return rows[np.argsort(turn, kind="stable")]


def _doubtful_labels(predictions: Predictions) -> Iterator[Question]:
    """The checked labels that the model contradicts, the most firmly first."""
    if predictions.bags.labels is None:
        return
    chances, given = predictions.bag_probabilities, predictions.given_labels()
    doubt = np.where(given, 1 - chances, chances) * predictions.checked_labels()
    doubt = (doubt * (predictions.bags.sizes > 0)[:, None])[:, predictions._detected]
    for bag in np.argsort(-doubt.max(1), kind="stable")[: np.count_nonzero(doubt.max(1) > 0.5)]:
        column = predictions._detected[doubt[bag].argmax()]
        why = "label may be wrong" if given[bag, column] else "label may be missing"
        yield Question(bag, WHOLE_BAG, why, predictions.classes[column], chances[bag, column])


class _Instances:
    """Queues of questions on the instances whose labels are not yet known."""

    def __init__(self, predictions: Predictions, count: int, seed: int) -> None:
        self._predictions, self._count = predictions, count
        self._owners = predictions.bags.bag_of_instance
        self._labels = predictions.instance_labels()[0]
        self._open = np.random.default_rng(seed).permutation(
            np.flatnonzero(~predictions.bags.is_known)
        )

    def _queue(self, rows: np.ndarray, why: str, column: int | None = None) -> Iterator[Question]:
        """With a `column`, the question is whether each has that class."""
        for row in _spread(rows, self._owners)[: self._count]:
            question = Question(self._owners[row], row, why)
            if column is not None:
                chance = self._predictions.probabilities[row, column]
                question = question._replace(
                    guess=self._predictions.classes[column], probability=chance
                )
            yield question

    def of_groups(self, groups: NovelGroups | None) -> Iterator[Question]:
        """Typical members name a group. Random ones show where it ends, and give it negatives."""
        if groups is None:
            return iter(())
        bags, of_row = self._predictions.bags, np.concatenate(groups.groups)[self._open]
        start, queues = dict(zip(bags.ids, bags.offsets, strict=False)), []
        for number, examples in enumerate(groups.examples):
            members = self._open[of_row == number]
            typical = np.array([start[bag] + position for bag, position in examples], int)
            typical = typical[np.isin(typical, members)]
            kinds = (
                self._queue(typical, "typical of its group"),
                self._queue(members[~np.isin(members, typical)], "may not be like its group"),
            )
            queues.append(_in_turn(kinds))
        return _in_turn(queues + queues[:_LEADING_GROUPS] * (_LEAD - 1))

    def unchecked(self) -> Iterator[Question]:
        """Finds in bags that nobody checked for the class. The wrong ones are its negatives."""
        predictions, queues = self._predictions, []
        if predictions.bags.labels is None:
            return iter(())
        unknown = ~predictions.checked_labels()[self._owners[self._open]]
        for column in predictions._detected:
            is_found = self._labels[self._open] == predictions.classes[column]
            queues.append(
                self._queue(self._open[is_found & unknown[:, column]], "bag not checked", column)
            )
        return _in_turn(queues)

    def unfamiliar(self) -> Iterator[Question]:
        scores, trained_on = self._predictions.unfamiliarity, self._predictions.trained_on
        if scores is None or trained_on is None:
            return iter(())
        rows = self._open[(scores[self._open] > 1) & ~trained_on[self._owners[self._open]]]
        return self._queue(
            rows[np.argsort(-scores[rows], kind="stable")], "unlike the training data"
        )

    def uncertain(self) -> Iterator[Question]:
        """For each class in turn, the instances nearest to even odds for it."""
        predictions = self._predictions
        queues = []
        for column in predictions._detected:
            gaps = np.abs(predictions.probabilities[self._open, column] - 0.5)
            rows = self._open[gaps.argsort(kind="stable")[: 2 * self._count]]
            queues.append(self._queue(rows, "uncertain", column))
        return _in_turn(queues)


def choose(
    predictions: Predictions, groups: NovelGroups | None, count: int, seed: int
) -> list[Question]:
    instances = _Instances(predictions, count, seed)
    queues = {
        "doubtful": _doubtful_labels(predictions),
        "unchecked": instances.unchecked(),
        "unfamiliar": instances.unfamiliar(),
        "groups": instances.of_groups(groups),
        "uncertain": instances.uncertain(),
    }
    chosen: dict[tuple[int, int], Question] = {}
    for kind, queue in queues.items():
        limit = len(chosen) + round(SHARES.get(kind, 1) * (count - len(chosen)))
        while len(chosen) < limit and (question := next(queue, None)) is not None:
            chosen.setdefault(question[:2], question)
    return list(chosen.values())
