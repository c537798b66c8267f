"""Pham et al., Proposition 1 (eqs. 5-12): the last instance's label, jointly with the bag's.

Y^i is the set of the first i labels, the novel label 0 included, and Y is Y^n without 0. Then

    p(y_n = 0, Y = L) = p(y_n = 0) [ p(Y^{n-1} = L) + p(Y^{n-1} = L + 0) ]
    p(y_n = c, Y = L) = p(y_n = c) [ the same two terms, and both again with L - c for L ]
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from proofs import cases, library
from proofs.cases import Bag
from proofs.events import Probabilities, chance, chance_with_last, probabilities
from proofs.harness import Sides, check

Labels = frozenset[int]


def power_set(members: Iterable[Any]) -> list[frozenset[Any]]:
    """The empty set comes first."""
    items = list(members)
    return [
        frozenset(some)
        for size in range(len(items) + 1)
        for some in itertools.combinations(items, size)
    ]


def union_table(p: Probabilities, labels: Labels) -> dict[Labels, Any]:
    """p(Y^n = S) for the 2^(k+1) subsets S of L + 0, by the paper's recursion."""
    table: dict[Labels, Any] = defaultdict(int, {frozenset(): 1})
    for row in p:
        table = defaultdict(
            int,
            {
                S: sum(row[c] * (table[S] + table[S - {c}]) for c in S)
                for S in power_set(labels | {0})
            },
        )
    return table


def proposition(p: Probabilities, L: Labels, c: int) -> Any:
    before = union_table(p[:-1], L)
    if c == 0:
        return p[-1][c] * (before[L] + before[L | {0}])
    return p[-1][c] * (before[L] + before[L - {c}] + before[L | {0}] + before[L - {c} | {0}])


def without_novel_terms(p: Probabilities, L: Labels, c: int) -> Any:
    """A wrong twin, which forgets that an earlier instance may be novel."""
    before = union_table(p[:-1], L)
    return p[-1][c] * sum(before[S] for S in {L, L - {c}})


def _proposition_for(bag: Bag, classes: Iterable[int]) -> Sides:
    p, L = probabilities(bag), bag.label_set
    return Sides(
        *(
            [side(p, L, c) for c in classes]
            for side in (chance_with_last, proposition, without_novel_terms)
        )
    )


def labelled() -> Iterable[Bag]:
    return (bag for bag in cases.with_novel() if bag.label_set)


@check("Proposition 1, c = 0", "Pham Prop. 1", cases.with_novel)
def novel_case(bag: Bag) -> Sides:
    return _proposition_for(bag, [0])


@check("Proposition 1, c in L", "Pham Prop. 1", labelled)
def known_case(bag: Bag) -> Sides:
    return _proposition_for(bag, bag.label_set)


def last_and_union(p: Probabilities, c: int, union: Labels) -> Any:
    """p(y_n = c, Y^n = union), by enumeration."""
    return chance(p, lambda y: y[-1] == c and set(y) == union)


@check("Summing over the whole union", "Pham 5-7", cases.with_novel)
def over_the_union(bag: Bag) -> Sides:
    """Twin: eq. 7 without its second term."""
    p, L = probabilities(bag), bag.label_set
    c, P = max(L | {0}), power_set(L | {0})[1:]
    eq5 = sum(chance(p, lambda y, S=S: y[-1] == c and set(y) - {0} == L and set(y) == S) for S in P)
    eq6 = sum(last_and_union(p, c, S) * ((L == S) + (L | {0} == S)) for S in P)
    eq7 = last_and_union(p, c, L) + last_and_union(p, c, L | {0})
    return Sides(
        [chance_with_last(p, L, c)] * 3, [eq5, eq6, eq7], [eq5, eq6, last_and_union(p, c, L)]
    )


def eq8(p: Probabilities, L: Labels, c: int, P: list[Labels]) -> Any:
    return sum(chance(p, lambda y, S=S: y[-1] == c and set(y) == L and set(y[:-1]) == S) for S in P)


def eq12(p: Probabilities, L: Labels, c: int) -> Any:
    before = union_table(p[:-1], L)
    return p[-1][c] * (before[L | {0}] + before[L - {c} | {0}])


@check("Summing over the earlier union", "Pham 8-12", labelled)
def over_the_earlier_union(bag: Bag) -> Sides:
    """For c in L, with the empty set among the unions. Twin: eq. 11 without its second term."""
    p, L = probabilities(bag), bag.label_set
    c, P, before = min(L), power_set(L | {0}), union_table(p[:-1], L)
    eq9_left = [eq8(p, L, c, [S]) for S in P]
    eq9 = [chance(p, lambda y, S=S: y[-1] == c and set(y[:-1]) == S) * (S | {c} == L) for S in P]
    eq10, eq11_first = sum(eq9), sum(p[-1][c] * before[S] * (S | {c} == L) for S in P)
    eq11 = p[-1][c] * (before[L] + before[L - {c}])
    left = [eq9_left, [last_and_union(p, c, L)] * 4, last_and_union(p, c, L | {0})]
    steps = [eq8(p, L, c, P), eq10, eq11_first]
    return Sides(
        left,
        [eq9, [*steps, eq11], eq12(p, L, c)],
        [eq9, [*steps, p[-1][c] * before[L]], eq12(p, L, c)],
    )


@check("The quadratic E-step equals posterior", "Pham Prop. 1", cases.with_novel)
def quadratic_e_step(bag: Bag) -> Sides:
    """The paper moves each instance to the end in turn; the library makes one pass each way.

    Twin: no instance is moved.
    """
    p, L = list(probabilities(bag)), bag.label_set
    joint = np.zeros(bag.logits.shape)
    for i, c in itertools.product(range(len(p)), L | {0}):
        joint[i, c] = proposition([*p[:i], *p[i + 1 :], p[i]], L, c)
    by_paper = joint / joint.sum(1, keepdims=True)
    found = library.label_set(bag.logits, bag.labels).posterior
    return Sides(found, by_paper, by_paper[[-1] * len(p)])
