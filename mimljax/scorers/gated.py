"""Logits, and gated attention scores beside them: `w . (tanh(V h) * sigmoid(U h))` for each class.

The last layer is `w`. The one before it holds the head, `V` and `U` side by side, so that the
instances are multiplied once.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mimljax.scorers import linear, mlp

_FIRST_DEVIATION = 0.1


def with_gate(params: mlp.Params, units: int, spread: float, seed: int) -> mlp.Params:
    """These layers and a gate, for a head whose inputs' variances add up to `spread`.

    `V` and `U` start small, so that attention starts even. `w` does not start near 0, where `V`
    and `U` would get no gradient.
    """
    rng = np.random.default_rng(seed)
    weights, bias = params[-1]
    gate = rng.normal(0, _FIRST_DEVIATION * (spread or 1) ** -0.5, (len(weights), 2 * units))
    joined = np.hstack([weights, gate]), np.pad(bias, (0, 2 * units))
    scores = rng.normal(size=(units, len(bias))), np.zeros(len(bias))
    return *params[:-1], linear.Params._make(joined), linear.Params._make(scores)


def apply(params: mlp.Params, x: ArrayLike) -> Array:
    """`[..., 2C]`: the logits, and then the attention scores."""
    units, classes = params[-1].weights.shape
    logits, signal, gate = jnp.split(mlp.apply(params[:-1], x), [classes, classes + units], -1)
    scores = linear.apply(params[-1], jnp.tanh(signal) * jax.nn.sigmoid(gate))
    return jnp.concatenate([logits, scores], -1)
