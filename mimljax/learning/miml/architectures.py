"""The shapes of scorer that `MIMLClassifier` trains: its own layers, or a user's net."""

import dataclasses
from typing import Any, Protocol

import jax
import numpy as np

from mimljax.learning.miml.inputs import Inputs, Scaled
from mimljax.model.scorers import Layers, Net, OwnScorer, Scorer, WithBias, initial_params
from mimljax.pytrees import partition
from mimljax.scorers import gated, linear, mlp
from mimljax.training.network import Network, Params
from mimljax.tuning import SMALL_BAGS, Affects, Choice, Setting, Values, Walk

_GATE_UNITS = 8
# The penalty starts at this over the number of bags, which is a Gaussian prior of this precision.
_PRECISION, _KERNEL_PRECISION = 3.0, 0.1
# Below this fraction of a constant answer's error, the linear scorer separates the held-out bags.
# They could then show only that the kernel is bolder, and not that it is better.
_SEPARATED = 0.05


class Architecture(Protocol):
    @property
    def is_shallow(self) -> bool:
        """Whether the parameters are `mlp.Params` whose first layer gives the classes' logits."""

    @property
    def n_landmarks(self) -> int | None:
        """The width of the inputs, if they may be kernel features."""

    def search_space(self, sizes: np.ndarray) -> list[Setting]:
        """For bags of these sizes. It must hold `"penalty"` and `"scaling"`."""

    def input_width(self, n_features: int) -> int:
        """The most that any settings give."""

    def learn_inputs(self, scaled: Scaled, settings: Values) -> tuple[Inputs, np.ndarray]:
        """With the centred features of all the rows."""

    def start(self, inputs: Inputs, bias: np.ndarray) -> tuple[Network, Params]:
        """With parameters at which the classes' logits are about `bias`."""

    def scorer(self, inputs: Inputs, network: Network, params: Params) -> Scorer:
        """For raw instances."""


def _penalty(start: float, sizes: np.ndarray) -> Setting:
    # In large bags a few instances hardly move the loss, so every bag may get the same answer.
    walk = Walk(10**0.5, plateau_factor=10 if sizes.mean() > SMALL_BAGS else None)
    return Setting("penalty", float(f"{start:.2g}"), walk, turn=1, is_prior=True)


def _scaling(start: str, is_searched: bool) -> Setting:
    neighbours = Choice("rank", margin=0) if is_searched else None
    return Setting("scaling", start, neighbours, Affects.FEATURES, turn=0)


def _kernel_space(sizes: np.ndarray, scaling: str) -> list[Setting]:
    # In a large bag, the few instances that matter would not overcome the usual penalty.
    dilution = max(sizes.mean() / SMALL_BAGS, 1) ** 0.5
    width = Setting("width", 1.0, Walk(2.0), Affects.FEATURES, turn=5, unsettles=("penalty",))
    penalty = _penalty(_KERNEL_PRECISION / len(sizes) / dilution, sizes)
    return [penalty, width, _scaling(scaling, True)]


def _linear_or_kernel_space(sizes: np.ndarray, first_scaling: str) -> list[Setting]:
    """The linear scorer stays unless the kernel, at its own best scaling and penalty, beats it."""
    penalty, width, scaling = _kernel_space(sizes, first_scaling)
    restarts = {"scaling": scaling.start, "penalty": penalty.start}
    kernel = Choice("rbf", restarts, margin=0, good_enough=_SEPARATED)
    return [
        Setting("scorer", "linear", kernel, Affects.FEATURES | Affects.CONVERGENCE, turn=3),
        _penalty(_PRECISION / len(sizes), sizes),
        *(dataclasses.replace(one, needs={"scorer": "rbf"}) for one in (width, scaling)),
    ]


@dataclasses.dataclass(frozen=True)
class BuiltIn:
    """Linear with neither landmarks nor hidden layers; else the kernel, or the MLP."""

    n_landmarks: int | None
    hidden: tuple[int, ...]
    is_gated: bool
    seed: int
    may_be_linear: bool = False
    """With landmarks: the setting `"scorer"` says whether they are used."""
    scaling: str = "standard"
    """Where the search starts."""

    @property
    def is_shallow(self) -> bool:
        return not self.hidden

    def search_space(self, sizes: np.ndarray) -> list[Setting]:
        if self.n_landmarks is None:
            scaling = _scaling(self.scaling, bool(self.hidden))
            return [_penalty(_PRECISION / len(sizes), sizes), scaling]
        space = _linear_or_kernel_space if self.may_be_linear else _kernel_space
        return space(sizes, self.scaling)

    def input_width(self, n_features: int) -> int:
        if self.n_landmarks is None:
            return n_features
        return max(self.n_landmarks, n_features * self.may_be_linear)

    def learn_inputs(self, scaled: Scaled, settings: Values) -> tuple[Inputs, np.ndarray]:
        if self.n_landmarks is None or settings.get("scorer") == "linear":
            return Inputs.learn(scaled, None)
        return Inputs.learn(scaled, scaled.basis(self.n_landmarks, settings["width"], self.seed))

    def start(self, inputs: Inputs, bias: np.ndarray) -> tuple[Network, Params]:
        n_inputs, n_outputs = len(inputs.variances), len(bias)
        layers: Any = (linear.Params._make((np.zeros((n_inputs, n_outputs)), bias)),)
        if self.hidden:
            layers = mlp.init(jax.random.key(self.seed), n_inputs, n_outputs, hidden=self.hidden)
            layers = (*layers[:-1], layers[-1]._replace(bias=bias))
        if self.is_gated:
            spread = self.hidden[-1] if self.hidden else inputs.variances.sum()
            layers = gated.with_gate(layers, _GATE_UNITS, float(spread), self.seed)
        network = Network(gated.apply if self.is_gated else mlp.apply)
        return network, jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), layers)

    def scorer(self, inputs: Inputs, network: Network, params: Params) -> Scorer:
        """The first layer takes in the rotation and the centre."""
        first, *rest = params
        weights = first.weights[: len(inputs.centre)]
        if inputs.axes is not None:
            weights = inputs.axes @ first.weights[: inputs.axes.shape[1]]
        restored = linear.Params(weights, first.bias - inputs.centre @ weights)
        return Layers(inputs.scaling, inputs.basis, (restored, *rest), self.is_gated)


@dataclasses.dataclass(frozen=True)
class OwnNet:
    net: Net
    attends: bool
    seed: int
    is_shallow = False
    n_landmarks = None

    def search_space(self, sizes: np.ndarray) -> list[Setting]:
        return [_penalty(_PRECISION / len(sizes), sizes), _scaling("standard", True)]

    def input_width(self, n_features: int) -> int:
        return n_features

    def learn_inputs(self, scaled: Scaled, settings: Values) -> tuple[Inputs, np.ndarray]:
        return Inputs.unrotated(scaled.scaling), scaled.rows

    def initial_params(self, n_features: int, n_logits: int) -> Params:
        return initial_params(self.net, self.seed, n_features, n_logits * (1 + self.attends))

    def start(self, inputs: Inputs, bias: np.ndarray) -> tuple[Network, Params]:
        params = self.initial_params(len(inputs.centre), len(bias))
        bias = np.pad(bias, (0, len(bias) * self.attends)).astype(np.float32)
        OwnScorer(inputs.scaling, self.net, params, bias).check_rows_apart()
        trained, frozen, skeleton = partition((params, bias))
        return Network(WithBias(self.net.apply), skeleton, frozen), trained

    def scorer(self, inputs: Inputs, network: Network, params: Params) -> Scorer:
        return OwnScorer(inputs.scaling, self.net, *network.whole(params))
