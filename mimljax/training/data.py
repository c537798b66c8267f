"""How bags reach the solver: all at once, or in minibatches. See also `passes` and `one_layer`."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from mimljax.bags import Packed, memory
from mimljax.bags.batching import Batch, even_batches
from mimljax.bags.layout import Shape, plan, round_up
from mimljax.bags.rows import Rows
from mimljax.compiling import host_jit
from mimljax.training.network import Params
from mimljax.training.objective import Objective
from mimljax.training.sharding import ShardedBags
from mimljax.training.solvers import base
from mimljax.training.solvers.base import Info, Solver, State, Stop

_LONGEST_RUN = 32
# Enough for the shapes to take turns through an epoch.
_FEWEST_RUNS = 8


class Epoch(NamedTuple):
    """How far a pass over the minibatches has got, and its parts of the loss and gradient."""

    runs_done: int = 0
    loss: float = 0.0
    gradient: Params = None


Advanced = tuple[State, Epoch, np.ndarray]
"""After one call of `Feed.advance`, with the losses of the steps that it finished."""


class Feed(Protocol):
    def advance(
        self, solver: Solver, objective: Any, state: State, epoch: Epoch, stop: Stop
    ) -> Advanced:
        """Train for about as long as a user should wait for Ctrl-C."""


class Scoring(Protocol):
    def loss(self, objective: Objective, params: Params) -> float:
        """Over all the bags."""


@host_jit
def packed_loss(objective: Objective, params: Params, data: Packed) -> Array:
    return objective.loss(params, data)[0]


class FullBatch(NamedTuple):
    packed: Packed

    def advance(
        self, solver: Solver, objective: Any, state: State, epoch: Epoch, stop: Stop
    ) -> Advanced:
        objective, is_running = jax.device_put(objective), True
        losses: list[Array] = []
        while is_running and len(losses) < base.STEPS_PER_CALL:
            state, is_running = base.step(solver, objective, self.packed, state, stop)
            losses.append(state.loss)
        return state, epoch, np.array(jax.device_get(losses))

    def loss(self, objective: Objective, params: Params) -> float:
        return float(packed_loss(objective, params, self.packed))


class _Run(NamedTuple):
    """Consecutive minibatches of one shape, which go to the device together."""

    shape: Shape
    capacity: int
    batches: list[list[np.ndarray]]
    """In each, every device's bags."""


@functools.partial(host_jit, static_argnums=0)
def train_on_batch(
    solver: Solver,
    objective: Objective,
    batches: Batch,
    scales: Array,
    turn: int,
    position: int,
    state: State,
    total_gradient: Params,
) -> tuple[State, Params, Array]:
    """One step on one of a run's batches: the state, the gradients' total and the loss."""
    current = objective.at(state.network_state, state.steps)  # The epoch, then the batch.
    current = current.at(state.network_state, position * _LONGEST_RUN + turn)
    batch = jax.tree.map(lambda part: part[turn], batches)
    state, info = solver.step(dataclasses.replace(current, scale=scales[turn]), batch, state)
    return state, optax.tree.add(total_gradient, info.gradient), jnp.asarray(info.loss)


@host_jit
def _end_epoch(state: State, loss: float, gradient: Params, fraction: float, stop: Stop) -> State:
    return base.record(state, Info(loss, gradient=optax.tree.scale(fraction, gradient)), stop)


@host_jit
def _batch_loss(objective: Objective, params: Params, batches: Batch, turn: int) -> Array:
    return objective.loss(params, jax.tree.map(lambda part: part[turn], batches))[0]


class Minibatches:
    """A step is a whole epoch, and a call advances it by one run.

    The batches depend on the key and the epoch alone, not on the devices or on earlier epochs.
    """

    def __init__(
        self, sharded: ShardedBags, rows: Rows, weights: np.ndarray, batch_size: int, key: Array
    ) -> None:
        self._sharded, self._rows, self._batch_size = sharded, rows, batch_size
        self._weights = weights
        self._all_weights = sharded.all_weights(weights.astype(np.float32))
        self._seed = np.asarray(jax.random.key_data(key)).tolist()
        layout = plan(sharded.demand)
        self._shapes = layout.shapes
        self._groups = [
            bags[self._all_weights[bags] > 0] for bags in layout.members(sharded.demand)
        ]
        self._batch_count = sum(-(-len(bags) // batch_size) for bags in self._groups)
        self._mean_weight = self._all_weights.sum(dtype=float) / self._batch_count
        self._runs: dict[int, list[_Run]] = {}  # Of the current epoch, by its number.
        self._ahead: dict[tuple[int, int], tuple[Batch, Array]] = {}  # By epoch and run.

    def _shuffled_runs(self, epoch: int) -> list[_Run]:
        rng, runs = np.random.default_rng([*self._seed, epoch]), []
        row_bytes = 4 * math.prod(self._rows.shape[1:])
        for shape, bags in zip(self._shapes, self._groups, strict=True):
            batches = list(map(self._sharded.shard, even_batches(bags, self._batch_size, rng)))
            width = max((len(shard) for batch in batches for shard in batch), default=0)
            batch_bytes = max(self._batch_size * shape.size * row_bytes, 1)
            fitting = memory.bytes_for(memory.MINIBATCHES) // batch_bytes
            capacity = max(min(_LONGEST_RUN, fitting, len(batches) // _FEWEST_RUNS), 1)
            shape = shape._replace(bags=round_up(width, 1, 4))
            runs += [
                _Run(shape, capacity, batches[at : at + capacity])
                for at in range(0, len(batches), capacity)
            ]
        return [runs[number] for number in rng.permutation(len(runs))]

    def _runs_of(self, epoch: int) -> list[_Run]:
        if epoch not in self._runs:
            self._runs = {epoch: self._shuffled_runs(epoch)}
        return self._runs[epoch]

    def _read(self, run: _Run) -> tuple[Batch, np.ndarray]:
        """The stacked batches, and each one's weight as a multiple of the mean."""
        sharded, scales = self._sharded, np.zeros(run.capacity)
        batches = []
        for turn, shards in enumerate(run.batches):
            blocks = sharded.local_blocks(shards, run.shape, self._weights)
            batches.append([block.filled(self._rows) for block in blocks])
            scales[turn] = self._all_weights[np.concatenate(shards)].sum(dtype=float)
        batches += batches[:1] * (run.capacity - len(batches))
        stacks = jax.tree.map(lambda *parts: np.stack(parts), *batches)
        return sharded.put(stacks, axis=1), scales / self._mean_weight

    def _send(self, run: _Run) -> tuple[Batch, Array]:
        batches, scales = self._read(run)
        return batches, jax.device_put(scales)

    def advance(
        self, solver: Solver, objective: Any, state: State, epoch: Epoch, stop: Stop
    ) -> Advanced:
        number = int(state.steps)
        runs, gradient = self._runs_of(number), epoch.gradient
        if gradient is None:
            zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), state.params)
            gradient = self._sharded.replicate(zeros)
        run, fraction = runs[epoch.runs_done], 1 / self._batch_count
        batches, scales = self._ahead.get((number, epoch.runs_done)) or self._send(run)
        self._ahead, losses = {}, []
        for turn in range(len(run.batches)):
            state, gradient, of_batch = train_on_batch(
                solver, objective, batches, scales, turn, epoch.runs_done, state, gradient
            )
            losses.append(of_batch)
        is_last = epoch.runs_done + 1 == len(runs)
        if not is_last:  # The next run is sent while the device is busy with this one.
            self._ahead = {(number, epoch.runs_done + 1): self._send(runs[epoch.runs_done + 1])}
        loss = epoch.loss + float(np.sum(jax.device_get(losses), dtype=float)) * fraction
        if not is_last and np.isfinite(loss):
            return state, Epoch(epoch.runs_done + 1, loss, gradient), np.zeros(0)
        return _end_epoch(state, loss, gradient, fraction, stop), Epoch(), np.array([loss])

    def loss(self, objective: Objective, params: Params) -> float:
        total = 0.0
        for run in self._runs_of(0):
            batches, scales = self._read(run)
            turns = range(len(run.batches))
            losses = [_batch_loss(objective, params, batches, turn) for turn in turns]
            total += float(np.array(jax.device_get(losses), float) @ scales[: len(losses)])
        return total / self._batch_count
