"""Logits that are linear in the features."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class Params(NamedTuple):
    """The parameters of a linear scorer, or of one layer of `scorers.mlp`.

    Attributes:
        weights: `[n_features, n_outputs]`.
        bias: `[n_outputs]`.

    Examples:
        >>> import jax.numpy as jnp
        >>> from mimljax.scorers import linear
        >>> params = linear.Params(weights=jnp.eye(2), bias=jnp.zeros(2))
        >>> print(linear.apply(params, jnp.array([3.0, 4.0])))
        [3. 4.]
    """

    weights: Array
    bias: Array


def init(key: Array, n_features: int, n_outputs: int, *, scale: float = 0.01) -> Params:
    """Random weights that give logits of about `scale` on standardised features.

    Args:
        key: A JAX random key.
        n_features: The length of an instance.
        n_outputs: The number of logits: C+1 for `log_likelihood` with its novel class.
        scale: The weights are normal, with the deviation `scale / sqrt(n_features)`.

    Returns:
        `Params` with weights `[n_features, n_outputs]`, and a bias `[n_outputs]` of zeros.

    Examples:
        >>> import jax
        >>> from mimljax.scorers import linear
        >>> params = linear.init(jax.random.key(0), 1, 2)
        >>> params.weights.shape, params.bias.shape
        ((1, 2), (2,))
    """
    weights = jax.random.normal(key, (n_features, n_outputs)) * (scale / n_features**0.5)
    return Params(weights, jnp.zeros(n_outputs, weights.dtype))


def apply(params: Params, x: ArrayLike) -> Array:
    """The logits of instances: :math:`x W + b`, at full precision on every device.

    Args:
        params: The weights :math:`W`, `[n_features, n_outputs]`, and the bias :math:`b`.
        x: `[..., n_features]` instances.

    Returns:
        `[..., n_outputs]` logits.

    Examples:
        >>> import jax.numpy as jnp
        >>> from mimljax.scorers import linear
        >>> params = linear.Params(jnp.array([[1.0, -1.0]]), jnp.array([0.0, 0.5]))
        >>> print(linear.apply(params, jnp.array([[2.0]])))
        [[ 2.  -1.5]]
    """
    features = jnp.asarray(x)
    rows = features.reshape(-1, features.shape[-1])
    rows = rows if rows.dtype == jnp.float64 else rows.astype(params.weights.dtype)
    logits = jnp.dot(rows, params.weights, precision="highest") + params.bias[None]
    return logits.reshape(*features.shape[:-1], len(params.bias))
