"""Whole assignments of labels to instances: the best one, or an exact draw."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from mimljax.likelihood import log_space
from mimljax.likelihood.inputs import Problem
from mimljax.likelihood.slots import Factored, Slots, factor

PADDING = -1
UNSOLVED = -2


def _walk(
    problem: Problem,
    slots: Slots,
    factored: Factored,
    log_cover: Float[Array, " bags"],
    after: Float[Array, "n subsets bags"],
    choose: Callable[[Array, Array], Array],
) -> Int[Array, "bags n"]:
    """Label each instance in turn, weighing each slot by how well the rest can finish."""
    bits = (1 << jnp.arange(len(factored.log_q), dtype=jnp.int32)[:, None]) >> 1

    def step(needed: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        position, row, table = inputs
        left = needed & ~bits
        slot = choose(position, row + jnp.take_along_axis(table, left, 0))[None]
        return jnp.take_along_axis(left, slot, 0)[0], jnp.take_along_axis(slots.columns, slot, 0)[0]

    inputs = jnp.arange(len(after)), factored.log_q.swapaxes(0, 1), after
    columns = lax.scan(step, (1 << slots.used) - 1, inputs)[1].T
    solved = jnp.isfinite(factored.log_likelihood(log_cover))
    return jnp.where(problem.mask, jnp.where(solved[:, None], columns, UNSOLVED), PADDING)


def best(problem: Problem, max_labels: int) -> Int[Array, "bags n"]:
    def step(table: Array, regret: Array) -> tuple[Array, Array]:
        return (regret[:, None] + log_space.without_each_slot(table, len(regret))).max(0), table

    slots = Slots.of(problem, max_labels)
    factored = factor(problem, slots)
    # Measured from each instance's favourite, all but k terms of the best path are exactly 0.
    regret = factored.log_q - factored.log_q.max(0, keepdims=True)
    end = log_space.certain(jnp.zeros_like(slots.used), regret)
    start, after = lax.scan(step, end, regret.swapaxes(0, 1), reverse=True)
    score = jnp.take_along_axis(start, (1 << slots.used[None]) - 1, 0)[0]
    return _walk(problem, slots, factored, score, after, lambda _, scores: scores.argmax(0))


def sample(key: Array, problem: Problem, max_labels: int) -> Int[Array, "bags n"]:
    def draw(position: Array, scores: Array) -> Array:
        # The default mode cannot draw the small chances that add up along a long bag.
        return jax.random.categorical(jax.random.fold_in(key, position), scores, 0, mode="high")

    slots = Slots.of(problem, max_labels)
    factored = factor(problem, slots)
    return _walk(problem, slots, factored, *log_space.after_each(factored.log_q, slots.used), draw)
