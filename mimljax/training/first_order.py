"""Any optax optimizer as a solver that sees all the bags in each step."""

import dataclasses

import optax

from mimljax.bags import Packed
from mimljax.training.loop import Move, State
from mimljax.training.objective import Objective, Params
from mimljax.training.steps import TrainState, descend


@dataclasses.dataclass(frozen=True)
class FirstOrder:
    optimizer: optax.GradientTransformation

    def init(self, params: Params) -> optax.OptState:
        return self.optimizer.init(params)

    def step(self, objective: Objective, data: Packed, state: State) -> Move:
        before = TrainState(state.params, state.memory)
        after, info = descend(lambda params: objective.loss(params, data), self.optimizer, before)
        return Move(after.params, info.loss, after.opt_state)
