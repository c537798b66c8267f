"""Between flat rows and the bags that they are in."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from mimljax.bags import Block
from mimljax.bags.lanes import Lanes
from mimljax.likelihood import logmath

APART: dict[str, Any] = {"unique_indices": True, "wrap_negative_indices": False}


def apart(index: Array, is_real: Array, length: int) -> Array:
    """Each padded place points beyond the array, and no two at the same entry.

    A gather's gradient is a scatter, which is very slow on a GPU where its indices collide.
    """
    beyond = length + jnp.arange(index.size, dtype=index.dtype).reshape(index.shape)
    return jnp.where(is_real, index, beyond)


def gather(values: Array, index: Any, is_real: Any, padding: float = 0) -> Array:
    """`values[index]`, and `padding` where the index is not real. No real index may repeat."""
    at = values.at[apart(jnp.asarray(index), is_real, len(values))]
    return at.get(mode="fill", fill_value=padding, **APART)


class Members(NamedTuple):
    """Which rows are in which bag, for each padded block. Bags are numbered through the blocks."""

    rows: tuple[Int[Array, "bags n"], ...]
    masks: tuple[Bool[Array, "bags n"], ...]
    bag_of_row: Int[Array, " rows"] | None = None
    """If the host has worked it out. A row in no bag has the number of bags."""

    @classmethod
    def of(cls, blocks: Sequence[Block], lanes: Lanes | None = None) -> Self:
        rows, masks = zip(*((block.rows, block.mask) for block in blocks), strict=True)
        return cls(rows, masks, None if lanes is None else lanes.bag_of_row)

    @classmethod
    def in_order(cls, mask: Array) -> Self:
        """For padded logits that were reshaped to be flat."""
        rows = jnp.arange(mask.size, dtype=jnp.int32).reshape(mask.shape)
        return cls((rows,), (mask,), jnp.where(mask, rows // mask.shape[1], len(mask)).ravel())

    def sums(self, values: Float[Array, "rows columns"]) -> Float[Array, "bags columns"]:
        pairs = zip(self.rows, self.masks, strict=True)
        return jnp.concatenate([gather(values, rows, mask).sum(1) for rows, mask in pairs])

    def owners(self, count: int) -> Int[Array, " rows"]:
        """`bag_of_row`, for `count` rows."""
        if self.bag_of_row is not None:
            return self.bag_of_row
        rows, mask = (jnp.concatenate([part.ravel() for part in parts]) for parts in self[:2])
        sizes = np.concatenate([np.full(len(block), block.shape[1]) for block in self.rows])
        numbers = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        nobody = jnp.full_like(mask, len(sizes), jnp.int32, (count,))
        return nobody.at[apart(rows, mask, count)].set(numbers, mode="drop", **APART)

    def changes(self, gradient: Array, tangent: Array) -> Float[Array, " bags"]:
        """Each bag's sum of their products. Transposed, it is a gather and not a scatter."""
        bags = sum(map(len, self.rows))
        return jax.ops.segment_sum((gradient * tangent).sum(1), self.owners(len(gradient)), bags)

    def spread(self, values: Array, count: int) -> Array:
        """From a value for each bag to one for each of `count` rows; 0 for a row in no bag."""
        return jnp.pad(values, ((0, 1), (0, 0))).at[self.owners(count)].get(**logmath.IN_BOUNDS)
