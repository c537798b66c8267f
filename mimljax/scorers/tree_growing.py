"""The weak learner: one shallow tree that follows the instances' weights."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int, UInt8

from mimljax.scorers.trees import N_BINS


class Grown(NamedTuple):
    features: Int[Array, " nodes"]
    """Positions among the features that were offered."""
    cuts: Int[Array, " nodes"]
    """An instance goes right if its bin is above this."""
    gains: Float[Array, " nodes"]
    leaves: Float[Array, " leaves"]
    scores: Float[Array, " rows"]


def grow(
    bins: UInt8[Array, "features rows"],
    weights: Float[Array, " rows"],
    depth: int,
    damping: ArrayLike,
) -> Grown:
    """Fit sign(w) by least squares, with each instance counting |w|, one level at a time.

    A leaf's value, sum(w) / sum(|w|), lies within +-1 for any bag model, however saturated.
    `damping` adds that many instances of average weight, and no opinion, to every leaf.
    """
    size = jnp.abs(weights)
    prior = (
        damping * size.sum() / jnp.maximum(jnp.count_nonzero(size), 1).astype(size.dtype) + 1e-30
    )
    sums = jnp.stack([weights, size], -1)

    def value(total: Array) -> Array:
        return total[..., 0] / (total[..., 1] + prior)

    def fit_quality(total: Array) -> Array:
        return total[..., 0] * value(total)

    node = jnp.zeros(len(weights), jnp.int32)
    splits = []
    for level in range(depth):
        nodes = 2**level

        def histogram(feature_bins: Array, node: Array = node, nodes: int = nodes) -> Array:
            cell = node * N_BINS + feature_bins.astype(jnp.int32)
            return jax.ops.segment_sum(
                sums, cell, nodes * N_BINS, mode="promise_in_bounds"
            ).reshape(nodes, N_BINS, 2)

        cells = lax.map(histogram, bins).swapaxes(0, 1)
        # Two products, so that a light right side is not a difference of heavy sums.
        is_left = jnp.arange(N_BINS) <= jnp.arange(N_BINS - 1)[:, None]
        left, right = (
            jnp.einsum(
                "cb,nfbs->nfcs", side.astype(cells.dtype), cells, precision="highest"
            ).reshape(nodes, -1, 2)
            for side in (is_left, ~is_left)
        )
        gain = fit_quality(left) + fit_quality(right) - fit_quality(left + right)
        best = gain.argmax(1).astype(jnp.int32)
        feature, cut = jnp.divmod(best, N_BINS - 1)
        splits.append((feature, cut, jnp.maximum(gain.max(1), 0)))
        leaves = value(
            jnp.stack([side[jnp.arange(nodes), best] for side in (left, right)], 1)
        ).ravel()
        row_bins = jnp.take_along_axis(bins, feature[node][None], 0)[0].astype(jnp.int32)
        node = 2 * node + (row_bins > cut[node]).astype(jnp.int32)
    features, cuts, gains = (jnp.concatenate(parts) for parts in zip(*splits, strict=True))
    return Grown(features, cuts, gains, leaves, leaves[node])
