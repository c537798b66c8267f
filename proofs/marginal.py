"""Pr(Y | X) as a plain sum over every assignment H of labels to instances.

Autodiff of these functions is the witness. The library cannot be: its derivative rule is
Theorem 1 itself.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def _every_assignment(n: int, choices: int) -> np.ndarray:
    return np.indices([choices] * n).reshape(n, -1).T


def label_set(logits: Array, labels: Array) -> Array:
    """log Pr(the known labels among H are exactly `labels`). Any first, extra column is novel."""
    n, choices = logits.shape
    p = jnp.exp(logits) / jnp.exp(logits).sum(1, keepdims=True)
    hidden = _every_assignment(n, choices)
    present = (hidden[..., None] == np.arange(choices - len(labels), choices)).any(1)
    return jnp.log(jnp.sum(p[np.arange(n), hidden].prod(1) * (present == labels).all(1)))


def noisy_or(scores: Array, positive: Array) -> Array:
    """log Pr(whether any instance is positive equals `positive`)."""
    p = 1 / (1 + jnp.exp(-scores))
    hidden = _every_assignment(len(scores), 2)
    return jnp.log(jnp.sum(jnp.where(hidden, p, 1 - p).prod(1) * (hidden.any(1) == positive)))


_label_set_and_gradient = jax.jit(jax.value_and_grad(label_set))
_noisy_or_and_gradient = jax.jit(jax.value_and_grad(noisy_or))


def with_gradient(logits: np.ndarray, labels: np.ndarray | bool) -> tuple[np.ndarray, np.ndarray]:
    """`label_set` of `[n, choices]` logits or `noisy_or` of `[n]` scores, and its gradient."""
    function = _noisy_or_and_gradient if logits.ndim == 1 else _label_set_and_gradient
    return jax.device_get(function(logits, labels))
