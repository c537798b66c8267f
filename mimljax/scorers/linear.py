"""Logits that are linear in the features."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class Params(NamedTuple):
    weights: Array
    bias: Array


def init(key: Array, n_features: int, n_outputs: int, *, scale: float = 0.01) -> Params:
    """Random weights that give logits of about `scale` on standardised features."""
    weights = jax.random.normal(key, (n_features, n_outputs)) * (scale / n_features**0.5)
    return Params(weights, jnp.zeros(n_outputs, weights.dtype))


def apply(params: Params, x: ArrayLike) -> Array:
    """`[..., n_features]` to `[..., n_outputs]`."""
    features = jnp.asarray(x)
    rows = features.reshape(-1, features.shape[-1])
    rows = rows if rows.dtype == jnp.float64 else rows.astype(params.weights.dtype)
    logits = jnp.dot(rows, params.weights, precision="highest") + params.bias[None]
    return logits.reshape(*features.shape[:-1], len(params.bias))
