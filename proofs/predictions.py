"""What the label-set model predicts: in the pure functions, and for the estimators' ragged bags."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jax import Array

import mimljax
from mimljax import prediction
from mimljax.likelihood.models import LabelSet
from proofs import batches
from proofs.batches import Batch, draw, mostly_novel
from proofs.harness import FLOAT32_TOLERANCE, Check, Sides, in_both_precisions


@functools.cache
def long_bags() -> list[Batch]:
    """Without contexts, with them, and with logits that need them summed in log space."""
    plain = mostly_novel(draw(6, 300, 3, 2, spread=(1, 3)), 0.7)
    in_contexts = batches.with_contexts(plain)
    sharp = batches.with_clear_instance(in_contexts), batches.with_rival_instances(in_contexts)
    return [plain, in_contexts, *sharp]


@jax.jit
def _library(logits: Array, mask: Array, contexts: Any) -> list[Array]:
    functions = mimljax.instance_probabilities, mimljax.label_probabilities
    return [jax.vmap(functools.partial(own, contexts=contexts))(logits, mask) for own in functions]


@in_both_precisions("Probabilities, under vmap", "Pham Prop. 1", long_bags)
def pure_functions(batch: Batch) -> Sides:
    """Twin: the softmax, whatever the contexts."""
    found = _library(batch.padded_with_nan, batch.mask, batch.contexts)
    right = [batch.expected.prior, batch.label_probabilities]
    return Sides(found, right, [batch.p, right[1]], len(batch.labels))


def _in_numpy(batch: Batch) -> Sides:
    """Twin: the softmax, whatever the contexts."""
    bags = batch.as_bags()
    arguments = LabelSet(contexts=batch.contexts), bags.instances, bags
    found = prediction.instance_probabilities(*arguments), prediction.bag_probabilities(*arguments)
    right = batch.expected.prior[batch.mask], batch.label_probabilities
    return Sides(found, right, (batch.p[batch.mask], right[1]), len(bags))


in_numpy = Check("Probabilities of ragged bags", "Pham Prop. 1", lambda: long_bags()[:2], _in_numpy)


out_of_range = Check(
    "The same beyond NumPy's range, float32",
    "Enumeration",
    lambda: [batches.with_clear_instance(_filled_bags()[0])],
    _in_numpy,
    FLOAT32_TOLERANCE,
    x64=False,
)


def _for_ragged_bags(batch: Batch) -> Sides:
    """Twin: the prior in place of the posterior."""
    bags = batch.as_bags()
    model = LabelSet()
    found = (
        prediction.log_likelihoods(model, bags.instances, bags),
        prediction.posteriors(model, bags.instances, bags),
    )
    value, posterior, prior = batch.expected
    return Sides(found, (value, posterior[batch.mask]), (value, prior[batch.mask]), len(bags))


with_labels = Check(
    "Ragged bags with labels, float32",
    "Enumeration",
    lambda: [draw(40, 5, 2, 2, spread=(1, 3))],
    _for_ragged_bags,
    FLOAT32_TOLERANCE,
    x64=False,
)


def _with_one_label(batch: Batch) -> Sides:
    """p(class | the bag has exactly one), for exclusive classes. Twin: no contexts."""
    bags = batch.as_bags()

    def expected(batch: Batch) -> np.ndarray:
        sets = (np.broadcast_to(one, batch.labels.shape) for one in np.eye(3, dtype=bool))
        chances = np.exp([dataclasses.replace(batch, labels=own).expected.value for own in sets])
        return (chances / chances.sum(0)).T

    model = LabelSet(contexts=batch.contexts)
    found = prediction.sole_label_probabilities(model, bags.instances, bags)
    twin = expected(dataclasses.replace(batch, contexts=None))
    return Sides(found, expected(batch), twin, len(bags))


def _filled_bags() -> list[Batch]:
    batch = draw(24, 4, 3, 1, spread=(1, 3))
    return [
        batches.with_contexts(dataclasses.replace(batch, mask=batch.mask | (np.arange(4) == 0)))
    ]


sole_label = Check(
    "A bag's only label, float32",
    "Enumeration",
    _filled_bags,
    _with_one_label,
    FLOAT32_TOLERANCE,
    x64=False,
)
