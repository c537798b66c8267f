"""mimljax's public functions on one bag, padded with NaN so that every size shares a shape."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

import mimljax
from proofs.cases import CLASSES, SIZES


def _padded(
    function: Callable[..., Array], rows: ArrayLike, labels: ArrayLike, **options: object
) -> Array:
    rows, size = jnp.asarray(rows), max(SIZES)
    padding = jnp.full((size - len(rows), *rows.shape[1:]), jnp.nan)
    result = function(
        jnp.concatenate([rows, padding]), labels, np.arange(size) < len(rows), **options
    )
    return result[: len(rows)] if result.ndim else result


def log_likelihood(logits: ArrayLike, labels: np.ndarray, novel: bool = True) -> Array:
    return _padded(mimljax.log_likelihood, logits, labels, novel=novel, max_labels=CLASSES)


def posterior(logits: ArrayLike, labels: np.ndarray, novel: bool = True) -> Array:
    return _padded(mimljax.posterior, logits, labels, novel=novel, max_labels=CLASSES)


def noisy_or_log_likelihood(scores: ArrayLike, positive: bool) -> Array:
    return _padded(mimljax.noisy_or_log_likelihood, scores, positive)


def one_of_k_log_likelihood(logits: ArrayLike, labels: np.ndarray) -> Array:
    return _padded(mimljax.one_of_k_log_likelihood, logits, labels)


def milboost_weights(scores: ArrayLike, positive: bool) -> Array:
    return _padded(mimljax.milboost_weights, scores, positive)
