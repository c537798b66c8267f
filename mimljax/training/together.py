"""Training one model on several weightings of the same bags, such as folds."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mimljax.bags import Packed
from mimljax.training import loop, passes
from mimljax.training.driver import FitResult
from mimljax.training.objective import Params


def reweighted(packed: Packed, weights: Array | np.ndarray) -> Packed:
    """The same shapes with other bag weights, so that nothing compiles again."""
    where: Any = np.where if isinstance(weights, np.ndarray) else jnp.where
    blocks = (
        block._replace(weights=where(block.bags >= 0, weights[block.bags], 0).astype(np.float32))
        for block in packed.blocks
    )
    return packed._replace(blocks=tuple(blocks))


def stack_weightings(packed: Packed, weightings: Sequence[np.ndarray]) -> np.ndarray:
    """A row for each weighting, as long as the blocks have room for bags."""
    spare = sum(len(block.bags) for block in packed.blocks) - len(weightings[0])
    return np.pad(np.array(weightings, np.float32), ((0, 0), (0, spare)))


@functools.partial(jax.jit, static_argnums=0)
def _run_together(
    solver: loop.Solver, objective: Any, data: tuple[Packed, Array], states: loop.State, *stop: Any
) -> tuple[loop.State, Array]:
    def run(weights: Array, state: loop.State) -> Any:
        return loop.run(solver, objective, reweighted(data[0], weights), state, *stop)

    result: tuple[loop.State, Array] = jax.vmap(run)(data[1], states)
    return result


def solve_each(
    solver: loop.Solver,
    objective: Any,
    packed: Packed,
    weightings: Sequence[np.ndarray],
    starts: Sequence[Params],
    max_steps: int,
    tolerance: float,
    *,
    together: bool,
) -> list[FitResult]:
    """One result for each weighting and its start: trained at once under `vmap`, or in turn."""

    def solve(run: Any, data: Any, state: loop.State) -> tuple[loop.State, np.ndarray]:
        bound = functools.partial(run, solver)
        advance = passes.full_batch(bound, objective, jax.device_put(data), max_steps, tolerance)
        end = passes.drive(advance, passes.Snapshot.at(jax.device_put(state)), max_steps)
        return jax.device_get(end.state._replace(memory=None)), end.history

    states = [jax.device_get(loop.start(solver, params)) for params in starts]
    if together:
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *states)
        end = solve(_run_together, (packed, stack_weightings(packed, weightings)), stacked)
        ends = [jax.tree.map(operator.itemgetter(lane), end) for lane in range(len(states))]
    else:
        ends = [
            solve(loop.run, reweighted(packed, weights), state)
            for weights, state in zip(weightings, states, strict=True)
        ]
    return [FitResult(end.params, losses[: end.steps], bool(end.converged)) for end, losses in ends]
