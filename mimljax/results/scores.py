"""The scores of predictions, beside those of a trivial guess."""

import dataclasses
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from mimljax import metrics
from mimljax.bags import Bags
from mimljax.bags.screening import in_classes
from mimljax.model.predictions import Predictions, detected_columns, select, with_verdicts
from mimljax.results.timed_scores import timed_scores, trivial_timed_scores


def _is_all_unknown(bags: Bags) -> bool:
    return not len(bags) or bool(bags.unknown.size and bags.unknown.all())


def _bag_scores(predictions: Predictions) -> dict[str, float]:
    # A label that the model has no class for counts as a miss.
    strays = tuple(set().union(*predictions.bags.label_sets) - set(predictions.classes))
    bags = in_classes(predictions.bags, predictions.classes + strays)
    truth = np.where(bags.unknown, np.nan, bags.require_labels())
    guessed = np.pad(predictions.bag_labels, ((0, 0), (0, len(strays))))
    found = {
        "hamming_loss": metrics.hamming_loss(truth, guessed),
        "bag_accuracy": metrics.bag_accuracy(truth, guessed),
    }
    truth = truth[:, : len(predictions.classes)]
    probabilities = predictions.bag_probabilities
    if predictions.thresholds is not None:
        detected = detected_columns(predictions)
        true = truth[:, detected]
        flagged = guessed[:, detected]
        rates = {"false_alarms": flagged[true == 0], "recall": flagged[true == 1]}
        found |= {name: float(flags.mean()) for name, flags in rates.items() if len(flags)}
    areas = [
        roc_auc_score(true[~np.isnan(true)], probability[~np.isnan(true)])
        for true, probability in zip(truth.T, probabilities.T, strict=True)
        if 0 in true and 1 in true
    ]
    if areas:
        found["bag_auc"] = float(np.mean(areas))
    if truth.shape[1] > 1 and 1 in truth:
        found["label_ranking_precision"] = metrics.label_ranking_precision(truth, probabilities)
    return found


def _untimed_scores(predictions: Predictions) -> dict[str, float]:
    bags = predictions.bags
    classes = predictions.classes
    found = {} if bags.labels is None or _is_all_unknown(bags) else _bag_scores(predictions)
    known, novel = predictions.truly_known_and_novel()
    if known.any() or novel.any():
        found["instance_accuracy"] = metrics.instance_accuracy(
            bags.truth, predictions.instance_labels()[0], classes=classes
        )
    if known.any():
        found["macro_f1"] = metrics.macro_f1(
            bags.truth, predictions.instance_labels()[0], classes=classes
        )
    if known.any() and novel.any() and predictions.novelty is not None:
        found["novelty_auc"] = metrics.novelty_auc(bags.truth, predictions.novelty, classes=classes)
    return found


def scores(predictions: Predictions) -> dict[str, float]:
    """Every score that the bags' labels and truth allow."""
    predictions = with_verdicts(predictions)
    return _untimed_scores(predictions) | timed_scores(predictions)


def _constant(predictions: Predictions, label_set: np.ndarray, instance_class: int) -> Predictions:
    """The same answer for every bag, and for every instance. The class -1 is novel, or none."""
    shape = predictions.bag_labels.shape
    frequencies = np.zeros(len(label_set))
    if predictions.bags.labels is not None:
        checked = np.maximum(predictions.checked_labels().sum(0), 1)
        frequencies = predictions.given_labels().sum(0) / checked
    is_class = 1.0 * (np.arange(shape[1]) == instance_class)
    novelty = np.full(len(predictions.probabilities), 1 - is_class.sum())
    return dataclasses.replace(
        predictions,
        bag_probabilities=np.broadcast_to(frequencies, shape),
        bag_labels=np.broadcast_to(label_set, shape),
        probabilities=np.broadcast_to(is_class, predictions.probabilities.shape),
        novelty=None if predictions.novelty is None else novelty,
    )


def _trivial_scores(predictions: Predictions, false_alarms: float) -> dict[str, float]:
    """The best that constant answers get, given the frequencies of these very labels.

    For recall it is what flagging at random gets, at this rate of false alarms.
    """
    classes = predictions.classes
    known, _ = predictions.truly_known_and_novel()
    majority = commonest = np.zeros(len(classes), bool)
    if predictions.bags.labels is not None:
        given = predictions.given_labels()
        checked = predictions.checked_labels()
        majority = 2 * given.sum(0) > checked.sum(0)
        if checked.any():
            sets, counts = np.unique(given[checked.any(1)], axis=0, return_counts=True)
            commonest = sets[counts.argmax()]
    truths = Counter(np.asarray(predictions.bags.truth)[known].tolist() if known.any() else classes)
    has_rest = predictions.novelty is not None or not predictions.exclusive
    column = classes.index(truths.most_common(1)[0][0])
    first = _untimed_scores(_constant(predictions, majority, column))
    second = _untimed_scores(_constant(predictions, commonest, -1 if has_rest else column))
    best = {
        name: (min if name == "hamming_loss" else max)(first[name], second[name]) for name in first
    }
    best |= trivial_timed_scores(predictions)
    return best | {name: false_alarms for name in ("false_alarms", "recall") if name in best}


class Score(NamedTuple):
    value: float
    trivial: float
    spread: float
    """The standard deviation over the folds that have this score; NaN with fewer than two."""


def score_table(predictions: Predictions) -> dict[str, Score]:
    predictions = with_verdicts(predictions)
    found = scores(predictions)
    folds = predictions.folds
    trivial = _trivial_scores(predictions, found.get("false_alarms", 0.0))
    parts = [] if folds is None else [select(predictions, folds == f) for f in np.unique(folds)]
    by_fold = list(map(scores, parts))

    def spread(name: str) -> float:
        values = [fold_scores[name] for fold_scores in by_fold if name in fold_scores]
        return float(np.std(values, ddof=1)) if len(values) > 1 else np.nan

    return {name: Score(value, trivial[name], spread(name)) for name, value in found.items()}


class ClassResult(NamedTuple):
    """Counts and rates for one class. A rate whose denominator is 0 is NaN."""

    name: Any
    given: int
    predicted: int
    precision: float
    recall: float
    false_alarms: float
    threshold: float
    """The median over the folds, if they differ. NaN where a bag gets its likeliest class."""
    instances: int


def _fraction(flags: np.ndarray) -> float:
    return float(flags.mean()) if len(flags) else np.nan


def class_results(predictions: Predictions) -> list[ClassResult]:
    predictions = with_verdicts(predictions)
    has_labels = predictions.bags.labels is not None
    given = predictions.given_labels() if has_labels else np.zeros_like(predictions.bag_labels)
    checked = predictions.checked_labels() if has_labels else np.zeros_like(given)
    instances = Counter(predictions.instance_labels()[0])
    is_choice = predictions.single_labels and len(predictions.classes) > 2
    thresholds = np.full(len(predictions.classes), np.nan if is_choice else 0.5)
    if predictions.thresholds is not None and len(predictions.thresholds):
        thresholds = np.median(predictions.thresholds, 0)
    columns = zip(predictions.classes, given.T, predictions.bag_labels.T, checked.T, strict=True)
    return [
        ClassResult(
            name,
            int(true.sum()),
            int(guess.sum()),
            _fraction(true[guess & is_checked]),
            _fraction(guess[true]),
            _fraction(guess[is_checked & ~true]),
            float(thresholds[column]),
            instances[name],
        )
        for column, (name, true, guess, is_checked) in enumerate(columns)
    ]
