"""What solvers share: their state, the test of convergence, and the compiled step."""

import functools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mimljax.bags import Packed
from mimljax.compiling import host_jit
from mimljax.training.network import Params

STEPS_PER_CALL = 32
STEPS_TO_CONVERGE = 5


class State(NamedTuple):
    """Folds that train together add a leading axis to every array."""

    params: Params
    loss: Array
    solver_state: Any
    steps: Array
    settled_steps: Array
    """How many steps in a row have met the tolerance."""
    network_state: Any = None

    def status(self) -> Any:
        """The small fields, on the host."""
        return jax.device_get(self._replace(params=None, solver_state=None, network_state=None))

    @property
    def converged(self) -> Array:
        return self.settled_steps >= STEPS_TO_CONVERGE

    @property
    def failed(self) -> Array:
        return (self.steps > 0) & ~(abs(self.loss) < float("inf"))

    def is_running(self, stop: "Stop") -> Array:
        return (self.steps < stop.max_steps) & ~self.converged & ~self.failed


class Info(NamedTuple):
    loss: Array | float
    searching: Array | bool = False
    """A line search rejected the step, so an unchanged loss says nothing either way."""
    gradient: Params = None
    """From a solver whose steps may be small while the gradient is not, as in a warm-up."""


class Stop(NamedTuple):
    max_steps: int
    tolerance: float
    fraction: float = 0.0
    """For a rough answer: a change of less than this fraction of the loss counts as none too."""


class Solver(Protocol):
    """Hashable, so that equal solvers share their compiled step."""

    def init(self, params: Params) -> Any: ...

    def step(self, objective: Any, data: Any, state: State) -> tuple[State, Info]: ...


def record(state: State, info: Info, stop: Stop) -> State:
    """Count a step that has been taken, and whether it met the tolerance."""
    loss = jnp.asarray(info.loss).astype(state.loss.dtype)
    tolerance, fraction = (jnp.asarray(part, loss.dtype) for part in stop[1:])
    allowed = jnp.maximum(tolerance * jnp.maximum(1, jnp.abs(loss)), fraction * jnp.abs(loss))
    slopes = (jnp.square(leaf.astype(loss.dtype)).sum() for leaf in jax.tree.leaves(info.gradient))
    is_settled = (jnp.abs(loss - state.loss) < allowed) & (sum(slopes, 0.0) < allowed)
    count = state.settled_steps
    count = jnp.where(info.searching, count, jnp.where(is_settled, count + 1, 0))
    return state._replace(loss=loss, steps=state.steps + 1, settled_steps=count)


@functools.partial(host_jit, static_argnums=0)
def start(solver: Solver, params: Params, network_state: Any = None) -> State:
    dtypes = [leaf.dtype for leaf in jax.tree.leaves(params)]
    loss = jnp.full((), jnp.inf, jnp.float64 if jnp.float64 in dtypes else jnp.float32)
    zero = jnp.zeros((), jnp.int32)
    state = State(params, loss, solver.init(params), zero, zero, network_state)
    # A weakly typed leaf would come back strong, and compile the loop a second time.
    strong: State = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)
    return strong


@functools.partial(host_jit, static_argnums=0)
def step(
    solver: Solver, objective: Any, data: Packed, state: State, stop: Stop
) -> tuple[State, Array]:
    """One step, and whether to go on.

    The loop is the host's: inside a compiled one, XLA on a CPU runs convolutions many times as
    slowly. With weights `[bags, folds]` in the blocks, the folds step together under `vmap`.
    """

    def of(weights: list[Array], state: State) -> State:
        current = objective.at(state.network_state, state.steps)
        state, info = solver.step(current, data.with_block_weights(weights), state)
        return record(state, info, stop)

    def if_running(weights: list[Array], state: State) -> State:
        return optax.tree.where(state.is_running(stop), of(weights, state), state)

    advance = jax.vmap(if_running, (1, 0)) if state.loss.ndim else of
    after = advance([block.weights for block in data.blocks], state)
    return after, after.is_running(stop).any()
