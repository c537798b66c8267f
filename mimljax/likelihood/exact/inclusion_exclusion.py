"""Inclusion-exclusion: the quickest solver, parallel over instances, and prone to cancel.

With miss(S) = prod_i (1 - q_i(S)), the probability that no instance takes a label in S,

    cover = sum_S (-1)^|S| miss(S).

A bag is certified only if a first-order bound on the rounding in that sum is far below it.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int

from mimljax.likelihood.exact.subsets import numbers
from mimljax.likelihood.slots import BySlot, Cover

# In units of rounding: 1e-4 in float32. The true error is seldom a tenth of the bound.
_LARGEST_ERROR = 1600
_ENTRIES_IN_CACHE = 2**18


def cover(q: BySlot, used: Int[Array, " bags"]) -> tuple[Cover, Bool[Array, " bags"]]:
    """The answer for every bag, and which of them it is certified for."""
    k, (n, bags) = len(q) - 1, q.shape[1:]
    flat, floor = q.reshape(k + 1, n * bags), float(jnp.finfo(q.dtype).eps) / 1024
    at_once = min(2**k, 2 ** max((_ENTRIES_IN_CACHE // max(n * bags, 1)).bit_length() - 1, 4))
    bits = (1 << np.arange(k + 1, dtype=np.int32)[:, None]) >> 1

    def terms(subsets: Any) -> tuple[Array, Array]:
        xp = subsets.__array_namespace__()  # With NumPy's, these tables are constants.
        holds = (subsets[None] & bits > 0).astype(q.dtype)
        members = xp.bitwise_count(subsets).astype(q.dtype)
        sign = 1 - 2 * (xp.bitwise_count(subsets) & 1).astype(q.dtype)
        stays = jnp.maximum(1 - jnp.dot(holds.T, flat, precision="highest"), floor)
        stays = stays.reshape(at_once, n, bags)
        # The empty set's term is exactly 1, and is left out so that the others keep their digits.
        counts = (subsets[:, None] > 0) & (subsets[:, None] >> used[None] == 0)
        miss = jnp.where(counts, stays.prod(1), 0)
        others_miss = (miss[:, None] / stays).reshape(at_once, n * bags)
        by_instance = xp.concatenate([(1 - holds) * sign[None], members[None] + 3])
        by_bag = xp.stack([sign, xp.ones_like(sign), members + 3])
        return (
            jnp.dot(by_instance, others_miss, precision="highest"),
            jnp.dot(by_bag, miss, precision="highest"),
        )

    def add_terms(sums: tuple[Array, Array], subsets: Array) -> tuple[tuple[Array, Array], None]:
        more = terms(subsets)
        return (sums[0] + more[0], sums[1] + more[1]), None

    subsets: Any = numbers(k).reshape(-1, at_once)
    if len(subsets) == 1:
        by_instance, by_bag = terms(subsets[0])
    else:
        start = jnp.zeros_like(q, shape=(k + 2, n * bags)), jnp.zeros_like(q, shape=(3, bags))
        by_instance, by_bag = lax.scan(add_terms, start, subsets)[0]
    by_instance, total = by_instance.reshape(k + 2, n, bags), 1 + by_bag[0]

    # A factor and its product round by half a unit each, and the sum by about k. Each q_i(S)
    # brings |S| + 3 more, and sum_i q_i(S) miss / stays_i = sum_i miss / stays_i - n miss.
    error = (n + k) * by_bag[1] + by_instance[-1].sum(0) - n * by_bag[2]
    posterior = jnp.minimum(q * jnp.maximum(1 + by_instance[:-1], 0) * (1 / total)[None, None], 1)
    return Cover(jnp.log1p(by_bag[0]), posterior), error < _LARGEST_ERROR * total
