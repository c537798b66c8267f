"""Thresholds on the bags' probabilities, and the decisions that follow from them."""

from typing import NamedTuple

import numpy as np

from mimljax.likelihood.models.protocol import Terms
from mimljax.model.inference import Scored
from mimljax.model.sizes import Sizes, bag_means


class Decisions(NamedTuple):
    flagged: np.ndarray
    thresholds: np.ndarray | None
    """Both are `[bags, C]`."""


def class_terms(scored: Scored) -> Terms | None:
    """The bag model's terms, with a column for each of the task's classes."""
    task, terms = scored.task, scored.bag_model.terms(scored.logits.astype(float))
    if terms is None:
        return None
    values, weights = task.for_each_class(terms.values), task.for_each_class(terms.weights)
    terms = terms._replace(values=values, weights=weights)
    if not task.one_label or task.positive is not None:
        return terms
    # Two modelled labels compete, so their difference decides, and it fixes no probability.
    differences = terms.values - terms.values[:, ::-1]
    return Terms(differences, terms.weights, lambda means, sizes: np.full(means.shape, np.nan))


class Thresholds(NamedTuple):
    values: np.ndarray
    """A bag has a class whose probability is above its value."""
    positive: int | None
    """With two single labels, the one that raises an alarm. Every other bag gets the other."""
    sizes: np.ndarray | None = None
    """A grid of bag sizes outside those of training; None if the values serve every size."""
    means: np.ndarray | None = None
    """`[sizes, C]`: the threshold on the mean of a bag's terms. NaN if no bag lacked the class."""

    def decide(
        self, scored: Scored, probabilities: np.ndarray, trained_on: Sizes | None
    ) -> Decisions:
        bags, flagged = scored.bags, probabilities > self.values
        values = np.broadcast_to(self.values, flagged.shape)
        outside = (
            np.zeros(len(bags), bool) if trained_on is None else trained_on.outside(bags.sizes)
        )
        terms = class_terms(scored) if outside.any() else None
        if terms is not None and self.sizes is not None and self.means is not None:
            columns = [np.interp(bags.sizes, self.sizes, means) for means in self.means.T]
            limits = np.column_stack(columns)
            follows = outside[:, None] & ~np.isnan(limits)
            flagged = np.where(follows, bag_means(terms, bags.offsets) > limits, flagged)
            shown = terms.probability_at(np.nan_to_num(limits), bags.sizes)
            values = np.where(follows, shown, values)
            if self.positive is not None:
                values[:, 1 - self.positive] = 1 - values[:, self.positive]
        if self.positive is not None:
            flagged[:, 1 - self.positive] = ~flagged[:, self.positive]
        return Decisions(flagged, values)
