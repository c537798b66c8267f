"""Loopy belief propagation: an approximate cover in O(nk) a sweep, for any number of labels.

Each label c is a factor, "some instance takes c". Its message multiplies instance i's probability
of taking c by

    message_ic = 1 / p(another instance takes c),

where each other instance takes c with the probability that it has without c's own message. The
beliefs at the fixed point approximate the posterior, and are the gradient of the Bethe free energy,
which approximates the log cover.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from mimljax.likelihood import logmath
from mimljax.likelihood.slots import BySlot, Cover

MOST_SWEEPS = 300
_DAMPING = 0.4
# A sweep that moves no belief by this many roundings has converged: 1e-5 in float32.
_STILL = 100
# Stands in for infinite log odds, as when just one instance can take a label.
_HUGE = 1e9
_LEAST_COVERAGE = 0.9

Messages = Float[Array, "k n bags"]
_Sweeping = tuple[Array, Messages, Array, Array]


class _Graph(NamedTuple):
    log_q: Float[Array, "slots n bags"]
    is_used: Bool[Array, "k 1 bags"]

    def scores(self, log_messages: Messages) -> Array:
        return self.log_q + jnp.pad(log_messages, ((1, 0), (0, 0), (0, 0)))

    def beliefs(self, log_messages: Messages) -> Array:
        return logmath.softmax(self.scores(log_messages), 0)

    def log_odds(self, log_messages: Messages) -> Messages:
        """The log odds of each instance taking each label, without that label's message."""
        others = logmath.logsumexp_of_others(self.scores(log_messages), 0)[1:]
        odds = self.log_q[1:] - jnp.maximum(others, -_HUGE)
        return jnp.maximum(odds, -8 * _HUGE)

    def sweep(self, log_messages: Messages) -> Messages:
        log_rates = logmath.log_softplus(self.log_odds(log_messages))
        another = logmath.log_any(jnp.maximum(logmath.logsumexp_of_others(log_rates, 1), -_HUGE))
        return jnp.where(self.is_used, _DAMPING * log_messages - (1 - _DAMPING) * another, 0)

    def bethe(self, log_messages: Messages) -> Float[Array, " bags"]:
        """The Bethe estimate, written in beliefs so that no huge message cancels against itself."""
        log_beliefs = logmath.log_softmax(self.scores(log_messages), 0)
        log_odds = self.log_odds(log_messages)
        log_declines = logmath.logsumexp_of_others(log_beliefs, 0)[1:]
        factors = (
            logmath.log_any(logmath.logsumexp(logmath.log_softplus(log_odds), 1))
            + _divergence(log_beliefs[1:], jax.nn.log_sigmoid(log_odds)).sum(1)
            + _divergence(log_declines, jax.nn.log_sigmoid(-log_odds)).sum(1)
        )
        instances = _divergence(log_beliefs, self.log_q).sum((0, 1))
        return jnp.where(self.is_used[:, 0], factors, 0).sum(0) - instances


def _divergence(log_p: Array, log_reference: Array) -> Array:
    p = jnp.exp(log_p)
    return jnp.where(p > 0, p * (log_p - log_reference), 0)


def _graph(log_q: Array, count: Array) -> _Graph:
    slots = jnp.arange(len(log_q) - 1, dtype=count.dtype)
    return _Graph(log_q, slots[:, None, None] < count[None, None])


def cover(log_q: BySlot, count: Int[Array, " bags"]) -> tuple[Cover, Bool[Array, " bags"]]:
    """The approximate answer for every bag, and which of them converged."""
    graph, tolerance = _graph(log_q, count), _STILL * jnp.finfo(jnp.float32).eps

    def sweep(state: _Sweeping) -> _Sweeping:
        done, log_messages, beliefs, moving = state
        # A bag that has settled stays put, so that its batch has no effect on it.
        log_messages = jnp.where(moving[None, None], graph.sweep(log_messages), log_messages)
        new = graph.beliefs(log_messages)
        shortfall = jnp.where(graph.is_used[:, 0], 1 - new[1:].sum(1), 0).max(0)
        unsettled = (jnp.abs(new - beliefs).max((0, 1)) > tolerance) | (shortfall > 1e-3)
        return done + 1, log_messages, new, moving & unsettled

    start = jnp.int32(0), jnp.zeros_like(log_q[1:]), jnp.exp(log_q), jnp.ones_like(count, bool)
    _, log_messages, beliefs, moving = lax.while_loop(
        lambda state: (state[0] < MOST_SWEEPS) & state[3].any(), sweep, start
    )

    def lacks_a_label(amounts: Array) -> Array:
        return (graph.is_used[:, 0] & (amounts[1:].sum(1) < _LEAST_COVERAGE)).any(0)

    log_cover = jnp.where(lacks_a_label(beliefs), jnp.nan, graph.bethe(log_messages))
    impossible = lacks_a_label((log_q > -jnp.inf).astype(log_q.dtype))
    converged = (~moving & ~jnp.isnan(log_cover)) | impossible
    return Cover(jnp.where(impossible, -jnp.inf, log_cover), beliefs), converged


def differentiable_beliefs(log_q: BySlot, count: Int[Array, " bags"]) -> BySlot:
    """The beliefs after a fixed number of sweeps, since reverse mode cannot pass a `while_loop`."""
    graph = _graph(log_q, count)
    sweep = jax.checkpoint(lambda log_messages: graph.sweep(log_messages))
    start = jnp.zeros_like(log_q[1:])
    return graph.beliefs(lax.fori_loop(0, MOST_SWEEPS, lambda _, at: sweep(at), start))
