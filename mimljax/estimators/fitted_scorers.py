"""The scorers that fitted classifiers hold, and their form in a model file."""

from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array

from mimljax import prediction
from mimljax.compiling import host_jit
from mimljax.estimators.features import Scaling
from mimljax.scorers import linear, mlp, rbf, trees


@host_jit
def _logits(basis: rbf.Basis | None, layers: mlp.Params, rows: Array) -> Array:
    return mlp.apply(layers, rows if basis is None else rbf.features(basis, rows))


class Layers(NamedTuple):
    """Scaling, then kernel features if there is a basis, then one or more layers."""

    scaling: Scaling
    basis: rbf.Basis | None
    layers: mlp.Params

    def logits(self, instances: np.ndarray) -> np.ndarray:
        return prediction.in_chunks(
            lambda rows: _logits(self.basis, self.layers, rows), self.scaling.apply(instances)
        )

    def state(self) -> dict[str, Any]:
        return {
            "scaling": self.scaling._asdict(),
            "basis": None if self.basis is None else self.basis._asdict(),
            "layers": [layer._asdict() for layer in self.layers],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        basis = None if state["basis"] is None else rbf.Basis(**state["basis"])
        layers = tuple(linear.Params(**layer) for layer in state["layers"])
        return cls(Scaling(**state["scaling"]), basis, layers)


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
