"""What held-out bags decide before the last run: the settings, and which absences to doubt."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from mimljax.learning.miml.search import choose, expected_trials
from mimljax.learning.miml.trainer import Trainer
from mimljax.learning.miml.trials import Trials
from mimljax.learning.misses import Misses, one_sidedness
from mimljax.learning.recipe import Job
from mimljax.model.fitted import logits_of
from mimljax.progress import Progress
from mimljax.tuning import Setting, Values

# In nats. A hint of misses is worth two more trials. Doubts do harm where the model is merely weak,
# and they partly confirm themselves, so one of the two must show 3.7 standard deviations.
_HINT, _EVIDENCE = 1.5, 7.0
# In nats too. By chance, mistakes of both kinds reach it less than once in a hundred fits.
_ONE_SIDEDNESS = 3.0


class Chosen(NamedTuple):
    settings: Values
    trials: Sequence[Values] = ()
    """The settings of each, and its scores."""
    miss_rate: float = 0.0
    doubted: np.ndarray | None = None
    """Boolean `[bags, C]`: the absences that training takes as unknown."""

    @classmethod
    def from_state(cls, saved: Mapping[str, Any], start: Values) -> Self:
        """From a checkpoint. A setting that is newer than it keeps its start."""
        chosen = cls(**{field: saved[field] for field in cls._fields if field in saved})
        settings = {name: chosen.settings.get(name, value) for name, value in start.items()}
        return chosen._replace(settings=settings)


def _listed_and_absent(job: Job, missable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two masks `[bags, C]`, of the bags that are trained on and the classes that may be missed."""
    labels, counts = job.bags.require_labels(), np.outer(job.weights > 0, missable)
    return labels & counts, ~labels & ~job.bags.unknown & counts


def _with_misses(
    chosen: Chosen,
    trials: Trials,
    trainer: Trainer,
    job: Job,
    is_sampled: np.ndarray,
    missable: np.ndarray,
) -> Chosen:
    sample, settings = trainer.job, chosen.settings
    is_listed, is_absent = _listed_and_absent(sample, missable)
    rough = trials.result(settings).probabilities
    if Misses.estimate(rough[is_listed], rough[is_absent])[1] < _HINT:
        return chosen
    near, first = trials.converged(settings)
    misses, first_evidence = Misses.estimate(first[is_listed], first[is_absent])

    # The misses have blunted this model. One that doubts the clearest of them shows the others.
    doubting = trainer.doubting(misses.doubts(first) & is_absent)
    trial = doubting.trial(settings, near, is_rough=False)
    second = doubting.held_out_probabilities(trial, False)
    misses, evidence = Misses.estimate(second[is_listed], second[is_absent])
    clearer = first if first_evidence > evidence else second
    if max(first_evidence, evidence) < _EVIDENCE:
        return chosen
    if one_sidedness(clearer[is_listed], clearer[is_absent]) < _ONE_SIDEDNESS:
        return chosen

    probabilities = np.zeros(job.bags.require_labels().shape)
    probabilities[is_sampled] = second
    if not is_sampled.all():  # No fold has seen the other bags, so any may score them.
        rest = job.bags[~is_sampled]
        logits = logits_of(doubting.scorer(settings, trial.params[0]), rest)
        bag_model = doubting.bag_model(settings, sample.weights)
        probabilities[~is_sampled] = bag_model.predict_bags(logits, rest)
    doubted = misses.doubts(probabilities) & _listed_and_absent(job, missable)[1]
    return chosen._replace(miss_rate=float(f"{misses.rate:.2g}"), doubted=doubted)


def on_held_out_bags(
    job: Job,
    is_sampled: np.ndarray,
    trainer: Trainer,
    start: Values,
    free: Sequence[Setting],
    missable: np.ndarray,
    progress: Progress,
) -> Chosen:
    """The `trainer` has those of the job's bags that are `is_sampled`, and their folds.

    `missable` marks the classes whose misses are looked for.
    """
    trials = Trials(trainer, expected_trials(free) + int(missable.any()), progress)
    settings = choose(trials.errors, start, free, trials.flat_errors())
    chosen = Chosen(settings, trials.scores())
    if missable.any():
        chosen = _with_misses(chosen, trials, trainer, job, is_sampled, missable)
    if is_sampled.all():
        return chosen
    fraction = np.count_nonzero(trainer.job.weights) / np.count_nonzero(job.weights)
    priors = [setting.name for setting in free if setting.is_prior]
    scaled = {name: float(f"{settings[name] * fraction:.3g}") for name in priors}
    return chosen._replace(settings=settings | scaled)
