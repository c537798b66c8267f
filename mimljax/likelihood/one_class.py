"""The label-set model with one class beside novel. It is noisy-OR, so it needs no table.

With a weight v on the novel class, an instance's two weights sum to 1 + (v - 1) p_i0, and its log
odds fall by log v. A context holds the class or nothing, so that Z = w_1 + w_0 prod_i p_i0.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from mimljax.bags import Block
from mimljax.likelihood import binary, logmath
from mimljax.likelihood.contexts import Contexts, log_weight_of
from mimljax.likelihood.members import gather


def log_likelihood(
    log_odds: Float[Array, " rows"],
    block: Block,
    novel_weight: ArrayLike,
    contexts: Contexts | None,
) -> Float[Array, " bags"]:
    """The contexts' weights are `[M]`."""
    scores, weight = gather(log_odds, block.rows, block.mask), jnp.asarray(novel_weight)
    weight = weight.astype(scores.dtype)
    log_totals = jnp.where(block.mask, jnp.log1p((weight - 1) * jax.nn.sigmoid(-scores)), 0)
    odds = binary.noisy_or(scores - jnp.log(weight), block.mask)
    value = odds.of(block.labels[:, 0]) + log_totals.sum(1)
    if contexts is not None:
        sets, log_weights = flat = contexts.flattened()
        all_novel = binary.noisy_or(scores, block.mask).log_negative[:, None]
        log_z = logmath.logsumexp(jnp.where(sets.T, 0, all_novel) + log_weights, 1)
        value += log_weight_of(block.labels, flat) - jnp.where(log_z == -jnp.inf, 0, log_z)
    return jnp.where(value == -jnp.inf, -jnp.inf, value)
