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
from mimljax.training import loop
from mimljax.training.driver import FitResult, check_loss
from mimljax.training.objective import Params


def reweighted(packed: Packed, weights: Array | np.ndarray) -> Packed:
    """The same shapes with other bag weights, so that nothing compiles again."""
    where = np.where if isinstance(weights, np.ndarray) else jnp.where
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
    solver: loop.Solver,
    objective: Any,
    packed: Packed,
    weights: Array,
    states: loop.State,
    limit: int,
    tolerance: float,
) -> tuple[loop.State, Array]:
    def run(own_weights: Array, state: loop.State) -> Any:
        return loop.run(solver, objective, reweighted(packed, own_weights), state, limit, tolerance)

    result: tuple[loop.State, Array] = jax.vmap(run)(weights, states)
    return result


def solve_together(
    solver: loop.Solver,
    objective: Any,
    packed: Packed,
    weightings: Sequence[np.ndarray],
    params: Params,
    max_steps: int,
    tolerance: float,
) -> list[FitResult]:
    """One result for each weighting, all trained at once under `vmap`."""
    weights = stack_weightings(packed, weightings)
    start = jax.device_get(loop.start(solver, params))
    states = jax.device_put(jax.tree.map(lambda leaf: np.stack([leaf] * len(weights)), start))
    pieces = []
    for _ in range(0, max_steps, loop.STEPS_PER_CALL):
        states, losses = _run_together(
            solver, objective, packed, weights, states, int(max_steps), float(tolerance)
        )
        pieces.append(np.asarray(losses))
        status = jax.device_get(states._replace(params=None, memory=None))
        check_loss(float(status.loss.max()), int(status.steps.min()))
        if status.converged.all():
            break
    trained, histories = jax.device_get(states.params), np.hstack(pieces).astype(float)
    return [
        FitResult(
            jax.tree.map(operator.itemgetter(lane), trained),
            histories[lane, :steps],
            bool(status.converged[lane]),
        )
        for lane, steps in enumerate(status.steps)
    ]
