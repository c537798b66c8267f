"""Any optax optimizer as a solver."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from mimljax.bags import Packed
from mimljax.bags.batching import Batch
from mimljax.likelihood import meshes
from mimljax.training.network import Params
from mimljax.training.objective import Objective
from mimljax.training.solvers.base import Info, State


def _unfrozen(gradient: Params, updates: Params) -> Params:
    """Zero for the arrays that the optimizer leaves alone while it moves others."""
    moved = jax.tree.map(lambda update: (update != 0).any(), updates)
    idle = ~jnp.stack(jax.tree.leaves(moved)).any()
    return jax.tree.map(lambda slope, moves: jnp.where(moves | idle, slope, 0), gradient, moved)


@dataclasses.dataclass(frozen=True)
class FirstOrder:
    optimizer: optax.GradientTransformation

    def init(self, params: Params) -> optax.OptState:
        return self.optimizer.init(params)

    def descend(
        self,
        objective: Objective,
        data: Batch | Packed,
        params: Params,
        opt_state: optax.OptState,
    ) -> tuple[tuple[jax.Array, object], Params, Params, optax.OptState]:
        """The loss with the network's new state; the gradient; the updates; the new `opt_state`."""
        differentiate = jax.value_and_grad(Objective.loss, 1, has_aux=True)
        result, gradient = meshes.call(differentiate, 0, objective, params, data)
        # Line searches need the loss itself, and other optimizers ignore it.
        extra = {"value": result[0], "value_fn": lambda at: objective.loss(at, data)[0]}
        update = optax.with_extra_args_support(self.optimizer).update
        with jax.numpy_dtype_promotion("standard"):  # optax's Adam is not written for strict.
            updates, opt_state = update(gradient, opt_state, params, grad=gradient, **extra)
        return result, gradient, updates, opt_state

    def step(self, objective: Objective, data: Batch | Packed, state: State) -> tuple[State, Info]:
        (loss, network_state), gradient, updates, opt_state = self.descend(
            objective, data, state.params, state.solver_state
        )
        params = optax.apply_updates(state.params, updates)
        state = state._replace(params=params, solver_state=opt_state, network_state=network_state)
        return state, Info(loss, gradient=_unfrozen(gradient, updates))
