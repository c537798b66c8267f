"""How bags reach the compiled loop: all at once, or in minibatches that may stay on disk."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from mimljax.bags import Packed
from mimljax.bags.batching import AnyBatch, even_batches
from mimljax.bags.layout import Shape, plan, round_up
from mimljax.compiling import host_jit
from mimljax.training.network import Params
from mimljax.training.objective import Objective
from mimljax.training.sharding import ShardedBags
from mimljax.training.solvers import base
from mimljax.training.solvers.base import Info, Solver, State, Stop

_LONGEST_RUN = 32
_BYTES_IN_A_RUN = 2**23
# Enough for the shapes to take turns through an epoch.
_FEWEST_RUNS = 8


class Epoch(NamedTuple):
    """How far a pass over the minibatches has got, and its shares of the loss and gradient."""

    runs_done: int = 0
    loss: float = 0.0
    gradient: Params = None


Advanced = tuple[State, Epoch, np.ndarray]
"""After one call of a compiled loop, with the losses of the steps that it finished."""


@host_jit
def _loss(objective: Objective, params: Params, data: Packed) -> Array:
    return objective.loss(params, data)[0]


class FullBatch(NamedTuple):
    packed: Packed

    def advance(
        self, solver: Solver, objective: Any, state: State, epoch: Epoch, stop: Stop
    ) -> Advanced:
        after, losses = base.run(solver, objective, self.packed, state, stop)
        taken = np.asarray(after.steps).max() - np.asarray(state.steps).max()
        return after, epoch, np.asarray(losses)[:taken]

    def loss(self, objective: Objective, params: Params) -> float:
        return float(_loss(objective, params, self.packed))


class _Run(NamedTuple):
    """Consecutive minibatches of one shape, for one call of the compiled loop."""

    shape: Shape
    room: int
    batches: list[list[np.ndarray]]
    """In each, every device's bags."""


@functools.partial(host_jit, static_argnums=0)
def train_on_run(
    solver: Solver,
    objective: Objective,
    batches: AnyBatch,
    scales: Array,
    count: int,
    position: int,
    state: State,
    total_gradient: Params,
) -> Any:
    """One step for each of the first `count` batches: the state, gradient total and losses."""

    def step(turn: Array, carry: tuple[State, Params, Array]) -> tuple[State, Params, Array]:
        state, total, losses = carry
        current = objective.at(state.network_state, state.steps)  # The epoch, then the batch.
        current = current.at(state.network_state, position * _LONGEST_RUN + turn)
        batch = jax.tree.map(lambda part: part[turn], batches)
        state, info = solver.step(dataclasses.replace(current, scale=scales[turn]), batch, state)
        losses = losses.at[turn].set(jnp.asarray(info.loss, losses.dtype))
        return state, optax.tree.add(total, info.gradient), losses

    return lax.fori_loop(0, count, step, (state, total_gradient, jnp.zeros_like(scales)))


@host_jit
def _end_epoch(state: State, loss: float, gradient: Params, share: float, stop: Stop) -> State:
    return base.record(
        state, Info(loss, gradient=optax.tree.scale(share, gradient)), stop.tolerance
    )


@host_jit
def _losses(objective: Objective, params: Params, batches: AnyBatch) -> Array:
    return lax.map(lambda batch: objective.loss(params, batch)[0], batches)


class Minibatches:
    """A step is a whole epoch, and a call advances it by one run.

    The batches depend on the key and the epoch alone, not on the devices or on earlier epochs.
    """

    def __init__(self, sharded: ShardedBags, batch_size: int, key: Array) -> None:
        self._sharded, self._batch_size = sharded, batch_size
        self._seed = np.asarray(jax.random.key_data(key)).tolist()
        layout = plan(sharded.demand)
        self._shapes = layout.shapes
        self._groups = [bags[sharded.weights[bags] > 0] for bags in layout.members(sharded.demand)]
        self._batch_count = sum(-(-len(bags) // batch_size) for bags in self._groups)
        self._mean_weight = sharded.weights.sum(dtype=float) / self._batch_count
        self._runs = functools.lru_cache(1)(self._shuffled_runs)

    def _shuffled_runs(self, epoch: int) -> list[_Run]:
        rng, runs = np.random.default_rng([*self._seed, epoch]), []
        row_bytes = 4 * np.prod(self._sharded.bags.instances.shape[1:], dtype=int)
        for shape, bags in zip(self._shapes, self._groups, strict=True):
            batches = list(map(self._sharded.shard, even_batches(bags, self._batch_size, rng)))
            width = max((len(shard) for batch in batches for shard in batch), default=0)
            fitting = _BYTES_IN_A_RUN // max(self._batch_size * shape.size * row_bytes, 1)
            room = max(min(_LONGEST_RUN, fitting, len(batches) // _FEWEST_RUNS), 1)
            shape = shape._replace(bags=round_up(width, 1, 4))
            runs += [
                _Run(shape, room, batches[at : at + room]) for at in range(0, len(batches), room)
            ]
        return [runs[number] for number in rng.permutation(len(runs))]

    def _read(self, run: _Run) -> tuple[AnyBatch, np.ndarray]:
        """The stacked batches, and each one's weight as a multiple of the mean."""
        sharded, scales = self._sharded, np.zeros(run.room)
        batches = []
        for turn, shards in enumerate(run.batches):
            blocks = sharded.local_blocks(shards, run.shape)
            batches.append([block.filled(sharded.bags.instances) for block in blocks])
            scales[turn] = sharded.weights[np.concatenate(shards)].sum(dtype=float)
        batches += batches[:1] * (run.room - len(batches))
        stacks = jax.tree.map(lambda *parts: np.stack(parts), *batches)
        return sharded.put(stacks, axis=1), scales / self._mean_weight

    def advance(
        self, solver: Solver, objective: Any, state: State, epoch: Epoch, stop: Stop
    ) -> Advanced:
        runs, gradient = self._runs(int(state.steps)), epoch.gradient
        if gradient is None:
            zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), state.params)
            gradient = self._sharded.replicate(zeros)
        run, share = runs[epoch.runs_done], 1 / self._batch_count
        state, gradient, losses = train_on_run(
            solver, objective, *self._read(run), len(run.batches), epoch.runs_done, state, gradient
        )
        loss = epoch.loss + float(np.asarray(losses, float).sum()) * share
        if epoch.runs_done + 1 < len(runs) and np.isfinite(loss):
            return state, Epoch(epoch.runs_done + 1, loss, gradient), np.zeros(0)
        return _end_epoch(state, loss, gradient, share, stop), Epoch(), np.array([loss])

    def loss(self, objective: Objective, params: Params) -> float:
        total = 0.0
        for batches, scales in map(self._read, self._runs(0)):
            total += float(np.asarray(_losses(objective, params, batches), float) @ scales)
        return total / self._batch_count


Feed = FullBatch | Minibatches
