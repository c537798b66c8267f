"""Trains one architecture on one set of bags under any settings, all in one compiled shape."""

import copy
import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array

from mimljax.bags.rows import Rows, as_rows
from mimljax.bags.screening import without_features
from mimljax.compiling import host_jit, in_one_shape
from mimljax.learning.miml.architectures import Architecture
from mimljax.learning.miml.inputs import Inputs
from mimljax.learning.miml.preparing import InputCache
from mimljax.learning.miml.warm_start import layers_that_give
from mimljax.learning.recipe import Job, initial_logits
from mimljax.likelihood.models import BagModel
from mimljax.likelihood.models.protocol import configured
from mimljax.model.scorers import Scorer
from mimljax.progress import Progress, between
from mimljax.training.checkpoints import Checkpoint
from mimljax.training.loop import Snapshot
from mimljax.training.network import Network, Params
from mimljax.training.objective import Objective
from mimljax.training.one_layer import Preconditioned, all_logits, maps_folds
from mimljax.training.sharding import ShardedBags
from mimljax.training.solvers import SOLVERS
from mimljax.training.solvers.base import Stop
from mimljax.training.train import Data, Trained, train
from mimljax.training.windows import Windows
from mimljax.tuning import Affects, Setting, Values

# Trials are only ranked, so they stop at this multiple of the tolerance, a quarter sooner.
_TRIAL_TOLERANCE = 3
# A single layer's held-out error hardly moves once its steps change the loss by this fraction.
_TRIAL_FRACTION = 0.005
# With many rows of this many inputs, reading them takes longer than the rest of a step.
_WIDE = 128
# For the progress bar: the last run is half done after so many steps, and starts at this fraction.
_TYPICAL_STEPS, _INPUTS_DONE = 30, 0.25


class Method(NamedTuple):
    architecture: Architecture
    solver: str
    stop: Stop


class Trial(NamedTuple):
    """Where one choice of settings ended, for each fold."""

    settings: Values
    params: list[Params]
    logits: np.ndarray
    """`[folds, rows, outputs]`"""


@host_jit
def _apply(network: Network, params: Params, rows: Array) -> Array:
    return network(params, rows, None)[0]


def _logits(network: Network, params: Params, rows: Rows) -> np.ndarray:
    apply = functools.partial(_apply, network, params)
    if rows.is_on_disk:
        return rows.apply(functools.partial(in_one_shape, apply))
    return np.asarray(apply(rows.array))


def search_space(job: Job, architecture: Architecture) -> list[Setting]:
    of_scorer = architecture.search_space(job.bags.sizes[job.weights > 0])
    return of_scorer + job.bag_model.search_space(job.bags, job.weights)


class Trainer:
    def __init__(
        self,
        job: Job,
        method: Method,
        folds: Sequence[np.ndarray] = (),
        searched: Collection[str] = (),
    ) -> None:
        """`folds` are masks of the bags to hold out, while the settings `searched` are tried."""
        self.job, self._method, self.folds, self._searched = job, method, folds, searched
        bags, used, architecture = job.bags, job.weights > 0, method.architecture
        self._bag_model_space = job.bag_model.search_space(bags, job.weights)
        self.space = architecture.search_space(bags.sizes[used]) + self._bag_model_space
        self._fold_weights = [np.where(fold, 0, job.weights) for fold in folds]
        self._bags = without_features(bags)
        self._initial_logits = initial_logits(job.bag_model, self._bags, 1.0 * used)
        self._on_one_device = ShardedBags(None, bags, job.bag_model.limits)
        self._is_one_layer = (
            architecture.is_shallow and not job.bag_model.limits.attends and method.solver != "em"
        )
        self._inputs = InputCache(
            as_rows(bags.instances),
            used[bags.bag_of_instance],
            self._on_one_device.row_capacity,
            architecture,
            self.space,
            job.seed,
            self._is_one_layer,
        )
        if self._inputs.stays_on_disk and method.solver == "em":
            raise ValueError('solver="em" needs the bags in memory. Use solver="lbfgs".')

    def doubting(self, absences: np.ndarray) -> Self:
        """A trainer with the same inputs and folds, for which these labels are unknown."""
        bags = dataclasses.replace(self.job.bags, unknown=self.job.bags.unknown | absences)
        is_kept = ~bags.is_unlabelled  # With no label left, a bag would train as one with no class.
        other = copy.copy(self)
        other.job = self.job._replace(bags=bags, weights=self.job.weights * is_kept)
        other._fold_weights = [weights * is_kept for weights in self._fold_weights]
        other._on_one_device = ShardedBags(None, bags, self.job.bag_model.limits)
        return other

    @property
    def _trains_folds_together(self) -> bool:
        """It pays where they share matrix products or a long read, and on any accelerator."""
        architecture, inputs = self._method.architecture, self._inputs
        return (
            self._is_one_layer
            or architecture.n_landmarks is not None
            or inputs.stays_on_disk
            or (inputs.is_sampled and inputs.width >= _WIDE and architecture.is_shallow)
            or maps_folds()
        )

    def bag_model(self, settings: Values, learned_from: np.ndarray | None) -> BagModel:
        """For training; or to predict with, after learning from bags with these weights."""
        fields: dict[str, Any] = {}
        for setting in self._bag_model_space:
            value = settings[setting.name]
            if value is False and setting.name not in self._searched:
                continue  # What is switched off for good is not even compiled.
            fields |= setting.build(value, learned_from) if setting.build else {setting.name: value}
        return configured(self.job.bag_model, **fields)

    def _run(
        self, settings: Values, data: Data, stop: Stop, starts: list[Params] | None, **options: Any
    ) -> tuple[Network, list[Trained]]:
        architecture, solver = self._method.architecture, self._method.solver
        (inputs, _, axes), bag_model = self._inputs.get(settings), self.bag_model(settings, None)
        network, cold_start = architecture.start(inputs, self._initial_logits)
        starts = starts or [cold_start] * len(data.weights)
        objective = Objective(network, bag_model, settings["penalty"], data.bags.mesh)
        options["together"] = self._trains_folds_together
        if not architecture.is_shallow or solver == "em":
            return network, train(SOLVERS[solver], objective, data, starts, stop, **options)
        scaled = Preconditioned.of(objective, inputs.variances, settings["penalty"], axes)
        ends = train(
            SOLVERS[solver], scaled, data, list(map(scaled.point, starts)), stop, **options
        )
        return network, [end._replace(params=scaled.layers(end.params)) for end in ends]

    def _data(self, bags: ShardedBags, rows: Rows, weights: list[np.ndarray]) -> Data:
        windows = Windows(bags, rows) if self._is_one_layer and bags.mesh is None else None
        return Data(bags, rows, np.array(weights), windows)

    def _warm_starts(self, settings: Values, near: Trial) -> list[Params] | None:
        """Only a single layer has them."""
        prepared = self._inputs.get(settings)
        if not self._method.architecture.is_shallow or self.job.bag_model.limits.attends:
            return None
        if self._inputs.key(settings) == self._inputs.key(near.settings):
            return near.params
        if prepared.inputs.axes is None:
            return None
        return layers_that_give(near.logits, prepared, self._inputs.real, settings["penalty"])

    def _trial_stop(self, settings: Values, is_rough: bool) -> Stop:
        offsets = [one for one in self.space if Affects.OFFSET in one.affects]
        is_rough &= self._is_one_layer and all(settings[one.name] == one.start for one in offsets)
        steps, tolerance, _ = self._method.stop
        return Stop(steps, _TRIAL_TOLERANCE * tolerance, _TRIAL_FRACTION if is_rough else 0.0)

    def trial(self, settings: Values, near: Trial | None, is_rough: bool = True) -> Trial:
        """Each fold starts from where it ended in the trial `near`, if that helps.

        A rough trial ranks settings well enough, but may hide missed labels.
        """
        starts = None
        if near is not None:
            self._inputs.get(near.settings)  # So that the cache keeps them, and drops the others.
            starts = self._warm_starts(settings, near)
        _, rows, axes = self._inputs.get(settings)
        data = self._data(self._on_one_device, rows, self._fold_weights)
        network, ends = self._run(settings, data, self._trial_stop(settings, is_rough), starts)
        params = [end.params for end in ends]
        if data.windows is None:
            logits = np.stack([_logits(network, of_fold, rows) for of_fold in params])
        else:
            logits = all_logits([layer for (layer,) in params], axes, data.windows)
        return Trial(settings, params, logits)

    def held_out_probabilities(self, trial: Trial, one_label: bool) -> np.ndarray:
        """Each bag's, from the model that did not see it."""
        bag_of_row = self._bags.bag_of_instance
        probabilities = np.zeros(self._bags.require_labels().shape)
        for fold, weights, logits in zip(self.folds, self._fold_weights, trial.logits, strict=True):
            bag_model = self.bag_model(trial.settings, weights)
            held_out = logits[: len(bag_of_row)][fold[bag_of_row]]
            probabilities[fold] = bag_model.predict_bags(held_out, self._bags[fold], one_label)
        return probabilities

    def scorer(self, settings: Values, params: Params) -> Scorer:
        architecture, inputs = self._method.architecture, self._inputs.get(settings).inputs
        network, _ = architecture.start(inputs, self._initial_logits)
        return architecture.scorer(inputs, network, params)

    def final(
        self, settings: Values, checkpoint: Checkpoint | None, progress: Progress
    ) -> tuple[Scorer, Trained]:
        """The scorer from all the bags. It starts cold, so its settings alone repeat it.

        From a sample's fit it would take fewer steps, but stop further from the optimum.
        """
        saved = None
        if checkpoint is not None and "inputs" in checkpoint.saved:
            saved = Inputs.from_state(checkpoint.saved["inputs"])
        inputs, rows, _ = self._inputs.get(settings, saved, between(progress, 0, _INPUTS_DONE))
        if checkpoint is not None:
            checkpoint.keep(inputs=inputs.state())

        def watch(snapshot: Snapshot) -> None:
            steps = len(snapshot.history)
            left = (1 - _INPUTS_DONE) * 0.5 ** (steps / _TYPICAL_STEPS)
            progress(1 - left, f"Training (step {steps})")

        bags, weights, mesh = self._on_one_device, [self.job.weights], self.job.run.mesh
        if mesh is not None:
            bags = ShardedBags(mesh, self.job.bags, self.job.bag_model.limits)
        elif self._trains_folds_together and not (self._is_one_layer or self._inputs.stays_on_disk):
            # Under `vmap`, repeating the run is cheaper than compiling another shape.
            weights *= len(self.folds) or 1
        data = self._data(bags, rows, weights)
        network, (end, *_) = self._run(
            settings, data, self._method.stop, None, checkpoint=checkpoint, watch=watch
        )
        return self._method.architecture.scorer(inputs, network, end.params), end
