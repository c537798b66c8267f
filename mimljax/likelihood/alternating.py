"""Inclusion-exclusion: the quickest solver, parallel over instances, and prone to cancel.

With miss(S) = prod_i (1 - q_i(S)), the chance that no instance takes a label in S,

    cover = sum_S (-1)^|S| miss(S).

A bag is certified only if a first-order bound on the rounding in that sum is far below it, and
if its logits can be exponentiated as they are. That spares this path every other precaution.
"""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from mimljax.likelihood.inputs import Problem
from mimljax.likelihood.slots import BySlot, Inference, Slots

# In units of rounding: 1e-4 in float32. The true error is seldom a tenth of the bound.
_LARGEST_ERROR = 1600
_ENTRIES_IN_CACHE = 2**18


def _sum_over_subsets(
    q: BySlot, count: Int[Array, " bags"], size: Float[Array, " bags"]
) -> tuple[Float[Array, " bags"], BySlot, Float[Array, " bags"]]:
    """The cover minus 1; that given each instance's slot; and a bound on the roundings."""
    k, (n, bags) = len(q) - 1, q.shape[1:]
    flat, floor = q.reshape(k + 1, -1), float(jnp.finfo(q.dtype).eps) / 1024
    at_once = min(2**k, 2 ** max((_ENTRIES_IN_CACHE // max(n * bags, 1)).bit_length() - 1, 4))
    bits = (1 << jnp.arange(k + 1, dtype=jnp.int32)[:, None]) >> 1

    def terms(subsets: Array) -> tuple[Array, Array]:
        holds = (subsets[None] & bits > 0).astype(q.dtype)
        members = lax.population_count(subsets).astype(q.dtype)
        sign = 1 - 2 * (members % 2)
        stays = jnp.maximum(1 - jnp.dot(holds.T, flat, precision="highest"), floor)
        stays = stays.reshape(at_once, n, bags)
        # The empty set's term is exactly 1, and is left out so that the others keep their digits.
        counts = (subsets[:, None] > 0) & (subsets[:, None] >> count[None] == 0)
        miss = jnp.where(counts, stays.prod(1), 0)
        others_miss = (miss[:, None] / stays).reshape(at_once, -1)
        by_instance = jnp.concatenate([(1 - holds) * sign[None], members[None] + 3])
        by_bag = jnp.stack([sign, jnp.ones_like(sign), members + 3])
        return (
            jnp.dot(by_instance, others_miss, precision="highest"),
            jnp.dot(by_bag, miss, precision="highest"),
        )

    def add_terms(sums: tuple[Array, Array], subsets: Array) -> tuple[tuple[Array, Array], None]:
        more = terms(subsets)
        return (sums[0] + more[0], sums[1] + more[1]), None

    subsets = jnp.arange(2**k, dtype=jnp.int32).reshape(-1, at_once)
    if len(subsets) == 1:
        by_instance, by_bag = terms(subsets[0])
    else:
        start = jnp.zeros_like(q, shape=(k + 2, n * bags)), jnp.zeros_like(q, shape=(3, bags))
        by_instance, by_bag = lax.scan(add_terms, start, subsets)[0]
    by_instance = by_instance.reshape(k + 2, n, bags)

    # A factor and its product round by half a unit each, and the sum by about k. Each q_i(S)
    # brings |S| + 3 more, and sum_i q_i(S) miss / stays_i = sum_i miss / stays_i - n miss.
    error = (size + k) * by_bag[1] + by_instance[-1].sum(0) - n * by_bag[2]
    return by_bag[0], by_instance[:-1], error


def infer(problem: Problem, slots: Slots) -> tuple[Inference, Bool[Array, " bags"]]:
    """The answer for every bag, and which of them it is certified for."""
    mask, log_weight = problem.mask, problem.log_novel_weight[:, None]
    limits, unnormalised = jnp.finfo(problem.logits), jnp.exp(problem.logits)
    is_novel, is_label = slots.of_column == 0, slots.of_column > 0
    counted = jnp.where(is_novel, jnp.exp(log_weight), is_label.astype(log_weight.dtype))
    uncounted = jnp.where(is_novel, -jnp.expm1(log_weight), (~is_label).astype(log_weight.dtype))
    inside, outside = (
        jnp.einsum("bnc,bc->bn", unnormalised, share, precision="highest")
        for share in (counted, uncounted)
    )
    unit = jnp.where(mask, 1 / inside, 0)
    # The novel slot's row lacks its weight, but no subset holds that slot.
    q = slots.gather(unnormalised * unit[..., None], 0)
    shortfall, given_slot, error = _sum_over_subsets(q, slots.used, mask.sum(1, dtype=q.dtype))

    odds, total = outside * unit, inside + outside
    in_range = (inside > limits.tiny / limits.eps**2) & (total < limits.eps / limits.tiny)
    log_s = jnp.where(in_range & (odds > -0.5), -jnp.log1p(odds), jnp.nan)
    value = jnp.where(mask, log_s, 0).sum(1) + jnp.log1p(shortfall)
    certified = (
        jnp.isfinite(value)
        & (error < _LARGEST_ERROR * (1 + shortfall))
        & (problem.labels.sum(-1, dtype=jnp.int32) == slots.used)
    )

    scale = unit[..., None] * (counted / (1 + shortfall[:, None]))[:, None]
    posterior = jnp.minimum(unnormalised * scale * jnp.maximum(1 + slots.spread(given_slot), 0), 1)
    prior = unnormalised * jnp.where(mask, 1 / total, 0)[..., None]
    novel_count = posterior[..., 0].sum(1) * int(problem.novel)
    return Inference(value, posterior, posterior - prior, novel_count), certified
