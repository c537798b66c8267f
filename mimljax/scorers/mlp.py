"""A multilayer perceptron with GELU activations."""

import itertools
from collections.abc import Sequence

import jax
from jax import Array
from jax.typing import ArrayLike

from mimljax.scorers import linear

Params = tuple[linear.Params, ...]


def init(key: Array, n_features: int, n_outputs: int, *, hidden: Sequence[int] = (64,)) -> Params:
    """The last layer starts small, so that no class starts ahead."""
    shapes = itertools.pairwise([n_features, *hidden, n_outputs])
    scales = [1.0] * len(hidden) + [0.01]
    return tuple(
        linear.init(layer_key, *shape, scale=scale)
        for layer_key, shape, scale in zip(
            jax.random.split(key, len(scales)), shapes, scales, strict=True
        )
    )


def apply(params: Params, x: ArrayLike) -> Array:
    """`[..., n_features]` to `[..., n_outputs]`."""
    for layer in params[:-1]:
        x = jax.nn.gelu(linear.apply(layer, x))
    return linear.apply(params[-1], x)
