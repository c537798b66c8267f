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
from mimljax.likelihood.models import LabelSet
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


def _packed(batch: Batch, **changes: Any) -> Sides:
    options = {"novel_weight": batch.novel_weight, "contexts": batch.contexts}
    data = batch.as_bags().packed(weights=_weights(batch))._replace(**changes)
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


@functools.cache
def underflowing() -> list[Batch]:
    """In the first bag, every instance is so clearly of one class that float32 loses the others."""
    batch = draw(48, 5, 40, 3, spread=(1, 3))
    logits = batch.logits.copy()
    logits[0, :, 1 + batch.labels[0].argmax()] += 100
    return [dataclasses.replace(batch, logits=batches.rounded(logits)).possible()]


@functools.cache
def six_labels() -> list[Batch]:
    return [draw(12, 9, 7, 6, spread=(1, 2)).possible()]


@functools.cache
def one_class() -> list[Batch]:
    contexts = mimljax.Contexts(np.array([[True], [False]]), np.array([-1.5, 0.5]))
    batch = mostly_novel(draw(24, 30, 1, 1, spread=(1, 3)), 1)
    return [dataclasses.replace(batch, novel_weight=0.75, contexts=contexts).possible()]


@functools.cache
def one_label() -> list[Batch]:
    return [dataclasses.replace(draw(48, 5, 3, 1), novel_weight=0.75).possible()]


in_lanes = in_both_precisions("Packed bags with 40 classes", "Enumeration", many_classes)(_packed)
in_logs = in_float32("Packed, with a label that underflows", "Enumeration", underflowing)(_packed)
in_turn = in_float32("Packed, with six labels", "Pham Prop. 1", six_labels)(_packed)
narrowed = check("Packed, without lanes", "Enumeration", many_classes)(
    functools.partial(_packed, lanes=None)
)
closed = in_both_precisions("Packed, with one class", "Pham Prop. 1", one_class)(_packed)
single = in_float32("Packed, with one label for a bag", "Enumeration", one_label)(_packed)
two_blocks = check("Packed in two blocks, with contexts", "Pham Prop. 1", short_and_long)(_packed)
partial = in_float32("Packed, with partial labels", "Enumeration", partly_labelled)(_packed)
unchecked = in_float32("Packed, with unknown classes", "Enumeration", partly_checked)(_packed)


@check("Packed, along a direction twice", "Enumeration", lambda: [draw(12, 4, 3, 3)], 1e-7)
def second_order(batch: Batch) -> Sides:
    """Against a central difference of the witness's gradient. Twin: half of it."""
    batch, step = batch.possible(), 1e-5
    direction = np.random.default_rng(0).normal(size=batch.logits.shape)
    data, count = batch.as_bags().packed(), batch.mask.sum()

    def total(logits: Array) -> Array:
        return sum(part.sum() for part in LabelSet().with_lanes(logits, data.blocks, data.lanes))

    flat = (np.resize(part[batch.mask], data.instances.shape) for part in (batch.logits, direction))
    found = jax.jit(lambda at, way: jax.jvp(jax.grad(total), (at,), (way,))[1])(*flat)
    ahead, behind = (
        dataclasses.replace(batch, logits=batch.logits + way * direction).expected.gradient
        for way in (step, -step)
    )
    expected = (ahead - behind)[batch.mask] / (2 * step)
    return Sides(found[:count], expected, expected / 2, len(batch.labels))


@check("A padded batch, and a user's function", "Enumeration", lambda: [draw(48, 5, 2, 2)])
def padded(batch: Batch) -> Sides:
    batch = batch.possible()
    (data,) = batch.as_bags().batches(len(batch.labels), weights=_weights(batch))
    return _one_step(batch, data, lambda *bags: mimljax.log_likelihood(*bags))
