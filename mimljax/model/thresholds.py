"""Thresholds on the bags' probabilities, and the decisions that follow from them."""

from typing import NamedTuple

import numpy as np

from mimljax.bags import Bags
from mimljax.likelihood.models import BagModel
from mimljax.likelihood.models.protocol import Terms
from mimljax.model.sizes import Sizes, bag_means


class Decisions(NamedTuple):
    flagged: np.ndarray
    thresholds: np.ndarray | None
    """Both are `[bags, C]`."""


def class_terms(model: BagModel, logits: np.ndarray, positive: int | None) -> Terms | None:
    """The bag model's terms, with a column for each of the task's classes."""
    terms = model.terms(logits.astype(float))
    if terms is None or positive is None:
        return terms
    if terms.values.shape[1] == 1:
        return terms._replace(values=terms.values.repeat(2, 1), weights=terms.weights.repeat(2, 1))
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
        self,
        model: BagModel,
        logits: np.ndarray,
        probabilities: np.ndarray,
        bags: Bags,
        trained_on: Sizes | None,
    ) -> Decisions:
        flagged = probabilities > self.values
        values = np.broadcast_to(self.values, flagged.shape)
        outside = (
            np.zeros(len(bags), bool) if trained_on is None else trained_on.outside(bags.sizes)
        )
        terms = class_terms(model, logits, self.positive) if outside.any() else None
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
