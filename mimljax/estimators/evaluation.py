"""Cross-validation, and the scores of predictions."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from mimljax import metrics
from mimljax.bags import Bags
from mimljax.bags.folds import assign_folds
from mimljax.bags.screening import in_classes, require_bags
from mimljax.estimators.annotation import Predictions, annotate, for_scoring
from mimljax.estimators.classifier import BagClassifier
from mimljax.estimators.common import Progress, ignore_progress
from mimljax.estimators.labels import targets


def cross_validate(
    estimator: BagClassifier,
    bags: Bags,
    n_folds: int,
    *,
    groups: Any = None,
    seed: int = 0,
    likelihoods: bool = True,
    progress: Progress = ignore_progress,
) -> tuple[Predictions, list[BagClassifier]]:
    """Predict each bag by a model that did not see it.

    The folds spread each label as evenly as they can, so that rare labels stay in training.

    Args:
        estimator: A `MIMLClassifier`, `MILBoostClassifier` or `DiscEMClassifier`. Each fold fits a
            clone of it.
        bags: Labelled `Bags`. If each has exactly one label, exactly one is predicted.
        n_folds: The number of folds; at least 2.
        groups: `[bags]`. Bags with the same value, such as a site or a patient, stay in one fold.
        seed: Seeds the folds.
        likelihoods: False leaves out the likelihood of the given labels, as in `annotate`.
        progress: Called with the share of the work done and what is under way.

    Returns:
        The held-out `Predictions`, in the order of `bags`, and a list of the folds' fitted models.

    Raises:
        ValueError: If the bags have no labels, or there are fewer bags or groups than folds.

    Examples:
        >>> import mimljax
        >>> bags, _ = mimljax.datasets.digit_bags()
        >>> model = mimljax.MIMLClassifier("linear", penalty=0.03, novel_weight=0.9)
        >>> held_out, models = mimljax.cross_validate(model, bags, 3, likelihoods=False)
        >>> len(models), held_out.bag_labels.shape
        (3, (300, 8))
        >>> mimljax.metrics.hamming_loss(bags.labels, held_out.bag_labels) < 0.05
        True
    """
    require_bags("bags", bags)
    if groups is not None:
        bags.check_one_each(groups, "groups")
    labels, y, classes, models = bags.require_labels(), targets(bags), bags.class_names, []
    folds = assign_folds(labels, n_folds, groups=groups, seed=seed, unknown=bags.unknown)
    by_bag, decided = np.zeros((len(bags), len(classes))), np.zeros((len(bags), len(classes)), bool)
    by_instance, novelty = (
        np.zeros((len(bags.instances), len(classes))),
        np.zeros(len(bags.instances)),
    )
    values = np.zeros(len(bags))
    for fold in range(n_folds):

        def report(done: float, _: str, fold: int = fold) -> None:
            progress((fold + done) / n_folds, f"Fold {fold + 1} of {n_folds}")

        test = folds == fold
        models.append(
            clone(estimator).fit(bags[~test], None if y is None else y[~test], progress=report)
        )
        part = annotate(models[-1], bags[test], likelihoods=likelihoods)
        rows = test[bags.bag_of_instance]
        columns = [classes.index(name) for name in part.classes]
        by_bag[np.ix_(test, columns)] = part.bag_probabilities
        decided[np.ix_(test, columns)] = part.bag_labels
        by_instance[np.ix_(rows, columns)] = part.probabilities
        values[test] = part.log_likelihoods if likelihoods else 0
        novelty[rows] = 0 if part.novelty is None else part.novelty
    whole = Predictions(
        for_scoring(bags),
        classes,
        by_bag,
        decided,
        by_instance,
        None if part.novelty is None else novelty,
        part.exclusive,
        values if likelihoods else None,
    )
    return whole, models


def _is_all_unknown(bags: Bags) -> bool:
    return bool(bags.unknown.size and bags.unknown.all())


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
    truth, chances = truth[:, : len(predictions.classes)], predictions.bag_probabilities
    areas = [
        roc_auc_score(true[~np.isnan(true)], chance[~np.isnan(true)])
        for true, chance in zip(truth.T, chances.T, strict=True)
        if 0 in true and 1 in true
    ]
    if areas:
        found["bag_auc"] = float(np.mean(areas))
    if truth.shape[1] > 1 and 1 in truth:
        found["label_ranking_precision"] = metrics.label_ranking_precision(truth, chances)
    return found


def scores(predictions: Predictions) -> dict[str, float]:
    """Every score that the bags' labels and truth allow."""
    bags, classes = predictions.bags, predictions.classes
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


class ClassResult(NamedTuple):
    """Counts for one class. A share that has nothing to be a share of is NaN."""

    name: Any
    given: int
    predicted: int
    precision: float
    recall: float
    instances: int


def class_results(predictions: Predictions) -> list[ClassResult]:
    has_labels = predictions.bags.labels is not None
    given = predictions.given_labels() if has_labels else np.zeros_like(predictions.bag_labels)
    checked = predictions.checked_labels() if has_labels else np.zeros_like(given)
    instances = Counter(predictions.instance_labels()[0])
    results = []
    for name, true, guess, counts in zip(
        predictions.classes, given.T, predictions.bag_labels.T, checked.T, strict=True
    ):
        precision = true[guess & counts].mean() if (guess & counts).any() else np.nan
        recall = guess[true].mean() if true.any() else np.nan
        results.append(
            ClassResult(
                name,
                int(true.sum()),
                int(guess.sum()),
                float(precision),
                float(recall),
                instances[name],
            )
        )
    return results
