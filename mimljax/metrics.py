"""Scores for bag labels, instance labels, novelty, events, clusters and boxes.

Instance arguments are one array for each bag, or one flat array. Truth is a class name,
`"novel"`, or None where it is unknown; unknown instances are not scored. Nor is a bag or an
instance that a model gave no answer for: None, or nothing but NaN.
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

from mimljax.arguments import check_number
from mimljax.bags import NOVEL, labels
from mimljax.event_matching import as_events, count_hits

__all__ = [
    "bag_accuracy",
    "clustering_accuracy",
    "clustering_scores",
    "corloc",
    "event_scores",
    "hamming_loss",
    "instance_accuracy",
    "iou",
    "label_ranking_precision",
    "macro_f1",
    "nmi",
    "novelty_auc",
    "purity",
]


SCORE_NAMES = {
    "hamming_loss": "Hamming loss",
    "bag_accuracy": "Bags exactly right",
    "false_alarms": "False alarms",
    "recall": "Recall",
    "bag_auc": "Bag AUC",
    "label_ranking_precision": "Label-ranking AP",
    "instance_accuracy": "Instance accuracy",
    "macro_f1": "Instance macro F1",
    "novelty_auc": "Novelty AUC",
    "window_ap": "Window AP",
    "event_precision": "Event precision",
    "event_recall": "Event recall",
    "event_f1": "Event F1",
    "clustering_accuracy": "Clustering accuracy",
    "nmi": "NMI",
    "purity": "Purity",
    "corloc": "CorLoc",
}
"""The title that reports give each score, by its name."""


def _flat(values: Any) -> np.ndarray:
    rows = list(values)
    nested = bool(rows) and isinstance(rows[0], list | tuple | np.ndarray)
    return np.array([value for row in rows for value in row] if nested else rows, object)


def _known(truth: Any, values: Any) -> tuple[np.ndarray, np.ndarray]:
    names = _flat(truth)
    flat = _flat(values)
    if names.shape != flat.shape:
        raise ValueError(
            f"The truth has shape {names.shape}, but the predictions have {flat.shape}."
        )
    pairs = zip(names, flat, strict=True)
    known = np.array(
        [name is not None and not labels.is_missing(value) for name, value in pairs], bool
    )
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
        sides = [list(map(labels.is_missing, side)) for side in (truth, predicted)]
        truth, predicted = (
            [() if labels.is_missing(row) else row for row in side] for side in (truth, predicted)
        )
        names = list(set(classes).union(*truth, *predicted)) or [None]
        true, guess = (labels.sets_to_matrix(sets, names) for sets in (truth, predicted))
        unknown, undecided = (np.outer(side, np.ones(len(names), bool)) for side in sides)
    else:
        (true, unknown), (guess, undecided) = map(labels.as_flags, (truth, predicted))
    if true.shape != guess.shape:
        raise ValueError(
            f"The truth has shape {true.shape}, but the predictions have {guess.shape}."
        )
    if (undecided.any(1) & ~undecided.all(1)).any():
        raise ValueError(
            "A bag's predictions hold NaN for some classes. Give all of them, or none."
        )
    unknown = unknown | undecided
    if unknown.size and unknown.all():
        raise ValueError("Every true label is unknown, so there is nothing to score.")
    return (true != guess) & ~unknown, ~unknown


def hamming_loss(
    truth: Any, predicted: Any, *, classes: Collection[Any] = (), sample_weight: Any = None
) -> float:
    r"""The fraction of (bag, class) decisions that are wrong, for matrices or for sets.

    .. math:: \frac{\sum_b w_b \sum_{c \in K_b} [y_{bc} \ne \hat y_{bc}]}{\sum_b w_b |K_b|}

    Bag :math:`b` has the weight :math:`w_b`, and was checked for the classes :math:`K_b`.

    Args:
        truth: A set for each bag, or a 0/1 or -1/+1 matrix `[bags, C]`. Unknown labels, which are
            NaN in a matrix and None in place of a set, are not scored.
        predicted: In the same form. A bag with no verdict is not scored.
        classes: For sets, more classes to count beside those in either argument.
        sample_weight: A weight for each bag, `[bags]`; by default 1.

    Returns:
        A number from 0 to 1. Lower is better.

    Raises:
        ValueError: If the forms or shapes differ, or every true label is unknown.

    Examples:
        >>> from mimljax import metrics
        >>> metrics.hamming_loss([{"jay"}, {"wren"}], [{"jay"}, {"jay", "wren"}])
        0.25
        >>> metrics.hamming_loss([[1, 0], [float("nan"), 1]], [[1, 0], [1, 1]])
        0.0
    """
    wrong, checked = (
        float(np.average(flags.sum(1), weights=sample_weight))
        for flags in _decisions(truth, predicted, classes)
    )
    return wrong / (checked or 1)


def bag_accuracy(truth: Any, predicted: Any, *, sample_weight: Any = None) -> float:
    r"""The fraction of bags with no wrong decision, among those that were checked for any class.

    .. math:: \frac{\sum_b w_b \prod_{c \in K_b} [y_{bc} = \hat y_{bc}]}{\sum_b w_b}

    Bag :math:`b` has the weight :math:`w_b`, and was checked for the classes :math:`K_b`.

    Args:
        truth: A set for each bag, or a 0/1 or -1/+1 matrix `[bags, C]`. Unknown labels, which are
            NaN in a matrix and None in place of a set, are not scored.
        predicted: In the same form. A bag with no verdict is not scored.
        sample_weight: A weight for each bag, `[bags]`; by default 1.

    Returns:
        A number from 0 to 1. Higher is better.

    Raises:
        ValueError: If the forms or shapes differ, or every true label is unknown.

    Examples:
        >>> from mimljax import metrics
        >>> metrics.bag_accuracy([{"jay"}, {"wren"}], [{"jay"}, {"jay", "wren"}])
        0.5
    """
    wrong, checked = _decisions(truth, predicted, ())
    weights = checked.any(1) * np.asarray(1 if sample_weight is None else sample_weight)
    return float(np.average(~wrong.any(1), weights=weights))


def label_ranking_precision(truth: Any, probabilities: Any) -> float:
    r"""Label-ranking average precision, over the bags that have a label.

    .. math::

        \frac{1}{|B|} \sum_{b \in B} \frac{1}{|L_b|} \sum_{c \in L_b}
        \frac{|\{k \in L_b : p_{bk} \ge p_{bc}\}|}{|\{k : p_{bk} \ge p_{bc}\}|}

    :math:`L_b` is the label set of bag :math:`b`, and :math:`B` holds the bags where it is not
    empty.

    Args:
        truth: A 0/1 or -1/+1 matrix `[bags, C]`. NaN is unknown, and is not ranked.
        probabilities: `[bags, C]`, as from `predict_proba`. Only their order in a bag counts.

    Returns:
        A number up to 1, which means that every bag ranks its labels above its other classes.

    Examples:
        >>> from mimljax import metrics
        >>> metrics.label_ranking_precision([[1, 0], [0, 1]], [[0.9, 0.2], [0.6, 0.4]])
        0.75
    """
    matrix, unknown = labels.as_flags(truth)
    scores = np.asarray(probabilities, float)
    labelled = matrix.any(1)  # scikit-learn would give a bag with no labels a perfect score.
    labelled &= ~np.isnan(scores).all(1)
    if not labelled.any():
        raise ValueError("No bag has a true label, so there is nothing to rank.")
    if unknown.any():  # An unknown class is ranked last, where it changes no other's precision.
        scores = np.where(unknown, np.nanmin(scores) - 1, scores)
    return float(label_ranking_average_precision_score(matrix[labelled], scores[labelled]))


def instance_accuracy(truth: Any, predicted: Any, *, classes: Iterable[Any] | None = None) -> float:
    r"""The fraction of instances that are given their true class.

    .. math:: \frac{1}{N} \sum_{i=1}^N [y_i = \hat y_i]

    The sum is over the instances that have a true label. All novel names count as one class.

    Args:
        truth: For each bag, its instances' true labels; or one flat `[instances]` array. Each is
            a class name, `"novel"`, or None for an instance that is not scored.
        predicted: Their predicted labels, in either form, as from `predict_instances`.
        classes: The model's classes. Any other name then counts as novel. Without them,
            `"novel"` and -1 do.

    Returns:
        A number from 0 to 1. Read `macro_f1` beside it, since where most instances are novel,
        calling them all novel has a high accuracy.

    Raises:
        ValueError: If the numbers of instances differ, or none has a true label.

    Examples:
        >>> from mimljax import metrics
        >>> truth, predicted = [["jay", "owl"], [None]], [["jay", "novel"], ["jay"]]
        >>> metrics.instance_accuracy(truth, predicted)
        0.5
        >>> metrics.instance_accuracy(truth, predicted, classes=["jay"])  # An owl is novel.
        1.0
    """
    names, guesses = _known(truth, predicted)
    known = None if classes is None else list(classes)
    return float(
        np.mean((names == guesses) | (_is_novel(names, known) & _is_novel(guesses, known)))
    )


def macro_f1(truth: Any, predicted: Any, *, classes: Iterable[Any] | None = None) -> float:
    r"""The mean F1 of the known classes on instances, so calling everything novel scores 0.

    .. math::

        \frac{1}{|K|} \sum_{c \in K}
        \frac{2\,\mathrm{TP}_c}{2\,\mathrm{TP}_c + \mathrm{FP}_c + \mathrm{FN}_c}

    :math:`K` holds the known classes, without those that are neither true nor predicted.

    Args:
        truth: For each bag, its instances' true labels; or one flat `[instances]` array. Each is
            a class name, `"novel"`, or None for an instance that is not scored.
        predicted: Their predicted labels, in either form, as from `predict_instances`.
        classes: The model's classes. Any other name then counts as novel. Without them,
            `"novel"` and -1 do.

    Returns:
        A number from 0 to 1. Higher is better.

    Raises:
        ValueError: If the numbers of instances differ, or no class is left to score.

    Examples:
        >>> from mimljax import metrics
        >>> metrics.macro_f1(["jay", "wren", "novel"], ["jay", "novel", "novel"])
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
    r"""The probability that a novel instance scores above a known one.

    .. math::

        \frac{1}{|N| |K|} \sum_{i \in N} \sum_{j \in K}
        \left( [s_i > s_j] + \tfrac{1}{2} [s_i = s_j] \right)

    :math:`N` holds the truly novel instances, and :math:`K` those of known classes.

    Args:
        truth: For each bag, its instances' true labels; or one flat `[instances]` array. Each is
            a class name, `"novel"`, or None for an instance that is not scored.
        scores: Their novelty scores, in either form, as from `novelty_scores`.
        classes: The model's classes. Any other name then counts as novel. Without them,
            `"novel"` and -1 do.

    Returns:
        The area under the ROC curve, which is 1 at best and 0.5 by chance.

    Raises:
        ValueError: If the truth lacks novel instances, or known ones.

    Examples:
        >>> from mimljax import metrics
        >>> metrics.novelty_auc(["jay", "wren", "novel", "novel"], [0.1, 0.6, 0.4, 0.9])
        0.75
    """
    names, novelty = _known(truth, scores)
    novel = _is_novel(names, classes)
    if novel.all() or not novel.any():
        raise ValueError("The novelty AUC needs both novel and known instances in the truth.")
    return float(roc_auc_score(novel, novelty.astype(float)))


def event_scores(truth: Any, events: Any, *, collar: float | None = None) -> dict[str, float]:
    """Precision, recall and F1 of timed events, over all their classes together.

    A found event and a true one may be paired if they are of one file and class, and overlap. Each
    is in at most one pair, and as many pairs are made as can be. So two calls that are found as one
    event are a hit and a miss.

    Args:
        truth: The true events: a `(file, onset, offset, label)` for each, in seconds; or a
            DataFrame with DCASE's columns `filename`, `onset`, `offset` and `event_label`, or with
            those of `event_table`. A row with no label is no event.
        events: The found events, in any of those forms. Files are matched as ids are, so `a` is
            `north/a.wav` if no other could be.
        collar: Use the rule of DCASE and sed_eval in place of overlap. The onsets are then at most
            this many seconds apart, such as 0.2; and the offsets at most that, or half of the true
            event's length.

    Returns:
        `"precision"`, `"recall"` and `"f1"`. One with nothing to count is 0.

    Raises:
        ValueError: If a table lacks those columns, or an event ends before it starts.

    Examples:
        >>> from mimljax import metrics
        >>> truth = [("a.wav", 1.0, 1.4, "jay"), ("a.wav", 3.0, 3.2, "wren")]
        >>> metrics.event_scores(truth, [("a.wav", 0.75, 1.5, "jay")])
        {'precision': 1.0, 'recall': 0.5, 'f1': 0.6666666666666666}
        >>> metrics.event_scores(truth, [("a.wav", 0.75, 1.5, "jay")], collar=0.2)["f1"]
        0.0
    """
    if collar is not None:
        check_number("collar", collar, 0)
    true, found = as_events(truth, "truth"), as_events(events, "events")
    hits = count_hits(true, found, collar)
    return {
        "precision": hits / max(len(found), 1),
        "recall": hits / max(len(true), 1),
        "f1": 2 * hits / max(len(true) + len(found), 1),
    }


def _contingency(truth: Any, clusters: Any) -> np.ndarray:
    if len(truth) != len(clusters) or not len(truth):
        raise ValueError(
            f"There are {len(truth)} true classes and {len(clusters)} clusters. "
            "Give one of each for every bag, and at least one bag."
        )
    return contingency_matrix(truth, clusters)


def clustering_accuracy(truth: Any, clusters: Any) -> float:
    r"""The fraction of bags that are right under the best one-to-one naming of the clusters.

    .. math:: \frac{1}{N} \max_\pi \sum_k n_{\pi(k), k}

    Of the :math:`N` bags, :math:`n_{c,k}` have class :math:`c` and cluster :math:`k`.
    :math:`\pi` matches clusters with distinct classes.

    Args:
        truth: Each bag's true class, `[bags]`.
        clusters: Each bag's cluster, `[bags]`.

    Returns:
        A number up to 1. Higher is better.

    Examples:
        >>> from mimljax import metrics
        >>> metrics.clustering_accuracy(["jay", "jay", "owl", "owl"], [1, 1, 0, 2])
        0.75
    """
    counts = _contingency(truth, clusters)
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / counts.sum())


def purity(truth: Any, clusters: Any) -> float:
    r"""The fraction of bags that have their cluster's commonest class.

    .. math:: \frac{1}{N} \sum_k \max_c n_{c,k}

    Of the :math:`N` bags, :math:`n_{c,k}` have class :math:`c` and cluster :math:`k`.

    Args:
        truth: Each bag's true class, `[bags]`.
        clusters: Each bag's cluster, `[bags]`.

    Returns:
        A number up to 1. Splitting a cluster never lowers it.

    Examples:
        >>> from mimljax import metrics
        >>> metrics.purity(["jay", "jay", "owl", "owl"], [1, 1, 0, 2])
        1.0
    """
    counts = _contingency(truth, clusters)
    return float(counts.max(0).sum() / counts.sum())


def nmi(truth: Any, clusters: Any) -> float:
    r"""Mutual information over the geometric mean of the two entropies (Strehl and Ghosh).

    .. math:: \frac{I(Y; K)}{\sqrt{H(Y) H(K)}}

    :math:`Y` is the class of a random bag, and :math:`K` its cluster.

    Args:
        truth: Each bag's true class, `[bags]`.
        clusters: Each bag's cluster, `[bags]`.

    Returns:
        A number from 0, if the clusters say nothing of the classes, to 1, if they are the classes.

    Examples:
        >>> from mimljax import metrics
        >>> round(metrics.nmi(["jay", "jay", "owl", "owl"], [1, 1, 0, 2]), 3)
        0.816
    """
    _contingency(truth, clusters)
    return float(normalized_mutual_info_score(truth, clusters, average_method="geometric"))


def clustering_scores(truth: Any, clusters: Any) -> dict[str, float]:
    """All three scores of a clustering.

    Args:
        truth: Each bag's true class, `[bags]`.
        clusters: Each bag's cluster, `[bags]`.

    Returns:
        `clustering_accuracy`, `nmi` and `purity`, by those names.

    Examples:
        >>> from mimljax import metrics
        >>> scores = metrics.clustering_scores(["jay", "jay", "owl", "owl"], [1, 1, 0, 2])
        >>> {name: round(score, 2) for name, score in scores.items()}
        {'clustering_accuracy': 0.75, 'nmi': 0.82, 'purity': 1.0}
    """
    return {score.__name__: score(truth, clusters) for score in (clustering_accuracy, nmi, purity)}


def iou(box: Any, others: Any) -> np.ndarray:
    r"""Intersection over union of one box with each of the others.

    .. math:: \mathrm{IoU}(A, B) = \frac{|A \cap B|}{|A \cup B|}

    Args:
        box: `x0, y0, x1, y1`. Its area is `(x1 - x0) * (y1 - y0)`.
        others: `[boxes, 4]`, or one box.

    Returns:
        `[boxes]` numbers from 0 to 1.

    Examples:
        >>> from mimljax import metrics
        >>> metrics.iou((0, 0, 4, 4), [(0, 0, 4, 2), (4, 4, 8, 8)]).tolist()
        [0.5, 0.0]
    """
    box = np.asarray(box, float)
    others = np.asarray(others, float).reshape(-1, 4)
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(0).prod(1)
    return shared / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared)


def corloc(true_boxes: Iterable[Any], boxes: Iterable[Any]) -> float:
    r"""The fraction of photos whose box has IoU above 0.5 with any of their true boxes.

    .. math:: \frac{1}{N} \sum_{i=1}^N \left[ \max_{T \in G_i} \mathrm{IoU}(B_i, T) > 0.5 \right]

    Photo :math:`i` has the box :math:`B_i` and the true boxes :math:`G_i`.

    Args:
        true_boxes: For each photo, `[boxes, 4]` rows of `x0, y0, x1, y1`. Photos with no true box
            are not scored.
        boxes: One box for each photo. None is a miss.

    Returns:
        A number from 0 to 1. Higher is better.

    Raises:
        ValueError: If no photo has a true box.

    Examples:
        >>> from mimljax import metrics
        >>> true_boxes = [[(0, 0, 4, 4)], [(2, 2, 6, 6)], []]
        >>> metrics.corloc(true_boxes, [(0, 0, 4, 3), None, (1, 1, 2, 2)])
        0.5
    """
    hits = [
        box is not None and iou(box, true).max() > 0.5
        for true, box in zip(true_boxes, boxes, strict=True)
        if len(true)
    ]
    if not hits:
        raise ValueError("No photo has a true box, so there is nothing to score.")
    return float(np.mean(hits))
