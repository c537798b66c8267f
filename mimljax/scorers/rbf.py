"""The kernel exp(-|x - x'|^2 / delta), through Nystrom features.

A linear scorer on these features, with an L2 penalty, is the kernel model with the penalty
w'Kw, restricted to the landmarks. With every instance a landmark it is that model exactly.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mimljax.scorers import linear


class Basis(NamedTuple):
    """The part of the scorer that is not trained."""

    landmarks: Array
    delta: Array
    whitening: Array
    """The inverse square root of the landmarks' kernel matrix, up to a rotation."""


@jax.jit
def kernel(x: Array, landmarks: Array, delta: Array) -> Array:
    centre = landmarks.mean(0, keepdims=True)  # Keeps the expanded square from cancelling.
    rows, landmarks = x.astype(landmarks.dtype) - centre, landmarks - centre
    cross = jnp.dot(rows, landmarks.T, precision="highest")
    distances = (rows**2).sum(1)[:, None] - 2 * cross + (landmarks**2).sum(1)[None]
    return jnp.exp(-jnp.maximum(distances, 0) / delta)


@jax.jit
def basis_on(landmarks: Array, width: ArrayLike) -> Basis:
    """The basis whose delta is `width` times the mean squared distance between landmarks."""
    mean_squared_distance = 2 * landmarks.var(0).sum()
    delta = jnp.where(mean_squared_distance > 0, mean_squared_distance, 1) * width
    values, vectors = jnp.linalg.eigh(kernel(landmarks, landmarks, delta))
    # Directions at the level of rounding, as repeated landmarks give, hold only noise.
    real = values > 10 * jnp.finfo(values.dtype).eps * values[-1]
    return Basis(landmarks, delta, vectors * jnp.where(real, jax.lax.rsqrt(values), 0)[None])


def basis(key: Array, instances: ArrayLike, *, n_landmarks: int = 512, width: float = 1.0) -> Basis:
    """Draw landmarks from `[instances, n_features]`, which should be standardised."""
    rows = jnp.asarray(instances, float)
    chosen = jax.random.choice(key, rows, (min(n_landmarks, len(rows)),), replace=False)
    result: Basis = basis_on(chosen, width)
    return result


def features(basis: Basis, x: ArrayLike) -> Array:
    """`[..., n_features]` to `[..., n_landmarks]`, whose dot products approximate the kernel."""
    x = jnp.asarray(x)
    similarity = kernel(x.reshape(-1, x.shape[-1]), basis.landmarks, basis.delta)
    mapped = jnp.dot(similarity, basis.whitening, precision="highest")
    return mapped.reshape(*x.shape[:-1], mapped.shape[-1])


def init(key: Array, basis: Basis, n_outputs: int) -> linear.Params:
    return linear.init(key, basis.whitening.shape[1], n_outputs)


def apply(basis: Basis, params: linear.Params, x: ArrayLike) -> Array:
    """Bind the basis for training: `functools.partial(rbf.apply, basis)`."""
    return linear.apply(params, features(basis, x))
