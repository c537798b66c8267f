"""mimljax's public functions on one bag, padded with NaN so that every size shares a program."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

import mimljax
from proofs.cases import CLASSES, SIZES


class LabelSet(NamedTuple):
    value: np.ndarray
    gradient: np.ndarray
    posterior: np.ndarray


class NoisyOr(NamedTuple):
    value: np.ndarray
    gradient: np.ndarray
    weights: np.ndarray


def _padded(function: Callable[[Array, Array, Array], Any]) -> Callable[[np.ndarray, Any], Any]:
    compiled = jax.jit(function)

    @functools.wraps(function)
    def on_one_bag(rows: np.ndarray, labels: Any) -> Any:
        n, size = len(rows), max(SIZES)
        padded = np.concatenate([rows, np.full((size - n, *rows.shape[1:]), np.nan)])
        results = jax.device_get(compiled(padded, np.asarray(labels), np.arange(size) < n))
        return jax.tree.map(lambda result: result[:n] if result.ndim else result, results)

    return on_one_bag


@_padded
def label_set(logits: Array, labels: Array, mask: Array) -> LabelSet:
    """A column more than there are labels is the novel class."""
    options = {"novel": logits.shape[1] > len(labels), "max_labels": CLASSES}
    value = jax.value_and_grad(mimljax.log_likelihood)(logits, labels, mask, **options)
    return LabelSet(*value, mimljax.posterior(logits, labels, mask, **options))


@_padded
def noisy_or(*bag: Array) -> NoisyOr:
    value = jax.value_and_grad(mimljax.noisy_or_log_likelihood)(*bag)
    return NoisyOr(*value, mimljax.milboost_weights(*bag))


@_padded
def one_of_k(*bag: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(mimljax.one_of_k_log_likelihood)(*bag)


hessian = jax.jit(jax.hessian(mimljax.log_likelihood))
