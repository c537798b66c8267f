"""Two short cuts for a layer whose inputs are uncorrelated: good units, and a warm start."""

import functools
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from mimljax.bags import Packed
from mimljax.compiling import host_jit
from mimljax.learning.miml.preparing import Prepared
from mimljax.scorers import linear, mlp
from mimljax.training.objective import Objective

# A rough second derivative of one bag's loss along a feature of variance 1.
_CURVATURE = 0.25
# In place of a penalty of 0, which would divide by 0 along a constant feature.
_LEAST_PENALTY = 1e-8

# In JAX, because after a product NumPy's threads spin on the cores that training needs.
_correlate = host_jit(functools.partial(jnp.einsum, "rf,rc->fc", precision="highest"))


class Preconditioned(NamedTuple):
    """The loss in units where its curvature along the first layer is roughly 1.

    That layer is one matrix, with the bias as its last row: L-BFGS compiles kernels for each array.
    """

    objective: Objective
    units: np.ndarray

    @classmethod
    def of(cls, objective: Objective, variances: np.ndarray, penalty: float) -> Self:
        curvature = np.append(_CURVATURE * variances + max(penalty, _LEAST_PENALTY), _CURVATURE)
        return cls(objective, curvature[:, None].astype(np.float32) ** -0.5)

    def point(self, layers: mlp.Params) -> tuple[Any, ...]:
        return np.divide(np.vstack(layers[0]), self.units, dtype=np.float32), *layers[1:]

    def layers(self, point: Any) -> mlp.Params:
        matrix = point[0] * self.units
        return linear.Params(matrix[:-1], matrix[-1]), *point[1:]

    def at(self, state: None, step: Array) -> Self:
        return self

    def loss(self, point: Any, data: Packed) -> tuple[Array, Any]:
        return self.objective.loss(self.layers(point), data)


def layer_that_gives(
    logits: np.ndarray, prepared: Prepared, real: np.ndarray, penalty: float
) -> mlp.Params:
    """A ridge regression of the `real` rows' logits on the inputs."""
    inputs, rows = prepared
    bias, centred = logits[real].mean(0), np.zeros_like(logits)
    centred[real] = logits[real] - bias
    chunks = rows.chunks() if rows.is_on_disk else [(slice(None), rows.array)]
    products = sum(np.asarray(_correlate(chunk, centred[place])) for place, chunk in chunks)
    spread = len(real) * (inputs.variances + max(penalty, _LEAST_PENALTY))
    return (linear.Params._make(((products / spread[:, None]).astype(np.float32), bias)),)
