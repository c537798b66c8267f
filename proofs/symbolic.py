"""Proposition 1 and Theorem 2 as exact identities in the probabilities, for small sizes."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from sympy import QQ, field, ring

from proofs.events import chance, chance_with_last
from proofs.harness import Sides, check
from proofs.pham_proposition1 import Labels, power_set, proposition, without_novel_terms


def identical(left: Any, right: Any, twin: Any) -> Sides:
    """Of sympy's polynomials or their ratios: the error is 0 if they are the same, and else 1."""
    return Sides(0.0, float(left - right != 0), float(left - twin != 0))


def small_bags() -> Iterator[tuple[int, Labels, int]]:
    """Up to four instances and three classes, with every label set and every last label."""
    for n, labels in itertools.product(range(1, 5), power_set([1, 2, 3])):
        yield from ((n, labels, c) for c in sorted(labels | {0}))


@check("Proposition 1, exactly, n <= 4, C = 3", "Pham Prop. 1", small_bags)
def proposition_1(case: tuple[int, Labels, int]) -> Sides:
    n, labels, c = case
    _, *variables = ring(f"p:{n}:4", QQ)
    p = [variables[4 * i : 4 * i + 4] for i in range(n)]
    return identical(
        *(side(p, labels, c) for side in (chance_with_last, proposition, without_novel_terms))
    )


@check("Theorem 2, exactly, m <= 4", "Zhu 4", lambda: itertools.product(range(1, 5), (-1, 1)))
def theorem_2(case: tuple[int, int]) -> Sides:
    """The derivative along any path θ, on which p_j moves at the rate v_j. Twin: a flipped sign."""
    m, y = case
    _, *variables = field(f"p:{m}, v:{m}", QQ)
    p, v = variables[:m], variables[m:]
    likelihood = chance([(1 - p_j, p_j) for p_j in p], lambda hidden: any(hidden) == (y == 1))
    left = sum(likelihood.diff(p_j) * v_j for p_j, v_j in zip(p, v, strict=True))
    p_i = 1 - math.prod(1 - p_j for p_j in p)
    factor = -1 if y == -1 else (1 - p_i) / p_i
    right = sum(factor / (1 - p_j) * v_j for p_j, v_j in zip(p, v, strict=True))
    return identical(left / likelihood, right, -right)
