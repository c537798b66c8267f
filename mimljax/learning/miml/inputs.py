"""What a scorer's parameters are trained on: scaled or kernel features, on principal axes."""

import dataclasses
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
def _mapped(basis: rbf.Basis | None, axes: Array, shift: Array, rows: Array) -> Array:
    if basis is not None:
        rows = rbf.kernel(rows, basis.landmarks, basis.delta)
    return _dot(rows, axes) - shift[None]


def _features(basis: rbf.Basis | None, scaled: np.ndarray) -> np.ndarray:
    return scaled if basis is None else np.asarray(_kernel_features(basis, scaled))


@dataclasses.dataclass(frozen=True, eq=False)
class Scaled:
    """Rows to learn inputs from. Kernels of any width share them, and their landmarks."""

    scaling: Scaling
    rows: np.ndarray
    real: np.ndarray | slice
    """The rows that count."""
    _landmarks: dict[tuple[int, int], np.ndarray] = dataclasses.field(default_factory=dict)

    def basis(self, size: int, width: float, seed: int) -> rbf.Basis:
        rows, size = self.rows[self.real], min(size, len(self.rows))
        if (size, seed) not in self._landmarks:
            found = means.landmarks(rows, min(size, len(rows)), seed)
            # Repeats fill the basis up to a shape that other folds share, and change nothing.
            self._landmarks[size, seed] = np.resize(found, (size, rows.shape[1]))
        landmarks = self._landmarks[size, seed]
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
    """Those of the largest variance come first."""
    variances: np.ndarray
    """It may end in zeros, for inputs that are always 0 and let programs share a shape."""

    @classmethod
    def unrotated(cls, scaling: Scaling) -> Self:
        """The scaled features as they are, for a scorer that cares which is which."""
        count = len(scaling.centre)
        return cls(scaling, None, np.zeros(count, np.float32), None, np.ones(count))

    @classmethod
    def learn(cls, scaled: Scaled, basis: rbf.Basis | None) -> tuple[Self, np.ndarray]:
        """With the centred features of all the rows, for `rotated`."""
        rows = _features(basis, scaled.rows)
        centre = rows[scaled.real].mean(0)
        rows = rows - centre
        centred, axes = rows[scaled.real], None
        if rows.shape[1] <= _WIDEST_ROTATED:
            variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
            variances, axes = variances[::-1], np.ascontiguousarray(axes[:, ::-1])
        else:
            variances = centred.var(0)
        return cls(scaled.scaling, basis, centre, axes, np.maximum(variances, 0)), rows

    def centred(self, values: np.ndarray) -> np.ndarray:
        return _features(self.basis, self.scaling.apply(values)) - self.centre

    def rotated(self, centred: np.ndarray) -> np.ndarray:
        return centred if self.axes is None else centred @ self.axes

    def chunks(self, rows: Rows, progress: Progress) -> Iterator[np.ndarray]:
        """The inputs of many rows. It whitens and rotates in one product."""
        axes, shift = self.axes, self.centre if self.axes is None else self.centre @ self.axes
        if self.basis is not None:
            whitening = np.asarray(self.basis.whitening)
            axes = whitening if axes is None else whitening @ axes
        function = functools.partial(_mapped, *jax.device_put((self.basis, axes, shift)))
        for place, chunk in rows.chunks(width=len(shift)):
            progress(place.start / len(rows), "Preparing the features")
            scaled = self.scaling.apply(chunk)
            if axes is None:
                scaled -= shift
            yield scaled if axes is None else in_one_shape(function, scaled)

    def state(self) -> dict[str, Any]:
        """For a checkpoint."""
        return self._asdict() | {"scaling": packed(self.scaling), "basis": packed(self.basis)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        basis = state["basis"] and unpacked(rbf.Basis, state["basis"])
        return cls(**state)._replace(scaling=unpacked(Scaling, state["scaling"]), basis=basis)
