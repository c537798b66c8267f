"""Scales for labels and instances under which the recursion cannot underflow, for any logits.

Each label must be taken *first* by an instance of its own, so the likeliest way to cover a bag is
an assignment problem. Its dual variables, v_c for the labels and u_i >= 0 for the instances, have

    log q_ic <= u_i + v_c, with equality on the best assignment.

Dividing the first taking of c by e^v_c, and all that instance i does by e^u_i, therefore gives the
best assignment the weight 1. Each label's weights are then scaled down to sum to at most 1, which
keeps every entry of the recursion's tables at or below 1.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from mimljax.likelihood import logmath
from mimljax.likelihood.exact import subsets
from mimljax.likelihood.exact.forward_backward import scan_rows

ByLabel = Float[Array, "k n bags"]

# Scaling an instance rounds once. Those within this of the bound are left alone, or a long bag of
# equal instances would add the roundings up.
_SLACK = 0.125


class Scaled(NamedTuple):
    first: ByLabel
    """q_ic over both scales: the weight of instance i being the first to take label c."""
    log_instance: Float[Array, "n bags"]
    log_label: Float[Array, "k bags"]
    possible: Bool[Array, " bags"]
    """Whether any assignment takes every label."""


def _candidates(scores: ByLabel) -> Float[Array, "k candidates bags"]:
    """Each label's best k instances. The best assignment needs no others."""
    k, _, bags = scores.shape
    chosen = lax.top_k(scores.swapaxes(1, 2), k)[1].swapaxes(1, 2).reshape(k * k, bags)
    order = jnp.arange(k * k, dtype=jnp.int32)
    is_earlier = (order[None] < order[:, None])[..., None]
    repeated = ((chosen[None] == chosen[:, None]) & is_earlier).any(1)
    return jnp.where(repeated[None], -jnp.inf, jnp.take_along_axis(scores, chosen[None], 1))


def _best_assignments(scores: ByLabel, used: Int[Array, " bags"]) -> subsets.Table:
    """For each subset of the labels, its best total of `scores`, which must be at most 0."""
    k, n, _ = scores.shape
    numbers = subsets.numbers(k)

    def step(table: Array, row: Array, _: None) -> tuple[Array, None]:
        best = table
        for c in range(k):
            best = jnp.maximum(best, row[c : c + 1] + subsets.take(table, numbers & ~(1 << c)))
        return best, None

    needs_none = numbers[:, None] & ((1 << used) - 1)[None] == 0
    start = jnp.where(needs_none, 0, -jnp.inf).astype(scores.dtype)
    rows = _candidates(scores) if n > max(8 * k * k, 128) else scores
    return scan_rows(step, start, rows)[0]


def scale(log_q: ByLabel, used: Int[Array, " bags"]) -> Scaled:
    """Only `first` has a derivative: the scales are constants, which cancel from the result."""
    k, fixed = len(log_q), lax.stop_gradient(log_q)
    peak = logmath.finite_peak(log_q, 1)[:, 0]
    table = _best_assignments(fixed - peak[:, None], used)
    best, possible = table[-1:], table[-1] != -jnp.inf
    # A label's dual variable is what it costs the best assignment to include it.
    cost = best - subsets.take(table, 2**k - 1 - (1 << subsets.numbers(k)[:k]))
    dual = peak + jnp.where(possible[None], cost, 0)

    rounding = jnp.where(possible[None], -4 * k * jnp.finfo(best.dtype).eps * best, 0)
    above = log_q - dual[:, None]
    highest = lax.stop_gradient(above).max(0)
    log_instance = jnp.where(highest > _SLACK + rounding, highest, 0)
    log_first = above - log_instance[None]
    # With logits in the millions, rounding alone could hide a tie behind a factor of e^-100.
    is_tie = (rounding > 1)[None] & (log_first > -rounding[None])
    first = jnp.exp(log_first - lax.stop_gradient(jnp.where(is_tie, log_first, 0)))

    total = lax.stop_gradient(first).sum(1)
    log_total = jnp.minimum(jnp.log(jnp.where(total == 0, 1, total)), -dual)
    return Scaled(first * jnp.exp(-log_total)[:, None], log_instance, dual + log_total, possible)
