"""Hausdorff distances between bags, from tiles of instances so that memory stays bounded."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mimljax.bags import Bags
from mimljax.bags.batching import pad_rows
from mimljax.bags.layout import next_power_of_two

DISTANCES = ("average", "minimal", "maximal")
_TILE = 1024


@functools.partial(jax.jit, static_argnums=3)
def _nearest_in_tile(rows: Array, others: Array, owners: Array, capacity: int) -> Array:
    """`[capacity, rows]`: the squared distance to the nearest of each owner's instances."""
    # Subtract before squaring: a*a - 2ab + b*b loses its digits for the nearest pairs.
    squares = sum((others[:, [i]] - rows[:, i][None]) ** 2 for i in range(rows.shape[1]))
    return jax.ops.segment_min(squares, owners, capacity, indices_are_sorted=True)


def _nearest(rows: np.ndarray, bags: Bags) -> np.ndarray:
    """`[rows, bags]`: the distance from each row to each bag's nearest instance."""
    nearest = np.full((len(bags), _TILE), np.inf, np.float32)
    owner = bags.bag_of_instance
    tile = jnp.asarray(pad_rows(rows, _TILE))
    capacity = _TILE // int(bags.sizes.min()) + 2  # The most bags that one tile can overlap.
    for start in range(0, len(owner), _TILE):
        owners = owner[start : start + _TILE]
        others = bags.instances[start : start + _TILE]
        local = np.pad(owners - owners[0], (0, _TILE - len(owners)), constant_values=_TILE + 2)
        found = _nearest_in_tile(tile, pad_rows(others, _TILE), local, next_power_of_two(capacity))
        span = nearest[owners[0] : owners[-1] + 1]
        np.minimum(span, np.asarray(found)[: len(span)], out=span)
    return np.sqrt(nearest[:, : len(rows)].T)


def _directed(first: Bags, second: Bags, combine: np.ufunc) -> np.ndarray:
    """Each instance of `first` has a distance to each bag of `second`. Combine them by bag."""
    result = np.full((len(first), len(second)), np.inf if combine is np.minimum else 0, np.float32)
    owner = first.bag_of_instance
    for start in range(0, len(owner), _TILE):
        bags, starts = np.unique(owner[start : start + _TILE], return_index=True)
        nearest = _nearest(first.instances[start : start + _TILE], second)
        result[bags] = combine(result[bags], combine.reduceat(nearest, starts))
    return result


def hausdorff(first: Bags, second: Bags, kind: str) -> np.ndarray:
    """`[first, second]` distances between bags that are not empty.

    Take each instance's distance to the nearest one in the other bag. Over the instances of both
    bags, these are the mean, the least and the greatest of those.
    """
    combine = {"average": np.add, "minimal": np.minimum, "maximal": np.maximum}[kind]
    there = _directed(first, second, combine)
    back = there if second is first else _directed(second, first, combine)
    both: np.ndarray = combine(there, back.T)
    if kind == "average":
        both /= (first.sizes[:, None] + second.sizes).astype(np.float32)
    return both
