"""The host's loop around the compiled one. Between calls, Ctrl-C and checkpoints get their turn."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mimljax.training.loop import State

# A line search steps back from a point that it cannot evaluate, but must not be walled in by them.
_MOST_UNSOLVED_STEPS = 3


class Snapshot(NamedTuple):
    """All that training needs to go on. Models trained together add a leading axis."""

    state: State
    history: np.ndarray
    safety_net: bool = False
    """Whether some bag has needed the log-space solver, which is compiled only then."""
    runs_done: int = 0
    """With minibatches, how far the current pass over the bags has got."""
    loss_so_far: float = 0.0

    @classmethod
    def at(cls, state: State) -> "Snapshot":
        return cls(state, np.zeros((*state.loss.shape, 0)))


Advance = Callable[[Snapshot], Snapshot]


def check_loss(loss: float, step: int) -> None:
    if not np.isfinite(loss):
        cure = (
            "Check that the scorer's logits are finite and that the bag model allows every bag."
            if step == 1
            else "Lower the learning rate, or standardise the features."
        )
        raise FloatingPointError(f"The loss is {loss} at step {step}. {cure}")


def full_batch(
    run: Callable[..., Any], objective: Any, data: Any, max_steps: int, tolerance: float
) -> Advance:
    """`run` is `loop.run` with its solver bound, or a form of that for many devices or models."""

    def advance(before: Snapshot) -> Snapshot:
        netted = objective.with_safety_net(before.safety_net)
        state, losses = run(netted, data, before.state, int(max_steps), float(tolerance))
        taken = np.max(np.asarray(state.steps)) - before.history.shape[-1]
        history = np.concatenate([before.history, np.asarray(losses)[..., :taken]], -1)
        return before._replace(state=state, history=history)

    return advance


def drive(
    advance: Advance,
    snapshot: Snapshot,
    max_steps: int,
    watch: Callable[[Snapshot], None] | None = None,
) -> Snapshot:
    """Advance until convergence or `max_steps`, and show `watch` every snapshot on the way."""
    status = snapshot.state.status()
    while np.any((status.steps < max_steps) & ~status.converged):
        advanced = advance(snapshot)
        reached = advanced.state.status()
        is_stuck = np.any(reached.failed | (reached.unsolved > _MOST_UNSOLVED_STEPS))
        if is_stuck and not snapshot.safety_net:
            snapshot = snapshot._replace(safety_net=True)
            continue
        if np.any(reached.failed):
            check_loss(float(np.max(reached.loss)), int(np.min(reached.steps)))
        snapshot, status = advanced, reached
        if watch is not None:
            watch(snapshot)
    return snapshot
