"""The label-set likelihood from flat logits, padding only the columns that a bag's labels name.

The other classes enter through one softmax of the flat array, which is all that supervised
training does with them.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from mimljax.bags import Block
from mimljax.likelihood import logmath, rules
from mimljax.likelihood.members import gather
from mimljax.likelihood.slots import Narrowed, slot_columns


def suits(logits: Array, block: Block) -> bool:
    return block.known is None and bool(
        block.rows.shape[1] <= logmath.LONGEST_PLAIN_SUM and logits.size < 2**30
    )


def log_likelihood(log_p: Array, block: Block, method: rules.Method) -> Array:
    """Column 0 of `log_p` is all of slot 0: the novel class, its weight and any unknown classes."""
    bags, width = len(block.labels), log_p.shape[1]
    columns = slot_columns(block.labels.T, True, method.max_labels)[0][:, None]
    # One index is much quicker to gather by, and to scatter by, than two.
    index = block.rows.T[None].astype(jnp.int32) * width + columns
    by_slot = gather(log_p.ravel(), index, (columns >= 0) & block.mask.T[None], -np.inf)
    log_weight = jnp.zeros(bags, log_p.dtype)
    count = block.labels.sum(1, dtype=jnp.int32)
    return rules.value(Narrowed(by_slot, count, block.mask.T, log_weight), method)
