"""A line search over a short list of step sizes, which tries as few of them as it can."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax


class _Search(NamedTuple):
    values: Array
    tried: Array
    best: Array
    waiting: Array
    """The best candidate's neighbours that have not been tried."""


def hill_climb(value_of: Callable[[Array], Array], count: int, start: Array) -> tuple[Array, Array]:
    """From `start`, move among `count` candidates until neither neighbour is better.

    Returns that candidate and its value: the maximum, if the values rise and then fall. Ties go
    to the earlier candidate, and NaN counts as -inf.
    """
    candidates = jnp.arange(count, dtype=jnp.int32)

    def try_one(search: _Search) -> _Search:
        candidate = lax.argmax(search.waiting, 0, jnp.int32)
        value = value_of(candidate).astype(jnp.float32)
        is_new = candidates == candidate
        values = jnp.where(is_new & ~jnp.isnan(value), value, search.values)
        tried = search.tried | is_new
        best = lax.argmax(tried & (values == values.max()), 0, jnp.int32)
        return _Search(values, tried, best, (jnp.abs(candidates - best) == 1) & ~tried)

    nothing = jnp.full(count, -jnp.inf, jnp.float32), jnp.zeros(count, bool)
    first = _Search(*nothing, start, candidates == start)
    end = lax.while_loop(lambda search: search.waiting.any(), try_one, first)
    return end.best, end.values.max()
