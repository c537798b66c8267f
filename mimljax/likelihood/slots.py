"""From C classes to the k that a bag has, and back.

Slot 0 is the novel class, and slots 1..k are the bag's labels in order. With s_i the
probability that instance i takes any slot,

    p(label set) = prod_i s_i  *  p(every label is taken | each instance takes some slot).

The solvers compute the second factor, the *cover*. Bags lie along the last axis of every array
here, where the arithmetic vectorises however few the classes are.
"""

import math
from typing import NamedTuple

import chex
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from mimljax.likelihood import logmath
from mimljax.likelihood.members import APART, apart

BySlot = Float[Array, "slots n bags"]
ByColumn = Float[Array, "columns n bags"]
ByBag = Float[Array, " bags"]


class Cover(NamedTuple):
    """What a solver returns."""

    log_cover: ByBag
    posterior: BySlot | None


class Inference(NamedTuple):
    """All but the value are None where only that was asked for."""

    value: ByBag
    posterior: ByColumn | None = None
    gradient: ByColumn | None = None
    """The gradient of the value with respect to the problem's logits."""


class Slots(NamedTuple):
    """What the solvers take."""

    q: BySlot
    """p(slot | some slot). Padded rows sit in slot 0, and unused slots hold 0."""
    log_q: BySlot
    """Its log, which keeps the values that underflow."""
    used: Int[Array, " bags"]
    """How many of the slots 1..k are in use."""
    log_inside: ByBag
    """sum_i log s_i; -inf with too few instances, NaN with too few slots."""

    def log_likelihood(self, log_cover: ByBag) -> ByBag:
        return self.log_inside + jnp.where(jnp.isfinite(self.log_inside), log_cover, 0)


def slot_columns(
    labels: Bool[Array, "classes bags"], novel: bool, max_labels: int
) -> tuple[Int[Array, "slots bags"], Int[Array, "columns bags"]]:
    """Each slot's column of the logits, and each column's slot; -1 where there is none."""
    k, rank = max(max_labels, 1), jnp.cumsum(labels, 0, dtype=jnp.int32)
    of_column = jnp.pad(jnp.where(labels & (rank <= k), rank, -1), ((int(novel), 0), (0, 0)))
    is_slot = of_column[None] == np.arange(k + 1, dtype=np.int32)[:, None, None]
    columns = lax.broadcasted_iota(jnp.int32, is_slot.shape, 1)
    return jnp.where(is_slot, columns, -1).max(1), of_column


def lookup(values: Array, index: Int[Array, "entries bags"], missing: float) -> Array:
    """`values[index[j, b], i, b]`, or `missing` where the index is -1."""
    bags = np.arange(values.shape[2], dtype=np.int32)[None]
    found = values.T.at[bags, :, jnp.maximum(index, 0)].get(**logmath.IN_BOUNDS)
    return jnp.where(index[:, None] < 0, missing, found.swapaxes(1, 2))


def lookup_apart(values: Array, index: Int[Array, "entries bags"], missing: float) -> Array:
    """A slower `lookup`, whose gradient collides nowhere. No bag may repeat an index."""
    bags = np.arange(values.shape[2], dtype=np.int32)[None]
    at = values.T.at[bags, :, apart(index, index >= 0, len(values))]
    return at.get(mode="fill", fill_value=missing, **APART).swapaxes(1, 2)


def _normalised(
    by_slot: BySlot, mask: Array, log_weight: ByBag
) -> tuple[tuple[BySlot, BySlot], Array, Array]:
    """q and its log; and the log of its divisor, in two parts so that an offset costs no digits."""
    is_novel, peak = (np.arange(len(by_slot)) == 0)[:, None, None], logmath.finite_peak(by_slot, 0)
    scores = by_slot - peak + jnp.where(is_novel, log_weight[None, None], 0)
    scores = jnp.where(mask[None], scores, np.where(is_novel, 0, -np.inf).astype(by_slot.dtype))
    weights = jnp.exp(scores)
    total = logmath.leading_sum(weights)
    divisor = jnp.where(total == 0, 1, total)
    log_total = jnp.log(divisor)
    q = weights * (1 / divisor)[None], scores - log_total[None]
    return q, peak[0], jnp.where(total == 0, -jnp.inf, log_total)


def _slots(
    q: tuple[BySlot, BySlot], log_s: Array, count: Array, mask: Array, max_labels: int
) -> Slots:
    log_inside = jnp.where(count > max_labels, jnp.nan, jnp.where(mask, log_s, 0).sum(0))
    log_inside = jnp.where(count > mask.sum(0, dtype=jnp.int32), -jnp.inf, log_inside)
    return Slots(*q, jnp.minimum(count, max_labels), log_inside)


def _blank(values: ByColumn, mask: Array, value: ByBag) -> ByColumn:
    """Zeros for padding and impossible bags; NaN where the likelihood is NaN."""
    unsolved = jnp.where(mask & jnp.isnan(value)[None], jnp.nan, 0)
    return jnp.where((mask & jnp.isfinite(value)[None])[None], values, unsolved[None])


class Problem(NamedTuple):
    """A batch of bags, with finite logits in the padded rows."""

    logits: ByColumn
    labels: Bool[Array, "classes bags"]
    mask: Bool[Array, "n bags"]
    log_novel_weight: ByBag

    @property
    def novel(self) -> bool:
        return len(self.logits) > len(self.labels)

    def _softmax(self) -> tuple[ByColumn, Array, Array]:
        peak = logmath.finite_peak(self.logits, 0)
        odds = jnp.exp(self.logits - peak)
        total = jnp.maximum(logmath.leading_sum(odds), 0.5)  # Below 1 only if all are -inf.
        return odds, total, peak[0]

    def slots(self, max_labels: int) -> Slots:
        logits, labels, mask, log_weight = self
        columns, of_column = slot_columns(labels, self.novel, max_labels)
        q, slot_peak, log_slot_total = _normalised(
            lookup(logits, columns, -jnp.inf), mask, log_weight
        )
        odds, total, peak = self._softmax()
        # Near s = 1 the plain log is all rounding, and a long bag would add it up.
        outside = logmath.leading_sum(jnp.where(of_column[:, None] < 0, odds, 0))
        excess = (int(self.novel) * odds[0] * jnp.expm1(log_weight)[None] - outside) / total
        plain = slot_peak - peak + log_slot_total - jnp.log(total)
        log_s = jnp.where((abs(excess) < 0.5) & (plain > -1), jnp.log1p(excess), plain)
        return _slots(q, log_s, labels.sum(0, dtype=jnp.int32), mask, max_labels)

    def inference(self, value: ByBag, by_slot: BySlot) -> Inference:
        posterior = lookup(by_slot, slot_columns(self.labels, self.novel, len(by_slot) - 1)[1], 0.0)
        odds, total, _ = self._softmax()
        gradient = posterior - odds / total[None]  # Theorem 1: the posterior minus the prior.
        return Inference(value, *(_blank(part, self.mask, value) for part in (posterior, gradient)))


def as_problem(logits: Array, labels: Array, mask: Array, novel_weight: Array) -> Problem:
    """From arrays with any batch axes in front, as the public functions take them."""
    chex.assert_shape(mask, logits.shape[:-1])
    chex.assert_equal_shape_prefix([logits, labels], labels.ndim - 1)
    bags, (n, columns) = math.prod(labels.shape[:-1]), logits.shape[-2:]
    mask, logits = mask.reshape(bags, n).T, logits.reshape(bags, n, columns).T
    if n == 0:  # One padded row spares every later step the empty case.
        mask, logits = jnp.pad(mask, ((0, 1), (0, 0))), jnp.pad(logits, ((0, 0), (0, 1), (0, 0)))
    logits, labels = jnp.where(mask[None], logits, 0), labels.reshape(bags, labels.shape[-1]).T
    return Problem(logits, labels, mask, jnp.broadcast_to(jnp.log(novel_weight), (bags,)))


class Narrowed(NamedTuple):
    """A batch of bags with only their own slots' log-probabilities, which need not sum to 1."""

    logits: BySlot
    n_labels: Int[Array, " bags"]
    mask: Bool[Array, "n bags"]
    log_novel_weight: ByBag
    log_s: Float[Array, "n bags"] | None = None
    """The log of each instance's total, to more digits where it is near 0. It has no derivative."""

    @property
    def novel(self) -> bool:
        """Slot 0 is always there. Without a novel class, it holds -inf."""
        return True

    def slots(self, max_labels: int) -> Slots:
        q, peak, log_slot_total = _normalised(self.logits, self.mask, self.log_novel_weight)
        log_s = peak + log_slot_total
        if self.log_s is not None:
            log_s = jnp.where(abs(log_s) < 0.5, self.log_s, log_s)
        return _slots(q, log_s, self.n_labels, self.mask, max_labels)

    def inference(self, value: ByBag, by_slot: BySlot) -> Inference:
        posterior = _blank(by_slot, self.mask, value)
        return Inference(value, posterior, posterior)
