"""One yes-or-no bag model for each class, so that an instance may have many labels."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mimljax.bags.known import ruled_out
from mimljax.likelihood import inputs, logmath, meshes
from mimljax.likelihood.binary import POOLINGS, Odds, class_odds
from mimljax.likelihood.missed import log_reporting


def _candidates(odds: Odds, labels: Array, unknown: Any, miss_rate: Array) -> Array:
    """`[..., C+1]`: the log probability of the report with no class missed, then with each one."""
    classes, listed = labels.shape[-1], labels if unknown is None else labels & ~unknown
    added = jnp.expand_dims(np.eye(classes + 1, classes, -1, dtype=bool), range(labels.ndim - 1))
    each = Odds(*(side[..., None, :] for side in odds.without(unknown)))
    as_listed, one_missed = (part[..., None] for part in log_reporting(listed.sum(-1), miss_rate))
    is_absent = ~labels if unknown is None else ~labels & ~unknown
    reported = jnp.concatenate([as_listed, jnp.where(is_absent, one_missed, -jnp.inf)], -1)
    return each.of(labels[..., None, :] | added).sum(-1) + reported


def of_labels(odds: Odds, labels: Array, unknown: Any, miss_rate: Array | None) -> Array:
    """The log-likelihood of each bag, from its classes' odds."""
    if miss_rate is None:
        value = odds.without(unknown).of(labels).sum(-1)
    else:
        value = logmath.logsumexp(_candidates(odds, labels, unknown, miss_rate), -1)
    return jnp.where(value == -jnp.inf, -jnp.inf, value)


def log_presence(odds: Odds, labels: Array, unknown: Any, miss_rate: Array | None) -> Array:
    """log p(the bag has the class | its labels)."""
    unlisted = jnp.full_like(odds.log_positive, -jnp.inf)
    if miss_rate is not None:
        unlisted = logmath.log_softmax(_candidates(odds, labels, unknown, miss_rate), -1)[..., 1:]
    checked = jnp.where(labels, 0, unlisted)
    return checked if unknown is None else jnp.where(unknown, odds.log_positive, checked)


def pinned(logits: Array, known: Array | None, mask: Array) -> tuple[Array, Array | float]:
    """Logits that are certain where `known` says so, and the log probability of what it says.

    An instance that is known to have a class may have others too. A novel one has none.
    """
    if known is None:
        return logits, 0.0
    classes = np.arange(1, logits.shape[-1] + 1, dtype=np.int32)[None, None]
    codes, real = known[..., None], mask[..., None]
    has, lacks = real & (codes == classes), real & ((codes == 0) | (codes == ruled_out(classes)))
    signed = jnp.where(has, logits, jnp.where(lacks, -logits, jnp.inf))
    certain = jnp.where(has, jnp.inf, jnp.where(lacks, -jnp.inf, logits))
    return certain, jax.nn.log_sigmoid(signed).sum((-2, -1))


def per_class_log_likelihood(
    logits: ArrayLike,
    labels: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    pooling: str = "noisy_or",
    sharpness: ArrayLike = 5.0,
    unknown: ArrayLike | None = None,
    miss_rate: ArrayLike = 0.0,
) -> Array:
    r"""A bag model with one yes-or-no model for each class, so an instance may have many labels.

    With :math:`p_{ic}` the sigmoid of a logit, `pooling` gives the probability :math:`P_c` that the
    bag has class :math:`c`. For noisy-OR, the generalised mean and log-sum-exp in turn, it is

    .. math::
        1 - \prod_i (1 - p_{ic}), \qquad
        \Big( \frac{1}{n} \sum_i p_{ic}^r \Big)^{1/r}, \qquad
        \frac{1}{r} \log \Big( \frac{1}{n} \sum_i e^{r p_{ic}} \Big).

    Without `unknown` and `miss_rate`, the result for the label set :math:`L` is

    .. math:: \sum_{c \in L} \log P_c + \sum_{c \notin L} \log (1 - P_c).

    Args:
        logits: `[..., n, C]` log-odds that each instance has each class.
        labels: Boolean `[..., C]`: the bag's label set.
        mask: Boolean `[..., n]`, true for real instances.
        pooling: `"noisy_or"`, `"generalised_mean"` or `"log_sum_exp"`.
        sharpness: A positive scalar, the :math:`r` of the last two. They approach the maximum as it
            grows.
        unknown: Boolean `[..., C]`: unchecked classes, as in `log_likelihood`.
        miss_rate: A scalar: the probability of a missed class, as in `log_likelihood`.

    Returns:
        `[...]`, a log-likelihood for each bag. It is -inf for an impossible bag.

    Examples:
        The bag has the first class with probability 3/4, and lacks the second with 1/4.

        >>> import jax.numpy as jnp
        >>> import mimljax
        >>> value = mimljax.per_class_log_likelihood(jnp.zeros((2, 2)), jnp.array([True, False]))
        >>> print(f"{jnp.exp(value):.4f}")
        0.1875
    """
    if pooling not in POOLINGS:
        raise ValueError(f"pooling must be one of {list(POOLINGS)}, not {pooling!r}.")
    if not inputs.is_traced(sharpness) and not sharpness > 0:  # type: ignore[operator]
        raise ValueError(f"sharpness must be positive, not {sharpness!r}.")
    logits, labels, mask = inputs.checked_inputs(logits, labels, mask)
    unknown = inputs.flags_like(unknown, "unknown", labels.shape, "labels")
    arrays = logits, labels, mask, sharpness, unknown, inputs.as_miss_rate(miss_rate, logits.dtype)
    return meshes.call(functools.partial(_total, pooling), logits.ndim - 2, *arrays)


@functools.partial(jax.jit, static_argnums=0)
def _total(
    pooling: str, logits: Array, labels: Array, mask: Array, sharpness: ArrayLike, *given: Any
) -> Array:
    return of_labels(class_odds(pooling, logits, mask, sharpness), labels, *given)
