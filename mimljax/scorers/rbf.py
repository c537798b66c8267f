r"""The kernel :math:`\exp(-\| x - x' \|^2 / \delta)`, through Nystrom features.

A linear scorer on these features, with an L2 penalty, is the kernel model with the penalty
:math:`w^\top K w`, restricted to the landmarks. With every instance a landmark it is that
model exactly.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mimljax.scorers import linear


class Basis(NamedTuple):
    """The part of the scorer that is not trained.

    Attributes:
        landmarks: `[n_landmarks, n_features]`: the instances that others are compared with.
        delta: A scalar: the squared distance at which the kernel falls to 1/e.
        whitening: `[n_landmarks, n_landmarks]`: the inverse square root of the landmarks' kernel
            matrix, up to a rotation.

    Examples:
        >>> import jax.numpy as jnp
        >>> from mimljax.scorers import rbf
        >>> landmarks = jnp.array([[0.0], [2.0]])
        >>> basis = rbf.basis_on(landmarks, 1.0)
        >>> basis.landmarks.shape, basis.delta.shape, basis.whitening.shape
        ((2, 1), (), (2, 2))
    """

    landmarks: Array
    delta: Array
    whitening: Array


@jax.jit
def kernel(x: Array, landmarks: Array, delta: Array) -> Array:
    r"""The kernel between each instance and each landmark.

    .. math:: k(x, z) = \exp \left( -\frac{\| x - z \|^2}{\delta} \right)

    Args:
        x: `[rows, n_features]` instances.
        landmarks: `[n_landmarks, n_features]`.
        delta: A positive scalar, :math:`\delta`.

    Returns:
        `[rows, n_landmarks]` values from 0 to 1.

    Examples:
        >>> import jax.numpy as jnp
        >>> from mimljax.scorers import rbf
        >>> landmarks = jnp.array([[0.0], [2.0]])
        >>> print(f"{rbf.kernel(landmarks, landmarks, 2.0)[0, 1]:.3f}")  # exp(-4 / 2)
        0.135
    """
    # Centring keeps the expanded squared distance from losing its digits to cancellation.
    centre = landmarks.mean(0, keepdims=True)
    rows = x.astype(landmarks.dtype) - centre
    landmarks = landmarks - centre
    cross = jnp.dot(rows, landmarks.T, precision="highest")
    distances = (rows**2).sum(1)[:, None] - 2 * cross + (landmarks**2).sum(1)[None]
    return jnp.exp(-jnp.maximum(distances, 0) / delta)


@jax.jit
def basis_on(landmarks: Array, width: ArrayLike) -> Basis:
    r"""The basis whose delta is `width` times the mean squared distance between landmarks.

    .. math:: \delta = \frac{\text{width}}{m^2} \sum_{a=1}^m \sum_{b=1}^m \| z_a - z_b \|^2

    Args:
        landmarks: `[n_landmarks, n_features]`: the :math:`m` points :math:`z_a`.
        width: A positive scalar. If the landmarks are all the same, it is delta itself.

    Returns:
        A `Basis` on those landmarks.

    Examples:
        >>> import jax.numpy as jnp
        >>> from mimljax.scorers import rbf
        >>> landmarks = jnp.array([[0.0], [2.0]])
        >>> print(rbf.basis_on(landmarks, 1.0).delta)
        2.0
    """
    mean_squared_distance = 2 * landmarks.var(0).sum()
    delta = jnp.where(mean_squared_distance > 0, mean_squared_distance, 1) * width
    values, vectors = jnp.linalg.eigh(kernel(landmarks, landmarks, delta))
    # Directions at the level of rounding, as repeated landmarks give, hold only noise.
    real = values > 10 * jnp.finfo(values.dtype).eps * values[-1]
    return Basis(landmarks, delta, vectors * jnp.where(real, jax.lax.rsqrt(values), 0)[None])


def basis(key: Array, instances: ArrayLike, *, n_landmarks: int = 512, width: float = 1.0) -> Basis:
    """Draw landmarks from the instances, without replacement, and make their basis.

    Args:
        key: A JAX random key.
        instances: `[instances, n_features]`, which should be standardised.
        n_landmarks: How many to draw. If there are fewer instances, all are taken.
        width: Multiplies the kernel's delta, as in `basis_on`.

    Returns:
        A `Basis` on the landmarks that were drawn.

    Examples:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> from mimljax.scorers import rbf
        >>> instances = jnp.array([[-1.0], [0.0], [1.0]])
        >>> rbf.basis(jax.random.key(0), instances, n_landmarks=2).landmarks.shape
        (2, 1)
    """
    rows = jnp.asarray(instances, float)
    chosen = jax.random.choice(key, rows, (min(n_landmarks, len(rows)),), replace=False)
    result: Basis = basis_on(chosen, width)
    return result


def features(basis: Basis, x: ArrayLike) -> Array:
    r"""The Nystrom features of instances, whose dot products approximate the kernel.

    With :math:`k_x` the row of kernel values between :math:`x` and the landmarks, and :math:`K` the
    landmarks' own kernel matrix, they are, up to a rotation,

    .. math:: \phi(x) = k_x K^{-1/2}.

    Args:
        basis: From `basis` or `basis_on`.
        x: `[..., n_features]` instances.

    Returns:
        `[..., n_landmarks]` features.

    Examples:
        >>> import jax.numpy as jnp
        >>> from mimljax.scorers import rbf
        >>> landmarks = jnp.array([[0.0], [2.0]])
        >>> first, second = rbf.features(rbf.basis_on(landmarks, 1.0), landmarks)
        >>> print(f"{first @ second:.3f}")  # On the landmarks it is the kernel itself, exp(-4 / 2).
        0.135
    """
    x = jnp.asarray(x)
    similarity = kernel(x.reshape(-1, x.shape[-1]), basis.landmarks, basis.delta)
    mapped = jnp.dot(similarity, basis.whitening, precision="highest")
    return mapped.reshape(*x.shape[:-1], mapped.shape[-1])


def init(key: Array, basis: Basis, n_outputs: int) -> linear.Params:
    """Small random weights on the features of a basis.

    Args:
        key: A JAX random key.
        basis: From `basis` or `basis_on`.
        n_outputs: The number of logits: C+1 for `log_likelihood` with its novel class.

    Returns:
        `linear.Params` with weights `[n_landmarks, n_outputs]`.

    Examples:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> from mimljax.scorers import rbf
        >>> basis = rbf.basis_on(jnp.array([[0.0], [2.0]]), 1.0)
        >>> rbf.init(jax.random.key(0), basis, 2).weights.shape
        (2, 2)
    """
    return linear.init(key, basis.whitening.shape[1], n_outputs)


def apply(basis: Basis, params: linear.Params, x: ArrayLike) -> Array:
    r"""The logits of instances: :math:`\phi(x) W + b`, with :math:`\phi` from `features`.

    Bind the basis for training: `functools.partial(rbf.apply, basis)`.

    Args:
        basis: From `basis` or `basis_on`.
        params: The weights :math:`W`, `[n_landmarks, n_outputs]`, and the bias :math:`b`.
        x: `[..., n_features]` instances.

    Returns:
        `[..., n_outputs]` logits.

    Examples:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> from mimljax.scorers import rbf
        >>> instances = jnp.array([[0.0], [2.0]])
        >>> basis = rbf.basis_on(instances, 1.0)
        >>> rbf.apply(basis, rbf.init(jax.random.key(0), basis, 2), instances).shape
        (2, 2)
    """
    return linear.apply(params, features(basis, x))
