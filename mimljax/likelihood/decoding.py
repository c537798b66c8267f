"""Whole assignments of labels to instances: the best one, or an exact draw."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

from mimljax.likelihood.exact import scaled_recursion, subsets
from mimljax.likelihood.rules import Method
from mimljax.likelihood.slots import Problem, Slots, slot_columns

PADDING = -1
UNSOLVED = -2


def _bits(slots: Slots) -> Int[Array, "slots 1"]:
    """Each slot's bit in a subset. No subset holds the novel slot."""
    return (1 << jnp.arange(len(slots.log_q), dtype=jnp.int32)[:, None]) >> 1


def _walk(
    problem: Problem,
    slots: Slots,
    log_cover: Array,
    rows: Any,
    after: Array,
    choose: Callable[[Any, Array, Array], Array],
) -> Int[Array, "n bags"]:
    """Label each instance in turn, by `choose(row, is_needed, rest)`.

    Both arrays have a row for each slot: whether its label is still to be taken, and the entry
    of `after` for what the later instances would then be left with.
    """
    of_slot = slot_columns(problem.labels, problem.novel, len(slots.log_q) - 1)[0]

    def step(needed: Array, inputs: tuple[Any, Array]) -> tuple[Array, Array]:
        left = needed[None] & ~_bits(slots)
        rest = jnp.take_along_axis(inputs[1], left, 0)
        slot = choose(inputs[0], left != needed[None], rest)[None]
        return jnp.take_along_axis(left, slot, 0)[0], jnp.take_along_axis(of_slot, slot, 0)[0]

    columns = lax.scan(step, (1 << slots.used) - 1, (rows, after))[1]
    solved = jnp.isfinite(slots.log_likelihood(log_cover))
    return jnp.where(problem.mask, jnp.where(solved[None], columns, UNSOLVED), PADDING)


def best(problem: Problem, method: Method) -> Int[Array, "n bags"]:
    slots = lax.stop_gradient(problem).slots(method.max_labels)
    numbers = jnp.asarray(subsets.numbers(len(slots.log_q) - 1))

    def step(table: Array, regret: Array) -> tuple[Array, Array]:
        return (regret[:, None] + table[numbers[None] & ~_bits(slots)]).max(0), table

    # Subtracting each instance's maximum makes all but k terms of the best path exactly 0.
    rows = (slots.log_q - slots.log_q.max(0, keepdims=True)).swapaxes(0, 1)
    end = jnp.where(numbers[:, None] == 0, jnp.zeros_like(rows[0, :1]), -jnp.inf)
    start, after = lax.scan(step, end, rows, reverse=True)
    score = jnp.take_along_axis(start, (1 << slots.used[None]) - 1, 0)[0]
    return _walk(problem, slots, score, rows, after, lambda row, _, rest: (row + rest).argmax(0))


def sample(problem: Problem, method: Method, key: Array) -> Int[Array, "n bags"]:
    def draw(inputs: tuple[Array, Array], is_needed: Array, rest: Array) -> Array:
        position, row = inputs
        weights = jnp.where(is_needed, row[-len(rest) :], row[1 : 1 + len(rest)]) * rest
        scores = jnp.log(jnp.maximum(weights, 0))
        # The default mode cannot draw the small probabilities that add up along a long bag.
        return jax.random.categorical(jax.random.fold_in(key, position), scores, 0, mode="high")

    slots = lax.stop_gradient(problem).slots(method.max_labels)
    log_cover, rows, after = scaled_recursion.after_each(slots.log_q, slots.used)
    return _walk(problem, slots, log_cover, (jnp.arange(len(rows)), rows), after, draw)
