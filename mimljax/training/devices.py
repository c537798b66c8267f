"""Bags spread over the devices of a mesh. Each process holds only its own."""

import functools
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mimljax.bags import Bags, Block, Packed
from mimljax.bags.batching import Source, pad_rows
from mimljax.bags.layout import Demand, Shape, plan, room_for_rows, round_up
from mimljax.likelihood.bag_models import BagModel
from mimljax.training.screening import demand_of, pack

_AXIS = "bags"


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _on_each_device(
    mesh: Mesh, function: Callable[..., Any], solver: Any, objective: Any, data: Any, *rest: Any
) -> Any:
    whole, split = PartitionSpec(), PartitionSpec(_AXIS)
    specs = whole, split, *[whole] * len(rest)
    each = jax.shard_map(
        functools.partial(function, solver), mesh=mesh, in_specs=specs, out_specs=whole
    )
    return each(objective, data, *rest)


def _gather(rows: np.ndarray) -> list[np.ndarray]:
    """Every process's rows, however many each has."""
    lengths = multihost_utils.process_allgather(np.array(len(rows)))
    padded = multihost_utils.process_allgather(pad_rows(rows, lengths.max()))
    return [part[:length] for part, length in zip(padded, lengths, strict=True)]


class Spread:
    """Which device takes which bag. Every process works out the same answer.

    Bags are numbered through all the processes in order. Without a mesh there is one device.
    """

    def __init__(self, mesh: Mesh | None, bags: Bags, model: BagModel, weights: np.ndarray) -> None:
        if mesh is not None and not isinstance(mesh, Mesh):
            raise TypeError(
                f"mesh is a {type(mesh).__name__}. Give a jax.sharding.Mesh, such as "
                'jax.make_mesh((jax.device_count(),), ("bags",)).'
            )
        self._mesh = None if mesh is None else Mesh(mesh.devices.ravel(), (_AXIS,))
        self.axis = None if mesh is None else _AXIS
        self.bags, self._model = bags, model
        self._source = Source(bags.offsets, bags.require_labels(), weights)
        own = jax.process_index()
        owners = np.array([own] if mesh is None else [d.process_index for d in mesh.devices.flat])
        processes = np.unique(owners).tolist()
        if processes not in ([own], list(range(jax.process_count()))):
            raise ValueError("The mesh must hold devices of every process, or only of this one.")
        self._devices = [np.flatnonzero(owners == process) for process in processes]
        self._rank, self._device_count = processes.index(own), len(owners)

        if not self.agrees(repr((bags.class_names, bags.feature_names, bags.instances.shape[1:]))):
            raise ValueError(
                "The processes' bags differ in their classes or features. Give every process the "
                "same class_names, in the same order, and the same feature columns."
            )
        demand = demand_of(bags, model)
        sizes, counts = self.gather(demand.sizes), self.gather(demand.counts)
        self._starts = np.cumsum([0, *map(len, sizes)])
        self.demand = Demand(np.concatenate(sizes), np.concatenate(counts), demand.most_exact)
        self.weights = np.concatenate(self.gather(weights.astype(np.float32)))

    @property
    def is_first_process(self) -> bool:
        return self._rank == 0

    def gather(self, rows: np.ndarray) -> list[np.ndarray]:
        return [rows] if len(self._devices) == 1 else _gather(rows)

    def agrees(self, text: str) -> bool:
        """Whether every process has the same text."""
        sums = self.gather(np.array([zlib.crc32(text.encode(errors="replace"))], np.uint32))
        return len(np.unique(sums)) == 1

    def deal(self, bags: np.ndarray) -> list[np.ndarray]:
        """Some of these bags for each device, from those that its process holds."""
        hands = [bags] * self._device_count
        for rank, devices in enumerate(self._devices):
            held = bags[(self._starts[rank] <= bags) & (bags < self._starts[rank + 1])]
            for turn, device in enumerate(devices):
                hands[device] = held[turn :: len(devices)]
        return hands

    def own_blocks(self, hands: Sequence[np.ndarray], shape: Shape) -> list[Block]:
        """A block for each device of this process, whose rows point into `bags.instances`."""
        start = self._starts[self._rank]
        return [self._source.block(hands[d] - start, shape) for d in self._devices[self._rank]]

    def put(self, parts: Sequence[Any]) -> Any:
        """One pytree on the mesh, from a pytree for each device of this process."""
        if self._mesh is None:
            return jax.device_put(parts[0])
        sharding = NamedSharding(self._mesh, PartitionSpec(_AXIS))
        devices = self._mesh.devices[self._devices[self._rank]]

        def assemble(*arrays: np.ndarray) -> jax.Array:
            shape = (self._device_count * len(arrays[0]), *arrays[0].shape[1:])
            shards = [jax.device_put(*pair) for pair in zip(arrays, devices, strict=True)]
            return jax.make_array_from_single_device_arrays(shape, sharding, shards)

        return jax.tree.map(assemble, *parts)

    def replicate(self, tree: Any) -> Any:
        if self._mesh is None:
            return jax.device_put(tree)
        return jax.device_put(tree, NamedSharding(self._mesh, PartitionSpec()))

    def bind(self, function: Callable[..., Any], solver: Any) -> Callable[..., Any]:
        """From `function(solver, objective, data, ...)`, with each device on its own data."""
        if self._mesh is None:
            return functools.partial(function, solver)
        return functools.partial(_on_each_device, self._mesh, function, solver)

    def packed(self) -> Packed:
        """All the bags, on their devices, in shapes that every device shares."""
        if self._mesh is None:
            return self.put([pack(self.bags, self._model, self._source.weights)])
        layout, sizes = plan(self.demand), self.demand.sizes
        blocks, loads = [], np.zeros(self._device_count, int)
        for shape, members in zip(layout.shapes, layout.members(self.demand), strict=True):
            hands = self.deal(members[np.argsort(sizes[members], kind="stable")])
            room = round_up(max(map(len, hands)), 1, 4)
            blocks.append(self.own_blocks(hands, shape._replace(bags=room)))
            loads += [sizes[hand].sum() for hand in hands]
        rows = room_for_rows(loads.max())
        return self.put([self._alone(own, rows) for own in zip(*blocks, strict=True)])

    def _alone(self, blocks: Sequence[Block], room: int) -> Packed:
        """The blocks with only the instances that they point to."""
        used = np.concatenate([block.rows[block.mask] for block in blocks])
        used.sort()
        instances = pad_rows(self.bags.instances[used if len(used) else [0]], room)
        moved = (
            block._replace(rows=np.searchsorted(used, block.rows) * block.mask) for block in blocks
        )
        return Packed(instances, tuple(moved))
