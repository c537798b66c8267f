"""The one host loop. Every few steps, Ctrl-C, validation and checkpoints get their turn."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from mimljax.training.data import Epoch, Feed, Scoring
from mimljax.training.network import Params
from mimljax.training.objective import Objective
from mimljax.training.solvers.base import Solver, State, Stop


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
    feed: Scoring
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


def run(
    solver: Solver,
    objective: Any,
    feed: Feed,
    snapshot: Snapshot,
    stop: Stop,
    validation: Validation | None,
    watch: Callable[[Snapshot], None],
) -> Snapshot:
    """Advance until `stop` or the end of patience, showing `watch` each turn."""
    status = snapshot.state.status()
    while len(snapshot.history) < stop.max_steps and not np.all(status.converged):
        if validation is not None and validation.has_run_out(snapshot.validation_history):
            break
        until = stop if validation is None else stop._replace(max_steps=len(snapshot.history) + 1)
        state, epoch, losses = feed.advance(
            solver, objective, snapshot.state, snapshot.epoch, until
        )
        status = state.status()
        if np.any(status.failed):
            check_loss(float(np.max(status.loss)), int(np.min(status.steps)))
        history = np.concatenate([snapshot.history, losses])
        snapshot = snapshot._replace(state=state, epoch=epoch, history=history)
        if validation is not None and len(losses):
            snapshot = validation.record(objective, snapshot)
        watch(snapshot)
    return snapshot
