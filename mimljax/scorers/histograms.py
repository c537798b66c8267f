"""The sums of the instances' weights in each bin of each feature, which trees are grown from.

A scatter adds one number at a time. So the rows of each bin are listed once, before the first
round, and each histogram gathers and adds whole chunks of them, and scatters only their sums.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mimljax.scorers.trees import N_BINS

_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Offered(NamedTuple):
    """The features that one round may use."""

    features: Array
    bins: Array
    """`[all the features, rows]`"""
    members: Array
    """`[chunks, rows in a chunk]`: rows that share a bin. Spare places hold the number of rows."""
    cells: Array
    """Each chunk's place in a flat `[N_BINS, features]`."""
    common_bins: Array
    """For each feature, the bin whose rows are in no chunk, or `N_BINS`."""


def _paired(weights: Array) -> Array:
    """w and |w| as one number, so that one gather or scatter moves both."""
    return lax.complex(weights, jnp.abs(weights))


def histogram(offered: Offered, weights: Array) -> Array:
    """`[N_BINS, features]`: sum(w) as the real part, and sum(|w|) as the imaginary part."""
    pairs = _paired(jnp.pad(weights, (0, 1)))
    # Written out, the sum fuses with the gathers. A reduction is ten times slower on a CPU.
    sums = functools.reduce(
        lax.add, (pairs.at[rows].get(**_IN_BOUNDS) for rows in jnp.unstack(offered.members, axis=1))
    )
    cells = jnp.zeros(N_BINS * len(offered.features), sums.dtype)
    cells = cells.at[offered.cells].add(sums, **_IN_BOUNDS).reshape(N_BINS, -1)
    is_common = jnp.arange(N_BINS, dtype=jnp.int32)[:, None] == offered.common_bins[None]
    total = lax.complex(weights.sum(), jnp.abs(weights).sum())
    return jnp.where(is_common, total - cells.sum(0, keepdims=True), cells)


def node_histograms(offered: Offered, weights: Array, node: Array, nodes: int) -> Array:
    """`[nodes, N_BINS, features]` by a plain scatter, whose cost is the same for any `nodes`."""
    pairs = _paired(weights)

    def of_feature(feature: Array) -> Array:
        cells = node * N_BINS + offered.bins[feature].astype(jnp.int32)
        return jax.ops.segment_sum(pairs, cells, nodes * N_BINS, mode="promise_in_bounds")

    return lax.map(of_feature, offered.features).T.reshape(nodes, N_BINS, -1)
