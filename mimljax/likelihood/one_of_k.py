"""The bag model of bMCL (Zhu et al., 2012): a bag holds exactly one of K classes, or none.

Class k has its own noisy-OR probability q_k, and the bag holds k alone with probability
q_k prod_{t != k} (1 - q_t).
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mimljax.likelihood import binary, logmath, meshes
from mimljax.likelihood.inputs import checked_inputs, flags_like


@jax.jit
def _one_of_k(logits: Array, labels: Array, mask: Array, unknown: Array | None) -> Array:
    odds = binary.class_odds("noisy_or", logits, mask, 1.0).without(unknown)
    labels = labels if unknown is None else labels & ~unknown
    is_class = jnp.expand_dims(jnp.eye(labels.shape[-1], dtype=bool), range(labels.ndim - 1))
    alone = binary.Odds(*(side[..., None, :] for side in odds)).of(is_class).sum(-1)
    one = logmath.logsumexp(jnp.where(labels, alone, -jnp.inf), -1)
    value = jnp.where(labels.any(-1), one, odds.log_negative.sum(-1))
    return jnp.where(value == -jnp.inf, -jnp.inf, value)


def one_of_k_log_likelihood(
    logits: ArrayLike,
    labels: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    unknown: ArrayLike | None = None,
) -> Array:
    r"""log p(the bag holds exactly one class, and `labels` allows it), summed over that class.

    This is the bag model of bMCL. With :math:`p_{ik}` the sigmoid of a logit, class :math:`k` has
    its own noisy-OR probability :math:`q_k`. If `labels` allows the classes :math:`L`,

    .. math::
        p(L) = \sum_{k \in L} q_k \prod_{t \ne k} (1 - q_t), \qquad q_k = 1 - \prod_i (1 - p_{ik}).

    A negative bag has the probability :math:`\prod_k (1 - q_k)`.

    Args:
        logits: `[..., n, K]` log-odds that each instance has each class.
        labels: Boolean `[..., K]`. All true is a bag whose class is hidden, one true a bag whose
            class is known, and none true a negative bag, which holds no class.
        mask: Boolean `[..., n]`, true for real instances.
        unknown: Boolean `[..., K]`: classes that nobody checked, which are left out.

    Returns:
        `[...]`, a log-likelihood for each bag. It is -inf for an impossible bag.

    Examples:
        Three fair coins show exactly one head three times in eight.

        >>> import jax.numpy as jnp
        >>> import mimljax
        >>> value = mimljax.one_of_k_log_likelihood(jnp.zeros((1, 3)), jnp.ones(3, bool))
        >>> print(f"{jnp.exp(value):.3f}")
        0.375

    References:
        Zhu, Wu, Wei, Chang and Tu, *Unsupervised object class discovery via saliency-guided
        multiple class learning*, CVPR 2012.
    """
    inputs = checked_inputs(logits, labels, mask)
    unknown = flags_like(unknown, "unknown", inputs[1].shape, "labels")
    return meshes.call(_one_of_k, inputs[0].ndim - 2, *inputs, unknown)
