"""Bag models for one yes-or-no label. Instance j is positive with probability sigmoid(score j).

Each model gives a bag's `Odds`, with both sides in log space so that neither rounds to 0 or 1.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mimljax.likelihood import logmath, meshes
from mimljax.likelihood.inputs import as_flags, as_float, as_mask


class Odds(NamedTuple):
    log_positive: Array
    log_negative: Array

    def of(self, label: Array) -> Array:
        value = jnp.where(label, self.log_positive, self.log_negative)
        return jnp.where(value == -jnp.inf, -jnp.inf, value)  # Cuts an impossible bag's gradient.

    def without(self, unknown: Array | None) -> "Odds":
        """A label that is unknown has the probability 1, whichever it is."""
        return self if unknown is None else Odds(*(jnp.where(unknown, 0, side) for side in self))


Pooling = Callable[[Array, Array, ArrayLike], Odds]
"""From scores and a mask with instances on the last axis, and a sharpness."""


def _without_certain(scores: Array, mask: Array) -> tuple[Array, Array]:
    """Padding and scores of +inf as -inf, and which instances had +inf."""
    certain = mask & (scores == jnp.inf)
    return jnp.where(mask & ~certain, scores, -jnp.inf), certain


def noisy_or(scores: Array, mask: Array, sharpness: ArrayLike = 1.0) -> Odds:
    """A bag is positive if any instance is. `sharpness` is ignored."""
    scores, certain = _without_certain(scores, mask)
    # A bag whose scores are all very low is shifted up, so that its rate does not underflow. There
    # the shift only multiplies the rate by a known factor.
    peak = jax.lax.stop_gradient(jnp.max(scores, -1, initial=-jnp.inf))
    lift = jnp.where((peak < -40) & (peak > -jnp.inf), -40 - peak, 0)
    rate = jax.nn.softplus(scores + lift[..., None]).sum(-1)
    is_certain = certain.any(-1)
    return Odds(
        jnp.where(is_certain, 0, logmath.log_any(logmath.safe_log(rate) - lift)),
        jnp.where(is_certain, -jnp.inf, -rate * jnp.exp(-lift)),
    )


def _log_mean(log_values: Array, mask: Array) -> Array:
    count = jnp.maximum(mask.sum(-1), 1).astype(log_values.dtype)
    return logmath.logsumexp(jnp.where(mask, log_values, -jnp.inf), -1) - jnp.log(count)


def _log_soft_minimum(log_x: Array, mask: Array) -> Array:
    """log(-log(mean(exp(-x)))), through the mean of 1 - exp(-x) where x is small."""
    log_gap = _log_mean(logmath.log_any(log_x), mask)
    small = log_gap < -1
    gap = jnp.where(small, log_gap, -1)
    from_gap = logmath.log_softplus(gap - jnp.log1p(-jnp.exp(gap)))
    direct = -_log_mean(-jnp.exp(log_x), mask)
    return jnp.where(small, from_gap, jnp.log(jnp.where(small, 1, direct)))


def _bounded(scores: Array, mask: Array) -> Array:
    """Scores with clean padding, and with infinities made finite but so large as to act alike."""
    scores = jnp.where(mask, scores, 0)
    return jnp.where(jnp.isinf(scores), jnp.sign(scores) * 1e30, scores)


def _settled(odds: Odds, scores: Array, mask: Array) -> Odds:
    """The exact answer for a bag with no instance that could be positive, or negative."""
    none_positive = ~(mask & (scores != -jnp.inf)).any(-1)
    none_negative = ~(mask & (scores != jnp.inf)).any(-1) & ~none_positive
    return Odds(
        jnp.where(none_positive, -jnp.inf, odds.log_positive),
        jnp.where(none_positive, 0, jnp.where(none_negative, -jnp.inf, odds.log_negative)),
    )


def generalised_mean(scores: Array, mask: Array, sharpness: ArrayLike) -> Odds:
    """p(bag) = mean(p^r)^(1/r)."""
    log_r = jnp.log(jnp.asarray(sharpness, scores.dtype))
    log_x = log_r + logmath.log_softplus(-_bounded(scores, mask))
    log_rate = _log_soft_minimum(log_x, mask) - log_r
    return _settled(Odds(-jnp.exp(log_rate), logmath.log_any(log_rate)), scores, mask)


def log_sum_exp(scores: Array, mask: Array, sharpness: ArrayLike) -> Odds:
    """p(bag) = log(mean(exp(r p))) / r."""
    log_r = jnp.log(jnp.asarray(sharpness, scores.dtype))
    bounded = _bounded(scores, mask)
    log_rp = log_r + jax.nn.log_sigmoid(bounded)
    log_expm1 = jnp.exp(log_rp) + logmath.log_any(log_rp)
    log_positive = logmath.log_softplus(_log_mean(log_expm1, mask)) - log_r
    log_negative = _log_soft_minimum(log_r + jax.nn.log_sigmoid(-bounded), mask) - log_r
    return _settled(Odds(log_positive, log_negative), scores, mask)


POOLINGS: dict[str, Pooling] = {
    "noisy_or": noisy_or,
    "generalised_mean": generalised_mean,
    "log_sum_exp": log_sum_exp,
}


def _checked(
    scores: ArrayLike, label: ArrayLike, mask: ArrayLike | None
) -> tuple[Array, Array, Array]:
    scores = as_float(scores, "scores", ("n",))
    flags = as_flags(label, "label")
    if flags.shape != scores.shape[:-1]:
        raise ValueError(
            f"label has shape {flags.shape}, but scores of shape {scores.shape} need a label of "
            f"shape {scores.shape[:-1]}: one for each bag. For a scorer with a column for each "
            "class, use per_class_log_likelihood."
        )
    real = as_mask(mask, scores.shape, f"scores of shape {scores.shape}")
    return scores, jnp.asarray(flags), jnp.asarray(real)


def noisy_or_log_likelihood(
    scores: ArrayLike, label: ArrayLike, mask: ArrayLike | None = None
) -> Array:
    r"""log p(label | scores) when a bag is positive exactly if some instance is.

    With :math:`p_j` the sigmoid of instance :math:`j`'s score, the bag is positive with probability

    .. math:: P = 1 - \prod_{j=1}^n (1 - p_j).

    Args:
        scores: `[..., n]` log-odds that each instance is positive.
        label: Boolean `[...]`: whether the bag is positive.
        mask: Boolean `[..., n]`, true for real instances. Padded scores may hold anything.

    Returns:
        `[...]`, :math:`\log P` for a positive bag and :math:`\log (1 - P)` for a negative one. An
        impossible bag gets -inf, and no gradient.

    Examples:
        >>> import jax.numpy as jnp
        >>> import mimljax
        >>> scores = jnp.zeros(2)  # Two instances, each positive half the time.
        >>> print(f"{jnp.exp(mimljax.noisy_or_log_likelihood(scores, True)):.2f}")
        0.75

    References:
        Zhu, Wu, Wei, Chang and Tu, *Unsupervised object class discovery via saliency-guided
        multiple class learning*, CVPR 2012: eq. 6 of the supplement.
    """
    inputs = _checked(scores, label, mask)
    return meshes.call(_noisy_or_log_likelihood, inputs[1].ndim, *inputs)


@jax.jit
def _noisy_or_log_likelihood(scores: Array, label: Array, mask: Array) -> Array:
    return noisy_or(scores, mask).of(label)


def milboost_weights(scores: ArrayLike, label: ArrayLike, mask: ArrayLike | None = None) -> Array:
    r"""MIL-Boost's weight on each instance, in closed form.

    With :math:`p_j` the sigmoid of instance :math:`j`'s score, and :math:`P` the probability that
    its bag is positive, the weights in a negative and in a positive bag are

    .. math:: w_j = -p_j \qquad \text{and} \qquad w_j = p_j \, \frac{1 - P}{P}.

    They equal the gradient of `noisy_or_log_likelihood` by the scores.

    Args:
        scores: `[..., n]` log-odds that each instance is positive.
        label: Boolean `[...]`: whether the bag is positive.
        mask: Boolean `[..., n]`, true for real instances. Padded scores may hold anything.

    Returns:
        `[..., n]` weights. Padding and impossible bags get 0.

    Examples:
        >>> import jax.numpy as jnp
        >>> import mimljax
        >>> scores = jnp.zeros(2)
        >>> for label in (True, False):
        ...     print(f"{mimljax.milboost_weights(scores, label)[0]:.3f}")
        0.167
        -0.500

    References:
        Zhu, Wu, Wei, Chang and Tu, *Unsupervised object class discovery via saliency-guided
        multiple class learning*, CVPR 2012: eq. 8 of the supplement.
    """
    inputs = _checked(scores, label, mask)
    return meshes.call(_milboost_weights, inputs[0].ndim, *inputs)


@jax.jit
def _milboost_weights(scores: Array, label: Array, mask: Array) -> Array:
    odds = noisy_or(scores, mask)
    active = mask & (odds.of(label) != -jnp.inf)[..., None]
    log_odds_against = jnp.where(label & active.any(-1), odds.log_negative - odds.log_positive, 0)
    log_p = jax.nn.log_sigmoid(jnp.where(mask, scores, -jnp.inf))
    size = jnp.exp(log_p + log_odds_against[..., None])
    return jnp.where(active, jnp.where(label[..., None], size, -size), 0)


def class_odds(pooling: str, logits: Array, mask: Array, sharpness: ArrayLike) -> Odds:
    """`[..., C]` odds from `[..., n, C]` logits."""
    scores = jnp.swapaxes(logits, -1, -2)
    return POOLINGS[pooling](scores, jnp.broadcast_to(mask[..., None, :], scores.shape), sharpness)
