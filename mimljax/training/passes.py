"""Full-batch L-BFGS on bags that stay on disk: each step reads them all once."""

import functools
import math
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from mimljax.bags import Block, Packed, memory
from mimljax.bags.layout import Shape, plan
from mimljax.bags.rows import Rows
from mimljax.compiling import host_jit
from mimljax.training.data import Advanced, Epoch, packed_loss
from mimljax.training.network import Params
from mimljax.training.objective import Objective
from mimljax.training.sharding import ShardedBags
from mimljax.training.solvers import base
from mimljax.training.solvers.base import State, Stop
from mimljax.training.solvers.lbfgs import LBFGS
from mimljax.training.streaming import Stream, summed


@functools.partial(host_jit, static_argnums=0)
def _evaluate(
    solver: LBFGS, objective: Any, data: Packed, fraction: Array, state: State
) -> tuple[Array, Params]:
    def of(weights: list[Array], fraction: Array, state: State) -> tuple[Array, Params]:
        differentiate = jax.value_and_grad(objective.loss, has_aux=True)
        (loss, _), gradient = differentiate(solver.point(state), data.with_block_weights(weights))
        return jax.tree.map(lambda leaf: fraction.astype(leaf.dtype) * leaf, (loss, gradient))

    each = jax.vmap(of, (1, 0, 0)) if state.loss.ndim else of
    return each([block.weights for block in data.blocks], fraction, state)


@functools.partial(host_jit, static_argnums=0)
def _step(solver: LBFGS, state: State, loss: Array, gradient: Params, stop: Stop) -> State:
    def of(state: State, loss: Array, gradient: Params) -> State:
        after = base.record(*solver.update(state, loss, gradient), stop)
        return optax.tree.where(state.is_running(stop), after, state)

    return (jax.vmap(of) if state.loss.ndim else of)(state, loss, gradient)


class Passes:
    """The loss is that of `FullBatch`, summed over parts that fit in memory."""

    def __init__(self, sharded: ShardedBags, rows: Rows, weights: np.ndarray) -> None:
        """`weights` is `[bags]`, or `[folds, bags]` for folds that step together."""
        self._sharded, self._rows = sharded, rows
        self._weights, self._all_weights = weights, sharded.all_weights(weights)
        layout, is_used = plan(sharded.demand), np.atleast_2d(self._all_weights).sum(0) > 0
        devices = 1 if sharded.mesh is None else sharded.mesh.size
        row_bytes = 4 * math.prod(rows.shape[1:])
        self._parts: list[tuple[np.ndarray, Shape]] = []
        for shape, members in zip(layout.shapes, layout.members(sharded.demand), strict=True):
            fitting = memory.bytes_for(memory.PASS) // (shape.size * row_bytes)
            for_a_device = shape._replace(bags=max(min(fitting, -(-shape.bags // devices)), 1))
            bags, step = members[is_used[members]], for_a_device.bags * devices
            self._parts += [
                (bags[at : at + step], for_a_device) for at in range(0, len(bags), step)
            ]
        self._stream: Stream[tuple[Packed, np.ndarray]] = Stream(len(self._parts))

    def _filled(self, block: Block) -> Packed:
        instances = self._rows.take(block.rows).reshape(block.rows.size, *self._rows.shape[1:])
        in_order = np.arange(block.rows.size, dtype=np.int32).reshape(block.rows.shape)
        return Packed(instances, (block._replace(rows=in_order),))

    def _send(self, number: int) -> tuple[Packed, np.ndarray]:
        """A part, and its fraction of the weight."""
        sharded, total = self._sharded, self._all_weights.sum(-1)
        bags, shape = self._parts[number]
        blocks = sharded.local_blocks(sharded.shard(bags), shape, self._weights)
        fraction = self._all_weights[..., bags].sum(-1) / np.where(total > 0, total, 1)
        return sharded.put(list(map(self._filled, blocks))), np.asarray(fraction)

    def loss(self, objective: Objective, params: Params) -> float:
        parts = self._stream.parts(self._send)
        return sum(float(packed_loss(objective, params, data)) * float(of) for data, of in parts)

    def advance(
        self, solver: Any, objective: Any, state: State, epoch: Epoch, stop: Stop
    ) -> Advanced:
        parts = self._stream.parts(self._send)
        totals = summed(_evaluate(solver, objective, *part, state) for part in parts)
        like = state.loss, state.params
        narrowed = jax.tree.map(lambda total, leaf: np.asarray(total, leaf.dtype), totals, like)
        after = _step(solver, state, *narrowed, stop)
        return after, epoch, np.asarray(after.loss)[None]
