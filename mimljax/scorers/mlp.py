"""A multilayer perceptron with GELU activations."""

import itertools
from collections.abc import Sequence

import jax
from jax import Array
from jax.typing import ArrayLike

from mimljax.scorers import linear

Params = tuple[linear.Params, ...]


def init(key: Array, n_features: int, n_outputs: int, *, hidden: Sequence[int] = (64,)) -> Params:
    """Random layers. The last starts small, so that no class starts ahead.

    Args:
        key: A JAX random key.
        n_features: The length of an instance.
        n_outputs: The number of logits: C+1 for `log_likelihood` with its novel class.
        hidden: The width of each hidden layer.

    Returns:
        A tuple with a `linear.Params` for each layer.

    Examples:
        >>> import jax
        >>> from mimljax.scorers import mlp
        >>> params = mlp.init(jax.random.key(0), 1, 2, hidden=[2])
        >>> [layer.weights.shape for layer in params]
        [(1, 2), (2, 2)]
    """
    shapes = itertools.pairwise([n_features, *hidden, n_outputs])
    scales = [1.0] * len(hidden) + [0.01]
    return tuple(
        linear.init(layer_key, *shape, scale=scale)
        for layer_key, shape, scale in zip(
            jax.random.split(key, len(scales)), shapes, scales, strict=True
        )
    )


def apply(params: Params, x: ArrayLike) -> Array:
    r"""The logits of instances.

    Each layer but the last maps :math:`x` to :math:`\mathrm{gelu}(x W + b)`, and the last to
    :math:`x W + b`.

    Args:
        params: A `linear.Params` for each layer, as `init` gives.
        x: `[..., n_features]` instances.

    Returns:
        `[..., n_outputs]` logits.

    Examples:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> from mimljax.scorers import mlp
        >>> params = mlp.init(jax.random.key(0), 1, 2, hidden=[2])
        >>> mlp.apply(params, jnp.ones((5, 1))).shape
        (5, 2)
    """
    for layer in params[:-1]:
        x = jax.nn.gelu(linear.apply(layer, x))
    return linear.apply(params[-1], x)
