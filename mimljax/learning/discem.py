"""The recipe of `DiscEMClassifier`: the exact posterior, alternated with another classifier."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mimljax.arguments import check_choice, check_number
from mimljax.bags.folds import fold_masks
from mimljax.bags.known import known_columns, ruled_out
from mimljax.learning.recipe import (
    AUTO,
    Arguments,
    Fitted,
    Job,
    Recipe,
    initial_logits,
    named_bag_model,
)
from mimljax.likelihood.models import ragged
from mimljax.model.scaling import Scaling
from mimljax.model.task import Task

# Trees give probabilities of exactly 0, which would make a bag impossible for ever.
_SMALLEST_PROBABILITY = 1e-6
_NEGLIGIBLE_POSTERIOR = 1e-4
_PATIENCE = 3

FitClassifier = Callable[[np.ndarray, np.ndarray, np.ndarray, int], Any]
"""From rows, their classes, their weights and a seed, to anything that has `predict_proba`."""


@dataclasses.dataclass(eq=False, repr=False)
class DiscEMArguments(Arguments):
    """`DiscEMClassifier` describes them."""

    estimator: Any
    _: dataclasses.KW_ONLY
    bag_model: str = AUTO
    n_rounds: int = 20
    cv: int | None = 3
    tolerance: float = 1e-3
    novel_weight: float = 0.9


class _SoftFit:
    """A classifier fitted to soft labels: each instance once for each class, by its weight."""

    def __init__(
        self, fit: Callable[..., Any], rows: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> None:
        row, column = np.nonzero((targets > _NEGLIGIBLE_POSTERIOR) & (weights > 0)[:, None])
        self._width, self._seen, self._fitted = targets.shape[1], np.unique(column), None
        if len(self._seen) > 1:
            self._fitted = fit(rows[row], column, targets[row, column] * weights[row])

    def log_probabilities(self, rows: np.ndarray) -> np.ndarray:
        probabilities = np.zeros((len(rows), self._width))
        if self._fitted is None:  # It saw one class only.
            probabilities[:, self._seen] = 1
        elif len(rows):
            probabilities[:, self._seen] = self._fitted.predict_proba(rows)
        return np.log(np.maximum(probabilities, _SMALLEST_PROBABILITY))


class _Classifiers(NamedTuple):
    """One for the label-set model, or one for each class under noisy-OR."""

    scaling: Scaling
    fits: list[_SoftFit]
    exclusive: bool

    def of_scaled(self, rows: np.ndarray) -> np.ndarray:
        parts = [fit.log_probabilities(rows) for fit in self.fits]
        logits = parts[0] if self.exclusive else np.hstack([np.diff(part) for part in parts])
        return logits.astype(np.float32)

    def logits(self, instances: np.ndarray) -> np.ndarray:
        return self.of_scaled(self.scaling.apply(instances))


def _row_weights(job: Job) -> np.ndarray:
    """A column for each classifier. That of one class ignores the bags not checked for it."""
    bag_of_row, known = job.bags.bag_of_instance, known_columns(job.bags)
    weights = job.weights[bag_of_row, None]
    if job.bag_model.limits.exclusive:
        return weights
    counts = ~job.bags.unknown[bag_of_row]
    if known is not None:
        codes, columns = known[:, None], 1 + np.arange(counts.shape[1])
        counts |= (codes == 0) | (codes == columns) | (codes == ruled_out(columns))
    return np.asarray(weights * counts)


def _folds(cv: int | None, job: Job) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each fold, masks of the instances to learn from and of those to score."""
    if cv is None:
        every_row = np.ones(len(job.bags.instances), bool)
        return [(every_row, every_row)]
    count = np.count_nonzero(job.weights)
    if cv > count:
        raise ValueError(f"Cannot make {cv} folds from {count} bags. Lower cv.")
    masks = fold_masks(job.bags, job.weights > 0, cv, job.seed, job.groups)
    return [(~rows, rows) for rows in (mask[job.bags.bag_of_instance] for mask in masks)]


def _has_settled(history: list[float], tolerance: float) -> bool:
    if len(history) <= _PATIENCE:
        return False
    return max(history[-_PATIENCE:]) < max(history[:-_PATIENCE]) + tolerance


def _fit_scorer(arguments: DiscEMArguments, fit_classifier: FitClassifier, job: Job) -> Fitted:
    bags, model, used = job.bags, job.bag_model, job.weights > 0
    folds, exclusive = _folds(arguments.cv, job), model.limits.exclusive
    scaling = Scaling.learn(bags.instances, "standard")
    rows, row_weights = scaling.apply(bags.instances), _row_weights(job)

    def fit(rows: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> Any:
        return fit_classifier(rows, classes, weights, job.seed)

    def fitted_to(posterior: np.ndarray, weights: np.ndarray) -> _Classifiers:
        targets = [posterior] if exclusive else [np.column_stack([1 - p, p]) for p in posterior.T]
        fits = [_SoftFit(fit, rows, *pair) for pair in zip(targets, weights.T, strict=True)]
        return _Classifiers(scaling, fits, exclusive)

    logits = np.tile(initial_logits(model, bags, 1.0 * used).astype(np.float32), (len(rows), 1))
    best = posterior = ragged.posteriors(model, logits, bags)
    history: list[float] = []
    while len(history) < arguments.n_rounds and not _has_settled(history, arguments.tolerance):
        job.progress(len(history) / (arguments.n_rounds + 1), f"Round {len(history) + 1}")
        for seen, scored in folds:
            classifiers = fitted_to(posterior, row_weights * seen[:, None])
            logits[scored] = classifiers.of_scaled(rows[scored])
        log_likelihoods = ragged.log_likelihoods(model, logits, bags)
        history.append(float(np.average(log_likelihoods[used], weights=job.weights[used])))
        posterior = ragged.posteriors(model, logits, bags)
        if history[-1] >= max(history):
            best = posterior
    report = {
        "log_likelihoods": np.array(history),
        "best_round": int(np.argmax(history)),
        "converged": _has_settled(history, arguments.tolerance),
    }
    repeat = functools.partial(_fit_scorer, arguments, fit_classifier)
    return Fitted(fitted_to(best, row_weights), model, report, repeat)


def recipe(arguments: DiscEMArguments, task: Task, fit_classifier: FitClassifier) -> Recipe:
    name = arguments.bag_model
    check_choice("bag_model", name, [AUTO, "label_set", "noisy_or"])
    check_number("n_rounds", arguments.n_rounds, 1, whole=True)
    check_number("tolerance", arguments.tolerance, 0)
    check_number("novel_weight", arguments.novel_weight, 1e-6)
    if arguments.cv is not None:
        check_number("cv", arguments.cv, 2, whole=True)
    if name == AUTO:
        name = "noisy_or" if task.is_yes_or_no else "label_set"
    bag_model = named_bag_model(name, arguments, task, novel_weight=float(arguments.novel_weight))
    fit_scorer = functools.partial(_fit_scorer, arguments, fit_classifier)
    return Recipe("DiscEMClassifier", arguments, task, bag_model, fit_scorer)
