"""Trains `MIMLClassifier`'s scorers under any settings, all in one compiled shape."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from mimljax.bags import Bags, Packed, mapped
from mimljax.bags.disk import DiskArray
from mimljax.bags.screening import seldom_checked
from mimljax.compiling import host_jit
from mimljax.estimators.learner import initial_logits
from mimljax.estimators.resuming import Checkpoint
from mimljax.learning.inputs import Inputs
from mimljax.learning.selection import MOST_ENTRIES, Settings
from mimljax.likelihood.models import Attention, PredictiveModel
from mimljax.likelihood.models import ragged as prediction
from mimljax.likelihood.models.context_sets import ContextSets, room_for
from mimljax.model.scaling import Moments, Scaling
from mimljax.model.scorers import Layers
from mimljax.progress import Progress, ignore_progress
from mimljax.scorers import gated, linear, mlp
from mimljax.training.data import FullBatch
from mimljax.training.loop import Snapshot, Source, train_folds
from mimljax.training.network import Network
from mimljax.training.objective import Objective
from mimljax.training.passes import Passes
from mimljax.training.sharding import ShardedBags
from mimljax.training.solvers import SOLVERS
from mimljax.training.solvers.base import State, Stop

# A rough second derivative of one bag's loss along a feature of variance 1.
_CURVATURE = 0.25
# Trials are only ranked, so they stop at this multiple of the tolerance, a quarter sooner.
_TRIAL_TOLERANCE = 3
# Beyond twice as many, the landmarks, the ranks and the axes come from a sample of the instances.
_ROWS_TO_LEARN_FROM = 2**14
# Of the features, if they are not sampled.
_COPIES = 2
_WIDE = 128
_GATE_UNITS = 8
_TYPICAL_STEPS = 30
_SHARE_FOR_INPUTS = 0.25

_APPLY = {False: mlp.apply, True: gated.apply}
_COMPILED = {is_gated: host_jit(apply) for is_gated, apply in _APPLY.items()}
# After a product of NumPy's, its threads would spin on the cores that training needs.
_correlate = host_jit(functools.partial(jax.numpy.einsum, "rf,rc->fc", precision="highest"))


class _Preconditioned(NamedTuple):
    """The loss in units where its curvature along the first layer is roughly 1.

    That layer is one matrix, with the bias as its last row: L-BFGS compiles kernels for each array.
    """

    objective: Objective
    units: np.ndarray

    def point(self, layers: mlp.Params) -> tuple[Any, ...]:
        return np.divide(np.vstack(layers[0]), self.units, dtype=np.float32), *layers[1:]

    def layers(self, point: Any) -> mlp.Params:
        matrix = point[0] * self.units
        return linear.Params(matrix[:-1], matrix[-1]), *point[1:]

    def at(self, state: None, step: Array) -> Self:
        return self

    def loss(self, point: Any, data: Packed) -> tuple[Array, Any]:
        return self.objective.loss(self.layers(point), data)


class _Prepared(NamedTuple):
    inputs: Inputs
    rows: Any
    """On the device, with spare rows; or mapped from a temporary file."""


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
        instances = self.bags.instances
        self._is_real = self.weights[self.bags.bag_of_instance] > 0
        self._real = np.flatnonzero(self._is_real)
        self._is_gated = isinstance(self.model, Attention)
        entries = len(instances) * (self.n_landmarks or instances.shape[1])
        is_on_disk = isinstance(instances, DiskArray)
        self._streams = is_on_disk and entries > MOST_ENTRIES
        is_bulky = is_on_disk and _COPIES * instances.size > MOST_ENTRIES
        self._samples = self._streams or is_bulky or len(self._real) > 2 * _ROWS_TO_LEARN_FROM
        # Many wide rows take longer to read than to multiply, and folds together read them once.
        is_wide = entries >= _WIDE * len(instances) and not self.hidden
        self.together |= self._streams or (self._samples and is_wide)
        if self._streams and self.solver == "em":
            raise ValueError('solver="em" needs the bags in memory. Use solver="lbfgs".')
        self._outline = dataclasses.replace(
            self.bags, instances=np.empty((len(instances), 0)), columns={}, source_rows=None
        )
        self._packed = self.model.limits.pack(self._outline if self._samples else self.bags)
        self._ends: dict[Settings, list[tuple[mlp.Params, np.ndarray]]] = {}
        self._recent: dict[tuple[str, float], _Prepared] = {}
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
        model = model.with_sharpness(settings.sharpness)
        if settings.tilt is None:
            return model
        sets = self._sets if fold is None else self._fold_sets[fold]
        return model.with_contexts(sets.allowing(self._seldom).tilted(settings.tilt))

    @functools.cached_property
    def _sample(self) -> tuple[np.ndarray, Moments]:
        """Some rows; and the moments of all, since a rare feature may be constant in a sample."""
        drawn = np.random.default_rng(self.seed).permutation(self._real)[:_ROWS_TO_LEARN_FROM]
        return self.bags.instances[np.sort(drawn)], Moments.of(self.bags.instances, self._is_real)

    def _learn(self, settings: Settings) -> tuple[Inputs, np.ndarray]:
        values, real, moments = self._packed.instances, self._real, None
        if self._samples:
            values, moments = self._sample
            real = np.arange(len(values))
        scaling = Scaling.learn(values[real], settings.scaling, moments)
        return Inputs.learn(scaling, values, real, self.n_landmarks, settings.width, self.seed)

    def _prepare_many(self, inputs: Inputs, progress: Progress) -> _Prepared:
        """The variances are measured again, on all the rows."""
        squares, shape = np.zeros(len(inputs.centre)), (len(self._is_real), len(inputs.centre))

        def stretches(start: int = 0) -> Iterator[np.ndarray]:
            for rows in inputs.stretches(self.bags.instances, progress):
                own = self._is_real[start : (start := start + len(rows))]
                squares[:] += np.einsum("rf,rf->f", *[rows if own.all() else rows[own]] * 2)
                yield rows

        if self._streams:
            rows: Any = mapped.spooled(stretches(), shape)
        else:
            rows = jax.device_put(mapped.joined(stretches(), (len(self._packed[0]), shape[1])))
        return _Prepared(inputs._replace(variances=squares / len(self._real)), rows)

    def _prepare(self, settings: Settings, inputs: Inputs | None, progress: Progress) -> _Prepared:
        if self._samples:
            return self._prepare_many(inputs or self._learn(settings)[0], progress)
        if inputs is not None:
            return _Prepared(inputs, jax.device_put(inputs.apply(self._packed.instances)))
        inputs, rows = self._learn(settings)
        return _Prepared(inputs, jax.device_put(rows))

    def _prepared(
        self, settings: Settings, inputs: Inputs | None = None, progress: Progress = ignore_progress
    ) -> _Prepared:
        """The last two are kept: the best so far, and its rival."""
        key = settings.scaling, settings.width
        prepared = self._recent.pop(key, None)
        self._recent = dict(list(self._recent.items())[-1:])
        self._recent[key] = prepared or self._prepare(settings, inputs, progress)
        return self._recent[key]

    def _initial_layers(self, settings: Settings) -> mlp.Params:
        variances, model = self._prepared(settings).inputs.variances, self.bag_model(settings)
        bias = initial_logits(model, self.bags, 1.0 * (self.weights > 0))
        layers: Any = (linear.Params(np.zeros((len(variances), len(bias))), bias),)  # type: ignore[arg-type]
        if self.hidden:
            key = jax.random.key(self.seed)
            layers = mlp.init(key, len(variances), len(bias), hidden=self.hidden)
            layers = (*layers[:-1], layers[-1]._replace(bias=bias))
        if self._is_gated:
            spread = self.hidden[-1] if self.hidden else variances.sum()
            layers = gated.with_gate(layers, _GATE_UNITS, float(spread), self.seed)
        narrowed: mlp.Params = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), layers)
        return narrowed

    def _logits(self, layers: mlp.Params, rows: Any) -> np.ndarray:
        apply = functools.partial(_COMPILED[self._is_gated], layers)
        if not self._streams:
            return np.asarray(apply(rows))
        return np.concatenate(
            [prediction.in_chunks(apply, own) for _, own in mapped.stretches(rows)]
        )

    def _layers_that_give(self, logits: np.ndarray, settings: Settings) -> mlp.Params:
        """A ridge regression, which is this simple because the inputs are uncorrelated."""
        (inputs, rows), count = self._prepared(settings), len(self._real)
        bias, centred = logits[self._real].mean(0), np.zeros_like(logits)
        centred[self._real] = logits[self._real] - bias
        parts = mapped.stretches(rows) if self._streams else [(0, rows)]
        products = sum(
            np.asarray(_correlate(own, centred[at : at + len(own)])) for at, own in parts
        )
        spread = count * (inputs.variances + max(settings.penalty, 1e-8))
        layer: Any = (products / spread[:, None]).astype(np.float32), bias
        return (linear.Params(*layer),)

    def _source(self, rows: Any, mesh: Mesh | None) -> tuple[Packed | Source, Mesh | None]:
        if mesh is None and not self._streams:
            return self._packed._replace(instances=rows), None
        own = rows if self._streams else np.asarray(rows)[: len(self._is_real)]
        bags = dataclasses.replace(self._outline, instances=own)
        sharded = ShardedBags(mesh, bags, self.model.limits, self.weights)
        if self._streams:
            return functools.partial(Passes, sharded), sharded.mesh
        return lambda _: FullBatch(sharded.packed(spare_rows=True)), sharded.mesh

    def _solve(
        self,
        settings: Settings,
        weightings: list[np.ndarray],
        stop: Stop,
        starts: list[mlp.Params] | None = None,
        mesh: Mesh | None = None,
        **hooks: Any,
    ) -> list[tuple[State, np.ndarray]]:
        (inputs, rows), model = self._prepared(settings), self.bag_model(settings)
        if self.may_tilt:
            model = model.with_contexts(self._sets.tilted(settings.tilt))
        data, mesh = self._source(rows, mesh)
        objective = Objective(Network(_APPLY[self._is_gated]), model, settings.penalty, mesh)
        starts = starts or [self._initial_layers(settings)] * len(weightings)
        train: Any = functools.partial(
            train_folds,
            SOLVERS[self.solver],
            data=data,
            weights=np.array(weightings),
            together=self.together and len(weightings) > 1,
            stop=stop,
            **hooks,
        )
        if self.hidden or self.solver == "em":
            return train(objective, starts=starts)
        curvature = _CURVATURE * inputs.variances + max(settings.penalty, 1e-8)
        units = np.append(curvature, _CURVATURE)[:, None].astype(np.float32) ** -0.5
        scaled = _Preconditioned(objective, units)
        ends = train(scaled, starts=list(map(scaled.point, starts)))
        return [(end._replace(params=scaled.layers(end.params)), history) for end, history in ends]

    def _starts(self, settings: Settings, near: Settings) -> list[mlp.Params] | None:
        if self.hidden or self._is_gated or self._prepared(settings).inputs.axes is None:
            return None
        if near.sharpness != settings.sharpness:  # It would hide that the last run gets stuck.
            return None
        # On a sample's axes the inputs are only nearly uncorrelated.
        if self._samples and (near.scaling, near.width) == (settings.scaling, settings.width):
            return [layers for layers, _ in self._ends[near]]
        return [self._layers_that_give(logits, settings) for _, logits in self._ends[near]]

    def held_out_probabilities(
        self, settings: Settings, near: Settings | None, *, of_sole_label: bool
    ) -> np.ndarray:
        """Each bag's label probabilities, from the model that did not see it.

        Each fold starts from its own result under the settings `near`, which were tried before.
        """
        if near is not None:
            self._prepared(near)  # Marks them as recent.
            is_tilted = near.tilt is not None
            self._ends = {
                trial: ends
                for trial, ends in self._ends.items()
                if trial == near or (trial.tilt is not None) != is_tilted
            }
        rows, owner = self._prepared(settings).rows, self.bags.bag_of_instance
        stop = Stop(int(self.max_steps), float(_TRIAL_TOLERANCE * self.tolerance))
        ends = self._solve(settings, self._weightings, stop, near and self._starts(settings, near))
        self._ends[settings] = [(end.params, self._logits(end.params, rows)) for end, _ in ends]
        chances = np.zeros(self.bags.require_labels().shape)
        ask = prediction.sole_label_probabilities if of_sole_label else prediction.bag_probabilities
        for number, fold in enumerate(self.folds):
            logits = self._ends[settings][number][1][: len(owner)][fold[owner]]
            model = self.bag_model(settings, number)
            chances[fold] = ask(model, logits, self._outline[fold])
        return chances

    def train(
        self,
        settings: Settings,
        mesh: Mesh | None = None,
        checkpoint: Checkpoint | None = None,
        progress: Progress = ignore_progress,
    ) -> tuple[Layers, np.ndarray, bool]:
        """The scorer from all the bags, its history, and whether it converged."""
        saved = None if checkpoint is None else checkpoint.saved.get("inputs")
        inputs = self._prepared(
            settings,
            None if saved is None else Inputs.from_state(saved),
            lambda done, doing: progress(_SHARE_FOR_INPUTS * done, doing),
        ).inputs
        stop = Stop(int(self.max_steps), float(self.tolerance))

        def watch(snapshot: Snapshot) -> None:
            if checkpoint is not None:
                checkpoint.watch(snapshot, not snapshot.state.status().is_running(stop).any())
            left = (1 - _SHARE_FOR_INPUTS) * 0.5 ** (len(snapshot.history) / _TYPICAL_STEPS)
            progress(1 - left, f"Training (step {len(snapshot.history)})")

        hooks: dict[str, Any] = {"watch": watch}
        if checkpoint is not None:
            checkpoint.keep(inputs=inputs.state())
            hooks["resume"] = checkpoint.resume
        # Repeating the run in the folds' shape is cheaper than compiling another.
        shares_shape = self.together and self.folds and mesh is None and not self._streams
        copies = [self.weights] * (len(self.folds) if shares_shape else 1)
        end, history = self._solve(settings, copies, stop, None, mesh, **hooks)[0]
        return inputs.scorer(end.params, self._is_gated), history, bool(end.converged)
