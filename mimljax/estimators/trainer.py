"""Trains `MIMLClassifier`'s scorers under any settings, all in one compiled shape."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from mimljax import prediction
from mimljax.bags import Bags, Packed
from mimljax.bags.screening import seldom_checked
from mimljax.compiling import host_jit
from mimljax.estimators.context_sets import ContextSets, room_for
from mimljax.estimators.features import Scaling
from mimljax.estimators.fitted_scorers import Layers
from mimljax.estimators.learner import initial_logits
from mimljax.estimators.selection import Settings
from mimljax.likelihood.models import PredictiveModel
from mimljax.scorers import linear, mlp, rbf
from mimljax.training.loop import train_folds
from mimljax.training.network import Network
from mimljax.training.objective import Objective
from mimljax.training.solvers import SOLVERS
from mimljax.training.solvers.base import State, Stop

# A rough second derivative of one bag's loss along a feature of variance 1.
_CURVATURE = 0.25
_WIDEST_ROTATED = 2048
# Trials are only ranked, so they stop at this multiple of the tolerance, a quarter sooner.
_TRIAL_TOLERANCE = 3

_apply = host_jit(mlp.apply)
_basis_on = host_jit(rbf.basis_on)
_kernel_features = host_jit(rbf.features)
# After a product of NumPy's, its threads would spin on the cores that training needs.
_correlate = host_jit(functools.partial(jax.numpy.einsum, "rf,rc->fc", precision="highest"))


class _Preconditioned(NamedTuple):
    """One layer's loss in units where its curvature is roughly 1.

    The point is one matrix, with the bias as its last row: L-BFGS compiles kernels for each array.
    """

    objective: Objective
    units: np.ndarray

    def point(self, layers: mlp.Params) -> np.ndarray:
        return np.divide(np.vstack(layers[0]), self.units, dtype=np.float32)

    def layers(self, point: Any) -> mlp.Params:
        matrix = point * self.units
        return (linear.Params(matrix[:-1], matrix[-1]),)

    def at(self, state: None, step: Array) -> Self:
        return self

    def loss(self, point: Array, data: Packed) -> tuple[Array, Any]:
        return self.objective.loss(self.layers(point), data)


class _Inputs(NamedTuple):
    """The layers' inputs, centred and on their principal axes. An L2 penalty sees no change."""

    scaling: Scaling
    basis: rbf.Basis | None
    centre: np.ndarray
    axes: np.ndarray | None
    variances: np.ndarray
    rows: Array

    def scorer(self, layers: mlp.Params) -> Layers:
        first, *rest = jax.device_get(layers)
        weights = first.weights if self.axes is None else self.axes @ first.weights
        restored = linear.Params(weights, first.bias - self.centre @ weights)
        return Layers(self.scaling, self.basis, (restored, *rest))


@dataclasses.dataclass
class Trainer:
    bags: Bags
    weights: np.ndarray
    folds: list[np.ndarray]
    model: PredictiveModel
    n_landmarks: int | None
    hidden: Sequence[int]
    solver: str
    max_steps: int
    tolerance: float
    seed: int
    together: bool
    """Train the folds under `vmap`, which pays where the matrix products dominate."""
    may_tilt: bool = False
    """Whether any run has contexts. If so all do, so that they share a compiled program."""

    def __post_init__(self) -> None:
        self._packed = self.model.limits.pack(self.bags)
        self._real = np.flatnonzero(self.weights[self.bags.bag_of_instance] > 0)
        self._fold_logits: dict[Settings, list[np.ndarray]] = {}
        self._recent: dict[tuple[str, float], _Inputs] = {}
        self._weightings = [np.where(fold, 0, self.weights) for fold in self.folds]
        if self.may_tilt:
            self._seldom = seldom_checked(self.bags, self.weights > 0)
            labels = self.bags.require_labels()
            room = room_for(labels[self.weights > 0], len(self._real))
            self._sets, *self._fold_sets = (
                ContextSets.learn(labels, own, room) for own in [self.weights, *self._weightings]
            )

    def bag_model(self, settings: Settings, fold: int | None = None) -> PredictiveModel:
        """To predict a `fold` with, its contexts come from the other folds alone."""
        model = self.model.with_novel_weight(settings.novel_weight)
        if settings.tilt is None:
            return model
        sets = self._sets if fold is None else self._fold_sets[fold]
        return model.with_contexts(sets.allowing(self._seldom).tilted(settings.tilt))

    def _make_inputs(self, settings: Settings) -> _Inputs:
        scaling = Scaling.learn(self.bags.instances[self._real], settings.scaling)
        rows, basis = scaling.apply(self._packed.instances), None
        if self.n_landmarks is not None:
            # Repeats fill the basis up to a shape that other folds share, and change nothing.
            drawn = np.random.default_rng(self.seed).permutation(self._real)
            landmarks = rows[np.resize(drawn, min(self.n_landmarks, len(rows)))]
            basis = jax.device_get(_basis_on(landmarks, settings.width))
            rows = np.array(_kernel_features(basis, rows))
        centre = rows[self._real].mean(0)
        rows -= centre
        real, axes = rows[self._real], None
        if rows.shape[1] <= _WIDEST_ROTATED:
            variances, axes = np.linalg.eigh(real.T @ real / len(real))
            rows = rows @ axes
        else:
            variances = real.var(0)
        return _Inputs(scaling, basis, centre, axes, np.maximum(variances, 0), jax.device_put(rows))

    def _inputs(self, settings: Settings) -> _Inputs:
        """The last two are kept: the best so far, and its rival."""
        key = settings.scaling, settings.width
        inputs = self._recent.pop(key, None) or self._make_inputs(settings)
        self._recent = {**dict(list(self._recent.items())[-1:]), key: inputs}
        return inputs

    def _initial_layers(self, n_features: int) -> mlp.Params:
        bias = initial_logits(self.model, self.bags, 1.0 * (self.weights > 0))
        if not self.hidden:
            zeros: Any = np.zeros((n_features, len(bias)), np.float32)
            return (linear.Params(zeros, bias.astype(np.float32)),)  # type: ignore[arg-type]
        layers = mlp.init(jax.random.key(self.seed), n_features, len(bias), hidden=self.hidden)
        started = (*layers[:-1], layers[-1]._replace(bias=bias))  # type: ignore[arg-type]
        narrowed: mlp.Params = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), started)
        return narrowed

    def _layers_that_give(self, logits: np.ndarray, settings: Settings) -> mlp.Params:
        """A ridge regression, which is this simple because the inputs are uncorrelated."""
        inputs, count = self._inputs(settings), len(self._real)
        bias, centred = logits[self._real].mean(0), np.zeros_like(logits)
        centred[self._real] = logits[self._real] - bias
        spread = count * (inputs.variances + max(settings.penalty, 1e-8))
        layer: Any = np.asarray(_correlate(inputs.rows, centred)) / spread[:, None], bias
        return (linear.Params(*layer),)

    def _solve(
        self,
        settings: Settings,
        weightings: list[np.ndarray],
        tolerance: float,
        starts: list[mlp.Params] | None = None,
    ) -> list[tuple[State, np.ndarray]]:
        inputs, model = self._inputs(settings), self.bag_model(settings)
        if self.may_tilt:
            model = model.with_contexts(self._sets.tilted(settings.tilt))
        objective = Objective(Network(mlp.apply), model, settings.penalty)
        starts = starts or [self._initial_layers(len(inputs.centre))] * len(weightings)
        train = functools.partial(
            train_folds,
            SOLVERS[self.solver],
            packed=self._packed._replace(instances=inputs.rows),
            weights=np.array(weightings),
            together=self.together and len(weightings) > 1,
            stop=Stop(int(self.max_steps), float(tolerance)),
        )
        if self.hidden or self.solver == "em":
            return train(objective, starts=starts)
        curvature = _CURVATURE * inputs.variances + max(settings.penalty, 1e-8)
        units = np.append(curvature, _CURVATURE)[:, None].astype(np.float32) ** -0.5
        scaled = _Preconditioned(objective, units)
        ends = train(scaled, starts=list(map(scaled.point, starts)))
        return [(end._replace(params=scaled.layers(end.params)), history) for end, history in ends]

    def held_out_probabilities(self, settings: Settings, near: Settings | None) -> np.ndarray:
        """Each bag's label probabilities, from the model that did not see it.

        Each fold starts from its own result under the settings `near`, which were tried before.
        """
        if near is not None:
            self._inputs(near)  # Marks them as recent.
            is_tilted = near.tilt is not None
            self._fold_logits = {
                trial: logits
                for trial, logits in self._fold_logits.items()
                if trial == near or (trial.tilt is not None) != is_tilted
            }
        inputs, starts = self._inputs(settings), None
        if near is not None and not self.hidden and inputs.axes is not None:
            starts = [self._layers_that_give(own, settings) for own in self._fold_logits[near]]
        results = self._solve(settings, self._weightings, _TRIAL_TOLERANCE * self.tolerance, starts)
        trained = [np.asarray(_apply(end.params, inputs.rows)) for end, _ in results]
        self._fold_logits[settings], owner = trained, self.bags.bag_of_instance
        chances = np.zeros(self.bags.require_labels().shape)
        for number, (fold, own) in enumerate(zip(self.folds, trained, strict=True)):
            model, logits = self.bag_model(settings, number), own[: len(owner)][fold[owner]]
            chances[fold] = prediction.bag_probabilities(model, logits, self.bags[fold])
        return chances

    def train(self, settings: Settings) -> tuple[Layers, np.ndarray, bool]:
        """The scorer from all the bags, its history, and whether it converged."""
        # Repeating the run in the folds' shape is cheaper than compiling another.
        copies = len(self.folds) if self.together and self.folds else 1
        end, history = self._solve(settings, [self.weights] * copies, self.tolerance)[0]
        return self._inputs(settings).scorer(end.params), history, bool(end.converged)
