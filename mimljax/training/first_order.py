"""Any optax optimizer as a solver, on all the bags at once or on minibatches."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from mimljax.bags import Block, Packed
from mimljax.training.loop import Move, State
from mimljax.training.objective import Objective, Params
from mimljax.training.steps import TrainState, descend


@dataclasses.dataclass(frozen=True)
class FullBatch:
    optimizer: optax.GradientTransformation

    def init(self, params: Params) -> optax.OptState:
        return self.optimizer.init(params)

    def step(self, objective: Objective, data: Packed, state: State) -> Move:
        before = TrainState(state.params, state.memory)
        after, info = descend(lambda params: objective.loss(params, data), self.optimizer, before)
        return Move(after.params, info.loss, after.opt_state)


class Shuffled(NamedTuple):
    packed: Packed
    key: Array


@dataclasses.dataclass(frozen=True)
class Minibatches:
    """A step is one pass over the bags. Each batch comes from one block, in a shuffled order."""

    optimizer: optax.GradientTransformation
    batch_size: int

    def init(self, params: Params) -> optax.OptState:
        return self.optimizer.init(params)

    def _deal(self, key: Array, block: Block) -> tuple[Array, Array]:
        """`[batches, width]` positions in the block, and whether each is a bag to train on."""
        width = min(self.batch_size, len(block.weights))
        batches = -(-len(block.weights) // width)
        weights = jnp.pad(block.weights, (0, batches * width - len(block.weights)))
        order = jnp.argsort(jnp.where(weights > 0, jax.random.uniform(key, weights.shape), 2))
        return order.reshape(batches, width), (weights[order] > 0).reshape(batches, width)

    def step(self, objective: Objective, data: Shuffled, state: State) -> Move:
        instances, blocks = data.packed
        order_key, *keys = jax.random.split(
            jax.random.fold_in(data.key, state.steps), len(blocks) + 1
        )
        dealt = [self._deal(key, block) for key, block in zip(keys, blocks, strict=True)]
        is_used = jnp.concatenate([real.any(1) for _, real in dealt])
        used = is_used.sum(dtype=jnp.int32)
        # Every bag counts the same, whether its batch is full or not.
        typical_weight = sum(block.weights.sum() for block in blocks) / used.astype(jnp.float32)

        def train(number: int, index: Array, before: TrainState) -> tuple[TrainState, Array]:
            positions, real = (part[index] for part in dealt[number])
            block = Block(*(part[jnp.where(real, positions, 0)] for part in blocks[number]))
            batch = block._replace(weights=jnp.where(real, block.weights, 0)).filled(instances)
            share = (batch.weights.sum() / typical_weight).astype(state.loss.dtype)

            def loss(params: Params) -> Array:
                return objective.penalty_term(params) - share * objective.log_likelihood(
                    params, batch
                )

            after, info = descend(loss, self.optimizer, before)
            return after, info.loss

        schedule = jnp.array(
            [(n, i) for n, (part, _) in enumerate(dealt) for i in range(len(part))]
        )
        schedule = schedule[
            jnp.argsort(jnp.where(is_used, jax.random.uniform(order_key, is_used.shape), 2))
        ]
        branches = [functools.partial(train, number) for number in range(len(blocks))]

        def one_batch(turn: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
            after, loss = lax.switch(schedule[turn, 0], branches, schedule[turn, 1], carry[0])
            return after, carry[1] + loss / used.astype(loss.dtype)

        initial = TrainState(state.params, state.memory), jnp.zeros_like(state.loss)
        after, loss = lax.fori_loop(0, used, one_batch, initial)
        return Move(after.params, loss, after.opt_state)
