"""The scorers that fitted classifiers hold, and their form in a model file."""

import functools
from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array

from mimljax.compiling import host_jit
from mimljax.likelihood.models import ragged as prediction
from mimljax.model.scaling import Scaling
from mimljax.scorers import gated, linear, mlp, rbf, trees


@functools.partial(host_jit, static_argnums=0)
def _logits(is_gated: bool, basis: rbf.Basis | None, layers: mlp.Params, rows: Array) -> Array:
    apply = gated.apply if is_gated else mlp.apply
    return apply(layers, rows if basis is None else rbf.features(basis, rows))


class Layers(NamedTuple):
    """Scaling, then kernel features if there is a basis, then one or more layers."""

    scaling: Scaling
    basis: rbf.Basis | None
    layers: mlp.Params
    is_gated: bool = False
    """Whether the layers give attention scores too, as in `scorers.gated`."""

    def logits(self, instances: np.ndarray) -> np.ndarray:
        function = functools.partial(_logits, self.is_gated, self.basis, self.layers)
        return prediction.in_chunks(function, self.scaling.apply(instances))

    def state(self) -> dict[str, Any]:
        return {
            "scaling": self.scaling._asdict(),
            "basis": None if self.basis is None else self.basis._asdict(),
            "layers": [layer._asdict() for layer in self.layers],
            "gated": self.is_gated,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        basis = None if state["basis"] is None else rbf.Basis(**state["basis"])
        layers = tuple(linear.Params(**layer) for layer in state["layers"])
        return cls(Scaling(**state["scaling"]), basis, layers, state.get("gated", False))


class Forest(NamedTuple):
    """Scaling, then boosted trees."""

    scaling: Scaling
    params: trees.Params

    def logits(self, instances: np.ndarray) -> np.ndarray:
        return prediction.forest_logits(self.params, self.scaling.apply(instances))

    def state(self) -> dict[str, Any]:
        forest, bias = self.params
        return {"scaling": self.scaling._asdict(), "trees": forest._asdict(), "bias": bias}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        params = trees.Params(trees.Trees(**state["trees"]), state["bias"])
        return cls(Scaling(**state["scaling"]), params)
