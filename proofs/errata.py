"""Where the papers cannot be read to the letter. In each check the twin is the literal reading.

No result of either paper is affected.
"""

import numpy as np
from scipy.special import xlogy

from proofs import cases, complete, zhu_theorem2
from proofs.cases import Bag
from proofs.events import chance, chance_with_last, probabilities
from proofs.harness import Sides, check
from proofs.pham_proposition1 import eq8, eq12, labelled, last_and_union, power_set, union_table


@check("Erratum: at c = 0 a term is counted twice", "Pham 12", cases.with_novel)
def counted_twice(bag: Bag) -> Sides:
    """L - 0 is L, so eq. 12 has p(Y^{n-1} = L + 0) twice, and lacks p(Y^{n-1} = L)."""
    p, L = probabilities(bag), bag.label_set
    before, literal = union_table(p[:-1], L), eq12(p, L, 0)
    mended = literal + p[-1][0] * (before[L] - before[L | {0}])
    return Sides(last_and_union(p, 0, L | {0}), mended, literal)


@check(
    "Erratum: one instance needs the empty set",
    "Pham 8",
    lambda: (bag for bag in labelled() if len(bag.x) == 1),
)
def empty_set(bag: Bag) -> Sides:
    """P is defined without the empty set, but that is the union of no earlier instances."""
    p, L = probabilities(bag), bag.label_set
    c, P = min(L), power_set(L | {0})
    return Sides(p[0][c], eq8(p, L, c, P), eq8(p, L, c, P[1:]))


@check(
    "Erratum: L' is a member of P, not a subset",
    "Pham 5",
    lambda: (bag for bag in labelled() if len(bag.label_set) == 1),
)
def member_not_subset(bag: Bag) -> Sides:
    """A subset of P is a family of sets, which no union of labels ever equals."""
    p, L = probabilities(bag), bag.label_set
    c, P = min(L), power_set(L | {0})[1:]

    def summed(unions: list[frozenset]) -> float:
        return sum(
            chance(p, lambda y, S=S: y[-1] == c and set(y) - {0} == L and set(y) == S)
            for S in unions
        )

    return Sides(chance_with_last(p, L, c), summed(P), summed(power_set(P)))


@check("Erratum: the constant holds 0 x log 0", "Pham 4", cases.with_novel)
def zero_log_zero(bag: Bag) -> Sides:
    """E[log p(Y | y)] is 0 once 0 log 0 is taken as 0. In floating point it is NaN."""
    hidden = complete.hidden(bag.logits, bag.labels)
    with np.errstate(divide="ignore", invalid="ignore"):
        literal = np.sum(hidden.posterior * np.log(hidden.gives_labels))
    return Sides(0.0, xlogy(hidden.posterior, hidden.gives_labels).sum(), literal)


@check("Erratum: the bag model is eq. 6, not eq. 7", "Zhu 4", cases.positive)
def wrong_citation(bag: Bag) -> Sides:
    """Theorem 2 and its proof cite eq. 7, the loss, where they use the noisy-OR of eq. 6."""
    h = bag.scores
    readings = zhu_theorem2.bag_probability(h), zhu_theorem2.loss(h, 1)
    gradients = (
        zhu_theorem2.coefficients(h, 1, float(p_i)) @ np.asarray(zhu_theorem2.d_p(h))
        for p_i in readings
    )
    return Sides(zhu_theorem2.d_log_marginal(h, True), *gradients)


@check("Erratum: h is the hidden label here", "Zhu 10-11", cases.positive)
def reused_letter(bag: Bag) -> Sides:
    """Read as the score of eq. 5, p(h_ij) would be p_ij whatever the assignment."""
    h, mended = bag.scores, zhu_theorem2.posterior(bag.scores)
    literal = (
        (mended > 0)
        * np.prod(np.asarray(zhu_theorem2.instance_probability(h)))
        / float(zhu_theorem2.bag_probability(h))
    )
    return Sides(complete.hidden(complete.as_logits(h), bag.labels).posterior, mended, literal)
