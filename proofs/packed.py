"""Training's loss and gradient, which come from flat logits and not through `log_likelihood`.

The scorer is x + x w, so at w = 0 the features are the logits. One step of gradient descent from
there, at a rate of 1, leaves the gradient of the mean log-likelihood in w.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import mimljax
from proofs import batches
from proofs.batches import Batch, draw, mostly_novel
from proofs.harness import Sides, check, in_both_precisions, in_float32


def _weights(batch: Batch) -> np.ndarray:
    return np.resize([1, 0.5, 0, 2], len(batch.labels))


def _one_step(batch: Batch, data: Any, bag_model: Callable[..., Array]) -> Sides:
    """Twin: the bags count equally."""
    init, step = mimljax.make_train_step(
        lambda w, x: x + jnp.dot(x, w, precision="highest"), optax.sgd(1.0), bag_model=bag_model
    )
    after, info = jax.jit(step)(init(np.zeros([batch.logits.shape[2]] * 2)), data)

    def expected(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        by_bag = batch.logits.swapaxes(1, 2) @ batch.expected.gradient
        return -np.average(batch.expected.value, 0, weights), np.average(by_bag, 0, weights)

    sides = map(expected, (_weights(batch), np.ones(len(batch.labels))))
    return Sides((info.loss, after.params), *sides, len(batch.labels))


def _packed(batch: Batch) -> Sides:
    options = {"novel_weight": batch.novel_weight, "contexts": batch.contexts}
    data = batch.as_bags().packed(weights=_weights(batch))
    return _one_step(batch, data, functools.partial(mimljax.log_likelihood, **options))


@functools.cache
def many_classes() -> list[Batch]:
    return [dataclasses.replace(draw(48, 5, 40, 3, spread=(1, 3)), novel_weight=0.75).possible()]


@functools.cache
def short_and_long() -> list[Batch]:
    """They go in two blocks, and the long one is padded in full."""
    batch = mostly_novel(draw(32, 260, 3, 2, spread=(1, 2)), 2)
    mask = batch.mask & ((np.arange(32) == 0)[:, None] | (batch.mask.cumsum(1) <= 4))
    return [batches.with_contexts(dataclasses.replace(batch, mask=mask)).possible()]


@functools.cache
def partly_labelled() -> list[Batch]:
    batch = batches.with_partial_labels(draw(48, 5, 3, 2, spread=(1, 3)))
    return [batches.with_contexts(batch).possible()]


@functools.cache
def partly_checked() -> list[Batch]:
    """With no known instance, unknown classes join the novel one before the bags are padded."""
    return [dataclasses.replace(partly_labelled()[0], allowed=None, novel_weight=0.75)]


narrowed = in_both_precisions("Packed bags with 40 classes", "Enumeration", many_classes)(_packed)
two_blocks = check("Packed in two blocks, with contexts", "Pham Prop. 1", short_and_long)(_packed)
partial = in_float32("Packed, with partial labels", "Enumeration", partly_labelled)(_packed)
unchecked = in_float32("Packed, with unknown classes", "Enumeration", partly_checked)(_packed)


@check("A padded batch, and a user's function", "Enumeration", lambda: [draw(48, 5, 2, 2)])
def padded(batch: Batch) -> Sides:
    batch = batch.possible()
    (data,) = batch.as_bags().batches(len(batch.labels), weights=_weights(batch))
    return _one_step(batch, data, lambda *bags: mimljax.log_likelihood(*bags))
