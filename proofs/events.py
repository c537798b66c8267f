"""The probability of any event about a bag's instance labels, by listing them all.

Plain arithmetic only, so that `p` may hold floats, mpmath numbers or sympy symbols.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from scipy.special import softmax

from proofs.cases import Bag

Probabilities = Sequence[Sequence[Any]]
"""p[i][c], with c = 0 the novel class."""


def probabilities(bag: Bag) -> Probabilities:
    return softmax(bag.logits, 1).tolist()


def chance(p: Probabilities, event: Callable[[tuple[int, ...]], bool]) -> Any:
    every = itertools.product(*(range(len(row)) for row in p))
    return sum(math.prod(row[c] for row, c in zip(p, y, strict=True)) for y in every if event(y))


def chance_of_labels(p: Probabilities, labels: frozenset[int]) -> Any:
    """p(Y = L)."""
    return chance(p, lambda y: set(y) - {0} == labels)


def chance_with_last(p: Probabilities, labels: frozenset[int], c: int) -> Any:
    """p(y_n = c, Y = L)."""
    return chance(p, lambda y: y[-1] == c and set(y) - {0} == labels)
