"""The best joint assignment, exact draws, and belief propagation where it is exact."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
from scipy.special import bdtr, bdtrc

import mimljax
from proofs import batches, unions
from proofs.batches import Batch, draw
from proofs.harness import Sides, at_most, in_both_precisions, in_float32

_DRAWS = 1000
# Of any one count. With about 1,000 counts, right draws would fail for one seed in a thousand.
_LEAST_TAIL = 1e-6
# Belief propagation stops once no belief moves by 1e-5.
_SETTLED = 5e-5


def _terms(batch: Batch) -> np.ndarray:
    """`[bags, assignments]`, with 0 as the label of each padded row."""
    weights = batch.union_weights() * batch.report_chances()
    return unions.every_term(batch.factors, batch.mask, weights).reshape(len(weights), -1)


def _call(function: Callable[..., jax.Array], batch: Batch, *key: jax.Array) -> np.ndarray:
    arrays = batch.padded_with_nan, batch.labels, batch.mask
    return np.asarray(function(*key, *arrays, novel_weight=batch.novel_weight, **batch.keywords))


@in_both_precisions("most_likely_labels", "Enumeration", lambda: [draw(96, 4, 3, 3).possible()])
def best(batch: Batch) -> Sides:
    """Twin: each instance's likeliest label on its own."""
    right = np.transpose(np.unravel_index(_terms(batch).argmax(1), [4] * 4))
    alone = batch.expected.posterior.argmax(2)
    found = _call(mimljax.most_likely_labels, batch)
    return Sides(found, *(np.where(batch.mask, own, -1) for own in (right, alone)), len(right))


def _to_draw_from() -> list[Batch]:
    plain = dataclasses.replace(draw(8, 3, 3, 2, spread=(1,), seed=3), novel_weight=0.75)
    imperfect = batches.with_contexts(batches.with_partial_labels(plain))
    return [plain.possible(), dataclasses.replace(imperfect, miss_rate=0.25).possible()]


@in_float32("sample_labels", "Enumeration", _to_draw_from)
def counts_fit(batch: Batch) -> Sides:
    """Each assignment's count is in neither far tail of its binomial. Twin: independent labels."""
    copies = batch.take(np.arange(len(batch.labels)).repeat(_DRAWS))
    drawn = _call(mimljax.sample_labels, copies, jax.random.key(0))
    numbers = np.ravel_multi_index(np.maximum(drawn, 0).T, [4] * 3).reshape(-1, _DRAWS)
    counts = np.array([np.bincount(own, minlength=4**3) for own in numbers])

    def log_tails(terms: np.ndarray) -> np.ndarray:
        chance = terms / terms.sum(1, keepdims=True)
        tails = np.minimum(bdtr(counts, _DRAWS, chance), bdtrc(counts - 1, _DRAWS, chance))
        return np.log(np.maximum(tails, 1e-300))

    apart = unions.every_term(batch.expected.posterior, batch.mask, np.ones((len(counts), 16)))
    tails = map(log_tails, (_terms(batch), apart.reshape(counts.shape)))
    return at_most(np.log(_LEAST_TAIL), *tails)._replace(cases=len(counts))


def _with_one_label() -> list[Batch]:
    return [draw(64, 5, 3, 1, spread=(1, 3))]


@in_float32("Belief propagation with one label", "Enumeration", _with_one_label, _SETTLED)
def on_a_tree(batch: Batch) -> Sides:
    """With one label the factor graph has no loop. Twin: a gradient without the prior."""
    value = functools.partial(mimljax.log_likelihood, mask=batch.mask, method="bp")

    @jax.jit
    def library(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
        found, pull_back = jax.vjp(lambda logits: value(logits, batch.labels), logits)
        return found, pull_back(np.ones(len(logits), logits.dtype))[0]

    right = batch.expected
    sides = (right.value, right.gradient), (right.value, right.posterior)
    return Sides(library(batch.padded_with_nan), *sides, len(batch.labels))
