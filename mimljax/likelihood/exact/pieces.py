"""A long bag as many short ones side by side, so that the work is parallel over instances.

Each piece has its own scaled table: the probability that it leaves exactly the labels R untaken.
Two pieces together leave the intersection. Every term is positive, so nothing cancels.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

# Merging costs 4^k for a piece, and each piece adds one rounding to the result.
_MOST_LABELS = 6
_MOST_PIECES = 128
_SHORTEST_PIECE = 64

Tables = Float[Array, "subsets pieces bags"]


def how_many(n: int, k: int) -> int:
    """The number of pieces for n instances and k labels. It is a power of two."""
    if k > _MOST_LABELS or n < 8 * _SHORTEST_PIECE:
        return 1
    return min(_MOST_PIECES, 1 << (n // _SHORTEST_PIECE).bit_length() - 1)


def others_cover(leaves: Tables, untouched: Tables, scales: Float[Array, "k bags"]) -> Tables:
    """For each piece, the scaled probability that the other pieces take all of R."""
    subsets, positions = (np.arange(size, dtype=np.int32) for size in leaves.shape[:2])
    first, second = subsets[:, None], subsets[None]
    # A label that both sides took has been divided by its scale twice.
    left = ((first | second)[None] >> np.arange(len(scales))[:, None, None]) & 1 == 1
    twice = jnp.where(left[..., None], 1, scales[:, None, None]).prod(0)
    meets = ((first & second)[None] == subsets[:, None, None]).astype(leaves.dtype)

    def merge_with_neighbours(level: Array, merged: Array) -> Array:
        """`merged` holds each piece's group of 2^level pieces, and that group without it."""
        neighbours = merged[0][:, positions ^ (1 << level.astype(jnp.int32))]
        pairs = merged[:, :, None] * (neighbours[None] * twice[:, :, None])[None]
        return jnp.einsum("rst,gstpb->grpb", meets, pairs, precision="highest")

    levels = len(positions).bit_length() - 1
    others = lax.fori_loop(0, levels, merge_with_neighbours, jnp.stack([leaves, untouched]))[1]
    return jnp.einsum("rsb,spb->rpb", meets[0][..., None] * twice, others, precision="highest")
