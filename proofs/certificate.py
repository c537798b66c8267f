"""Why the library's scaled recursion is safe from underflow.

Let best(R) be the highest sum of log q_ic that gives each label of R an instance of its own. Then

    v_c = best(L) - best(L - c),    u_i = max(0, max_c log q_ic - v_c)

solve the dual of that assignment problem: they add up to best(L). Divide all that instance i does
by e^u_i, and the first taking of c by t_c = min(1, sum_i q_ic e^-u_i). Every entry of both tables
is then at most 1, and the result is at least n^-k, however small the cover.

The result is linear in each entry, with an entry of the other table as its coefficient. So an
operation that underflows moves it by less than `tiny`, and

    relative error <= 4 n (k + 1) 2^k tiny / result.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from proofs.cases import Bag
from proofs.events import chance, probabilities
from proofs.harness import Sides, at_most, check
from proofs.pham_proposition1 import labelled, power_set

# Far above the true one, so that float64 can watch underflow happen.
TINY = 1e-6


def with_rare_classes() -> Iterator[Bag]:
    for bag in labelled():
        yield from (bag, bag._replace(w=12 * bag.w))


def within_labels(bag: Bag) -> np.ndarray:
    """q: the probabilities of the novel class and of the bag's labels, renormalised."""
    p = np.array(probabilities(bag))[:, [0, *sorted(bag.label_set)]]
    return p / p.sum(1, keepdims=True)


def best(q: np.ndarray, labels: set[int]) -> float:
    takers = itertools.permutations(range(len(q)), len(labels))
    return max(np.log(q[list(rows), list(labels)]).sum() for rows in takers)


def duals(q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels = set(range(1, q.shape[1]))
    v = np.array([best(q, labels) - best(q, labels - {c}) for c in sorted(labels)])
    return (np.log(q[:, 1:]) - v).max(1, initial=0), v


def scales(q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """e^u for the instances, and t for the slots."""
    by_instance = np.exp(duals(q)[0])
    return by_instance, np.minimum(1, (q / by_instance[:, None]).sum(0))


@check("The scales solve the assignment's dual", "ours", with_rare_classes)
def dual(bag: Bag) -> Sides:
    """Twin: each label's likeliest instance, as if labels did not compete."""
    q = within_labels(bag)
    u, v = duals(q)
    return Sides(best(q, set(range(1, q.shape[1]))), u.sum() + v.sum(), np.log(q.max(0)[1:]).sum())


@check("Scaled entries stay at or below 1", "ours", with_rare_classes)
def bounded(bag: Bag) -> Sides:
    """Covering R bounds both tables' entries. Twin: the largest q_ic in place of t_c."""
    q = within_labels(bag)
    by_instance, t = scales(q)
    subsets = [sorted(R) for R in power_set(range(1, q.shape[1]))]
    covers = np.array([chance(q.tolist(), lambda y, R=R: set(R) <= set(y)) for R in subsets])
    ours, twins = (
        np.array([own[R].prod() for R in subsets]) * by_instance.prod() for own in (t, q.max(0))
    )
    return at_most(covers / ours, 1, twins / ours)


@check("The scaled cover is at least n^-k", "ours", with_rare_classes)
def in_range(bag: Bag) -> Sides:
    """Twin: scales for the labels alone."""
    q = within_labels(bag)
    (by_instance, t), (n, k) = scales(q), (len(q), q.shape[1] - 1)
    cover = chance(q.tolist(), lambda y: set(range(1, k + 1)) <= set(y))
    by_labels_alone = cover / np.minimum(1, q.sum(0))[1:].prod()
    return at_most(float(n) ** -k, cover / by_instance.prod() / t[1:].prod(), by_labels_alone)


@check("Inclusion-exclusion gives the cover", "ours", labelled)
def inclusion_exclusion(bag: Bag) -> Sides:
    """The quicker solver's sum, over the sets of labels that are missed. Twin: no signs."""
    q = within_labels(bag)
    labels = range(1, q.shape[1])
    misses = {S: (1 - q[:, sorted(S)].sum(1)).prod() for S in power_set(labels)}
    signed = sum((-1) ** len(S) * miss for S, miss in misses.items())
    return Sides(chance(q.tolist(), lambda y: set(labels) <= set(y)), signed, sum(misses.values()))


def flushed(value: np.ndarray) -> np.ndarray:
    return np.where(np.abs(value) < TINY, 0, value)


def scaled_cover(q: np.ndarray, by_instance: np.ndarray, t: np.ndarray) -> float:
    """The recursion's result, on a machine that flushes to 0 below TINY."""
    table = {R: float(not R) for R in power_set(range(1, q.shape[1]))}
    for row, scale in zip(q / by_instance[:, None], by_instance, strict=True):
        first, leave = flushed(row / t), flushed(row)
        table = {
            R: flushed(
                flushed(flushed(1 / scale) * entry)
                + sum(flushed(first[c] * table[R - {c}]) - flushed(leave[c] * entry) for c in R)
            )
            for R, entry in table.items()
        }
    return float(table[max(table, key=len)])


@check("The certificate bounds underflow's harm", "ours", with_rare_classes)
def certified(bag: Bag) -> Sides:
    """Twin: no harm at all."""
    q = within_labels(bag)
    (by_instance, t), (n, k) = scales(q), (len(q), q.shape[1] - 1)
    result = scaled_cover(q, by_instance, t)
    exact = chance(q.tolist(), lambda y: set(range(1, k + 1)) <= set(y))
    error = abs(result * by_instance.prod() * t[1:].prod() / exact - 1)
    return at_most(error, 4 * n * (k + 1) * 2**k * TINY / result, 0)
