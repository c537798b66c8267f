"""The held-out error of each choice of settings that the search asks about."""

from typing import Any, NamedTuple

import numpy as np

from mimljax.bags.screening import label_frequencies, without_features
from mimljax.learning.miml.errors import log_losses, ranking_losses
from mimljax.learning.miml.trainer import Trainer, Trial
from mimljax.likelihood.models.protocol import brier_scores
from mimljax.progress import Progress
from mimljax.tuning import SMALL_BAGS, Affects, Values


class Result(NamedTuple):
    probabilities: np.ndarray
    """`[bags, C]`, each from the fold that held the bag out."""
    errors: np.ndarray
    """Of the bags that are trained on, times their weights."""


class Trials:
    """It remembers each result, and starts each trial from the best earlier one that is alike."""

    def __init__(self, trainer: Trainer, expected: int, progress: Progress) -> None:
        self._trainer, self._expected, self._progress = trainer, expected, progress
        job = trainer.job
        self._bags, self._weights = without_features(job.bags), job.weights
        self._limits = job.bag_model.limits
        self._flat = np.tile(label_frequencies(job.bags, job.weights), (len(job.bags), 1))
        self._flat_log_loss = self._losses(self._flat)[0].mean()
        has_large_bags = bool(job.bags.sizes[job.weights > 0].mean() > SMALL_BAGS)
        # A label such as "normal" has no instances of its own, so in large bags its probability is
        # noise. Which of the labels is likeliest is not.
        self._one_label = has_large_bags and job.task.one_label and self._limits.exclusive
        self._results: dict[tuple[tuple[str, Any], ...], Result] = {}
        self._best: dict[tuple[Any, ...], tuple[float, Trial]] = {}

    def _losses(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_used = self._weights > 0
        bags, weights = self._bags[is_used], self._weights[is_used] / self._weights[is_used].mean()
        listed = probabilities[is_used] * (1 - (self._limits.miss_rate or 0))
        return log_losses(listed, bags, weights), ranking_losses(listed, bags, weights)

    def _errors(self, probabilities: np.ndarray) -> np.ndarray:
        """Both losses, each over a constant answer's.

        The log loss alone refuses a model that ranks better but is too bold. The ranking alone sees
        no difference between models that separate the bags.
        """
        log_loss, ranking = self._losses(probabilities)
        return np.asarray(log_loss / self._flat_log_loss + 2 * ranking) / 2

    def flat_errors(self) -> np.ndarray:
        """Those of giving every bag the classes' frequencies."""
        return self._errors(self._flat)

    def _kind(self, settings: Values) -> tuple[Any, ...]:
        """A trial of another kind, such as one without contexts, is a worse start than none."""
        return tuple(
            settings[one.name]
            if Affects.CONVERGENCE in one.affects
            else settings[one.name] is False
            for one in self._trainer.space
        )

    def converged(self, settings: Values) -> tuple[Trial, np.ndarray]:
        """A trial that does not stop roughly, and its held-out probabilities. It is not listed."""
        near = self._best.get(self._kind(settings), (np.inf, None))[1]
        trial = self._trainer.trial(settings, near, is_rough=False)
        return trial, self._trainer.held_out_probabilities(trial, self._one_label)

    def _try(self, settings: Values) -> Result:
        count = len(self._results)
        self._progress(count / max(self._expected, count + 2), f"Trying settings ({count + 1})")
        lowest, near = self._best.get(self._kind(settings), (np.inf, None))
        trial = self._trainer.trial(settings, near)
        probabilities = self._trainer.held_out_probabilities(trial, self._one_label)
        errors = self._errors(probabilities)
        if errors.mean() < lowest:
            self._best[self._kind(settings)] = errors.mean(), trial
        return Result(probabilities, errors)

    def result(self, settings: Values) -> Result:
        key = tuple(settings.items())
        if key not in self._results:
            self._results[key] = self._try(settings)
        return self._results[key]

    def errors(self, settings: Values) -> np.ndarray:
        return self.result(settings).errors

    def scores(self) -> list[Values]:
        """Each trial so far, with its held-out scores."""
        labels, unknown = self._bags.labels, self._bags.unknown

        def of(result: Result) -> dict[str, float]:
            brier = brier_scores(result.probabilities, labels, unknown, self._limits.miss_rate)
            brier = np.average(brier, weights=self._weights)
            log_loss, ranking = (float(one.mean()) for one in self._losses(result.probabilities))
            return {"log_loss": log_loss, "auc": 1 - ranking, "brier": float(brier)}

        return [dict(key) | of(result) for key, result in self._results.items()]
