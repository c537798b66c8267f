"""Loopy belief propagation: an approximate cover in O(nk) a sweep, for any number of labels.

Each label c is a factor, "some instance takes c". It multiplies instance i's chance of taking c by

    urge_ic = 1 / p(another instance takes c),

where each other instance takes c with the chance that it has without c's own urge. The beliefs
at the fixed point approximate the posterior, and are the gradient of the Bethe free energy,
which approximates the log cover.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from mimljax.likelihood import logmath
from mimljax.likelihood.inputs import Problem
from mimljax.likelihood.slots import Cover, Inference, Slots, factor, inference

MOST_SWEEPS = 300
_DAMPING = 0.4
# A sweep that moves no belief by this many roundings has converged: 1e-5 in float32.
_STILL = 100
# Stands in for infinite log odds, as when just one instance can take a label.
_HUGE = 1e9
_LEAST_COVERAGE = 0.9

Messages = Float[Array, "k n bags"]


class _Graph(NamedTuple):
    log_q: Float[Array, "slots n bags"]
    is_used: Bool[Array, "k 1 bags"]

    def scores(self, log_urge: Messages) -> Array:
        return self.log_q + jnp.pad(log_urge, ((1, 0), (0, 0), (0, 0)))

    def beliefs(self, log_urge: Messages) -> Array:
        return logmath.softmax(self.scores(log_urge), 0)

    def log_odds(self, log_urge: Messages) -> Messages:
        """Of each instance taking each label, without that label's urge."""
        others = logmath.logsumexp_of_others(self.scores(log_urge), 0)[1:]
        odds = self.log_q[1:] - jnp.maximum(others, -_HUGE)
        return jnp.maximum(odds, -8 * _HUGE)

    def sweep(self, log_urge: Messages) -> Messages:
        log_rates = logmath.log_softplus(self.log_odds(log_urge))
        another = logmath.log_any(jnp.maximum(logmath.logsumexp_of_others(log_rates, 1), -_HUGE))
        return jnp.where(self.is_used, _DAMPING * log_urge - (1 - _DAMPING) * another, 0)

    def bethe(self, log_urge: Messages) -> Float[Array, " bags"]:
        """Written in beliefs, so that a huge urge never has to cancel against itself."""
        log_beliefs = logmath.log_softmax(self.scores(log_urge), 0)
        log_odds = self.log_odds(log_urge)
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
    return _Graph(log_q, jnp.arange(len(log_q) - 1)[:, None, None] < count[None, None])


def _cover(log_q: Float[Array, "slots n bags"], count: Int[Array, " bags"]) -> Cover:
    graph, tolerance = _graph(log_q, count), _STILL * jnp.finfo(jnp.float32).eps

    def sweep(state: tuple[int, Messages, Array, Array]) -> tuple[int, Messages, Array, Array]:
        done, log_urge, beliefs, moving = state
        # A bag that has settled stays put, so that its batch has no effect on it.
        log_urge = jnp.where(moving[None, None], graph.sweep(log_urge), log_urge)
        new = graph.beliefs(log_urge)
        shortfall = jnp.where(graph.is_used[:, 0], 1 - new[1:].sum(1), 0).max(0)
        unsettled = (jnp.abs(new - beliefs).max((0, 1)) > tolerance) | (shortfall > 1e-3)
        return done + 1, log_urge, new, moving & unsettled

    start = 0, jnp.zeros_like(log_q[1:]), jnp.exp(log_q), jnp.ones_like(count, bool)
    _, log_urge, beliefs, moving = lax.while_loop(
        lambda state: (state[0] < MOST_SWEEPS) & state[3].any(), sweep, start
    )

    def lacks_a_label(amounts: Array) -> Array:
        return (graph.is_used[:, 0] & (amounts[1:].sum(1) < _LEAST_COVERAGE)).any(0)

    log_cover = jnp.where(lacks_a_label(beliefs), jnp.nan, graph.bethe(log_urge))
    impossible = lacks_a_label((log_q > -jnp.inf).astype(log_q.dtype))
    return Cover(jnp.where(impossible, -jnp.inf, log_cover), beliefs, ~moving | impossible)


def infer(problem: Problem, max_labels: int) -> tuple[Inference, Bool[Array, " bags"]]:
    """The approximate answer for every bag, and which of them converged."""
    slots = Slots.of(problem, max_labels)
    factored = factor(problem, slots)
    cover = _cover(factored.log_q, slots.used)
    value = factored.log_likelihood(cover.log_cover)
    converged = (cover.certified & ~jnp.isnan(value)) | (value == -jnp.inf)
    return inference(problem, slots, value, cover.posterior), converged


def differentiable_beliefs(
    log_q: Float[Array, "slots n bags"], count: Int[Array, " bags"]
) -> Float[Array, "slots n bags"]:
    """Reverse mode cannot pass a loop that stops when it likes, so this makes every sweep."""
    graph = _graph(log_q, count)
    sweep = jax.checkpoint(lambda log_urge: graph.sweep(log_urge))
    start = jnp.zeros_like(log_q[1:])
    return graph.beliefs(lax.fori_loop(0, MOST_SWEEPS, lambda _, at: sweep(at), start))
