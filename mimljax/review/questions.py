"""Chooses the bags and instances that are most worth a person's time to check."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import binary_erosion

from mimljax.bags import Bags
from mimljax.model.predictions import Predictions, detected_columns
from mimljax.review.answer_rows import BACKGROUND
from mimljax.review.candidates import Candidates, rank_scaler
from mimljax.review.recurrence import k_means
from mimljax.review.sounds import Runs, runs_of, sounds_of

WHOLE_BAG = -1
# Each of the first `_LEADING_GROUPS` groups gets `_LEAD` times as many questions as a later one.
_LEADING_GROUPS = 3
_LEAD = 3
_MOST_CANDIDATES = 2000
# The windows between a sound and a stretch of background that is asked about.
_CLEARANCE = 2
_LEAST_GUESS = 0.02


class Question(NamedTuple):
    bag: int
    row: int
    """Among all the instances, or `WHOLE_BAG`."""
    why: str
    guess: Any = ""
    """The class that a yes or a no is about."""
    probability: float = np.nan
    rows: range = range(0)
    """All the instances that the answer is about. For sound, they are the windows of an event."""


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


def _quiet_stretches(bags: Bags, is_quiet: np.ndarray) -> Runs:
    """Background that is well away from any sound."""
    return runs_of(bags, np.where(binary_erosion(is_quiet, iterations=_CLEARANCE), 0, -1))


def _subjects(predictions: Predictions, candidates: Candidates) -> tuple[Runs, np.ndarray]:
    """What may be asked about, and which of that is background: instances, or whole sounds."""
    bags, (groups, background) = predictions.bags, candidates
    count = len(bags.instances)
    if background is None or predictions.novelty is None:
        kinds = np.unique(predictions.instance_labels()[0].astype(str), return_inverse=True)[1]
        if groups is not None:
            kinds += count * (np.concatenate(groups.groups) + 1)
        runs = runs_of(bags, kinds)
        return runs, np.zeros(len(runs.peaks), bool)
    is_known = predictions.novelty <= 0.5
    is_quiet = (background.salience <= 1) & ~is_known
    if bags.sound is None:
        return runs_of(bags, np.zeros(count)), is_quiet
    parts = sounds_of(bags, background.salience, is_known), _quiet_stretches(bags, is_quiet)
    runs = Runs(*map(np.concatenate, zip(*parts, strict=True)))
    return runs, is_quiet[runs.peaks]


class _Instances:
    """Questions on the instances whose labels are not known, and that were not yet asked about.

    Each array here has an entry for each run of instances. A run is asked about as a whole.
    """

    def __init__(self, predictions: Predictions, candidates: Candidates, seed: int) -> None:
        self._predictions = predictions
        self._groups = candidates.groups
        self._seed = seed
        self._runs, self._is_background = _subjects(predictions, candidates)
        self._owners = predictions.bags.bag_of_instance[self._runs.peaks]
        self._probabilities = self._highest(predictions.probabilities)
        self._is_open = ~self._highest(predictions.bags.is_known)
        self._rng = np.random.default_rng(seed)
        scaled = rank_scaler(predictions.bags)
        self._scaled = lambda runs: scaled(self._runs.peaks[runs])

    def _highest(self, of_instances: np.ndarray) -> np.ndarray:
        return self._runs.reduce(np.maximum, of_instances[self._runs.rows])

    def _ask(self, run: int, why: str, column: int | None = None) -> Question:
        """The question on a run, which is not asked again. `column` is the class to guess."""
        self._is_open[run] = False
        first, last, peak = (field[run] for field in self._runs)
        question = Question(self._owners[run], peak, why, rows=range(first, last + 1))
        if column is None:
            return question
        guess = self._predictions.classes[column]
        return question._replace(guess=guess, probability=self._probabilities[run, column])

    def _varied(self, weights: np.ndarray, count: int) -> np.ndarray:
        """The runs nearest to `count` weighted k-means centres, so that no two are much alike."""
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
        of_row = np.concatenate(self._groups.groups)[self._runs.peaks]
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

    def background(self, count: int) -> Iterator[Question]:
        """Without these answers, nothing would tell a new class from the background."""
        return (self._ask(run, BACKGROUND) for run in self._varied(self._is_background, count))

    def unchecked(self, count: int) -> Iterator[Question]:
        """Detections in bags not checked for the class. Wrong ones become negative examples."""
        if self._predictions.bags.labels is not None:
            unknown = ~self._predictions.checked_labels()[self._owners]
            finds = unknown & (self._probabilities > 0.5)
            yield from self._by_class(finds, count, "bag not checked")

    def unfamiliar(self, count: int) -> Iterator[Question]:
        scores = self._predictions.unfamiliarity
        trained_on = self._predictions.trained_on
        if scores is not None and trained_on is not None:
            excess = np.where(trained_on[self._owners], 0, self._highest(scores) - 1)
            yield from (
                self._ask(row, "unlike the training data") for row in self._varied(excess, count)
            )

    def uncertain(self, count: int) -> Iterator[Question]:
        probabilities = self._probabilities.clip(0, 1)
        weights = np.sqrt(probabilities * (1 - probabilities))
        if self._predictions.bags.sound is not None:  # Or the questions would fill up with noise.
            is_likeliest = probabilities == probabilities.max(1, keepdims=True)
            weights *= is_likeliest & (probabilities > _LEAST_GUESS)
        return self._by_class(weights, count, "uncertain")


def choose(
    predictions: Predictions, candidates: Candidates, count: int, seed: int
) -> list[Question]:
    chosen: list[Question] = []
    if not len(predictions.probabilities):
        return chosen
    instances = _Instances(predictions, candidates, seed)
    # Each kind takes at most the given fraction of the questions that are left.
    kinds: list[tuple[Callable[[int], Iterator[Question]], float]] = [
        (lambda quota: _doubtful_labels(predictions, quota), 0.1),
        (instances.unchecked, 0.3),
        (instances.unfamiliar, 0.1),
        (instances.background, 0.15),
        (instances.of_groups, 0.55 if candidates.background is None else 0.75),
        (instances.uncertain, 1),
        (instances.of_groups, 1),
    ]
    for kind, fraction in kinds:
        chosen += kind(round(fraction * (count - len(chosen))))
    return chosen
