"""`train`: the one way into training. It chooses how the rows reach the solver."""

import contextlib
import functools
import math
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from mimljax.bags import memory
from mimljax.bags.rows import Rows
from mimljax.training import loop
from mimljax.training.checkpoints import Checkpoint
from mimljax.training.data import FullBatch, Minibatches
from mimljax.training.loop import Snapshot
from mimljax.training.network import Params
from mimljax.training.one_layer import OneLayer
from mimljax.training.passes import Passes
from mimljax.training.sharding import ShardedBags
from mimljax.training.solvers import base
from mimljax.training.solvers.base import Solver, State, Stop
from mimljax.training.solvers.lbfgs import LBFGS
from mimljax.training.windows import Windows


class Data(NamedTuple):
    bags: ShardedBags
    rows: Rows
    """What the scorer is given for each instance."""
    weights: np.ndarray
    """`[folds, bags]`. Each fold is a run of its own, and gives the bags that it holds out 0."""
    windows: Windows | None = None
    """The same bags and rows, if the objective is a single layer's `Preconditioned`."""


class Batching(NamedTuple):
    size: int
    key: Array


class Trained(NamedTuple):
    """On the host. With validation, the parameters and the state are those of its lowest loss."""

    params: Params
    network_state: Any
    history: np.ndarray
    validation_history: np.ndarray
    converged: bool


def is_too_large(rows: Rows, width: int) -> bool:
    """Whether inputs of this width, made from these rows, must stay on disk."""
    return rows.is_on_disk and len(rows) * width > memory.floats_for(memory.INPUTS)


def _feed(
    solver: Solver, batching: Batching | None, has_state: bool, data: Data, weights: np.ndarray
) -> Any:
    bags, rows = data.bags, data.rows
    if data.windows is not None:
        return OneLayer(data.windows, weights)
    if batching is not None:
        return Minibatches(bags, rows, weights, *batching)
    # Every process must take the same way.
    is_on_disk = np.concatenate(bags.all_gather(np.array([rows.is_on_disk]))).any()
    if is_on_disk and isinstance(solver, LBFGS):
        return Passes(bags, rows, weights)
    if is_too_large(rows, math.prod(rows.shape[1:])):
        warnings.warn(
            f"This solver loads all {len(rows) * rows.row_bytes / 1e9:,.1f} GB of features into "
            'memory. To train from disk, use solver="lbfgs", or an optimizer with a batch_size.',
            stacklevel=2,
        )
    # A network with state would take spare rows into its batch statistics.
    return FullBatch(bags.packed(rows, weights, spare_rows=not has_state))


def _results(end: Snapshot) -> list[Trained]:
    """One for each of the folds that trained together."""
    status = end.state.status()
    params, state = jax.device_get(end.best or (end.state.params, end.state.network_state))
    whole = Trained(
        params, state, end.history, end.validation_history, bool(status.converged.all())
    )
    if not status.loss.ndim:
        return [whole]
    return [
        whole._replace(
            params=jax.tree.map(operator.itemgetter(fold), params),
            network_state=jax.tree.map(operator.itemgetter(fold), state),
            history=end.history[:steps, fold],
            converged=bool(status.converged[fold]),
        )
        for fold, steps in enumerate(status.steps)
    ]


def train(
    solver: Solver,
    objective: Any,
    data: Data,
    starts: Sequence[Params],
    stop: Stop,
    *,
    together: bool = False,
    network_state: Any = None,
    batching: Batching | None = None,
    validation: Data | None = None,
    patience: int | None = None,
    checkpoint: Checkpoint | None = None,
    watch: Callable[[Snapshot], None] = lambda snapshot: None,
) -> list[Trained]:
    """Minimise the objective for each fold, from its own start.

    Folds train `together`, or in turn. Either way they share their compiled step. A
    checkpoint serves one run, so it needs one fold, or folds that train together.
    """
    feed = functools.partial(_feed, solver, batching, network_state is not None)

    def save_and_watch(snapshot: Snapshot) -> None:
        if checkpoint is not None:
            checkpoint.keep_if_due(snapshot)
        watch(snapshot)

    def run(weights: np.ndarray, state: State) -> list[Trained]:
        snapshot = Snapshot.at(state)
        if checkpoint is not None:
            snapshot = checkpoint.resume(snapshot, solver, data.bags)
        # The loop has a flat mesh of its own, which a mesh that the user has set would clash with.
        with contextlib.nullcontext() if data.bags.mesh is None else jax.set_mesh(None):
            watched = None
            if validation is not None:
                watched = loop.Validation(feed(validation, validation.weights[0]), patience)
            snapshot = snapshot._replace(state=data.bags.replicate(snapshot.state))
            snapshot = loop.run(
                solver, objective, feed(data, weights), snapshot, stop, watched, save_and_watch
            )
        if checkpoint is not None:
            checkpoint.keep_run(snapshot)
        return _results(snapshot)

    states = [base.start(solver, params, network_state) for params in starts]
    if together and len(states) > 1:
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *jax.device_get(states))
        return run(data.weights, stacked)
    return [run(weights, state)[0] for weights, state in zip(data.weights, states, strict=True)]
