"""Contexts: classes come in groups, and each tends to recur within a bag.

A bag is in one of M contexts. Context m has a set of classes S_m and a weight w_m, and its
instances take only those classes or novel. With p_i the softmax of instance i's logits,

    p(y_1..y_n) = W(classes shown by y) prod_i p_i(y_i) / Z
    W(T) = sum of w_m over the contexts with T inside S_m
    Z    = sum_m w_m prod_i s_im,    s_im = p_i0 + sum_{c in S_m} p_ic

So a label set's likelihood is the paper's, times W / Z. The logits here are flat, so that padding
costs nothing. They always have a column 0, which every context allows; without a novel class it
holds -inf.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float

from mimljax.likelihood import logmath
from mimljax.likelihood.branching import any_across_vmap, quick_only
from mimljax.likelihood.members import Members

Logits = Float[Array, "rows columns"]


class Contexts(NamedTuple):
    r"""The groups of classes that a bag may draw on. One group with every class changes nothing.

    Context :math:`m` has the classes :math:`S_m` and the weight :math:`w_m`, and its instances take
    only those classes or the novel class 0. With :math:`p_i` the softmax of instance :math:`i`'s
    logits, the likelihood of a label set :math:`L` is multiplied by :math:`W(L) / Z`, where

    .. math::
        W(L) = \sum_{m \,:\, L \subseteq S_m} w_m, \qquad
        Z = \sum_m w_m \prod_i \Big( p_{i0} + \sum_{c \in S_m} p_{ic} \Big).

    Examples:
        The first two classes are heard at dawn and the third at night, so no bag has all three.

        >>> import jax.numpy as jnp
        >>> import mimljax
        >>> dawn, night = [True, True, False], [False, False, True]
        >>> contexts = mimljax.Contexts(jnp.array([dawn, night]), jnp.log(jnp.array([0.9, 0.1])))
        >>> print(mimljax.log_likelihood(jnp.zeros((3, 4)), jnp.ones(3, bool), contexts=contexts))
        -inf
    """

    sets: Any
    """Boolean `[M, C]`: the classes of each context."""
    log_weights: ArrayLike
    """`[M]`, or `[..., M]` for each bag. They need not be normalised, and may be -inf."""

    def flattened(self) -> "Contexts":
        """The same contexts, with the weights' leading axes made into one.

        Returns:
            Contexts with weights `[bags, M]`, the largest of each row 0 so that an offset costs no
            digits.
        """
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
    strays = jnp.dot(labels.astype(jnp.float32), (~sets).T.astype(jnp.float32), precision="highest")
    by_set = jnp.expand_dims(log_weights, range(1, labels.ndim - 1))
    return logmath.logsumexp(jnp.where(strays == 0, by_set, -jnp.inf), -1)


def _columns(sets: Array) -> Bool[Array, "contexts columns"]:
    return jnp.pad(sets, ((0, 0), (1, 0)), constant_values=True)


def _weighed(log_s: Array, members: Members, log_weights: Any) -> tuple[Array, Array]:
    terms = members.sums(log_s) + log_weights
    return logmath.logsumexp(terms, -1), logmath.softmax(terms, -1)


def _by_products(logits: Logits, members: Members, contexts: Contexts) -> Mixture:
    """Two matrix products. It is right only if no s_im underflows."""
    p, inside = logmath.softmax(logits, -1), _columns(contexts.sets).astype(logits.dtype)
    s = jnp.dot(p, inside.T, precision="highest")
    log_s = jnp.log(s)
    if max(rows.shape[1] for rows in members.rows) > logmath.LONGEST_PLAIN_SUM:
        outside = jnp.dot(p, 1 - inside.T, precision="highest")
        log_s = jnp.where(s > 0.5, jnp.log1p(-outside), log_s)
    log_z, context_probabilities = _weighed(log_s, members, contexts.log_weights)
    ratios = members.spread(context_probabilities, len(s)) / jnp.where(s == 0, 1, s)
    return Mixture(log_z, context_probabilities, p * jnp.dot(ratios, inside, precision="highest"))


def _within(logits: Array, columns: Bool[Array, " columns"]) -> Array:
    return jnp.where(jnp.broadcast_to(columns, logits.shape), logits, -jnp.inf)


def mean_over_contexts(
    answer: Callable[[Array], Array], logits: Array, sets: Array, context_probabilities: Array
) -> Array:
    """The mean of `answer(logits)`, where each context takes the other classes' logits away.

    `logits`, `context_probabilities` and the answer share their first axis. The answer has two.
    """

    @jax.checkpoint
    def add(total: Array, context: tuple[Array, Array]) -> tuple[Array, None]:
        columns, probability = context
        counts = jnp.expand_dims(probability != 0, range(1, logits.ndim))
        return total + probability[:, None] * answer(
            jnp.where(counts, _within(logits, columns), 0)
        ), None

    start = jnp.zeros_like(logits, shape=(len(logits), logits.shape[-1]))
    return lax.scan(add, start, (_columns(sets), context_probabilities.T))[0]


def _in_log_space(logits: Logits, members: Members, contexts: Contexts) -> Mixture:
    """One context at a time. It is right for any logits, and about C times as slow."""
    shifted, (sets, log_weights) = logits - logmath.finite_peak(logits, -1), contexts

    @jax.checkpoint
    def log_s(columns: Array) -> Array:
        parts = jnp.stack([_within(shifted, columns), _within(shifted, ~columns)])
        return logmath.log_fraction(*logmath.logsumexp(parts, -1))

    log_z, context_probabilities = _weighed(lax.map(log_s, _columns(sets)).T, members, log_weights)
    softmax = functools.partial(logmath.softmax, axis=-1)
    mean = mean_over_contexts(
        softmax, logits, sets, members.spread(context_probabilities, len(logits))
    )
    return Mixture(log_z, context_probabilities, mean)


@jax.jit
def _solve(logits: Logits, members: Members, contexts: Contexts) -> Mixture:
    limits = jnp.finfo(logits.dtype)
    floor = math.log(float(limits.tiny) / float(limits.eps) * logits.shape[-1] ** 2)
    is_low = logits - logmath.finite_peak(logits, -1) < floor
    may_underflow = is_low[..., :1] & is_low & (logits > -jnp.inf)
    if quick_only.value:
        log_z, *parts = _by_products(logits, members, contexts)  # Underflow can only lower Z.
        return Mixture(log_z, *(jnp.where(may_underflow.any(), jnp.nan, part) for part in parts))
    return lax.cond(
        any_across_vmap(may_underflow), _in_log_space, _by_products, logits, members, contexts
    )


@jax.custom_jvp
def mixture(logits: Logits, members: Members, contexts: Contexts) -> Mixture:
    """The weights must be `[bags, M]`."""
    return _solve(logits, members, contexts)


@mixture.defjvp
def _mixture_jvp(primals: Any, tangents: Any) -> tuple[Mixture, Mixture]:
    return mixture(*primals), jax.jvp(_in_log_space, primals, tangents)[1]


@jax.custom_jvp
def log_normaliser(logits: Logits, members: Members, contexts: Contexts) -> Float[Array, " bags"]:
    """log Z. Its gradient is known in closed form, so neither branch is differentiated for it."""
    return _solve(logits, members, contexts).log_normaliser


@log_normaliser.defjvp
def _log_normaliser_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (logits, members, _), (by_logits, _, by_contexts) = primals, tangents
    log_z, context_probabilities, probabilities = mixture(*primals)
    gradient = probabilities - logmath.softmax(logits, -1)
    by_rows = jnp.where(log_z == -jnp.inf, 0, members.changes(gradient, by_logits))
    return log_z, by_rows + (context_probabilities * by_contexts.log_weights).sum(1)


def normalised(log_joint: Array, logits: Logits, members: Members, contexts: Contexts) -> Array:
    """`log_joint - log Z`. An impossible bag stays at -inf, with no gradient."""
    value = log_joint - log_normaliser(logits, members, contexts)
    return jnp.where(log_joint == -jnp.inf, -jnp.inf, value)
