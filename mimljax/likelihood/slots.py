"""From C classes to the k that a bag has, and back.

Slot 0 is the novel class, and slots 1..k are the bag's labels in order. With s_i the
probability that instance i takes any slot,

    p(label set) = prod_i s_i  *  p(every label is taken | each instance takes some slot).

The recursions compute the second factor, the *cover*. Bags lie along the last axis here, where
the arithmetic vectorises.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from mimljax.likelihood import logmath
from mimljax.likelihood.inputs import Problem


class Slots(NamedTuple):
    log_q: Float[Array, "slots n bags"]
    """log p(slot | some slot). Padded rows sit in slot 0, and unused slots hold -inf."""
    q: Float[Array, "slots n bags"]
    """The same probabilities, not in log space."""
    needed: Int[Array, " bags"]
    """The slots to cover, as a subset: bit c stands for slot c + 1."""
    columns: Int[Array, "slots bags"]
    """Each slot's column of the logits, or -1 if it is unused."""
    prior: Float[Array, "columns n bags"]
    """The softmax of the logits."""
    log_inside: Float[Array, " bags"]
    """sum_i log s_i; -inf with too few instances, NaN with too few slots."""


def _slot_columns(problem: Problem, max_labels: int) -> Int[Array, "slots bags"]:
    rank = jnp.cumsum(problem.labels, -1, dtype=jnp.int32)
    # The label of rank r comes after every class of lower rank.
    ranks = jnp.arange(1, max(max_labels, 1) + 1, dtype=jnp.int32)[:, None]
    position = (rank < ranks[..., None]).sum(-1, dtype=jnp.int32)
    known = jnp.where(ranks <= rank[:, -1], position + int(problem.novel), -1)
    return jnp.pad(known, ((1, 0), (0, 0)), constant_values=0 if problem.novel else -1)


def _exponentiate(scores: Float[Array, "choices n bags"]) -> tuple[Array, Array, Array]:
    """The largest score, the weights relative to it, and their sum; 0, 0 and 0 if all are -inf."""
    peak = logmath.leading_max(lax.stop_gradient(scores))
    peak = jnp.where(peak == -jnp.inf, 0, peak)
    weights = jnp.exp(scores - peak)
    return peak, weights, logmath.leading_sum(weights)


def _slot_scores(
    problem: Problem, columns: Int[Array, "slots bags"]
) -> Float[Array, "slots n bags"]:
    """Each slot's logits, with the novel weight applied and the padding sent to slot 0."""

    def scores(slot: tuple[Array, Array]) -> Array:
        column, is_novel = slot
        chosen = problem.logits.at[jnp.arange(len(column)), :, jnp.maximum(column, 0)].get(
            mode="promise_in_bounds"
        )
        offset = jnp.where(column < 0, -jnp.inf, jnp.where(is_novel, problem.log_novel_weight, 0))
        return jnp.where(problem.mask.T, chosen.T + offset, jnp.where(is_novel, 0, -jnp.inf))

    stacked: Array = lax.map(scores, (columns, jnp.arange(len(columns)) == 0))
    return stacked


def to_slots(problem: Problem, max_labels: int) -> Slots:
    mask, count = problem.mask.T, problem.labels.sum(-1, dtype=jnp.int32)
    logits = problem.logits.T
    if len(logits) <= logmath.LONGEST_UNROLLED:
        # A loop writes the transpose out. Fused into what follows, it would not vectorise.
        logits = lax.map(lambda column: jnp.where(mask, column, 0), logits)
    peak, weights, mass = _exponentiate(logits)
    columns = _slot_columns(problem, max_labels)
    scores = _slot_scores(problem, columns)
    slot_peak, slot_weights, slot_mass = _exponentiate(scores)

    # Near s = 1 the plain difference is all rounding, and a long bag would add it up.
    left_out = (~problem.labels.T).astype(logits.dtype)
    if problem.novel:
        left_out = jnp.concatenate([-jnp.expm1(problem.log_novel_weight)[None], left_out])
    odds = logmath.leading_sum(weights * left_out[:, None]) * jnp.exp(peak - slot_peak) / slot_mass
    plain = (slot_peak - peak) + jnp.log(slot_mass / mass)
    log_s = jnp.where(jnp.abs(odds) < 0.5, -jnp.log1p(odds), plain)
    log_inside = jnp.where(mask, jnp.where(slot_mass == 0, -jnp.inf, log_s), 0).sum(0)
    log_inside = jnp.where(count > max_labels, jnp.nan, log_inside)
    log_inside = jnp.where(count > mask.sum(0, dtype=jnp.int32), -jnp.inf, log_inside)

    # A mass is at least 1, or else 0 along with all its weights.
    slot_mass, mass = jnp.maximum(slot_mass, 0.5), jnp.maximum(mass, 0.5)
    return Slots(
        log_q=(scores - slot_peak) - jnp.log(slot_mass),
        q=slot_weights / slot_mass,
        needed=(1 << jnp.minimum(count, max_labels)) - 1,
        columns=columns,
        prior=weights / mass,
        log_inside=log_inside,
    )


def total(slots: Slots, log_cover: Float[Array, " bags"]) -> Float[Array, " bags"]:
    """The bags' log-likelihood."""
    return slots.log_inside + jnp.where(jnp.isfinite(slots.log_inside), log_cover, 0)


def to_columns(
    slots: Slots, values: Float[Array, "slots n bags"]
) -> Float[Array, "columns n bags"]:
    every_column = jnp.arange(len(slots.prior), dtype=jnp.int32)[:, None, None]
    numbers = jnp.arange(len(values), dtype=jnp.int32)[:, None]
    is_slot = slots.columns == every_column
    slot = jnp.where(is_slot, numbers, 0).sum(1, dtype=jnp.int32)
    spread = jnp.take_along_axis(
        values, slot[:, None], 0, mode="promise_in_bounds", wrap_negative_indices=False
    )
    return jnp.where(is_slot.any(1)[:, None], spread, 0)
