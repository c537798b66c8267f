"""The compiled loop that runs any solver, and its test of convergence."""

import functools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from mimljax.training.objective import Params

STEPS_PER_CALL = 32
_QUIET_STEPS_TO_CONVERGE = 5


class Solver(Protocol):
    """Hashable, so that equal solvers share their compiled loop."""

    def init(self, params: Params) -> Any: ...

    def step(self, objective: Any, data: Any, state: "State") -> "Move": ...


class Move(NamedTuple):
    params: Params
    loss: Array | float
    memory: Any
    searching: Array | bool = False
    """A line search is under way, so an unchanged loss is no sign of convergence."""
    unsolved: Array | bool = False
    """The step was rejected because its loss was NaN."""


class State(NamedTuple):
    params: Params
    loss: Array
    memory: Any
    """The solver's own."""
    steps: Array
    quiet: Array
    """How many steps in a row changed the loss by less than the tolerance."""
    unsolved: Array
    """How many steps were rejected because their loss was NaN."""

    @property
    def converged(self) -> Array:
        return self.quiet >= _QUIET_STEPS_TO_CONVERGE

    @property
    def failed(self) -> Array:
        return (self.steps > 0) & ~(abs(self.loss) < float("inf"))

    def after(self, move: Move, tolerance: float) -> "State":
        loss = jnp.asarray(move.loss).astype(self.loss.dtype)
        is_quiet = jnp.abs(loss - self.loss) < tolerance * jnp.maximum(1, jnp.abs(loss))
        quiet = jnp.where(move.searching, self.quiet, jnp.where(is_quiet, self.quiet + 1, 0))
        unsolved = self.unsolved + jnp.asarray(move.unsolved, jnp.int32)
        return State(move.params, loss, move.memory, self.steps + 1, quiet, unsolved)

    def status(self) -> "State":
        """The small fields, on the host."""
        status: State = jax.device_get(self._replace(params=None, memory=None))
        return status


@functools.partial(jax.jit, static_argnums=0)
def start(solver: Solver, params: Params) -> State:
    dtypes = [leaf.dtype for leaf in jax.tree.leaves(params)]
    loss = jnp.full((), jnp.inf, jnp.float64 if jnp.float64 in dtypes else jnp.float32)
    zero = jnp.zeros((), jnp.int32)
    state = State(params, loss, solver.init(params), zero, zero, zero)
    # A weakly typed leaf would come back strong, and compile the loop a second time.
    strong: State = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)
    return strong


@functools.partial(jax.jit, static_argnums=0)
def run(
    solver: Solver, objective: Any, data: Any, state: State, limit: int, tolerance: float
) -> tuple[State, Array]:
    """Step until convergence, step `limit` or `STEPS_PER_CALL`. Also returns each step's loss."""
    first = state.steps
    stop = jnp.minimum(first + STEPS_PER_CALL, limit)

    def unfinished(carry: tuple[State, Array]) -> Array:
        return (carry[0].steps < stop) & ~carry[0].converged & ~carry[0].failed

    def step(carry: tuple[State, Array]) -> tuple[State, Array]:
        state, losses = carry
        new = state.after(solver.step(objective, data, state), tolerance)
        return new, losses.at[state.steps - first].set(new.loss)

    losses = jnp.full(STEPS_PER_CALL, jnp.nan, state.loss.dtype)
    return lax.while_loop(unfinished, step, (state, losses))
