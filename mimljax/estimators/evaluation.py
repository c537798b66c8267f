"""Cross-validation, and the scores of predictions."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from mimljax import metrics
from mimljax.bags import Bags
from mimljax.bags.folds import assign_folds
from mimljax.estimators.annotation import Predictions, annotate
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
    """Each bag's predictions from the model that did not see it, and the folds' models.

    The folds spread each label as evenly as they can. Bags with the same value in `groups`,
    such as a site or a patient, stay in one fold. `likelihoods` is as in `annotate`.
    """
    if groups is not None:
        bags.check_one_each(groups, "groups")
    folds, y = assign_folds(bags.require_labels(), n_folds, groups=groups, seed=seed), targets(bags)
    classes, models = bags.class_names, []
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
        bags,
        classes,
        by_bag,
        decided,
        by_instance,
        None if part.novelty is None else novelty,
        part.exclusive,
        values if likelihoods else None,
    )
    return whole, models


def _bag_scores(predictions: Predictions) -> dict[str, float]:
    bags, given = predictions.bags, predictions.given_labels()
    guessed = bags.with_labels(predictions.bag_labels, predictions.classes).label_sets
    found = {
        "hamming_loss": metrics.hamming_loss(bags.label_sets, guessed, classes=predictions.classes),
        "bag_accuracy": float(
            np.mean([guess == true for guess, true in zip(guessed, bags.label_sets, strict=True)])
        ),
    }
    if (mixed := given.any(0) & ~given.all(0)).any():
        pairs = zip(given.T[mixed], predictions.bag_probabilities.T[mixed], strict=True)
        found["bag_auc"] = float(np.mean([roc_auc_score(*pair) for pair in pairs]))
    if given.shape[1] > 1 and given.any():
        found["label_ranking_precision"] = metrics.label_ranking_precision(
            given, predictions.bag_probabilities
        )
    return found


def scores(predictions: Predictions) -> dict[str, float]:
    """Every score that the bags' labels and truth allow."""
    bags, classes = predictions.bags, predictions.classes
    found = {} if bags.labels is None else _bag_scores(predictions)
    known, novel = predictions.truly_known_and_novel()
    if known.any() or novel.any():
        found["instance_accuracy"] = metrics.instance_accuracy(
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
    instances = Counter(predictions.instance_labels()[0])
    results = []
    for name, true, guess in zip(
        predictions.classes, given.T, predictions.bag_labels.T, strict=True
    ):
        precision = true[guess].mean() if guess.any() and has_labels else np.nan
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
