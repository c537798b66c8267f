"""A check has two sides that must agree on every case, and a wrong twin that must not."""

import importlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from proofs.report import Outcome

TOLERANCE = 1e-10
FLOAT32_TOLERANCE = 2e-5
_CLEARLY_WRONG = 1e-6

Cases = Callable[[], Iterable[Any]]


class Sides(NamedTuple):
    left: Any
    right: Any
    twin: Any
    """`right` with one deliberate mistake."""
    cases: int = 1
    """How many, if they are a batch."""


def at_most(small: Any, large: Any, twin: Any) -> Sides:
    """The inequality small <= large, which must fail with `twin` in place of `large`."""
    return Sides(
        0.0, np.maximum(np.subtract(small, large), 0), np.maximum(np.subtract(small, twin), 0)
    )


def _error(left: Any, right: Any) -> float:
    """Absolute up to 1, and relative above. NaN agrees with nothing, and -inf with itself."""
    a, b = (
        np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(side)]).astype(float)
        for side in (left, right)
    )
    with np.errstate(invalid="ignore"):
        return float(np.max(np.where(a == b, 0, np.abs(a - b) / np.maximum(1, np.abs(a)))))


class Check(NamedTuple):
    result: str
    source: str
    cases: Cases
    sides: Callable[[Any], Sides]
    tolerance: float = TOLERANCE
    x64: bool = True

    def _each(self) -> Iterator[Sides]:
        with jax.enable_x64(self.x64):
            yield from map(self.sides, self.cases())

    def run(self) -> Outcome:
        found = list(self._each())
        worst = float(np.max([_error(sides.left, sides.right) for sides in found]))
        clearly = max(_CLEARLY_WRONG, 10 * self.tolerance)
        rejected = any(not _error(sides.left, sides.twin) <= clearly for sides in found)
        cases, passed = sum(sides.cases for sides in found), worst <= self.tolerance and rejected
        return Outcome(self.result, self.source, cases, worst, rejected, passed)

    def first_error(self) -> float | None:
        """That of the first case whose sides disagree."""
        errors = (_error(sides.left, sides.right) for sides in self._each())
        return next((error for error in errors if not error <= self.tolerance), None)


def check(
    result: str, source: str, cases: Cases, tolerance: float = TOLERANCE
) -> Callable[[Callable[[Any], Sides]], Check]:
    return lambda sides: Check(result, source, cases, sides, tolerance)


def in_float32(
    result: str, source: str, cases: Cases, tolerance: float = FLOAT32_TOLERANCE
) -> Callable[[Callable[[Any], Sides]], Check]:
    """For a witness in NumPy, which stays in float64 while JAX computes in float32."""
    return lambda sides: Check(f"{result}, float32", source, cases, sides, tolerance, x64=False)


def in_both_precisions(
    result: str, source: str, cases: Cases
) -> Callable[[Callable[[Any], Sides]], list[Check]]:
    return lambda sides: [each(result, source, cases)(sides) for each in (check, in_float32)]


def checks_in(module: str) -> list[Check]:
    values = vars(importlib.import_module(f"proofs.{module}")).values()
    members = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return [member for member in members if isinstance(member, Check)]
