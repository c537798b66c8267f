"""The likelihood of new bags' labels, under the contexts that a prediction offers them."""

import dataclasses

import numpy as np
from scipy.special import logsumexp, softmax

from mimljax.bags import Bags
from mimljax.likelihood import on_host
from mimljax.likelihood.contexts import Contexts
from mimljax.likelihood.models import ragged
from mimljax.likelihood.models.label_set import LabelSet
from mimljax.likelihood.models.protocol import Likelihood


def _in_one_shape(stored: Contexts, by_rank: Contexts) -> tuple[Contexts, Contexts]:
    """Both hold the sets of both, so that they share a compiled program."""
    unranked = stored.sets.shape[1] - by_rank.sets.shape[1]
    sets = np.vstack([stored.sets, np.pad(by_rank.sets, ((0, 0), (0, unranked)))])
    log_weights = np.concatenate([stored.log_weights, by_rank.log_weights], dtype=np.float32)
    is_stored = np.arange(len(sets)) < len(stored.sets)
    return (
        Contexts(sets, np.where(is_stored, log_weights, -np.inf)),
        Contexts(sets, np.where(is_stored, -np.inf, log_weights)),
    )


def _in_order(logits: np.ndarray, bags: Bags, order: np.ndarray) -> tuple[np.ndarray, Bags]:
    """With each bag's classes in its own `order`. The novel class stays first."""
    novel, known = np.hsplit(logits, [logits.shape[1] - order.shape[1]])
    known = np.take_along_axis(known, order[bags.bag_of_instance], 1)
    labels, unknown = (np.take_along_axis(own, order, 1) for own in (bags.labels, bags.unknown))
    return np.hstack([novel, known]), dataclasses.replace(bags, labels=labels, unknown=unknown)


def log_likelihoods(model: Likelihood, logits: np.ndarray, bags: Bags) -> np.ndarray:
    """As `ragged.log_likelihoods`, for bags with no known instances.

    A bag's context is a stored one, or a set of its own likeliest classes. The likelihood is the
    mean of those two cases', weighted by their probabilities.
    """
    if not isinstance(model, LabelSet) or model.contexts is None or model.other_sets is None:
        return ragged.log_likelihoods(model, logits, bags)
    if not on_host.is_in_range(logits):  # Predictions then keep to the stored contexts too.
        return ragged.log_likelihoods(model, logits, bags)

    classes, by_size = len(bags.class_names), np.asarray(model.other_sets)
    p = softmax(model.for_sizes(logits, bags).astype(float), axis=1)
    weights = on_host.family_probabilities(p, bags.offsets, model.contexts, by_size)
    stored, by_rank = _in_one_shape(model.contexts, on_host.by_rank(classes, by_size))
    ranked = _in_order(logits, bags, on_host.ranking(p, bags.offsets, classes))
    cases = [
        ragged.log_likelihoods(dataclasses.replace(model, contexts=stored), logits, bags),
        ragged.log_likelihoods(dataclasses.replace(model, contexts=by_rank), *ranked),
    ]
    return np.asarray(logsumexp(np.column_stack(cases), axis=1, b=weights))
