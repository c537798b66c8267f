"""Scores for bag labels, instance labels, novelty, clusters and boxes.

Instance arguments are one array for each bag, or one flat array. Truth is a class name,
`"novel"`, or None where it is unknown; unknown instances are not scored.
"""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import (
    label_ranking_average_precision_score,
    normalized_mutual_info_score,
    roc_auc_score,
)
from sklearn.metrics.cluster import contingency_matrix

from mimljax.bags import NOVEL, labels

__all__ = [
    "clustering_accuracy",
    "corloc",
    "hamming_loss",
    "instance_accuracy",
    "label_ranking_precision",
    "macro_f1",
    "nmi",
    "novelty_auc",
    "purity",
]


SCORE_NAMES = {
    "hamming_loss": "Hamming loss",
    "bag_accuracy": "Bags exactly right",
    "bag_auc": "Bag AUC",
    "label_ranking_precision": "Label-ranking AP",
    "instance_accuracy": "Instance accuracy",
    "macro_f1": "Instance macro F1",
    "novelty_auc": "Novelty AUC",
    "clustering_accuracy": "Clustering accuracy",
    "nmi": "NMI",
    "purity": "Purity",
    "corloc": "CorLoc",
}


def _flat(values: Any) -> np.ndarray:
    rows = list(values)
    nested = bool(rows) and isinstance(rows[0], list | tuple | np.ndarray)
    return np.array([value for row in rows for value in row] if nested else rows, object)


def _known(truth: Any, values: Any) -> tuple[np.ndarray, np.ndarray]:
    names, flat = _flat(truth), _flat(values)
    if names.shape != flat.shape:
        raise ValueError(
            f"The truth has shape {names.shape}, but the predictions have {flat.shape}."
        )
    known = np.array([name is not None for name in names], bool)
    if not known.any():
        raise ValueError("No instance has a true label, so there is nothing to score.")
    return names[known], flat[known]


def _is_novel(names: np.ndarray, classes: Iterable[Any] | None) -> np.ndarray:
    if classes is None:
        return np.array([name in (NOVEL, -1) for name in names], bool)
    known = set(classes)
    return np.array([name not in known for name in names], bool)


def _decisions(
    truth: Any, predicted: Any, classes: Collection[Any]
) -> tuple[np.ndarray, np.ndarray]:
    """`[bags, classes]`: which decisions are wrong, and which could be checked."""
    if labels.is_label_sets(truth) != labels.is_label_sets(predicted):
        raise ValueError(
            "Give the truth and the predictions in one form: both sets or both matrices."
        )
    if labels.is_label_sets(truth):
        unchecked = np.array([labels.is_missing(row) for row in truth], bool)
        truth = [() if labels.is_missing(row) else row for row in truth]
        names = list(set(classes).union(*truth, *predicted)) or [None]
        true, guess = (labels.sets_to_matrix(list(sets), names) for sets in (truth, predicted))
        unknown = np.broadcast_to(unchecked[:, None], true.shape)
    else:
        (true, unknown), (guess, undecided) = map(labels.as_flags, (truth, predicted))
        if undecided.any():
            raise ValueError("The predictions hold NaN. Only the truth may be unknown.")
    if true.shape != guess.shape:
        raise ValueError(
            f"The truth has shape {true.shape}, but the predictions have {guess.shape}."
        )
    if unknown.size and unknown.all():
        raise ValueError("Every true label is unknown, so there is nothing to score.")
    return (true != guess) & ~unknown, ~unknown


def hamming_loss(
    truth: Any, predicted: Any, *, classes: Collection[Any] = (), sample_weight: Any = None
) -> float:
    """The share of (bag, class) decisions that are wrong, for matrices or for sets.

    For sets, the classes are those in either argument or in `classes`. Unknown labels, which are
    NaN in a matrix and None in place of a set, are not scored.

    >>> hamming_loss([{"jay"}, {"wren"}], [{"jay"}, {"jay", "wren"}])
    0.25
    """
    wrong, checked = (
        float(np.average(flags.sum(1), weights=sample_weight))
        for flags in _decisions(truth, predicted, classes)
    )
    return wrong / (checked or 1)


def bag_accuracy(truth: Any, predicted: Any, *, sample_weight: Any = None) -> float:
    """The share of bags with no wrong decision, among those that were checked for any class."""
    wrong, checked = _decisions(truth, predicted, ())
    weights = checked.any(1) * np.asarray(1 if sample_weight is None else sample_weight)
    return float(np.average(~wrong.any(1), weights=weights))


def label_ranking_precision(truth: Any, probabilities: Any) -> float:
    """Label-ranking average precision, over the bags that have a label. NaN is not ranked."""
    (matrix, unknown), scores = labels.as_flags(truth), np.asarray(probabilities, float)
    labelled = matrix.any(1)  # scikit-learn would give the others a perfect score.
    if unknown.any():  # Absent and in last place, a class changes no other's precision.
        scores = np.where(unknown, scores.min() - 1, scores)
    return float(label_ranking_average_precision_score(matrix[labelled], scores[labelled]))


def instance_accuracy(truth: Any, predicted: Any, *, classes: Iterable[Any] | None = None) -> float:
    """The share of instances that are given their true class.

    With the model's `classes`, any other name counts as novel. Without, `"novel"` and -1 do.
    """
    names, guesses = _known(truth, predicted)
    known = None if classes is None else list(classes)
    return float(
        np.mean((names == guesses) | (_is_novel(names, known) & _is_novel(guesses, known)))
    )


def macro_f1(truth: Any, predicted: Any, *, classes: Iterable[Any] | None = None) -> float:
    """The mean F1 of the known classes on instances, so calling everything novel scores 0.

    A class that is neither true nor predicted is left out. `classes` is as in `instance_accuracy`.

    >>> macro_f1(["jay", "wren", "novel"], ["jay", "novel", "novel"])
    0.5
    """
    names, guesses = _known(truth, predicted)
    both = np.concatenate([names, guesses])
    scored = dict.fromkeys(both[~_is_novel(both, classes)])
    if not scored:
        raise ValueError("Every instance is novel and called novel, so no class has an F1.")
    hits = names[names == guesses]
    return float(np.mean([2 * (hits == name).sum() / (both == name).sum() for name in scored]))


def novelty_auc(truth: Any, scores: Any, *, classes: Iterable[Any] | None = None) -> float:
    """The chance that a novel instance scores above a known one; see `instance_accuracy`."""
    names, novelty = _known(truth, scores)
    novel = _is_novel(names, classes)
    if novel.all() or not novel.any():
        raise ValueError("The novelty AUC needs both novel and known instances in the truth.")
    return float(roc_auc_score(novel, novelty.astype(float)))


def _contingency(truth: Any, clusters: Any) -> np.ndarray:
    if len(truth) != len(clusters) or not len(truth):
        raise ValueError(
            f"There are {len(truth)} true classes and {len(clusters)} clusters. "
            "Give one of each for every bag, and at least one bag."
        )
    return contingency_matrix(truth, clusters)


def clustering_accuracy(truth: Any, clusters: Any) -> float:
    """The share of bags that are right under the best one-to-one naming of the clusters."""
    counts = _contingency(truth, clusters)
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / counts.sum())


def purity(truth: Any, clusters: Any) -> float:
    """The share of bags that have their cluster's commonest class."""
    counts = _contingency(truth, clusters)
    return float(counts.max(0).sum() / counts.sum())


def nmi(truth: Any, clusters: Any) -> float:
    """Mutual information over the geometric mean of the two entropies (Strehl and Ghosh)."""
    _contingency(truth, clusters)
    return float(normalized_mutual_info_score(truth, clusters, average_method="geometric"))


def clustering_scores(truth: Any, clusters: Any) -> dict[str, float]:
    return {score.__name__: score(truth, clusters) for score in (clustering_accuracy, nmi, purity)}


def iou(box: Any, others: Any) -> np.ndarray:
    """Intersection over union of one box `x0, y0, x1, y1` with each of the others."""
    box, others = np.asarray(box, float), np.asarray(others, float).reshape(-1, 4)
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(0).prod(1)
    return shared / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared)


def corloc(true_boxes: Iterable[Any], boxes: Iterable[Any]) -> float:
    """The share of photos whose box has IoU above 0.5 with any of their true boxes.

    Photos with no true box are not scored. A box of None is a miss.
    """
    hits = [
        box is not None and iou(box, true).max() > 0.5
        for true, box in zip(true_boxes, boxes, strict=True)
        if len(true)
    ]
    if not hits:
        raise ValueError("No photo has a true box, so there is nothing to score.")
    return float(np.mean(hits))
