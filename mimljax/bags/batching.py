"""Padded pytrees cut from the flat array."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mimljax.bags.layout import Layout, Shape, standard_shape

AnyArray = Any
"""NumPy arrays when cut, and JAX arrays once traced."""


class Batch(NamedTuple):
    """Bags padded to one size. A batch with bags to spare gives them no instances and weight 0."""

    instances: AnyArray
    """`[bags, n, features...]`"""
    labels: AnyArray
    """Boolean `[bags, C]`"""
    mask: AnyArray
    """Boolean `[bags, n]`, true for real instances"""
    weights: AnyArray
    """`[bags]`"""
    label_slots: AnyArray
    """An empty `[bags, max_labels, 0]` array. A shape stays static under `jit`."""

    @property
    def max_labels(self) -> int:
        return int(self.label_slots.shape[-2])


class Block(NamedTuple):
    """A `Batch` that points into a flat array of instances instead of copying them."""

    rows: AnyArray
    labels: AnyArray
    mask: AnyArray
    weights: AnyArray
    label_slots: AnyArray
    bags: AnyArray
    """Each bag's position among all the bags, or -1 for a spare."""

    @property
    def max_labels(self) -> int:
        return int(self.label_slots.shape[-2])

    def filled(self, instances: AnyArray) -> Batch:
        return Batch(instances[self.rows], self.labels, self.mask, self.weights, self.label_slots)


class Packed(NamedTuple):
    """A whole data set for one step. The scorer sees each instance once, with little padding."""

    instances: AnyArray
    """`[rows, features...]`. Spare rows repeat a real one."""
    blocks: tuple[Block, ...]


class Source(NamedTuple):
    """What blocks are cut from."""

    offsets: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    def block(self, chosen: np.ndarray, shape: Shape) -> Block:
        bags = np.pad(chosen, (0, shape.bags - len(chosen)), constant_values=-1)
        real = bags >= 0
        starts = self.offsets[:-1][bags]
        sizes = np.where(real, self.offsets[1:][bags] - starts, 0)
        mask = np.arange(shape.size) < sizes[:, None]
        return Block(
            rows=np.where(mask, starts[:, None] + np.arange(shape.size), 0).astype(np.int32),
            labels=self.labels[bags] & real[:, None],
            mask=mask,
            weights=np.where(real, self.weights[bags], 0).astype(np.float32),
            label_slots=np.zeros((shape.bags, shape.max_labels, 0), bool),
            bags=bags.astype(np.int32),
        )

    def standard_blocks(self, counts: np.ndarray, n_classes: int) -> Iterator[Block]:
        members: dict[Shape, list[int]] = defaultdict(list)
        for bag, (size, count) in enumerate(zip(np.diff(self.offsets), counts, strict=True)):
            members[standard_shape(int(size), int(count), n_classes)].append(bag)
        for shape, bags in members.items():
            for start in range(0, len(bags), shape.bags):
                yield self.block(np.array(bags[start : start + shape.bags]), shape)


def pad_rows(instances: np.ndarray, rows: int) -> np.ndarray:
    """Pad with copies of a real row, on which any scorer is finite."""
    padded = np.empty((rows, *instances.shape[1:]), instances.dtype)
    padded[: len(instances)] = instances
    padded[len(instances) :] = instances[0] if len(instances) else 0
    return padded


def deal(
    groups: list[np.ndarray], batch_size: int, rng: np.random.Generator | None
) -> list[tuple[int, np.ndarray]]:
    """Cut each group into even batches: pairs of a group's number and some of its members."""
    batches = [
        (number, part)
        for number, members in enumerate(groups)
        if len(members)
        for part in np.array_split(
            members if rng is None else rng.permutation(members), -(-len(members) // batch_size)
        )
    ]
    return batches if rng is None else [batches[i] for i in rng.permutation(len(batches))]


def members_of(layout: Layout, sizes: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    assigned = layout.assign(sizes, counts)
    return [np.flatnonzero(assigned == index) for index in range(len(layout.shapes))]
