"""The one host loop. Between compiled calls, Ctrl-C, validation and checkpoints get their turn."""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from mimljax.bags import Packed
from mimljax.training.data import Epoch, Feed, FullBatch
from mimljax.training.network import Params
from mimljax.training.objective import Objective
from mimljax.training.passes import Passes
from mimljax.training.solvers import base
from mimljax.training.solvers.base import Solver, State, Stop

Source = Callable[[np.ndarray], Feed | Passes]
"""From the bags' weights."""


class Snapshot(NamedTuple):
    """All that training needs to go on."""

    state: State
    epoch: Epoch
    history: np.ndarray
    """`[steps]` losses, or `[steps, folds]`."""
    validation_history: np.ndarray
    best: tuple[Params, Any] | None
    """The parameters and the network's state at the lowest validation loss."""

    @classmethod
    def at(cls, state: State) -> Self:
        return cls(state, Epoch(), np.zeros((0, *state.loss.shape)), np.zeros(0), None)


class Validation(NamedTuple):
    feed: Feed
    patience: int | None

    def record(self, objective: Objective, snapshot: Snapshot) -> Snapshot:
        state, earlier = snapshot.state, snapshot.validation_history
        network = dataclasses.replace(objective.network, state=state.network_state, training=False)
        evaluating = dataclasses.replace(objective, network=network, penalty=0.0)
        loss = self.feed.loss(evaluating, state.params)
        if not np.isfinite(loss):
            raise FloatingPointError(
                f"The validation loss is {loss} after step {len(earlier) + 1}. Check that the "
                "scorer's logits are finite with training=False, or lower the learning rate."
            )
        is_best = loss < earlier.min(initial=np.inf)
        best = (state.params, state.network_state) if is_best else snapshot.best
        return snapshot._replace(validation_history=np.append(earlier, loss), best=best)

    def has_run_out(self, losses: np.ndarray) -> bool:
        if self.patience is None or not len(losses):
            return False
        return bool(len(losses) - 1 - losses.argmin() >= self.patience)


def check_loss(loss: float, step: int) -> None:
    if not np.isfinite(loss):
        cure = (
            "Check that the scorer's logits are finite and that the bag model allows every bag."
            if step == 1
            else "Lower the learning rate, or standardise the features."
        )
        raise FloatingPointError(f"The loss is {loss} at step {step}. {cure}")


def train(
    solver: Solver,
    objective: Any,
    feed: Feed | Passes,
    snapshot: Snapshot,
    stop: Stop,
    validation: Validation | None = None,
    watch: Callable[[Snapshot], None] = lambda snapshot: None,
) -> Snapshot:
    """Advance until `stop` or the end of patience, showing `watch` each turn."""
    status = snapshot.state.status()
    while len(snapshot.history) < stop.max_steps and not np.all(status.converged):
        if validation is not None and validation.has_run_out(snapshot.validation_history):
            break
        until = stop if validation is None else stop._replace(max_steps=len(snapshot.history) + 1)
        state, epoch, losses = feed.advance(solver, objective, *snapshot[:2], until)
        if np.any((status := state.status()).failed):
            check_loss(float(np.max(status.loss)), int(np.min(status.steps)))
        history = np.concatenate([snapshot.history, losses])
        snapshot = snapshot._replace(state=state, epoch=epoch, history=history)
        if validation is not None and len(losses):
            snapshot = validation.record(objective, snapshot)
        watch(snapshot)
    return snapshot


def train_folds(
    solver: Solver,
    objective: Any,
    data: Packed | Source,
    weights: np.ndarray,
    starts: Sequence[Params],
    stop: Stop,
    *,
    together: bool,
    resume: Callable[[Snapshot], Snapshot] = lambda fresh: fresh,
    watch: Callable[[Snapshot], None] = lambda snapshot: None,
) -> list[tuple[State, np.ndarray]]:
    """The last state and the history for each row of `[folds, bags]` weights, from its own start.

    Folds train `together` under `vmap`, or in turn. Either way they share one compiled loop.
    """

    def run(weights: np.ndarray, state: State) -> tuple[State, np.ndarray]:
        if isinstance(data, Packed):
            feed: Feed | Passes = FullBatch(jax.device_put(data.reweighted(weights)))
        else:
            feed = data(weights)
        start = resume(Snapshot.at(state))
        start = start._replace(state=jax.device_put(start.state))
        end = train(solver, objective, feed, start, stop, watch=watch)
        return jax.device_get(end.state._replace(solver_state=None)), end.history.T

    states = [jax.device_get(base.start(solver, params)) for params in starts]
    if not together:
        return list(map(run, weights, states))
    stacked = run(weights, jax.tree.map(lambda *leaves: np.stack(leaves), *states))
    ends = [jax.tree.map(operator.itemgetter(fold), stacked) for fold in range(len(states))]
    return [(state, history[: state.steps]) for state, history in ends]
