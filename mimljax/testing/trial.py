"""The checks themselves. Each takes the bags of one size, and raises at the first that fails."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mimljax.testing import claims
from mimljax.testing.cases import Case, Claim, describe
from mimljax.testing.enumeration import NEEDS_VALUES, Answer, Enumeration

_FILLS = (3.0, np.nan, np.inf, -np.inf)


class Result(NamedTuple):
    case: Case
    found: Answer
    """What the bag model gave, under `jit`."""
    expected: Answer

    @property
    def is_possible(self) -> bool:
        return bool(self.expected.value != -np.inf)


def agree(found: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    try:
        chex.assert_trees_all_close(found, expected, rtol=tolerance, atol=tolerance)
    except AssertionError:
        return False
    return True


class Trial:
    """The checks on one bag model. Padded bags have one shape, so each check compiles only once."""

    def __init__(self, bag_model: Callable[..., Array], padded_size: int, tolerance: float) -> None:
        self._bag_model = bag_model
        self._padded_size = padded_size
        self._tolerance = tolerance
        self._with_gradient = jax.value_and_grad(self._value)
        self._compiled = jax.jit(self._with_gradient)
        self._mapped = jax.jit(jax.vmap(self._with_gradient))
        self._batched = jax.jit(bag_model)

    def _value(self, *bag: Any) -> Array:
        value = jnp.asarray(self._bag_model(*map(jnp.asarray, bag)))
        if value.shape:
            raise AssertionError(
                f"bag_model returned shape {value.shape} for one bag, with logits of shape "
                f"{bag[0].shape}. It must return one number."
            )
        return value

    def _answer(self, case: Case) -> Answer:
        try:
            return Answer(*map(np.asarray, self._compiled(*case)))
        except NEEDS_VALUES as error:
            self._value(*case)  # If the model fails without jit too, raise that error instead.
            raise AssertionError(
                f"bag_model does not run under jit and grad.\n{describe(case)}\n"
                "Use jax.numpy throughout, with jnp.where in place of `if` and of boolean indices."
            ) from error

    def _hold(self, claim: Claim, case: Case, found: Any, expected: Any) -> None:
        """Raise unless they agree. They are two values, two gradients, or two pairs of them."""
        for pair in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
            actual, wanted = map(np.asarray, pair)
            if not agree(actual, wanted, self._tolerance):
                raise claim.broken(describe(case), actual, wanted)

    def _padded(self, result: Result, turn: int = 0, fill: float = np.nan) -> tuple[Case, Answer]:
        """The padding comes last at turn 0, and moves one row along with each turn."""
        rows = np.sort((np.arange(len(result.case.logits)) + turn) % self._padded_size)
        case = result.case.padded(rows, self._padded_size, fill)
        gradient = np.zeros(case.logits.shape)
        gradient[rows] = result.found.gradient
        return case, Answer(result.found.value, gradient)

    def _stacked(self, results: list[Result]) -> tuple[Case, list[tuple[Case, Answer]]]:
        pairs = list(map(self._padded, results))
        return Case(*map(np.stack, zip(*(case for case, _ in pairs), strict=True))), pairs

    def values(self, cases: list[Case], enumeration: Enumeration) -> list[Result]:
        results = [Result(case, self._answer(case), enumeration(case)) for case in cases]
        for result in results:
            case, (found, _), (expected, _) = result
            if not agree(found, expected, self._tolerance):
                # Blame the derivation only if a direct call shows the user the same number.
                direct = self._value(*case)
                self._hold(claims.JIT, case, jax.jit(self._value)(*case), direct)
                self._hold(claims.GRAD, case, direct, found)
                claim = claims.VALUE if result.is_possible else claims.IMPOSSIBLE
                raise claim.broken(describe(case), found, expected)
        return results

    def sums_to_one(self, results: list[Result]) -> None:
        vectors = 2 ** len(results[0].case.labels)
        totals = np.exp([result.found.value for result in results]).reshape(-1, vectors).sum(1)
        for result, total in zip(results[::vectors], totals, strict=True):
            if not agree(total, np.ones(()), self._tolerance):
                bag = describe(result.case, labels="each in turn")
                raise claims.NORMALISED.broken(bag, np.asarray(total), np.ones(()))

    def gradients(self, results: list[Result]) -> None:
        for result in results:
            claim = claims.THEOREM_1 if result.is_possible else claims.IMPOSSIBLE
            self._hold(claim, result.case, result.found.gradient, result.expected.gradient)

    def in_other_orders(self, results: list[Result]) -> None:
        """Check a swap and a rotation of the instances. Every order can be made from those two."""
        rows = np.arange(len(results[0].case.logits))
        for order in (np.append(rows[1::-1], rows[2:]), np.roll(rows, 1)):
            for case, found, _ in results:
                value, gradient = self._answer(case._replace(logits=case.logits[order]))
                self._hold(claims.ORDER, case, found, Answer(value, gradient[np.argsort(order)]))

    def with_padding(self, results: list[Result]) -> None:
        for fill in _FILLS:
            for turn, result in enumerate(results):
                case, unpadded = self._padded(result, turn, fill)
                self._hold(claims.PADDING, case, self._answer(case), unpadded)

    def under_vmap(self, results: list[Result]) -> None:
        batch, pairs = self._stacked(results)
        mapped = zip(*map(np.asarray, self._mapped(*batch)), strict=True)
        for (case, alone), answer in zip(pairs, mapped, strict=True):
            self._hold(claims.VMAP, case, answer, alone)

    def without_jit(self, results: list[Result]) -> None:
        """Check just one possible and one impossible bag: each direct call may compile afresh."""
        for result in {result.is_possible: result for result in results}.values():
            case, compiled = self._padded(result)
            direct = np.asarray(self._value(*case))
            if not agree(direct, compiled.value, self._tolerance):
                self._hold(claims.JIT, case, jax.jit(self._value)(*case), direct)
                self._hold(claims.GRAD, case, direct, compiled.value)
            self._hold(claims.JIT, case, compiled, self._with_gradient(*case))

    def in_a_batch(self, results: list[Result]) -> None:
        """Fail if a batch silently gives wrong values. A model for one bag only may raise."""
        batch, pairs = self._stacked(results)
        try:
            values = np.asarray(self._batched(*batch))
        except (AssertionError, IndexError, TypeError, ValueError):
            return
        if values.shape == (len(pairs),):
            for (case, alone), value in zip(pairs, values, strict=True):
                self._hold(claims.BATCH, case, value, alone.value)
