"""Whether a novel instance has been seen need not be remembered: 2^k subsets do for 2^(k+1).

    a_i(S) = a_{i-1}(S) (p_i0 + sum_{c in S} p_ic) + sum_{c in S} p_ic a_{i-1}(S - c)

gives a_i(S) = p(Y^i = S) + p(Y^i = S + 0), in the notation of Proposition 1.
"""

import math

from proofs import cases, library
from proofs.cases import Bag
from proofs.events import Probabilities, probabilities
from proofs.harness import Sides, check
from proofs.pham_proposition1 import Labels, power_set, union_table


def short_table(p: Probabilities, labels: Labels) -> dict[Labels, float]:
    a = {S: float(not S) for S in power_set(labels)}
    for row in p:
        a = {
            S: a[S] * (row[0] + sum(row[c] for c in S)) + sum(row[c] * a[S - {c}] for c in S)
            for S in a
        }
    return a


@check("2^k subsets equal the paper's 2^(k+1)", "ours", cases.with_novel)
def halved(bag: Bag) -> Sides:
    """Every entry of the table, and the library's value. Twin: only the unions without 0."""
    p, L = probabilities(bag), bag.label_set
    ours, papers = short_table(p, L), union_table(p, L)
    left = [*ours.values(), library.label_set(bag.logits, bag.labels).value]
    value = math.log(papers[L] + papers[L | {0}])
    both, one = [papers[S] + papers[S | {0}] for S in ours], [papers[S] for S in ours]
    return Sides(left, [*both, value], [*one, value])
