"""The other side of the checks: the complete data (Y, H), and the posterior over H.

It shares no code with `marginal`.
"""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import log_softmax


@functools.cache
def indicators(n: int, choices: int) -> np.ndarray:
    """`[assignments, n, choices]`: I(y_i = c)."""
    return np.eye(choices)[list(itertools.product(range(choices), repeat=n))]


@jax.jit
def log_prior(logits: Array) -> Array:
    """log Pr(H | X) for every H. Where H gives the labels Y, it is also log Pr(Y, H | X)."""
    return jnp.einsum("hic,ic->h", indicators(*logits.shape), jax.nn.log_softmax(logits))


def as_logits(scores: Any) -> Any:
    """A binary instance as a choice between negative, in column 0, and positive."""
    return scores[:, None] * np.arange(2)


class Hidden(NamedTuple):
    indicators: np.ndarray
    gives_labels: np.ndarray
    """Pr(Y | H), which is 0 or 1."""
    prior: np.ndarray
    posterior: np.ndarray

    @property
    def instance_posterior(self) -> np.ndarray:
        return np.tensordot(self.posterior, self.indicators, 1)

    @property
    def instance_prior(self) -> np.ndarray:
        return np.tensordot(self.prior, self.indicators, 1)


def hidden(logits: Array | np.ndarray, labels: np.ndarray) -> Hidden:
    table = indicators(*logits.shape)
    gives_labels = (table.max(1)[:, -len(labels) :] == labels).all(1).astype(float)
    prior = np.exp(np.einsum("hic,ic->h", table, log_softmax(np.asarray(logits), 1)))
    return Hidden(table, gives_labels, prior, gives_labels * prior / (gives_labels @ prior))
