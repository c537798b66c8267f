"""From C classes to the k that a bag has, and back.

Slot 0 is the novel class, and slots 1..k are the bag's labels in order. With s_i the
probability that instance i takes any slot,

    p(label set) = prod_i s_i  *  p(every label is taken | each instance takes some slot).

The solvers compute the second factor, the *cover*. Bags lie along the last axis there, where
the arithmetic vectorises.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from mimljax.likelihood import logmath
from mimljax.likelihood.inputs import Problem

BySlot = Float[Array, "slots n bags"]
ByColumn = Float[Array, "bags n columns"]

# Beside e^60, 1 is below rounding even in float64, and e^60 fits in float32.
_LARGEST_GAP = 60


class Cover(NamedTuple):
    log_cover: Float[Array, " bags"]
    posterior: BySlot | None
    certified: Bool[Array, " bags"]
    """Whether the solver vouches for the bag."""


class Inference(NamedTuple):
    """All but the value are None where only that was asked for."""

    value: Float[Array, " bags"]
    posterior: ByColumn | None = None
    gradient: ByColumn | None = None
    """Of the value, by the logits: the posterior minus the prior."""
    novel_count: Float[Array, " bags"] | None = None
    """The expected number of novel instances: the gradient by the log of `novel_weight`."""


class Slots(NamedTuple):
    used: Int[Array, " bags"]
    """How many of the slots 1..k are in use."""
    columns: Int[Array, "slots bags"]
    """Each slot's column of the logits, or -1 if it is unused."""
    of_column: Int[Array, "bags columns"]
    """Each column's slot, or -1 if the bag lacks its class."""

    @classmethod
    def of(cls, problem: Problem, max_labels: int) -> Self:
        labels, novel, k = problem.labels, int(problem.novel), max(max_labels, 1)
        rank = jnp.cumsum(labels, -1, dtype=jnp.int32)
        slot = jnp.pad(jnp.where(labels & (rank <= k), rank, -1), ((0, 0), (novel, 0)))
        is_slot = slot[None] == jnp.arange(k + 1, dtype=jnp.int32)[:, None, None]
        columns = jnp.where(is_slot, lax.broadcasted_iota(jnp.int32, is_slot.shape, 2), -1).max(2)
        return cls(jnp.minimum(rank[:, -1], max_labels), columns, slot)

    @property
    def is_novel(self) -> Bool[Array, "slots 1 1"]:
        return (jnp.arange(len(self.columns)) == 0)[:, None, None]

    @property
    def is_outside(self) -> Bool[Array, "bags 1 columns"]:
        return self.of_column[:, None] < 0

    def gather(self, values: ByColumn, unused: float) -> BySlot:
        bags = jnp.arange(len(values), dtype=jnp.int32)[None]
        chosen = values.at[bags, :, jnp.maximum(self.columns, 0)].get(**logmath.IN_BOUNDS)
        return jnp.where(self.columns[:, None] < 0, unused, chosen.swapaxes(1, 2))

    def spread(self, values: BySlot) -> ByColumn:
        """The reverse of `gather`, with 0 for the classes that a bag lacks."""
        bags = jnp.arange(values.shape[2], dtype=jnp.int32)[:, None]
        chosen = values.at[jnp.maximum(self.of_column, 0), :, bags].get(**logmath.IN_BOUNDS)
        return jnp.where(self.is_outside, 0, chosen.swapaxes(1, 2))


class Factored(NamedTuple):
    log_q: BySlot
    """log p(slot | some slot). Padded rows sit in slot 0, and unused slots hold -inf."""
    log_inside: Float[Array, " bags"]
    """sum_i log s_i; -inf with too few instances, NaN with too few slots."""

    def log_likelihood(self, log_cover: Float[Array, " bags"]) -> Float[Array, " bags"]:
        return self.log_inside + jnp.where(jnp.isfinite(self.log_inside), log_cover, 0)


def factor(problem: Problem, slots: Slots) -> Factored:
    """The first factor, and the inputs to the second, for any logits at all."""
    mask, log_weight = problem.mask.T, problem.log_novel_weight[None]
    scores = slots.gather(problem.logits, -jnp.inf) + jnp.where(slots.is_novel, log_weight[None], 0)
    log_q = logmath.log_softmax(scores, 0)
    outside = logmath.logsumexp(jnp.where(slots.is_outside, problem.logits, -jnp.inf), 2).T
    inside = scores.max(0) - log_q.max(0)
    possible = scores.max(0) != -jnp.inf

    gap, q = jnp.where(possible, outside - inside, 0), jnp.exp(log_q)
    odds_outside = jnp.exp(jnp.minimum(gap, _LARGEST_GAP))
    inverse_s = odds_outside + q[0] * jnp.exp(-log_weight) + q[1:].sum(0)
    # Near s = 1 the plain log is all rounding, and a long bag would add it up.
    odds = odds_outside + q[0] * jnp.expm1(-log_weight)
    log_s = -jnp.where(jnp.abs(odds) < 0.5, jnp.log1p(odds), jnp.log(inverse_s))
    log_s = jnp.where(possible, log_s - jnp.maximum(gap - _LARGEST_GAP, 0), -jnp.inf)

    labels = problem.labels.sum(-1, dtype=jnp.int32)
    log_inside = jnp.where(labels > slots.used, jnp.nan, jnp.where(mask, log_s, 0).sum(0))
    return Factored(
        jnp.where(mask[None], log_q, jnp.where(slots.is_novel, 0, -jnp.inf)),
        jnp.where(labels > mask.sum(0, dtype=jnp.int32), -jnp.inf, log_inside),
    )


def inference(problem: Problem, slots: Slots, value: Array, by_slot: BySlot | None) -> Inference:
    """Zeros for padding and impossible bags; NaN where the likelihood is NaN."""
    if by_slot is None:
        return Inference(value)

    def blank(values: ByColumn) -> ByColumn:
        unsolved = jnp.where(problem.mask & jnp.isnan(value)[:, None], jnp.nan, 0)
        solved = problem.mask & jnp.isfinite(value)[:, None]
        return jnp.where(solved[..., None], values, unsolved[..., None])

    posterior, prior = slots.spread(by_slot), logmath.softmax(problem.logits, 2)
    novel_count = blank(by_slot[:1].T).sum((1, 2))
    return Inference(value, blank(posterior), blank(posterior - prior), novel_count)
