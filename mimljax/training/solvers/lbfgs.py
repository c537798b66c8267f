"""L-BFGS that evaluates the loss exactly once in a step.

optax supplies the curvature estimate. Its line searches hold several copies of the loss, each
compiled apart, and under `vmap` run all of them; here a rejected point is simply the next step.
"""

import dataclasses
import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mimljax.compiling import host_jit
from mimljax.training.network import Params
from mimljax.training.solvers.base import Info, State, Stop, record

SUFFICIENT_DECREASE = 1e-4
_CURVATURE = optax.scale_by_lbfgs(memory_size=10)


class _Search(NamedTuple):
    direction: Params
    slope: Array
    """Of the loss along `direction`, at the accepted point."""
    step_size: Array
    curvature: optax.ScaleByLBFGSState


@dataclasses.dataclass(frozen=True)
class LBFGS:
    def init(self, params: Params) -> _Search:
        direction = optax.tree.zeros_like(params)
        slope = optax.tree.vdot(direction, direction)
        return _Search(direction, slope, jnp.ones_like(slope), _CURVATURE.init(params))

    def point(self, state: State) -> Params:
        """Where the next step evaluates the loss."""
        search: _Search = state.solver_state
        moves = jax.tree.map(lambda way: search.step_size.astype(way.dtype) * way, search.direction)
        return jax.tree.map(operator.add, state.params, moves)

    def step(self, objective: Any, data: Any, state: State) -> tuple[State, Info]:
        differentiate = jax.value_and_grad(objective.loss, has_aux=True)
        (loss, _), gradient = differentiate(self.point(state), data)
        return self.update(state, loss, gradient)

    def update(self, state: State, loss: Array, gradient: Params) -> tuple[State, Info]:
        search, point = state.solver_state, self.point(state)
        loss = loss.astype(state.loss.dtype)
        loss = jnp.where(jnp.isfinite(optax.tree.norm(gradient)), loss, jnp.nan)
        promised = (search.step_size * search.slope).astype(loss.dtype)
        is_first = state.steps == 0
        accepted = is_first | (loss <= state.loss + SUFFICIENT_DECREASE * promised)

        scaled, curvature = _CURVATURE.update(gradient, search.curvature, point)
        direction = optax.tree.scale(-1.0, scaled)
        slope = optax.tree.vdot(gradient, direction)
        turned = _Search(direction, slope, jnp.ones_like(search.step_size), curvature)
        # L-BFGS needs positive curvature. Without it, keep the direction and double the step.
        old_slope = optax.tree.vdot(gradient, search.direction)
        onwards = _Search(
            search.direction,
            old_slope,
            2 * search.step_size,
            search.curvature._replace(params=point, updates=gradient),
        )
        turns = is_first | ((old_slope > search.slope) & (slope < 0))
        forward = optax.tree.where(turns, turned, onwards)

        parabola = -promised / (2 * (loss - state.loss - promised))
        shrink = jnp.clip(jnp.nan_to_num(parabola), 0.1, 0.5).astype(search.step_size.dtype)
        back = search._replace(step_size=shrink * search.step_size)
        below_rounding = -promised < jnp.finfo(loss.dtype).eps * jnp.abs(state.loss)
        state = state._replace(
            params=optax.tree.where(accepted, point, state.params),
            solver_state=optax.tree.where(accepted, forward, back),
        )
        return state, Info(jnp.where(accepted, loss, state.loss), ~accepted & ~below_rounding)


@functools.partial(host_jit, static_argnums=0)
def take(
    solver: LBFGS, state: State, loss: Array, gradient: Params, stop: Stop
) -> tuple[State, Params, Array]:
    """The step for a loss that was evaluated elsewhere; the next point; and whether to go on."""
    after = record(*solver.update(state, loss, gradient), stop)
    return after, solver.point(after), after.is_running(stop)
