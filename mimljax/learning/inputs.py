"""What `MIMLClassifier`'s layers are trained on: scaled or kernel features, on principal axes."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mimljax.bags import mapped
from mimljax.compiling import host_jit
from mimljax.likelihood.models import ragged as prediction
from mimljax.model.scaling import Scaling
from mimljax.model.scorers import Layers
from mimljax.progress import Progress
from mimljax.scorers import linear, mlp, rbf

_WIDEST_ROTATED = 2048

_basis_on = host_jit(rbf.basis_on)
_kernel_features = host_jit(rbf.features)
_dot = functools.partial(jnp.dot, precision="highest")


@host_jit
def _mapped(basis: rbf.Basis | None, axes: Array | None, shift: Array, rows: Array) -> Array:
    if basis is not None:
        rows = rbf.kernel(rows, basis.landmarks, basis.delta)
    return (rows if axes is None else _dot(rows, axes)) - shift[None]


def _features(basis: rbf.Basis | None, scaled: np.ndarray) -> np.ndarray:
    return scaled if basis is None else np.array(_kernel_features(basis, scaled))


class Inputs(NamedTuple):
    """They are centred and rotated, in which an L2 penalty sees no change."""

    scaling: Scaling
    basis: rbf.Basis | None
    centre: np.ndarray
    axes: np.ndarray | None
    variances: np.ndarray

    @classmethod
    def learn(
        cls,
        scaling: Scaling,
        values: np.ndarray,
        real: np.ndarray,
        n_landmarks: int | None,
        width: float,
        seed: int,
    ) -> tuple[Self, np.ndarray]:
        """From the `real` rows of `values`. With them come the inputs of all the rows."""
        scaled, basis = scaling.apply(values), None
        if n_landmarks is not None:
            # Repeats fill the basis up to a shape that other folds share, and change nothing.
            drawn = np.random.default_rng(seed).permutation(real)
            landmarks = scaled[np.resize(drawn, min(n_landmarks, len(scaled)))]
            basis = jax.device_get(_basis_on(landmarks, width))
        rows = _features(basis, scaled)
        centre = rows[real].mean(0)
        own, axes = rows[real] - centre, None
        if rows.shape[1] <= _WIDEST_ROTATED:
            variances, axes = np.linalg.eigh(own.T @ own / len(own))
        else:
            variances = own.var(0)
        inputs = cls(scaling, basis, centre, axes, np.maximum(variances, 0))
        return inputs, inputs._rotated(rows)

    def _rotated(self, features: np.ndarray) -> np.ndarray:
        features -= self.centre
        return features if self.axes is None else features @ self.axes

    def apply(self, values: np.ndarray) -> np.ndarray:
        return self._rotated(_features(self.basis, self.scaling.apply(values)))

    def stretches(self, values: np.ndarray, progress: Progress) -> Iterator[np.ndarray]:
        """`apply` for many rows, which may be on disk. It whitens and rotates in one product."""
        axes, shift = self.axes, self.centre if self.axes is None else self.centre @ self.axes
        if self.basis is not None:
            whitening = np.asarray(self.basis.whitening)
            axes = whitening if axes is None else whitening @ axes
        function = functools.partial(_mapped, *jax.device_put((self.basis, axes, shift)))
        for start, rows in mapped.stretches(values, width=len(shift)):
            progress(start / len(values), "Preparing the features")
            yield prediction.in_chunks(function, self.scaling.apply(rows))

    def scorer(self, layers: mlp.Params, gated: bool) -> Layers:
        first, *rest = jax.device_get(layers)
        weights = first.weights if self.axes is None else self.axes @ first.weights
        restored = linear.Params(weights, first.bias - self.centre @ weights)
        return Layers(self.scaling, self.basis, (restored, *rest), gated)

    def state(self) -> dict[str, Any]:
        basis = None if self.basis is None else self.basis._asdict()
        return self._asdict() | {"scaling": self.scaling._asdict(), "basis": basis}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        basis = None if state["basis"] is None else rbf.Basis(**state["basis"])
        return cls(**state)._replace(scaling=Scaling(**state["scaling"]), basis=basis)
