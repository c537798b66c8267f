"""Exact inference: each solver takes only the bags that the quicker one could not certify."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from mimljax.likelihood import alternating, log_space, tilted
from mimljax.likelihood.inputs import Problem
from mimljax.likelihood.slots import Cover, Inference, Slots, factor, inference

_VECTOR_LANES = 8
_MOST_RETRIES = 16

Results = TypeVar("Results")


def _retry(
    results: Results, certified: Array, solve: Callable[[Array], Results], at_once: int, axis: int
) -> Results:
    """Solve the uncertified bags again, a few at a time, so that the rest cost nothing."""
    if len(certified) == 1:  # XLA would lift the work out of the loop, and always do it.
        only = jnp.zeros(1, jnp.int32)
        settled: Results = lax.cond(certified[0], lambda: results, lambda: solve(only))
        return settled

    def retry_some(state: tuple[Results, Array]) -> tuple[Results, Array]:
        results, pending = state
        is_pending, chosen = lax.top_k(pending, min(len(pending), at_once))
        target = jnp.where(is_pending > 0, chosen, len(pending))
        index = (target, ...) if axis == 0 else (..., target)
        results = jax.tree.map(
            lambda old, new: old.at[index].set(new, mode="drop"), results, solve(chosen)
        )
        return results, pending.at[chosen].set(0)

    start = results, (~certified).astype(jnp.float32)
    return lax.while_loop(lambda state: state[1].any(), retry_some, start)[0]


def _by_recursion(
    problem: Problem, max_labels: int, with_posterior: bool, safety_net: bool
) -> Inference:
    slots = Slots.of(problem, max_labels)
    factored = factor(problem, slots)
    cover = tilted.cover(jnp.exp(factored.log_q), slots.used, with_posterior)

    def in_log_space(chosen: Array) -> Cover:
        return log_space.cover(factored.log_q[..., chosen], slots.used[chosen], with_posterior)

    if safety_net:
        settled = cover.certified | ~jnp.isfinite(factored.log_inside)
        cover = _retry(cover, settled, in_log_space, _VECTOR_LANES, axis=-1)
    value = factored.log_likelihood(jnp.where(cover.certified, cover.log_cover, jnp.nan))
    return inference(problem, slots, value, cover.posterior)


def infer(problem: Problem, max_labels: int, with_posterior: bool, safety_net: bool) -> Inference:
    """Without the safety net, which is slow to compile, the bags that need it are left NaN."""
    bags, n = problem.mask.shape
    if n < 2 * max_labels:  # With so few instances for a label, the alternating sum cancels.
        return _by_recursion(problem, max_labels, with_posterior, safety_net)

    def by_recursion(chosen: Array) -> Inference:
        few = Problem(*(part[chosen] for part in problem))
        return _by_recursion(few, max_labels, with_posterior, safety_net)

    quick, certified = alternating.infer(problem, Slots.of(problem, max_labels))
    at_once = _VECTOR_LANES * max(1, bags // (_VECTOR_LANES * _MOST_RETRIES))
    quick = quick if with_posterior else Inference(quick.value)
    return _retry(quick, certified, by_recursion, at_once, axis=0)
