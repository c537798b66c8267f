"""Each exact solver, and each hand-over between them, through `log_likelihood` and `posterior`.

The library picks a solver by the shape of the batch, so each check has a shape that leads to one.
The report's count of answers shows that they do. Twin: a gradient without the prior.
"""

import dataclasses
import functools
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax import Array

import mimljax
from mimljax.likelihood.exact import forward_backward, subsets
from proofs import batches, unions
from proofs.batches import Batch, draw, mostly_novel
from proofs.harness import Sides, check, in_both_precisions, in_float32


@check("The paper's recursion, for whole batches", "Enumeration", lambda: range(1, 7))
def witnesses_agree(n: int) -> Sides:
    """With any weight for each union. Twin: the padding counts."""
    batch = draw(32, n, 3, 3)
    weight = np.random.default_rng(n).random((32, 16))
    listed = unions.by_enumeration(batch.p, batch.mask, weight)
    masks = batch.mask, np.ones_like(batch.mask)
    return Sides(listed, *(unions.by_recursion(batch.p, mask, weight) for mask in masks), 32)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _library(
    more: tuple[str, ...], most: int, logits: Array, weight: Array, **given: Any
) -> dict[str, Array]:
    def ask(name: str, logits: Array, weight: Array) -> Array:
        return getattr(mimljax, name)(logits, novel_weight=weight, max_labels=most, **given)

    value, pull_back = jax.vjp(functools.partial(ask, "log_likelihood"), logits, weight)
    gradient, by_weight = pull_back(np.ones(len(logits), logits.dtype))
    found = {"value": value, "gradient": gradient, "novel instances": by_weight * weight}
    return found | {name: ask(name, logits, weight) for name in more}


def against_witness(batch: Batch, *more: str) -> Sides:
    """The value and the gradient, as in training, and in float64 the functions named in `more`.

    The gradient holds the solver's posterior, and each further function compiles the solver again.
    `log_likelihood` alone takes a path of its own, with no backward pass.
    """
    right, most = batch.expected, int(batch.labels.sum(1).max())
    given = batch.keywords | {"labels": batch.labels, "mask": batch.mask}
    more = more if jax.config.jax_enable_x64 else ()
    found = _library(more, most, batch.padded_with_nan, batch.novel_weight, **given)
    known = {
        "value": right.value,
        "gradient": right.gradient,
        "novel instances": right.posterior[..., 0].sum(),
        "log_likelihood": right.value,
        "posterior": right.posterior,
    }
    expected = {name: known[name] for name in found}
    return Sides(expected, found, found | {"gradient": right.posterior}, len(batch.labels))


@functools.cache
def many_bags() -> list[Batch]:
    return [dataclasses.replace(draw(1400, 6, 40, 3, spread=(0.5, 2, 20)), novel_weight=0.75)]


@in_both_precisions("1,400 bags, 40 classes, and a hand-over", unions.witness(6, 4), many_bags)
def inclusion_exclusion(batch: Batch) -> Sides:
    """Inclusion-exclusion cancels on the sharp bags, and hands them to the recursion."""
    return against_witness(batch, "log_likelihood", "posterior")


@functools.cache
def many_labels() -> list[Batch]:
    return [draw(20, 30, 10, 9, spread=(0.3, 0.3, 3, 10))]


@in_float32("Nine labels, in bounded memory", unions.witness(30, 10), many_labels)
def bounded_memory(batch: Batch) -> Sides:
    """Inclusion-exclusion takes its subsets a few at a time, and the recursion recomputes tables.

    Two of these paths start at tables too large for the witness, so their thresholds are lowered.
    """
    with (
        mock.patch.object(forward_backward, "_MOST_STORED_ENTRIES", 0),
        mock.patch.object(subsets, "_LARGEST_CONSTANT_TABLE", 0),
    ):
        return against_witness(batch)


@functools.cache
def one_long_bag() -> list[Batch]:
    """Inclusion-exclusion certifies the first. The second's labels are too rare."""
    bag = draw(1, 4096, 5, 4)
    return [mostly_novel(bag, each_class) for each_class in (4, 0.01)]


@in_both_precisions("One bag of 4,096, and a hand-over", unions.witness(4096, 5), one_long_bag)
def lone_bag(batch: Batch) -> Sides:
    """The recursion cuts it into pieces, and compensates its sums."""
    return against_witness(batch, "log_likelihood")


@functools.cache
def long_imperfect_bags() -> list[Batch]:
    """The second batch needs its contexts summed in log space."""
    plain = mostly_novel(draw(6, 601, 3, 2, spread=(1, 3)), 0.7)
    batch = batches.with_contexts(batches.with_partial_labels(plain))
    batch = dataclasses.replace(batch, miss_rate=0.25, novel_weight=1 - 2**-10)
    return [batch, batches.with_clear_instance(batch)]


@in_both_precisions("Long bags with every keyword", unions.witness(601, 4), long_imperfect_bags)
def every_keyword(batch: Batch) -> Sides:
    """They are too few for inclusion-exclusion, and go to the recursion in unequal pieces."""
    return against_witness(batch)
