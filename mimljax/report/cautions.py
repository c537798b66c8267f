"""What a reader must know before any score."""

import numpy as np

from mimljax.bags import NOVEL
from mimljax.bags.evidence import NO_VERDICT
from mimljax.bags.screening import without_evidence
from mimljax.model.predictions import Predictions
from mimljax.model.unfamiliarity import HELD_OUT_QUANTILE

_MANY_UNFAMILIAR = 0.1


def _mostly_novel(predictions: Predictions, is_background: np.ndarray) -> str | None:
    labels = predictions.instance_labels()[0]
    if predictions.novelty is None:
        return None
    count = np.sum((labels == NOVEL) & ~is_background)
    if 2 * count <= len(labels):
        return None
    return (
        f"Most instances are called novel: {count / len(labels):.0%}. That is right if most are "
        "background. If not, the model is explaining each label by its clearest instance alone. "
        "Try a higher --contexts, or a lower --novel-weight; --miss-rate 0.1 if labels may be "
        "missing; --no-novel if nothing is background; or answer the questions of predict --review."
    )


def _trained_on(predictions: Predictions) -> str | None:
    seen = predictions.trained_on
    if seen is None:
        return (
            "This model is too old to know its training bags. If these are among them, the scores "
            "flatter it."
        )
    if not seen.any():
        return None
    if predictions.folds is not None:
        return (
            f"{seen.sum():,} of these bags have a copy that their model was trained on, so the "
            "scores flatter it. Remove the copies, or keep them together with --group."
        )
    which = "these bags" if seen.all() else f"at least {seen.sum():,} of these {len(seen):,} bags"
    return (
        f"The model was trained on {which}, so the scores flatter it. "
        "mimljax evaluate gives fair ones."
    )


def _given_labels(predictions: Predictions) -> str | None:
    if not predictions.used_labels:
        return None
    return (
        "Instances were labelled given their bags' labels, so expect lower instance scores on bags "
        "that have none."
    )


def _unfamiliar(predictions: Predictions) -> str | None:
    scores = predictions.unfamiliarity
    if scores is None or not len(scores):
        return None
    fraction = np.mean(scores > 1)
    if fraction < _MANY_UNFAMILIAR:
        return None
    return (
        f"{fraction:.0%} of the instances are unlike the training data, where "
        f"{1 - HELD_OUT_QUANTILE:.0%} is usual. Their labels may be confident and wrong. Check "
        "that their features were made in the same way, and look at the least familiar."
    )


def _no_verdict(predictions: Predictions) -> str | None:
    found = without_evidence(predictions.bags)
    return " ".join([*found, NO_VERDICT]) if found else None


def cautions(predictions: Predictions, has_scores: bool, is_background: np.ndarray) -> list[str]:
    on_scores = [_trained_on(predictions), _given_labels(predictions)] if has_scores else []
    found = [_no_verdict(predictions), _mostly_novel(predictions, is_background), *on_scores]
    return list(filter(None, [*found, _unfamiliar(predictions)]))
