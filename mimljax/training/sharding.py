"""Bags shared among the devices of a mesh. Each process holds only its own."""

import functools
import zlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mimljax.bags import Bags, Block, Packed
from mimljax.bags.batching import Source, pad_rows
from mimljax.bags.known import NOT_KNOWN
from mimljax.bags.layout import Demand, Shape, plan, round_up, row_capacity
from mimljax.bags.rows import InMemory, Rows
from mimljax.bags.screening import Limits, without_features

_AXIS = "bags"


def _all_gather(rows: np.ndarray) -> list[np.ndarray]:
    """Every process's rows, however many each has."""
    lengths = multihost_utils.process_allgather(np.array(len(rows)))
    padded = multihost_utils.process_allgather(pad_rows(rows, lengths.max()))
    return [part[:length] for part, length in zip(padded, lengths, strict=True)]


def check_mesh(mesh: Any) -> None:
    if mesh is not None and not isinstance(mesh, Mesh):
        raise TypeError(
            f"mesh is a {type(mesh).__name__}. Give a jax.sharding.Mesh, such as "
            'jax.make_mesh((jax.device_count(),), ("bags",)).'
        )


class ShardedBags:
    """Which device takes which bag. Every process works out the same answer.

    Bags are numbered through all the processes in order. Without a mesh there is one device.
    This holds their shapes and labels; their rows and weights may differ from one run to the next.
    """

    def __init__(self, mesh: Mesh | None, bags: Bags, limits: Limits) -> None:
        check_mesh(mesh)
        self.mesh = None if mesh is None else Mesh(mesh.devices.ravel(), (_AXIS,))
        self._bags, self._limits = without_features(bags), limits
        this = jax.process_index()
        owners = np.array([this] if mesh is None else [d.process_index for d in mesh.devices.flat])
        processes = np.unique(owners).tolist()
        if processes not in ([this], list(range(jax.process_count()))):
            raise ValueError("The mesh must hold devices of every process, or only of this one.")
        self._devices = [np.flatnonzero(owners == process) for process in processes]
        self._rank, self._device_count = processes.index(this), len(owners)

        if not self.agrees(repr((bags.class_names, bags.feature_names, bags.instances.shape[1:]))):
            raise ValueError(
                "The processes' bags differ in their classes or features. Give every process the "
                "same class_names, in the same order, and the same feature columns."
            )
        self.source = self._alike_everywhere(bags.source(None, limits.may_miss))
        demand = limits.demand(bags)
        sizes, counts = self.all_gather(demand.sizes), self.all_gather(demand.counts)
        self._starts = np.cumsum([0, *map(len, sizes)])
        self.demand = Demand(np.concatenate(sizes), np.concatenate(counts), demand.most_exact)

    def _alike_everywhere(self, source: Source) -> Source:
        """If any process has unknown labels or known instances, all need the arrays for them."""
        given = np.array([[source.unknown is not None, source.known is not None]])
        has_unknown, has_known = np.concatenate(self.all_gather(given)).sum(0)
        if has_known and source.known is None:
            source = source._replace(known=np.full(len(self._bags.instances), NOT_KNOWN, np.int32))
        return source._replace(unknown=self._bags.unknown) if has_unknown else source

    @property
    def is_first_process(self) -> bool:
        return self._rank == 0

    def all_gather(self, rows: np.ndarray) -> list[np.ndarray]:
        return [rows] if len(self._devices) == 1 else _all_gather(rows)

    def all_weights(self, weights: np.ndarray) -> np.ndarray:
        """From `[..., bags]` weights of this process's bags, those of every process's."""
        return np.concatenate(self.all_gather(weights.T)).T

    def agrees(self, text: str) -> bool:
        """Whether every process has the same text."""
        sums = self.all_gather(np.array([zlib.crc32(text.encode(errors="replace"))], np.uint32))
        return len(np.unique(sums)) == 1

    def shard(self, bags: np.ndarray) -> list[np.ndarray]:
        """Some of these bags for each device, from those that its process holds."""
        shards = [bags] * self._device_count
        for rank, devices in enumerate(self._devices):
            held = bags[(self._starts[rank] <= bags) & (bags < self._starts[rank + 1])]
            for turn, device in enumerate(devices):
                shards[device] = held[turn :: len(devices)]
        return shards

    def local_blocks(
        self, shards: Sequence[np.ndarray], shape: Shape, weights: np.ndarray
    ) -> list[Block]:
        """A block for each device of this process. It points into this process's rows."""
        start = self._starts[self._rank]
        return [
            self.source.block(shards[device] - start, shape).reweighted(weights)
            for device in self._devices[self._rank]
        ]

    def put(self, parts: Sequence[Any], axis: int = 0) -> Any:
        """One pytree on the mesh, joined along `axis` from one for each device of this process."""
        if self.mesh is None:
            return jax.device_put(parts[0])
        sharding = NamedSharding(self.mesh, PartitionSpec(*[None] * axis, _AXIS))
        devices = self.mesh.devices[self._devices[self._rank]]

        def join(*arrays: np.ndarray) -> jax.Array:
            shape = list(arrays[0].shape)
            shape[axis] *= self._device_count
            shards = [jax.device_put(*pair) for pair in zip(arrays, devices, strict=True)]
            return jax.make_array_from_single_device_arrays(tuple(shape), sharding, shards)

        return jax.tree.map(join, *parts)

    def replicate(self, tree: Any) -> Any:
        if self.mesh is None:
            return jax.device_put(tree)
        return jax.device_put(tree, NamedSharding(self.mesh, PartitionSpec()))

    @functools.cached_property
    def on_one_device(self) -> Packed:
        return self._limits.pack(self._bags)

    @property
    def row_capacity(self) -> int:
        """Rows that are padded to this many share a compiled shape with similar data."""
        return len(self.on_one_device.instances)

    def packed(self, rows: Rows, weights: np.ndarray, *, spare_rows: bool) -> Packed:
        """All the bags, on their devices. `rows` may be padded to `row_capacity` already."""
        if self.mesh is None:
            count = len(self._bags.instances)
            wanted = self.row_capacity if spare_rows else count
            is_ready = isinstance(rows, InMemory) and len(rows) == wanted
            instances = rows.array if is_ready else pad_rows(rows.take(slice(count)), wanted)
            packed = self.on_one_device.reweighted(weights)
            lanes = packed.lanes and packed.lanes.without_spare_rows(wanted)
            return self.put([Packed(instances, packed.blocks, lanes)])
        layout, sizes = plan(self.demand), self.demand.sizes
        blocks, loads = [], np.zeros(self._device_count, int)
        for shape, members in zip(layout.shapes, layout.members(self.demand), strict=True):
            shards = self.shard(members[np.argsort(sizes[members], kind="stable")])
            most_bags = round_up(max(map(len, shards)), 1, 4)
            blocks.append(self.local_blocks(shards, shape._replace(bags=most_bags), weights))
            loads += [sizes[shard].sum() for shard in shards]
        capacity = row_capacity(loads.max())
        by_device = zip(*blocks, strict=True)
        return self.put([_with_their_rows(part, rows, capacity) for part in by_device])


def _with_their_rows(blocks: Sequence[Block], rows: Rows, capacity: int) -> Packed:
    """The blocks with only the instances that they point to."""
    used = np.sort(np.concatenate([block.rows[block.mask] for block in blocks]))
    instances = pad_rows(rows.take(used if len(used) else np.zeros(1, int)), capacity)
    moved = (
        block._replace(rows=np.searchsorted(used, block.rows) * block.mask) for block in blocks
    )
    return Packed(instances, tuple(moved))
