"""A sum of shallow trees for each output, as boosting builds them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int

N_BINS = 64
_TAIL_EDGES = 8


class Trees(NamedTuple):
    """Complete binary trees. Node i has the children 2i + 1 and, above its threshold, 2i + 2."""

    features: Int[Array, "*trees nodes"]
    thresholds: Float[Array, "*trees nodes"]
    leaves: Float[Array, "*trees leaves"]


class Params(NamedTuple):
    trees: Trees
    """Each field starts with the axes `[rounds, outputs]`."""
    bias: Array


def init(n_rounds: int, bias: ArrayLike, *, depth: int = 1) -> Params:
    """Trees that add nothing to the bias yet."""
    bias = jnp.asarray(bias, jnp.float32)
    nodes = (n_rounds, len(bias), 2**depth - 1)
    leaves = jnp.zeros((*nodes[:2], 2**depth), jnp.float32)
    return Params(Trees(jnp.zeros(nodes, jnp.int32), jnp.zeros(nodes, jnp.float32), leaves), bias)


def _tree_scores(tree: Trees, rows: Array) -> Array:
    node = jnp.zeros(len(rows), jnp.int32)
    for _ in range(len(tree.features).bit_length()):
        value = jnp.take_along_axis(rows, tree.features[node][:, None], 1)[:, 0]
        node = 2 * node + 1 + (value > tree.thresholds[node]).astype(jnp.int32)
    return tree.leaves[node - len(tree.features)]


def apply(params: Params, x: ArrayLike) -> Array:
    """`[..., n_features]` to `[..., n_outputs]`."""
    x = jnp.asarray(x, jnp.float32)
    rows = x.reshape(-1, x.shape[-1])

    def add_round(logits: Array, trees: Trees) -> tuple[Array, None]:
        return logits + jax.vmap(_tree_scores, (0, None), 1)(trees, rows), None

    start = jnp.broadcast_to(params.bias, (len(rows), len(params.bias)))
    return lax.scan(add_round, start, params.trees)[0].reshape(*x.shape[:-1], len(params.bias))


def bin_edges(instances: np.ndarray) -> np.ndarray:
    """`[features, N_BINS - 1]` thresholds: at even quantiles, and ever closer towards the ends.

    The instances that make a bag positive may be one in thousands, and need a bin of their own.
    """
    count, even = len(instances), N_BINS - 1 - 2 * _TAIL_EDGES
    tail = np.geomspace(1 / count, 1 / (even + 1), _TAIL_EDGES, endpoint=False)
    levels = np.sort(np.concatenate([tail, np.arange(1, even + 1) / (even + 1), 1 - tail]))
    positions = np.clip(np.rint(levels * count).astype(int) - 1, 0, count - 1)
    edges = np.empty((instances.shape[1], N_BINS - 1), np.float32)
    for row, column in zip(edges, instances.T, strict=True):
        ordered = np.sort(column.astype(np.float32))
        below = ordered[positions]
        above = ordered[np.minimum(np.searchsorted(ordered, below, "right"), count - 1)]
        middle = below / 2 + above / 2
        row[:] = np.where(middle < above, middle, below)
    return edges


def to_bins(instances: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """`[features, instances]`: how many of a feature's edges each value is above."""
    pairs = zip(edges, instances.T, strict=True)
    return np.array(
        [np.searchsorted(row, column.astype(np.float32)).astype(np.uint8) for row, column in pairs]
    )
