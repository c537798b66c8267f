"""The held-out error of each choice of settings that the search asks about."""

from collections.abc import Sequence

import numpy as np

from mimljax.bags.screening import label_frequencies
from mimljax.learning.search import choose, expected_trials
from mimljax.learning.trainer import Trainer, Trial
from mimljax.likelihood.models.protocol import brier_scores
from mimljax.progress import Progress
from mimljax.tuning import SMALL_BAGS, Setting, Values


def _switched_off(settings: Values) -> frozenset[str]:
    return frozenset(name for name, value in settings.items() if value is False)


class _Trials:
    def __init__(self, trainer: Trainer, expected: int, progress: Progress) -> None:
        self._trainer, self._expected, self._progress = trainer, expected, progress
        job = trainer.job
        self._bags, self._weights, self._limits = job.bags, job.weights, job.bag_model.limits
        self.has_large_bags = bool(job.bags.sizes[job.weights > 0].mean() > SMALL_BAGS)
        # A label such as "normal" has no instances of its own, so in large bags its probability is
        # noise. Which of the labels is likeliest is not.
        self._one_label = self.has_large_bags and job.task.one_label and self._limits.exclusive
        self.errors: dict[tuple[tuple[str, object], ...], np.ndarray] = {}
        # The best trial so far for each set of switches. A trial with other switches, such as one
        # without contexts for one with them, is a worse start than none.
        self._best: dict[frozenset[str], tuple[float, Trial]] = {}

    def _brier_scores(self, probabilities: np.ndarray) -> np.ndarray:
        bags = self._bags
        return np.asarray(
            brier_scores(probabilities, bags.labels, bags.unknown, self._limits.miss_rate)
        )

    def flat_error(self) -> float:
        """That of giving every bag the classes' frequencies."""
        scores = self._brier_scores(label_frequencies(self._bags, self._weights)[None])
        return float(np.average(scores, weights=self._weights))

    def _try(self, settings: Values) -> np.ndarray:
        count = len(self.errors)
        self._progress(count / max(self._expected, count + 2), f"Trying settings ({count + 1})")
        lowest, near = self._best.get(_switched_off(settings), (np.inf, None))
        trial = self._trainer.trial(settings, near)
        scores = self._brier_scores(self._trainer.held_out_probabilities(trial, self._one_label))
        used = self._weights > 0
        errors: np.ndarray = scores[used] * self._weights[used] / self._weights[used].mean()
        if errors.mean() < lowest:
            self._best[_switched_off(settings)] = errors.mean(), trial
        return errors

    def __call__(self, settings: Values) -> np.ndarray:
        key = tuple(settings.items())
        if key not in self.errors:
            self.errors[key] = self._try(settings)
        return self.errors[key]


def search(
    trainer: Trainer, start: Values, free: Sequence[Setting], progress: Progress
) -> tuple[Values, list[tuple[Values, float]]]:
    """The best settings on the trainer's folds, and each trial with its Brier score."""
    if not trainer.folds:
        return start, []
    trials = _Trials(trainer, expected_trials(free), progress)
    # In large bags a few instances hardly move the loss, so every bag may get the same answer.
    best = choose(trials, start, free, trials.flat_error() if trials.has_large_bags else None)
    return best, [(dict(key), float(errors.mean())) for key, errors in trials.errors.items()]
