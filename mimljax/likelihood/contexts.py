"""Contexts: classes come in groups, and each tends to recur within a bag.

A bag is in one of M contexts. Context m has a set of classes S_m and a weight w_m, and its
instances take only those classes or novel. With p_i the softmax of instance i's logits,

    p(y_1..y_n) = W(classes shown by y) prod_i p_i(y_i) / Z
    W(T) = sum of w_m over the contexts with T inside S_m
    Z    = sum_m w_m prod_i s_im,    s_im = p_i0 + sum_{c in S_m} p_ic

So a label set's likelihood is the paper's, times W / Z. The logits here always have a column 0,
which every context allows; without a novel class it holds -inf.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.typing import ArrayLike
from jaxtyping import Bool, Float

from mimljax.likelihood import logmath

Logits = Float[Array, "bags n columns"]
Mask = Bool[Array, "bags n"]


class Contexts(NamedTuple):
    """The groups of classes that a bag may draw on. One group with every class changes nothing.

    >>> dawn, night = [True, True, False], [False, False, True]
    >>> contexts = Contexts(jnp.array([dawn, night]), jnp.log(jnp.array([0.9, 0.1])))
    """

    sets: Any
    """Boolean `[M, C]`: the classes of each context."""
    log_weights: ArrayLike
    """`[M]`, or `[..., M]` for each bag. They need not be normalised, and may be -inf."""

    def flattened(self) -> "Contexts":
        """With weights `[bags, M]`, the largest of each row 0 so that an offset costs no digits."""
        weights = jnp.reshape(self.log_weights, (-1, len(self.sets)))
        return Contexts(self.sets, weights - logmath.finite_peak(weights, -1))


class Mixture(NamedTuple):
    """What the logits say of a bag without its labels. Where Z is 0, the probabilities are 0."""

    log_normaliser: Float[Array, " bags"]
    context_probabilities: Float[Array, "bags contexts"]
    instance_probabilities: Logits


def log_weight_of(labels: Bool[Array, "bags ... classes"], contexts: Contexts) -> Array:
    """log W of each label set."""
    sets, log_weights = contexts.sets, jnp.asarray(contexts.log_weights)
    strays = jnp.einsum("...c,mc->...m", labels.astype(jnp.float32), (~sets).astype(jnp.float32))
    own = jnp.expand_dims(log_weights, range(1, labels.ndim - 1))
    return logmath.logsumexp(jnp.where(strays == 0, own, -jnp.inf), -1)


def _columns(sets: Array) -> Bool[Array, "contexts columns"]:
    return jnp.pad(sets, ((0, 0), (1, 0)), constant_values=True)


def _weighed(log_products: Array, log_weights: Any) -> tuple[Array, Array]:
    terms = log_products + log_weights
    return logmath.logsumexp(terms, -1), logmath.softmax(terms, -1)


def _by_products(logits: Logits, mask: Mask, contexts: Contexts) -> Mixture:
    """Two matrix products. It is right only if no s_im underflows."""
    p, inside = logmath.softmax(logits, -1), _columns(contexts.sets).astype(logits.dtype)
    s = jnp.einsum("bnc,mc->bnm", p, inside, precision="highest")
    log_s = jnp.log(s)
    if logits.shape[1] > logmath.LONGEST_PLAIN_SUM:
        outside = jnp.einsum("bnc,mc->bnm", p, 1 - inside, precision="highest")
        log_s = jnp.where(s > 0.5, jnp.log1p(-outside), log_s)
    log_z, chances = _weighed(jnp.where(mask[..., None], log_s, 0).sum(1), contexts.log_weights)
    shares = chances[:, None] / jnp.where(s == 0, 1, s)
    boost = jnp.einsum("bnm,mc->bnc", shares, inside, precision="highest")
    return Mixture(log_z, chances, jnp.where(mask[..., None], p * boost, 0))


def _within(logits: Logits, columns: Bool[Array, " columns"]) -> Logits:
    return jnp.where(columns[None, None], logits, -jnp.inf)


def _log_products(logits: Logits, mask: Mask, sets: Array) -> Float[Array, "bags contexts"]:
    @jax.checkpoint
    def of(columns: Array) -> Array:
        parts = (logmath.logsumexp(_within(shifted, own), -1) for own in (columns, ~columns))
        return jnp.where(mask, logmath.log_share(*parts), 0).sum(1)

    shifted = logits - logmath.finite_peak(logits, -1)
    return lax.map(of, _columns(sets)).T


def mean_over_contexts(answer: Any, logits: Logits, sets: Array, chances: Array) -> Array:
    """The mean of `answer(logits)`, where each context takes the other classes' logits away."""

    @jax.checkpoint
    def term(columns: Array, chance: Array) -> Array:
        own = jnp.where(chance[:, None, None] > 0, _within(logits, columns), 0)
        return (answer(own).T * jnp.expand_dims(chance, range(start.ndim - 1))).T

    def add(total: Array, context: tuple[Array, Array]) -> tuple[Array, None]:
        return total + term(*context), None

    start = jnp.zeros_like(answer(logits))
    return lax.scan(add, start, (_columns(sets), chances.T))[0]


def _in_log_space(logits: Logits, mask: Mask, contexts: Contexts) -> Mixture:
    """One context at a time. It is right for any logits, and about C times as slow."""
    log_z, chances = _weighed(_log_products(logits, mask, contexts.sets), contexts.log_weights)
    mean = mean_over_contexts(lambda own: logmath.softmax(own, -1), logits, contexts.sets, chances)
    return Mixture(log_z, chances, jnp.where(mask[..., None], mean, 0))


@custom_vmap
def _any(flags: Array) -> Array:
    """It looks across `vmap` too, under which a `cond` on each bag would run both branches."""
    return flags.any()


_any.def_vmap(lambda size, mapped, flags: (_any(flags), False))


@jax.jit
def _solve(logits: Logits, mask: Mask, contexts: Contexts) -> Mixture:
    limits = jnp.finfo(logits.dtype)
    floor = math.log(float(limits.tiny) / float(limits.eps) * logits.shape[-1] ** 2)
    is_low = logits - logmath.finite_peak(logits, -1) < floor
    may_underflow = is_low[..., :1] & is_low & (logits > -jnp.inf)
    return lax.cond(_any(may_underflow), _in_log_space, _by_products, logits, mask, contexts)


@jax.custom_jvp
def mixture(logits: Logits, mask: Mask, contexts: Contexts) -> Mixture:
    """Padded rows must be finite, and the weights `[bags, M]`."""
    return _solve(logits, mask, contexts)


@mixture.defjvp
def _mixture_jvp(primals: Any, tangents: Any) -> tuple[Mixture, Mixture]:
    return mixture(*primals), jax.jvp(_in_log_space, primals, tangents)[1]


@jax.custom_jvp
def log_normaliser(logits: Logits, mask: Mask, contexts: Contexts) -> Float[Array, " bags"]:
    """log Z. Its gradient is known in closed form, so neither branch is differentiated for it."""
    return _solve(logits, mask, contexts).log_normaliser


@log_normaliser.defjvp
def _log_normaliser_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (logits, mask, _), (by_logits, _, by_contexts) = primals, tangents
    log_z, chances, probabilities = mixture(*primals)
    counts = mask[..., None] & (log_z != -jnp.inf)[:, None, None]
    gradient = probabilities - jnp.where(counts, logmath.softmax(logits, -1), 0)
    return log_z, (gradient * by_logits).sum((1, 2)) + (chances * by_contexts.log_weights).sum(1)


def normalised(log_joint: Array, logits: Logits, mask: Mask, contexts: Contexts) -> Array:
    """`log_joint - log Z`. An impossible bag stays at -inf, with no gradient."""
    value = log_joint - log_normaliser(logits, mask, contexts)
    return jnp.where(log_joint == -jnp.inf, -jnp.inf, value)
