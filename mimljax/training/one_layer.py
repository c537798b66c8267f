"""L-BFGS for a single layer on fixed inputs: the linear and the kernel scorer.

A step is four programs: the logits, the likelihood, the gradient and the update. The likelihood
takes by far the longest to compile, and so serves inputs of any width and any number of folds.
The folds share each read of the rows.
"""

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mimljax.bags import Packed
from mimljax.compiling import host_jit
from mimljax.likelihood.branching import quick_only
from mimljax.likelihood.models import Likelihood
from mimljax.scorers import linear, mlp
from mimljax.training.data import Advanced, Epoch
from mimljax.training.objective import Objective, mean_log_likelihood
from mimljax.training.solvers import lbfgs
from mimljax.training.solvers.base import STEPS_PER_CALL, State, Stop
from mimljax.training.streaming import summed
from mimljax.training.windows import Windows

# A rough second derivative of one bag's loss along a feature of variance 1.
_CURVATURE = 0.25
# In place of a penalty of 0, which would divide by 0 along a constant feature.
LEAST_PENALTY = 1e-8
_FEW_COLUMNS = 12

_dot = functools.partial(jnp.dot, precision="highest")
# In JAX, because after a product NumPy's threads spin on the cores that training needs.
_product = host_jit(_dot)


class Preconditioned(NamedTuple):
    """The loss in units where its curvature along the first layer is roughly 1.

    That layer is one matrix, with the bias as its last row: L-BFGS compiles kernels for each array.
    """

    objective: Objective
    units: np.ndarray
    axes: Any = None
    """The layer is on these axes of the rows. Turning it costs far less than turning many rows."""

    @classmethod
    def of(cls, objective: Objective, variances: np.ndarray, penalty: float, axes: Any) -> Self:
        curvature = np.append(_CURVATURE * variances + max(penalty, LEAST_PENALTY), _CURVATURE)
        return cls(objective, curvature[:, None].astype(np.float32) ** -0.5, axes)

    def point(self, layers: mlp.Params) -> tuple[Any, ...]:
        return np.divide(np.vstack(layers[0]), self.units, dtype=np.float32), *layers[1:]

    def layers(self, point: Any) -> mlp.Params:
        matrix = point[0] * self.units
        return linear.Params(matrix[:-1], matrix[-1]), *point[1:]

    def at(self, state: None, step: Array) -> Self:
        return self

    def loss(self, point: Any, data: Packed) -> tuple[Array, Any]:
        first, *rest = self.layers(point)
        weights = first.weights[: data.instances.shape[1]]  # The others meet only inputs of 0.
        if self.axes is not None:
            weights = _dot(self.axes, weights)
        return self.objective.loss((first._replace(weights=weights), *rest), data)


def _split_logits(rows: Array, weights: Array, bias: Array, folds: int) -> list[Array]:
    return jnp.split(_dot(rows, weights) + bias[None], folds, 1)


_many_logits = host_jit(_split_logits, static_argnums=3)
# On a CPU, the library that `host_jit` turns off is twice as quick for a few columns.
_few_logits = jax.jit(_split_logits, static_argnums=3)


@host_jit
def correlate(rows: Array, columns: list[Array]) -> tuple[Array, Array]:
    """`columns.T @ rows`, and the columns' sums. The other way round, XLA transposes the rows."""
    joined = jnp.concatenate(columns, 1).T
    return _dot(joined, rows), joined.sum(1)


def _loss_and_slopes(model: Likelihood, data: Packed, logits: Array, weights: Any) -> Any:
    by_block, fraction = weights
    data = data.with_block_weights(by_block)
    return jax.value_and_grad(lambda z: -fraction * mean_log_likelihood(model, z, data))(logits)


_of_one_fold = host_jit(_loss_and_slopes)


@host_jit
def _of_all_folds(model: Likelihood, data: Packed, folds: list[tuple[Array, Any]]) -> list[Any]:
    stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *folds)
    losses, slopes = jax.vmap(functools.partial(_loss_and_slopes, model, data))(*stacked)
    return list(zip(losses, slopes, strict=True))


def maps_folds() -> bool:
    """An accelerator waits for launches, which `vmap` shares. A CPU gains nothing from it."""
    return jax.default_backend() != "cpu"


def _each_window(
    layers: Sequence[linear.Params], axes: Any, windows: Windows
) -> Iterator[tuple[Any, Array, list[Array]]]:
    """With its rows, and each layer's logits."""
    weights, bias = (np.hstack(parts) for parts in zip(*layers, strict=True))
    if axes is not None:
        weights = _product(axes, weights[: axes.shape[1]])
    weights, bias = jax.device_put((weights[: windows.width], bias))
    logits_of = _few_logits if len(bias) <= _FEW_COLUMNS else _many_logits
    for window, rows in windows:
        yield window, rows, logits_of(rows, weights, bias, len(layers))


def all_logits(layers: Sequence[linear.Params], axes: Any, windows: Windows) -> np.ndarray:
    """`[layers, rows, outputs]`"""
    found = np.zeros((len(layers), windows.row_count, len(layers[0].bias)), np.float32)
    for window, rows, logits in _each_window(layers, axes, windows):
        place = found[:, window.start : window.start + len(rows)]
        place[:] = np.stack(logits)[:, : place.shape[1]]
    return found


class _Query(NamedTuple):
    model: Likelihood
    running: list[bool]
    is_quick: bool


def _is_decided(state: State, loss: np.float32, gradient: Any) -> bool:
    """By a result under `quick_only`. An overshoot's bound on the loss is enough to reject it."""
    return bool(np.isfinite(gradient[0]).all() or loss > np.asarray(state.loss))


class OneLayer:
    """A `Feed`. If the rows are narrower than the layer, its last inputs count as zeros."""

    def __init__(self, windows: Windows, weights: np.ndarray) -> None:
        """`weights` is `[bags]`, or `[folds, bags]` for folds that step together."""
        self._windows = windows
        self._weights = list(map(windows.weighted, np.atleast_2d(weights)))

    def _of_piece(self, query: _Query, data: Packed, folds: list[Any]) -> Any:
        """Each fold's loss and slopes."""
        with quick_only(query.is_quick):
            if len(folds) > 1 and maps_folds():
                return _of_all_folds(query.model, data, folds)
            # A fold that has ended has its logits in place of slopes, and nothing uses the result.
            return [
                _of_one_fold(query.model, data, *fold) if is_running else (np.float32(0), fold[0])
                for fold, is_running in zip(folds, query.running, strict=True)
            ]

    def _of_windows(self, query: _Query, layers: list[Any], axes: Any) -> Any:
        for number, (window, rows, logits) in enumerate(_each_window(layers, axes, self._windows)):
            by_piece = zip(*(weights[number] for weights in self._weights), strict=True)
            results = [
                self._of_piece(query, data, list(zip(logits, weights, strict=True)))
                for data, weights in zip(window.pieces, by_piece, strict=True)
            ]
            added = functools.reduce(functools.partial(jax.tree.map, operator.add), results)
            losses, slopes = map(list, zip(*added, strict=True))
            yield losses, correlate(rows, slopes)

    def _evaluate(
        self, scaled: Preconditioned, query: _Query, points: list[Any]
    ) -> Iterator[tuple[np.float32, Any]]:
        """Each fold's loss at its point, and the gradient there."""
        layers = [scaled.layers(jax.device_get(point))[0] for point in points]
        losses, (by_rows, by_bias) = summed(self._of_windows(query, layers, scaled.axes))
        if scaled.axes is not None:
            by_rows = np.asarray(_product(by_rows.astype(np.float32), scaled.axes))
        penalty = scaled.objective.penalty
        by_fold = (np.split(part, len(layers)) for part in (by_rows, by_bias))
        for (weights, _), loss, by_rows, by_bias in zip(layers, losses, *by_fold, strict=True):
            gradient = np.vstack([penalty * weights, by_bias])
            gradient[: by_rows.shape[1]] += by_rows.T
            loss += penalty / 2 * np.square(weights, dtype=float).sum()
            yield np.float32(loss), ((gradient * scaled.units).astype(np.float32),)

    def advance(
        self, solver: Any, objective: Any, state: State, epoch: Epoch, stop: Stop
    ) -> Advanced:
        on_host, is_stacked = jax.device_get(state), bool(state.loss.ndim)
        states = [on_host]
        if is_stacked:
            states = [jax.tree.map(operator.itemgetter(n), on_host) for n in range(len(state.loss))]
        points = [solver.point(state) for state in states]
        running = [bool(state.is_running(stop)) for state in states]
        model = jax.device_put(objective.objective.model)
        losses: list[list[np.ndarray]] = []
        while any(running) and len(losses) < (STEPS_PER_CALL if self._windows.is_whole else 1):
            # An overshoot may overflow, and is then a rejected step.
            with np.errstate(over="ignore", invalid="ignore"):
                # From disk, a second pass would take longer than compiling the safe solvers.
                query = _Query(model, running, is_quick=self._windows.is_whole)
                found = list(self._evaluate(objective, query, points))
                decided = (_is_decided(states[n], *found[n]) for n in np.flatnonzero(running))
                if query.is_quick and not all(decided):
                    found = list(self._evaluate(objective, query._replace(is_quick=False), points))
            for n in np.flatnonzero(running):
                states[n], points[n], running[n] = lbfgs.take(solver, states[n], *found[n], stop)
            running = list(map(bool, running))
            losses.append([np.asarray(state.loss) for state in states])
        if not is_stacked:
            return states[0], epoch, np.array(losses)[:, 0]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *states), epoch, np.array(losses)
