"""Exact inference: the fast path, log space for the bags it cannot certify, and derivatives."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jaxtyping import Float

from mimljax.likelihood import log_space, tilted
from mimljax.likelihood.inputs import Problem
from mimljax.likelihood.slots import Slots, to_columns, to_slots, total

Values = Float[Array, " bags"]
Posterior = Float[Array, "bags n columns"]

_REPAIRED_AT_ONCE = 8


def _repair(problem: Problem, slots: Slots, max_labels: int, fast: tilted.Cover) -> tilted.Cover:
    """Compute the uncertified bags again, a few at a time, so that the rest cost nothing."""
    bags = len(slots.needed)

    def repair_some(cover: tilted.Cover) -> tilted.Cover:
        pending, chosen = lax.top_k(
            (~cover.certified).astype(jnp.int32), min(bags, _REPAIRED_AT_ONCE)
        )
        target = jnp.where(pending == 1, chosen, bags)
        few = to_slots(Problem(*(part[chosen] for part in problem)), max_labels)
        log_q, needed = few.log_q, few.needed
        if cover.posterior is None:
            log_cover, posterior = log_space.backward(log_q, needed)[0], None
        else:
            log_cover, exact = log_space.cover_and_posterior(log_q, needed)
            posterior = cover.posterior.at[..., target].set(exact, mode="drop")
        return tilted.Cover(
            cover.log_cover.at[target].set(log_cover, mode="drop"),
            posterior,
            cover.certified.at[chosen].set(True),
        )

    settled = fast._replace(certified=fast.certified | ~jnp.isfinite(slots.log_inside))
    return lax.while_loop(lambda cover: ~cover.certified.all(), repair_some, settled)


def _fold_vmap(
    solve: Callable[[Problem], tuple[Array, ...]],
) -> Callable[[Problem], tuple[Array, ...]]:
    """Make `vmap` add bags to the batch. Its own rule would run the repair for every bag."""
    folded = custom_vmap(solve)

    @folded.def_vmap
    def rule(
        size: int, mapped: list[Problem], problem: Problem
    ) -> tuple[tuple[Array, ...], tuple[bool, ...]]:
        stacked = [
            part if is_mapped else jnp.broadcast_to(part, (size, *part.shape))
            for part, is_mapped in zip(problem, mapped[0], strict=True)
        ]
        bags = stacked[0].shape[1]
        results = folded(Problem(*(part.reshape(size * bags, *part.shape[2:]) for part in stacked)))
        return (
            tuple(result.reshape(size, bags, *result.shape[1:]) for result in results),
            (True,) * len(results),
        )

    return folded


class Inference(NamedTuple):
    value: Values
    posterior: Posterior
    gradient: Posterior
    """Of the value, by the logits: the posterior minus the prior."""
    novel_count: Values
    """The expected number of novel instances: the gradient by the log of `novel_weight`."""


def _inference(problem: Problem, slots: Slots, value: Values, by_slot: Array) -> Inference:
    def blank(values: Array) -> Array:
        """Zeros for padding and impossible bags; NaN where the likelihood is NaN."""
        unsolved = jnp.where(problem.mask.T & jnp.isnan(value), jnp.nan, 0)
        return jnp.where(problem.mask.T & jnp.isfinite(value), values, unsolved)

    posterior = to_columns(slots, by_slot)
    return Inference(
        value, blank(posterior).T, blank(posterior - slots.prior).T, blank(by_slot[0]).sum(0)
    )


def _solve(problem: Problem, max_labels: int, with_posterior: bool) -> tuple[Array, ...]:
    def solve(problem: Problem) -> tuple[Array, ...]:
        slots = to_slots(problem, max_labels)
        cover = _repair(
            problem, slots, max_labels, tilted.cover(slots.q, slots.needed, with_posterior)
        )
        value = total(slots, cover.log_cover)
        if cover.posterior is None:
            return (value,)
        return tuple(_inference(problem, slots, value, cover.posterior))

    return _fold_vmap(solve)(problem)


def _value_tangent(result: Inference, tangent: Problem) -> Values:
    by_logits = (result.gradient * tangent.logits).sum((1, 2))
    return by_logits + result.novel_count * tangent.log_novel_weight


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def infer(problem: Problem, max_labels: int) -> Inference:
    return Inference(*_solve(problem, max_labels, with_posterior=True))


@infer.defjvp
def _infer_jvp(
    max_labels: int, primals: tuple[Problem], tangents: tuple[Problem]
) -> tuple[Inference, Inference]:
    result = infer(primals[0], max_labels)

    def in_log_space(problem: Problem) -> Inference:
        slots = to_slots(problem, max_labels)
        by_slot = log_space.cover_and_posterior(slots.log_q, slots.needed)[1]
        return _inference(problem, slots, lax.stop_gradient(result.value), by_slot)

    change = jax.jvp(in_log_space, primals, tangents)[1]
    return result, change._replace(value=_value_tangent(result, tangents[0]))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def value(problem: Problem, max_labels: int) -> Values:
    """`infer(...).value`, which makes only one pass unless it is differentiated."""
    return _solve(problem, max_labels, with_posterior=False)[0]


@value.defjvp
def _value_jvp(
    max_labels: int, primals: tuple[Problem], tangents: tuple[Problem]
) -> tuple[Values, Values]:
    result = infer(primals[0], max_labels)
    return result.value, _value_tangent(result, tangents[0])
