"""What a scorer's parameters are trained on: scaled or kernel features, on principal axes."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mimljax.bags.rows import Rows
from mimljax.compiling import host_jit, in_one_shape
from mimljax.learning import means
from mimljax.model.files import packed, unpacked
from mimljax.model.scaling import Scaling
from mimljax.progress import Progress
from mimljax.scorers import rbf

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


def _basis(rows: np.ndarray, size: int, width: float, seed: int) -> rbf.Basis:
    landmarks = means.landmarks(rows, min(size, len(rows)), seed)
    # Repeats fill the basis up to a shape that other folds share, and change nothing.
    landmarks = np.resize(landmarks, (size, rows.shape[1]))
    # `basis_on` measures between landmarks, which lie closer together than the instances do.
    of_rows, of_landmarks = (2 * float(part.var(0).sum()) or 1 for part in (rows, landmarks))
    basis: rbf.Basis = jax.device_get(_basis_on(landmarks, width * of_rows / of_landmarks))
    return basis


class Inputs(NamedTuple):
    """Centring and rotating them speeds training, and leaves an L2 penalty as it was."""

    scaling: Scaling
    basis: rbf.Basis | None
    centre: np.ndarray
    axes: np.ndarray | None
    variances: np.ndarray

    @classmethod
    def unrotated(cls, scaling: Scaling) -> Self:
        """The scaled features as they are, for a scorer that cares which is which."""
        count = len(scaling.centre)
        return cls(scaling, None, np.zeros(count, np.float32), None, np.ones(count))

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
            basis = _basis(scaled[real], min(n_landmarks, len(scaled)), width, seed)
        rows = _features(basis, scaled)
        centre = rows[real].mean(0)
        centred, axes = rows[real] - centre, None
        if rows.shape[1] <= _WIDEST_ROTATED:
            variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        else:
            variances = centred.var(0)
        inputs = cls(scaling, basis, centre, axes, np.maximum(variances, 0))
        return inputs, inputs._rotated(rows)

    def _rotated(self, features: np.ndarray) -> np.ndarray:
        features -= self.centre
        return features if self.axes is None else features @ self.axes

    def apply(self, values: np.ndarray) -> np.ndarray:
        return self._rotated(_features(self.basis, self.scaling.apply(values)))

    def chunks(self, rows: Rows, progress: Progress) -> Iterator[np.ndarray]:
        """`apply` for many rows. It whitens and rotates in one product."""
        axes, shift = self.axes, self.centre if self.axes is None else self.centre @ self.axes
        if self.basis is not None:
            whitening = np.asarray(self.basis.whitening)
            axes = whitening if axes is None else whitening @ axes
        function = functools.partial(_mapped, *jax.device_put((self.basis, axes, shift)))
        for place, chunk in rows.chunks(width=len(shift)):
            progress(place.start / len(rows), "Preparing the features")
            yield in_one_shape(function, self.scaling.apply(chunk))

    def state(self) -> dict[str, Any]:
        """For a checkpoint."""
        return self._asdict() | {"scaling": packed(self.scaling), "basis": packed(self.basis)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        basis = state["basis"] and unpacked(rbf.Basis, state["basis"])
        return cls(**state)._replace(scaling=unpacked(Scaling, state["scaling"]), basis=basis)
