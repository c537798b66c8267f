"""Beyond scores of about 10 the literal formulas lose their digits, so mpmath evaluates them.

Likelihoods and weights must be right in relative terms, however small. A posterior must be right
in absolute terms, which is what the certificate of the fast path promises.
"""

from typing import Any

import mpmath
import numpy as np

from proofs import cases, library, zhu_theorem2
from proofs.cases import Bag
from proofs.events import chance_of_labels, chance_with_last
from proofs.harness import Sides, check


def _ratios(found: Any, exact: list[Any]) -> list[float]:
    """Where float64 has no such number, the answer must be next to 0."""
    pairs = zip(np.ravel(found).tolist(), exact, strict=True)
    return [float(a / b) if abs(b) > 1e-280 else float(abs(a) < 1e-270) for a, b in pairs]


@check("Saturated noisy-OR and its weights", "Zhu 6-8", cases.saturated_binary)
def noisy_or(bag: Bag) -> Sides:
    """Twin: eq. 7 as it is written, in float64."""
    with mpmath.workdps(400):
        p = [1 / (1 + mpmath.exp(-h)) for h in bag.scores.tolist()]
        p_i = 1 - mpmath.fprod(1 - p_j for p_j in p)
        factor = (1 - p_i) / p_i if bag.positive else -1
        exact = [mpmath.log(p_i if bag.positive else 1 - p_i), *(factor * p_j for p_j in p)]
        value, _, weights = library.noisy_or(bag.scores, bag.positive)
        literal = -float(zhu_theorem2.loss(bag.scores, zhu_theorem2.sign(bag)))
        return Sides(
            1.0,
            _ratios(np.append(value, weights), exact),
            _ratios(np.append(literal, weights), exact),
        )


@check("Saturated label sets and their posterior", "Pham 1-2", cases.saturated_label_sets)
def label_set(bag: Bag) -> Sides:
    """The likelihood, and the last instance's posterior. Twin: its prior."""
    with mpmath.workdps(50):
        weights = [[mpmath.exp(z) for z in row] for row in bag.logits.tolist()]
        p = [[weight / sum(row) for weight in row] for row in weights]
        likelihood = chance_of_labels(p, bag.label_set)
        exact = [chance_with_last(p, bag.label_set, c) / likelihood for c in range(len(p[0]))]
        value, _, posterior = library.label_set(bag.logits, bag.labels)
        ratio, found = float(mpmath.exp(float(value)) / likelihood), posterior[-1]
        prior = [float(value) for value in p[-1]]
        return Sides([1.0, *map(float, exact)], [ratio, found], [ratio, prior])
