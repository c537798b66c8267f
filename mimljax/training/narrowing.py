"""With many classes, pad only the few columns that a bag's labels name.

    p(label set) = p(label set | every instance takes one of its columns) * prod_i p(it does)

The first factor is the same bag model on k classes. The second needs one logsumexp for each
instance, on the flat array, which is all that supervised training does with the other classes.
"""

import jax.numpy as jnp
from jax import Array

from mimljax.bags import Block
from mimljax.likelihood import logmath
from mimljax.likelihood.bag_models import LabelSet

_FEWEST_CLASSES = 32
# The second factor rounds once for each instance, which a long bag would add up.
_LONGEST_BAG = 256


def pays(block: Block) -> bool:
    return bool(block.labels.shape[1] >= _FEWEST_CLASSES and block.rows.shape[1] <= _LONGEST_BAG)


def log_likelihood(
    model: LabelSet, logits: Array, rows: Array, labels: Array, mask: Array, max_labels: int
) -> Array:
    """From logits with a row for each instance, and the `rows` of each bag."""
    rank = jnp.cumsum(labels, 1, dtype=jnp.int32)
    slots = jnp.arange(max(max_labels, 1), dtype=jnp.int32)[None]
    is_used = slots < rank[:, -1:]
    classes = jnp.where(is_used, (rank[:, None] <= slots[..., None]).sum(2), 0)
    novel = (0, 0), (int(model.novel), 0)
    columns, exists = jnp.pad(classes + model.novel, novel), ~jnp.pad(~is_used, novel)
    own = logits.at[rows[..., None], columns[:, None]].get(**logmath.IN_BOUNDS)
    own = jnp.where(exists[:, None], own, -jnp.inf)

    log_totals = logmath.logsumexp(logits, 1).at[rows].get(**logmath.IN_BOUNDS)
    log_inside = jnp.where(mask, logmath.logsumexp(own, 2) - log_totals, 0).sum(1)
    value = model.log_likelihood(own, is_used, mask, max_labels) + log_inside
    # A block has slots for all of a bag's labels unless the bag has too few instances for them.
    return jnp.where((rank[:, -1] > max_labels) | (value == -jnp.inf), -jnp.inf, value)
