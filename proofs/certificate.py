"""The bound that certifies the library's fast path against underflow.

Let t_c = min(1, sum_i q_ic). The events "some instance takes c" compete for instances, so the
chance that all of a set R happen is at most the product of their chances, and so at most
prod_{c in R} t_c. Divided by that product, every entry of both tables is at most 1.

The result is linear in each entry, with an entry of the other table as its coefficient. So an
operation that underflows moves it by less than `tiny`, or by tiny / t_c for a lost q_ic, and

    relative error <= 4 n (k + 1) 2^k tiny / (result * min_c t_c).
"""

from collections.abc import Iterator

import numpy as np

from proofs.cases import Bag
from proofs.events import chance, probabilities
from proofs.harness import Sides, at_most, check
from proofs.pham_proposition1 import labelled, power_set

# Far above the true one, so that float64 can watch underflow happen.
TINY = 1e-9


def with_rare_classes() -> Iterator[Bag]:
    for bag in labelled():
        yield from (bag, bag._replace(w=12 * bag.w))


def within_labels(bag: Bag) -> np.ndarray:
    """q: the probabilities of the novel class and of the bag's labels, renormalised."""
    p = np.array(probabilities(bag))[:, [0, *sorted(bag.label_set)]]
    return p / p.sum(1, keepdims=True)


@check("Tilted entries stay at or below 1", "ours", with_rare_classes)
def bounded(bag: Bag) -> Sides:
    """Covering R bounds both tables' entries. Twin: the largest q_ic in place of their sum."""
    q = within_labels(bag)
    subsets = [sorted(R) for R in power_set(range(1, q.shape[1]))]
    covers = np.array([chance(q.tolist(), lambda y, R=R: set(R) <= set(y)) for R in subsets])
    tilts, twins = (
        np.array([t[R].prod() for R in subsets]) for t in (np.minimum(1, q.sum(0)), q.max(0))
    )
    return at_most(covers / tilts, 1, twins / tilts)


@check("Inclusion-exclusion gives the cover", "ours", labelled)
def alternating(bag: Bag) -> Sides:
    """The quickest solver's sum, over the sets of labels that are missed. Twin: no signs."""
    q = within_labels(bag)
    labels = range(1, q.shape[1])
    misses = {S: (1 - q[:, sorted(S)].sum(1)).prod() for S in power_set(labels)}
    signed = sum((-1) ** len(S) * miss for S, miss in misses.items())
    return Sides(chance(q.tolist(), lambda y: set(labels) <= set(y)), signed, sum(misses.values()))


def flushed(value: np.ndarray) -> np.ndarray:
    return np.where(np.abs(value) < TINY, 0, value)


def tilted_cover(q: np.ndarray) -> tuple[float, np.ndarray]:
    """The fast path's result and its tilts, on a machine that flushes to 0 below TINY."""
    q = flushed(q)
    t = np.clip(q.sum(0), TINY, 1)
    table = {R: float(not R) for R in power_set(range(1, q.shape[1]))}
    for row in q:
        table = {
            R: flushed(
                entry
                + sum(flushed(row[c] / t[c] * table[R - {c}]) - flushed(row[c] * entry) for c in R)
            )
            for R, entry in table.items()
        }
    return float(table[max(table, key=len)]), t[1:]


@check("The certificate bounds underflow's harm", "ours", with_rare_classes)
def certified(bag: Bag) -> Sides:
    """Twin: the bound without its denominator."""
    q = within_labels(bag)
    n, k = len(q), q.shape[1] - 1
    result, t = tilted_cover(q)
    exact = chance(q.tolist(), lambda y: set(range(1, k + 1)) <= set(y))
    allowance = 4 * n * (k + 1) * 2**k * TINY
    bound = allowance / (result * t.min()) if result else np.inf
    return at_most(abs(result * t.prod() / exact - 1), bound, allowance)
