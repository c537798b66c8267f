"""A prior under which a bag's size says nothing of its labels.

The plain models give an instance the same odds of a class in any bag, so a large bag is likelier to
have it. Here those odds are divided by the bag's size, relative to the usual size.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from mimljax.bags import Bags, Block
from mimljax.likelihood.members import Members
from mimljax.tuning import Choice, Setting

# The range ends at most this factor beyond these quantiles, so that one odd bag cannot widen it.
_TAIL, _BEYOND_THE_TAIL = 0.05, 3
# Where the log sizes deviate less than this, held-out bags could hardly tell the priors apart.
_LEAST_SPREAD = 0.3


def usual_range(sizes: np.ndarray) -> tuple[int, int]:
    low, high = np.quantile(sizes, [_TAIL, 1 - _TAIL])
    smallest = max(sizes.min(), low / _BEYOND_THE_TAIL)
    return int(smallest), int(min(sizes.max(), high * _BEYOND_THE_TAIL))


class SizeNeutral(NamedTuple):
    """Sizes are clipped to the training range. Each method gives what a class's log odds lose."""

    smallest: Any
    largest: Any
    usual: Any

    @classmethod
    def learn(cls, sizes: np.ndarray) -> Self:
        smallest, largest = usual_range(sizes)
        return cls(float(smallest), float(largest), float(np.median(sizes)))

    def of_block(self, block: Block, dtype: Any) -> Array:
        """`[bags, 1]`"""
        smallest, largest, usual = (jnp.asarray(size, dtype) for size in self)
        sizes = block.mask.sum(1, keepdims=True).astype(dtype)
        return jnp.log(sizes.clip(smallest, largest) / usual)

    def of_rows(self, blocks: Sequence[Block], members: Members, logits: Array) -> Array:
        """`[rows, 1]`"""
        of_bags = jnp.concatenate([self.of_block(block, logits.dtype) for block in blocks])
        return members.spread(of_bags, len(logits))

    def on_host(self, bags: Bags) -> np.ndarray:
        """`[instances, 1]`"""
        of_bags = np.log(bags.sizes.clip(self.smallest, self.largest) / self.usual)
        return np.asarray(of_bags, np.float32)[bags.bag_of_instance, None]


def size_neutral_setting(bags: Bags, weights: np.ndarray) -> Setting:
    sizes = bags.sizes[weights > 0]

    def build(is_on: bool, learned_from: np.ndarray | None) -> dict[str, Any]:
        if is_on:
            return {"size_neutral": SizeNeutral.learn(sizes)}
        # A range of one size shifts nothing, and lets every trial share a compiled program.
        return {"size_neutral": SizeNeutral(1.0, 1.0, 1.0)} if learned_from is None else {}

    choice = Choice(True) if np.log(sizes).std() > _LEAST_SPREAD else None
    return Setting("size_neutral", False, choice, turn=4, build=build)
