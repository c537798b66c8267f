"""Sums that keep their digits, and whose derivatives stay finite where a term is log 0."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
# A softmax rounds once for each instance. Beyond this many, the log of a sum near 1 needs log1p.
LONGEST_PLAIN_SUM = 256
LONGEST_UNROLLED = 32
# Below this, two terms of a series in e^x are exact in float64.
_SERIES_BELOW = -18.0


def finite_peak(x: Array, axis: int) -> Array:
    # XLA gives a plain maximum to YNNPACK, which is slow on a short leading axis.
    larger = (lambda a, b: lax.select((a > b) | (a != a), a, b)) if axis == 0 else lax.max
    peak = lax.reduce(lax.stop_gradient(x), x.dtype.type(-jnp.inf), larger, [axis % x.ndim])
    return jnp.expand_dims(jnp.where(peak == -jnp.inf, 0, peak), axis)


def safe_log(x: Array) -> Array:
    """log x, with derivative 0 in place of NaN at x = 0."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1, x)))


def logsumexp(x: Array, axis: int) -> Array:
    peak = finite_peak(x, axis)
    return safe_log(jnp.exp(x - peak).sum(axis)) + peak.squeeze(axis)


def log_softmax(x: Array, axis: int) -> Array:
    """Log of the softmax; all -inf where every input is -inf."""
    shifted = x - finite_peak(x, axis)
    total = jnp.exp(shifted).sum(axis, keepdims=True)
    return shifted - jnp.log(jnp.where(total == 0, 1, total))


def softmax(x: Array, axis: int) -> Array:
    """The softmax; all 0 where every input is -inf."""
    weights = jnp.exp(x - finite_peak(x, axis))
    total = weights.sum(axis, keepdims=True)
    return weights / jnp.where(total == 0, 1, total)


def logsumexp_of_others(x: Array, axis: int) -> Array:
    """For each entry, the log of the summed weight of all the others along the axis."""
    positions = lax.broadcasted_iota(jnp.int32, x.shape, axis % x.ndim)
    is_peak = positions == jnp.argmax(x, axis, keepdims=True).astype(jnp.int32)
    everything = jnp.expand_dims(logsumexp(x, axis), axis)
    # Subtraction is safe for every entry but the largest, whose rest may be tiny.
    minor = everything + jnp.log1p(-jnp.where(is_peak, 0, softmax(x, axis)))
    major = jnp.expand_dims(logsumexp(jnp.where(is_peak, -jnp.inf, x), axis), axis)
    return jnp.where(is_peak, major, minor)


def log_fraction(log_part: Array, log_rest: Array) -> Array:
    """log(part / (part + rest)), which keeps its digits when the rest is tiny."""
    no_part, no_rest = log_part == -jnp.inf, log_rest == -jnp.inf
    gap = jnp.where(no_part | no_rest, 0, log_rest - log_part)
    return jnp.where(no_part, -jnp.inf, jnp.where(no_rest, 0, -jax.nn.softplus(gap)))


def leading_sum(x: Array) -> Array:
    """The sum over axis 0. Written out, a short one fuses with its neighbours."""
    return functools.reduce(lax.add, jnp.unstack(x)) if len(x) <= LONGEST_UNROLLED else x.sum(0)


def log_softplus(x: Array) -> Array:
    """log(log(1 + e^x)), also where the inner log underflows."""
    tiny = x < _SERIES_BELOW
    low, high = jnp.where(tiny, x, _SERIES_BELOW), jnp.where(tiny, 0, x)
    return jnp.where(tiny, low - jnp.exp(low) / 2, jnp.log(jax.nn.softplus(high)))


def log_any(log_rate: Array) -> Array:
    """log(1 - exp(-rate)): the probability of at least one event, for any rate."""
    tiny = log_rate < _SERIES_BELOW
    low = jnp.where(tiny, log_rate, _SERIES_BELOW)
    rate = jnp.exp(jnp.clip(jnp.where(tiny, 0, log_rate), max=10))
    small, large = jnp.where(rate < 0.7, rate, 0.7), jnp.where(rate < 0.7, 0.7, rate)
    direct = jnp.where(rate < 0.7, jnp.log(-jnp.expm1(-small)), jnp.log1p(-jnp.exp(-large)))
    return jnp.where(tiny, low - jnp.exp(low) / 2, direct)
