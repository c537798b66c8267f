"""A yes-or-no model for each class: noisy-OR with imperfect labels, the soft maxima, attention.

The witnesses are NumPy, and take their derivatives by a complex step, which is exact to rounding.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

import mimljax
from mimljax.bags import Block
from mimljax.likelihood.models import Attention, PerClass
from proofs.batches import rounded
from proofs.harness import Sides, in_both_precisions

_BAGS, _SIZE, _CLASSES, _MISS_RATE, _SHARPNESS = 48, 3, 3, 0.25, 4.0


class Bags(NamedTuple):
    logits: np.ndarray
    labels: np.ndarray
    mask: np.ndarray
    unknown: np.ndarray
    known: np.ndarray
    """-1 for not known, 0 for an instance with no class, or 1 + a class that it has."""


def _bags() -> list[Bags]:
    """Only the first instance is ever known, so that every bag with two is possible."""
    rng = np.random.default_rng(0)
    labels = rng.random((_BAGS, _CLASSES)) < 0.5
    mask = np.arange(_SIZE) < rng.integers(1, _SIZE + 1, (_BAGS, 1))
    first = (rng.random((_BAGS, _CLASSES + 1)) * np.insert(labels, 0, True, 1)).argmax(1)
    is_known = (np.arange(_SIZE) == 0) & mask[:, 1:2] & (rng.random((_BAGS, 1)) < 0.6)
    logits = rounded(2 * rng.normal(size=(_BAGS, _SIZE, _CLASSES)))
    unknown = (rng.random(labels.shape) < 0.3) & ~labels
    return [Bags(logits, labels, mask, unknown, np.where(is_known, first[:, None], -1))]


def _with_gradient(value: Callable[[np.ndarray], np.ndarray], logits: np.ndarray) -> tuple:
    steps = 1e-30j * np.eye(_SIZE * _CLASSES).reshape(-1, _SIZE, _CLASSES)
    slopes = [value(logits + step).imag / 1e-30 for step in steps]
    return value(logits), np.transpose(slopes).reshape(logits.shape)


def _joint(logits: np.ndarray, bags: Bags) -> tuple[np.ndarray, np.ndarray]:
    """Which instance has which class, in every way; and its chance with all that is reported."""
    every = np.reshape(list(itertools.product([False, True], repeat=_SIZE * _CLASSES)), (-1, 3, 3))
    p = bags.mask[..., None] / (1 + np.exp(-logits))
    prior = np.where(every[:, None], p, 1 - p).prod((2, 3))
    takes = np.concatenate([~every.any(2, keepdims=True), every], 2)
    fits = (takes[:, np.arange(_SIZE), bags.known] | (bags.known < 0)).all(2)
    true = every.any(1)[:, None] & ~bags.unknown
    left_out, invented = (true & ~bags.labels).sum(2), (bags.labels & ~true).any(2)
    odds = _MISS_RATE / (1 - _MISS_RATE)
    report = ((left_out == 0) + odds * (left_out == 1)) * ~invented / (1 + odds * true.sum(2))
    return every, prior * fits * report


def _value_and_gradient(value: Callable[[Array], Array], logits: Array) -> tuple[Array, Array]:
    found, pull_back = jax.vjp(value, logits)
    return found, pull_back(np.ones(_BAGS, logits.dtype))[0]


@jax.jit
def _in_training(logits: Array, block: Block) -> tuple[Array, ...]:
    model = PerClass(miss_rate=_MISS_RATE)

    def value(logits: Array) -> Array:
        return model.log_likelihoods(logits.reshape(-1, _CLASSES), [block])[0]

    answers = model.posterior(logits, block), model._bag_probabilities(logits, block)
    return *_value_and_gradient(value, logits), *answers


@in_both_precisions("Noisy-OR with imperfect labels", "Enumeration", _bags)
def imperfect_noisy_or(bags: Bags) -> Sides:
    """Twin: no instance is known."""

    def expected(bags: Bags) -> tuple:
        every, joint = _joint(bags.logits, bags)
        posterior = np.tensordot((joint / joint.sum(0)).T, every, 1)
        present = 1 - np.prod(1 - bags.mask[..., None] / (1 + np.exp(-bags.logits)), 1)
        value = _with_gradient(lambda logits: np.log(_joint(logits, bags)[1].sum(0)), bags.logits)
        return *value, posterior, present

    rows = np.arange(_BAGS * _SIZE).reshape(_BAGS, _SIZE)
    block = Block(rows, bags.labels, bags.mask, None, None, None, bags.unknown, bags.known)
    found = _in_training(np.where(bags.mask[..., None], bags.logits, np.nan), block)
    return Sides(found, expected(bags), expected(bags._replace(known=0 * rows - 1)), _BAGS)


def _soft_maximum(pooling: str, bags: Bags, r: float, logits: np.ndarray) -> np.ndarray:
    def mean(values: np.ndarray) -> np.ndarray:
        return (values * bags.mask[..., None]).sum(1) / bags.mask.sum(1, keepdims=True)

    p = 1 / (1 + np.exp(-logits))
    chance = np.log(mean(np.exp(r * p))) / r if pooling == "log_sum_exp" else mean(p**r) ** (1 / r)
    return np.log(np.where(bags.labels, chance, 1 - chance)).sum(1)


@in_both_precisions(
    "The soft maxima",
    "Definition",
    lambda: itertools.product(("generalised_mean", "log_sum_exp"), _bags()),
)
def soft_maxima(case: tuple[str, Bags]) -> Sides:
    """Twin: a sharpness of 1."""
    pooling, bags = case
    options = {
        "pooling": pooling,
        "sharpness": _SHARPNESS,
        "labels": bags.labels,
        "mask": bags.mask,
    }
    value = functools.partial(mimljax.per_class_log_likelihood, **options)
    logits = np.where(bags.mask[..., None], bags.logits, np.nan)
    right, twin = (
        _with_gradient(functools.partial(_soft_maximum, pooling, bags, r), bags.logits)
        for r in (_SHARPNESS, 1)
    )
    return Sides(jax.jit(functools.partial(_value_and_gradient, value))(logits), right, twin, _BAGS)


def _attention(
    bags: Bags, one_class: bool, is_even: bool, side: str, given: np.ndarray
) -> np.ndarray:
    """The logits and the attention scores are both `bags.logits`, but for `given` on one side."""
    logits, scores = (given if side == own else bags.logits for own in ("logits", "scores"))
    weights = np.exp(scores * (not is_even)) * bags.mask[..., None]
    odds = np.exp((weights * logits).sum(1) / weights.sum(1))
    if one_class:
        return np.log(odds[:, 0] / odds.sum(1))
    return np.log(np.where(bags.unknown, 1, np.where(bags.labels, odds, 1) / (1 + odds))).sum(1)


@in_both_precisions("Attention", "Definition", lambda: itertools.product((False, True), _bags()))
def attention(case: tuple[bool, Bags]) -> Sides:
    """Twin: every instance has the same weight."""
    one_class, bags = case
    labels = np.eye(_CLASSES, dtype=bool)[[0] * _BAGS] if one_class else bags.labels
    rows = np.arange(_BAGS * _SIZE).reshape(_BAGS, _SIZE)
    block = Block(rows, labels, bags.mask, None, None, None, None if one_class else bags.unknown)

    def value(both: Array) -> Array:
        return Attention(one_class).log_likelihoods(both.reshape(rows.size, -1), [block])[0]

    def expected(is_even: bool) -> tuple:
        (total, by_logit), (_, by_score) = (
            _with_gradient(
                functools.partial(_attention, bags, one_class, is_even, side), bags.logits
            )
            for side in ("logits", "scores")
        )
        return total, np.concatenate([by_logit, by_score], 2)

    both = np.where(bags.mask[..., None], np.tile(bags.logits, 2), np.nan)
    found = jax.jit(functools.partial(_value_and_gradient, value))(both)
    return Sides(found, expected(False), expected(True), _BAGS)
