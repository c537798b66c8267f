"""What the label-set model predicts: in the pure functions, and for the estimators' ragged bags."""

import dataclasses
import functools
import itertools
from typing import Any

import jax
import numpy as np
from jax import Array

import mimljax
from mimljax.likelihood.models import LabelSet, ragged
from mimljax.likelihood.models.other_sets import log_likelihoods as log_likelihoods_of_new_bags
from mimljax.likelihood.models.size_neutral import SizeNeutral
from proofs import batches
from proofs.batches import Batch, draw, mostly_novel
from proofs.harness import Sides, check, in_both_precisions, in_float32


@functools.cache
def long_bags() -> list[Batch]:
    """Without contexts, with them, and with logits that need them summed in log space."""
    plain = mostly_novel(draw(3, 300, 3, 2, spread=(1, 3)), 0.7)
    in_contexts = batches.with_contexts(plain)
    sharp = batches.with_clear_instance(in_contexts), batches.with_rival_instances(in_contexts)
    return [plain, in_contexts, *sharp]


def short_bags() -> list[Batch]:
    """None is empty."""
    batch = draw(24, 4, 3, 1, spread=(1, 3))
    filled = dataclasses.replace(batch, mask=batch.mask | (np.arange(4) == 0))
    return [batches.with_contexts(filled)]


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


@check("Probabilities of ragged bags", "Pham Prop. 1", lambda: long_bags()[:2])
def in_numpy(batch: Batch) -> Sides:
    """Twin: the softmax, whatever the contexts."""
    bags = batch.as_bags()
    model, arguments = LabelSet(contexts=batch.contexts), (bags.instances, bags)
    found = model.predict_instances(*arguments).probabilities, model.predict_bags(*arguments)
    right = batch.expected.prior[batch.mask], batch.label_probabilities
    return Sides(found, right, (batch.p[batch.mask], right[1]), len(bags))


@in_float32("The same beyond NumPy's range", "Enumeration", short_bags)
def out_of_range(batch: Batch) -> Sides:
    return in_numpy.sides(batches.with_clear_instance(batch))


@in_float32("Ragged bags with labels", "Enumeration", lambda: [draw(40, 5, 2, 2, spread=(1, 3))])
def with_labels(batch: Batch) -> Sides:
    """Twin: the prior in place of the posterior."""
    bags = batch.as_bags()
    arguments = LabelSet(), bags.instances, bags
    found = ragged.log_likelihoods(*arguments), ragged.posteriors(*arguments)
    value, posterior, prior = batch.expected
    return Sides(found, (value, posterior[batch.mask]), (value, prior[batch.mask]), len(bags))


@in_float32("A bag's only label", "Enumeration", short_bags)
def sole_label(batch: Batch) -> Sides:
    """p(class | the bag has exactly one), for exclusive classes. Twin: no contexts."""

    def expected(batch: Batch) -> np.ndarray:
        sets = (np.broadcast_to(one, batch.labels.shape) for one in np.eye(3, dtype=bool))
        chances = np.exp([dataclasses.replace(batch, labels=own).expected.value for own in sets])
        return (chances / chances.sum(0)).T

    bags, model = batch.as_bags(), LabelSet(contexts=batch.contexts)
    found = model.predict_bags(bags.instances, bags, one_label=True)
    twin = expected(dataclasses.replace(batch, contexts=None))
    return Sides(found, expected(batch), twin, len(bags))


def _with_every_set(batch: Batch) -> tuple[LabelSet, Batch]:
    """With three classes, a bag is offered every set. The batch lists them as contexts."""
    by_size, (sets, log_weights) = np.array([-1, -0.5, 0.25, -2]), batch.contexts
    every = np.array(list(itertools.product([False, True], repeat=3)))
    contexts = mimljax.Contexts(
        np.vstack([sets, every]), np.append(log_weights, by_size[every.sum(1)])
    )
    model = LabelSet(contexts=batch.contexts, other_sets=by_size)
    return model, dataclasses.replace(batch, contexts=contexts)


@check("Any other set of classes", "Enumeration", short_bags)
def other_sets(batch: Batch) -> Sides:
    """Twin: only the stored contexts."""
    bags, (model, offered) = batch.as_bags(), _with_every_set(batch)
    found = (
        model.predict_instances(bags.instances, bags)[0],
        model.predict_bags(bags.instances, bags),
    )
    right, twin = (
        (one.expected.prior[batch.mask], one.label_probabilities) for one in (offered, batch)
    )
    return Sides(found, right, twin, len(bags))


@in_float32("The likelihood with any other set", "Enumeration", short_bags)
def other_sets_with_labels(batch: Batch) -> Sides:
    """Twin: only the stored contexts."""
    bags, (model, offered) = batch.as_bags(), _with_every_set(batch)
    found = log_likelihoods_of_new_bags(model, bags.instances, bags)
    return Sides(found, offered.expected.value, batch.expected.value, len(bags))


def _with_novel_odds_times(batch: Batch, factors: np.ndarray) -> Batch:
    logits = batch.logits.copy()
    logits[..., 0] += np.log(factors)[:, None]
    return dataclasses.replace(batch, logits=logits)


@in_float32("A size-neutral prior", "Enumeration", lambda: [short_bags()[0].possible()])
def size_neutral(batch: Batch) -> Sides:
    """Twin: the plain prior."""
    bags, model = (
        batch.as_bags(),
        LabelSet(contexts=batch.contexts, size_neutral=SizeNeutral(2, 3, 2.5)),
    )
    found = (
        ragged.log_likelihoods(model, bags.instances, bags),
        ragged.posteriors(model, bags.instances, bags),
        model.predict_instances(bags.instances, bags).probabilities,
        model.predict_bags(bags.instances, bags),
    )

    def expected(batch: Batch) -> tuple[np.ndarray, ...]:
        value, posterior, prior = batch.expected
        return value, posterior[batch.mask], prior[batch.mask], batch.label_probabilities

    neutral = _with_novel_odds_times(batch, batch.mask.sum(1).clip(2, 3) / 2.5)
    return Sides(found, expected(neutral), expected(batch), len(bags))


@in_float32("Bags larger than in training", "Enumeration", short_bags)
def larger_bags(batch: Batch) -> Sides:
    """After training on single instances. Twin: the plain prior."""
    batch = dataclasses.replace(batch, contexts=None)
    bags, lowered = batch.as_bags(), _with_novel_odds_times(batch, batch.mask.sum(1))
    found = LabelSet().predict_larger_bags(bags.instances, bags, 1)
    return Sides(found, lowered.label_probabilities, batch.label_probabilities, len(bags))
