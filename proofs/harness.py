"""A check has two sides that must agree on every case, and a wrong twin that must not."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
import sympy

TOLERANCE = 1e-10
_CLEARLY_WRONG = 1e-6


class Sides(NamedTuple):
    left: Any
    right: Any
    twin: Any
    """`right` with one deliberate mistake."""


def at_most(small: Any, large: Any, twin: Any) -> Sides:
    """The inequality small <= large, which must fail with `twin` in place of `large`."""
    return Sides(
        0.0, np.maximum(np.subtract(small, large), 0), np.maximum(np.subtract(small, twin), 0)
    )


def identical(left: sympy.Expr, right: sympy.Expr, twin: sympy.Expr) -> Sides:
    """An identity between rational functions: the error is 0 if it holds exactly, and else 1."""
    return Sides(0.0, float(sympy.cancel(left - right) != 0), float(sympy.cancel(left - twin) != 0))


def _error(left: Any, right: Any) -> float:
    a, b = (
        np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(side)]) for side in (left, right)
    )
    return float(np.max(np.abs(a - b) / np.maximum(1, np.abs(a))))


class Outcome(NamedTuple):
    cases: int
    worst_error: float
    twin_rejected: bool

    @property
    def passed(self) -> bool:
        return self.worst_error <= TOLERANCE and self.twin_rejected


class Check(NamedTuple):
    result: str
    source: str
    cases: Callable[[], Iterable[Any]]
    sides: Callable[[Any], Sides]

    def run(self) -> Outcome:
        with jax.enable_x64(True):
            found = [self.sides(case) for case in self.cases()]
            errors = [_error(sides.left, sides.right) for sides in found]
            rejected = any(not _error(sides.left, sides.twin) <= _CLEARLY_WRONG for sides in found)
        return Outcome(len(found), float(np.max(errors)), rejected)


def check(
    result: str, source: str, cases: Callable[[], Iterable[Any]]
) -> Callable[[Callable[[Any], Sides]], Check]:
    return lambda sides: Check(result, source, cases, sides)
