"""Whole assignments of labels to instances: the best one, or an exact draw."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from mimljax.likelihood import log_space
from mimljax.likelihood.inputs import Problem
from mimljax.likelihood.slots import Slots, to_slots, total

PADDING = -1
UNSOLVED = -2


def _walk(
    problem: Problem,
    slots: Slots,
    log_cover: Float[Array, " bags"],
    after: Float[Array, "n subsets bags"],
    choose: Callable[[Array, Array], Array],
) -> Int[Array, "bags n"]:
    """Label each instance in turn, weighing each slot by how well the rest can finish."""
    bits = (1 << jnp.arange(len(slots.log_q), dtype=jnp.int32)[:, None]) >> 1

    def step(needed: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        position, log_q, table = inputs
        left = needed & ~bits
        slot = choose(position, log_q + jnp.take_along_axis(table, left, 0))[None]
        return jnp.take_along_axis(left, slot, 0)[0], jnp.take_along_axis(slots.columns, slot, 0)[0]

    inputs = jnp.arange(len(after)), slots.log_q.swapaxes(0, 1), after
    columns = lax.scan(step, slots.needed, inputs)[1].T
    solved = jnp.isfinite(total(slots, log_cover))
    return jnp.where(problem.mask, jnp.where(solved[:, None], columns, UNSOLVED), PADDING)


def best(problem: Problem, max_labels: int) -> Int[Array, "bags n"]:
    def step(table: Array, regret: Array) -> tuple[Array, Array]:
        return (regret[:, None] + log_space.without_each_slot(table, len(regret))).max(0), table

    slots = to_slots(problem, max_labels)
    # Measured from each instance's favourite, all but k terms of the best path are exactly 0.
    regret = slots.log_q - slots.log_q.max(0)
    end = log_space.certain(jnp.zeros_like(slots.needed), regret)
    start, after = lax.scan(step, end, regret.swapaxes(0, 1), reverse=True)
    score = jnp.take_along_axis(start, slots.needed[None], 0)[0]
    return _walk(problem, slots, score, after, lambda _, scores: scores.argmax(0))


def sample(key: Array, problem: Problem, max_labels: int) -> Int[Array, "bags n"]:
    def draw(position: Array, scores: Array) -> Array:
        # The default mode cannot draw the small chances that add up along a long bag.
        return jax.random.categorical(jax.random.fold_in(key, position), scores, 0, mode="high")

    slots = to_slots(problem, max_labels)
    return _walk(problem, slots, *log_space.backward(slots.log_q, slots.needed), draw)
