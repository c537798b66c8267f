"""Minibatches, read by the host a few at a time, so that the bags may stay on disk."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mimljax.bags import Batch
from mimljax.bags.batching import even_batches
from mimljax.bags.layout import Shape, plan, round_up
from mimljax.training.devices import Spread
from mimljax.training.first_order import FirstOrder
from mimljax.training.loop import Move, State
from mimljax.training.objective import Objective, Params
from mimljax.training.passes import Snapshot
from mimljax.training.steps import TrainState, descend

_LONGEST_RUN = 32
_BYTES_IN_A_RUN = 2**23
# Enough for the shapes to take turns through a pass.
_FEWEST_RUNS = 8

_after = jax.jit(State.after)


class _Run(NamedTuple):
    """Consecutive minibatches of one shape, for one call of the compiled loop."""

    shape: Shape
    room: int
    batches: list[list[np.ndarray]]
    """In each, every device's bags."""


@functools.partial(jax.jit, static_argnums=0)
def train_on_run(
    solver: FirstOrder,
    objective: Objective,
    batches: Batch,
    state: TrainState,
    shares: Array,
    count: int,
) -> tuple[TrainState, Array]:
    """One step for each of the first `count` batches, and their losses."""

    def step(turn: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
        batch = jax.tree.map(lambda part: part[turn], batches)

        def loss(params: Params) -> Array:
            mean = objective.log_likelihood(params, batch)
            return objective.penalty_term(params) - shares[turn].astype(mean.dtype) * mean

        after, info = descend(loss, solver.optimizer, carry[0])
        return after, carry[1].at[turn].set(info.loss.astype(shares.dtype))

    result: tuple[TrainState, Array] = lax.fori_loop(
        0, count, step, (state, jnp.zeros_like(shares))
    )
    return result


class Minibatches:
    """Advances training by one run. A step is a whole pass over the bags.

    The batches depend on the key and the pass alone, not on the devices or on earlier passes.
    """

    def __init__(
        self,
        solver: FirstOrder,
        objective: Objective,
        spread: Spread,
        batch_size: int,
        key: Array,
        tolerance: float,
    ) -> None:
        self._train, self._objective = spread.bind(train_on_run, solver), objective
        self._spread, self._batch_size, self._tolerance = spread, batch_size, float(tolerance)
        self._seed = np.asarray(jax.random.key_data(key)).tolist()
        layout = plan(spread.demand)
        self._shapes = layout.shapes
        self._groups = [bags[spread.weights[bags] > 0] for bags in layout.members(spread.demand)]
        self._batch_count = sum(-(-len(bags) // batch_size) for bags in self._groups)
        # Every bag counts the same, whether its batch is full or not.
        self._typical_weight = spread.weights.sum(dtype=float) / self._batch_count
        self._runs = functools.lru_cache(1)(self._shuffled_runs)

    def _shuffled_runs(self, epoch: int) -> list[_Run]:
        rng, runs = np.random.default_rng([*self._seed, epoch]), []
        row_bytes = 4 * np.prod(self._spread.bags.instances.shape[1:], dtype=int)
        for shape, bags in zip(self._shapes, self._groups, strict=True):
            batches = list(map(self._spread.deal, even_batches(bags, self._batch_size, rng)))
            width = max((len(hand) for batch in batches for hand in batch), default=0)
            fitting = _BYTES_IN_A_RUN // max(self._batch_size * shape.size * row_bytes, 1)
            room = max(min(_LONGEST_RUN, fitting, len(batches) // _FEWEST_RUNS), 1)
            runs += [
                _Run(
                    shape._replace(bags=round_up(width, 1, 4)), room, batches[start : start + room]
                )
                for start in range(0, len(batches), room)
            ]
        return [runs[number] for number in rng.permutation(len(runs))]

    def _read(self, run: _Run) -> Batch:
        instances = self._spread.bags.instances
        batches = [
            [block.filled(instances) for block in self._spread.own_blocks(hands, run.shape)]
            for hands in run.batches
        ]
        batches += batches[:1] * (run.room - len(batches))
        stacks = [
            Batch(*map(np.stack, zip(*own, strict=True))) for own in zip(*batches, strict=True)
        ]
        stacked: Batch = self._spread.put(stacks)
        return stacked

    def __call__(self, before: Snapshot) -> Snapshot:
        runs = self._runs(len(before.history))
        run = runs[before.runs_done]
        shares = np.zeros(run.room)
        for turn, hands in enumerate(run.batches):
            weight = sum(self._spread.weights[hand].sum(dtype=float) for hand in hands)
            shares[turn] = weight / self._typical_weight
        (params, memory), losses = self._train(
            self._objective.with_safety_net(before.safety_net),
            self._read(run),
            TrainState(before.state.params, before.state.memory),
            shares,
            len(run.batches),
        )
        loss = before.loss_so_far + float(np.asarray(losses, float).sum()) / self._batch_count
        state = before.state._replace(params=params, memory=memory)
        if before.runs_done + 1 < len(runs) and np.isfinite(loss):
            return before._replace(state=state, runs_done=before.runs_done + 1, loss_so_far=loss)
        state = _after(state, Move(params, loss, memory), self._tolerance)
        return Snapshot(state, np.append(before.history, loss), before.safety_net)
