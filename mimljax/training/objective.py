"""The loss that every solver minimises: mean negative log-likelihood plus an L2 penalty.

Data goes one way: bags to `Packed` rows, rows to logits, logits to each block's log-likelihoods,
and those to their weighted mean.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh, PartitionSpec
from jax.typing import ArrayLike

from mimljax.bags import Block, Packed
from mimljax.bags.batching import Batch
from mimljax.likelihood.members import Members
from mimljax.likelihood.models import STATIC, Likelihood
from mimljax.training.network import Network, Params


def weighted_mean(values: Sequence[Array], blocks: Sequence[Block]) -> Array:
    """The mean over bags. A bag of weight 0 counts for nothing, even if it is impossible."""
    weights = [jnp.asarray(block.weights, values[0].dtype) for block in blocks]
    for pair in zip(values, weights, strict=True):
        chex.assert_equal_shape(pair)
    value = jnp.concatenate(values)
    weight = jnp.concatenate(weights)
    total = weight.sum()
    return (jnp.where(weight > 0, value, 0) * weight).sum() / jnp.where(total > 0, total, 1)


def weighted_only(block: Block) -> Block:
    """Bags of weight 0 are emptied, so that none of them needs a slow solver."""
    counts = jnp.asarray(block.weights)[:, None] > 0
    return block._replace(labels=block.labels & counts, mask=block.mask & counts)


def mean_log_likelihood(model: Likelihood, logits: Array, data: Packed) -> Array:
    """On one device."""
    blocks = [weighted_only(block) for block in data.blocks]
    return weighted_mean(model.with_lanes(logits, blocks, data.lanes), blocks)


def _real_rows(rows: Array, blocks: Sequence[Block]) -> Array:
    return Members.of(blocks).owners(len(rows)) < sum(len(block.rows) for block in blocks)


def _fill_padding(rows: Array, real: Array, evenly: bool) -> Array:
    """Fill padded rows with copies of real ones: NaN would reach the gradient, and so might zeros.

    With `evenly`, the real rows are copied in turn, which keeps a batch's statistics nearly right
    for a network that ignores the mask.
    """
    source = jnp.argmax(real)[None]
    if evenly:
        turn = jnp.cumsum(~real, dtype=jnp.int32) % jnp.maximum(real.sum(dtype=jnp.int32), 1)
        source = jnp.argsort(~real)[turn]
    copies = jnp.where(real.any(), rows[source], jnp.ones_like(rows[:1]))
    return jnp.where(real.reshape(-1, *[1] * (rows.ndim - 1)), rows, copies)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Objective:
    network: Network
    model: Likelihood
    penalty: ArrayLike = 0.0
    mesh: Mesh | None = dataclasses.field(default=None, metadata=STATIC)
    """Each of its devices holds a shard of the rows, and the blocks that point into that shard."""
    scale: ArrayLike = 1.0
    """Multiplies the likelihood's term, so that a bag counts the same in any minibatch."""

    def at(self, state: Any, step: Array | int) -> Self:
        return dataclasses.replace(self, network=self.network.at(state, step))

    def on_each_device(self, function: Callable[..., Any], *data: Any) -> Any:
        """`function(model, *data)`, with the results joined along their first axis."""
        if self.mesh is None:
            return function(self.model, *data)
        split = PartitionSpec(self.mesh.axis_names)
        specs: Any = {"in_specs": (PartitionSpec(), *[split] * len(data)), "out_specs": split}
        return jax.shard_map(function, mesh=self.mesh, **specs)(self.model, *data)

    def penalty_term(self, params: Params) -> Array:
        """Half the penalty times the squared weights. Vectors count as biases: no penalty."""
        squares = [jnp.sum(leaf**2) for leaf in jax.tree.leaves(params) if jnp.ndim(leaf) > 1]
        dtype = jnp.float64 if any(part.dtype == jnp.float64 for part in squares) else jnp.float32
        total = sum((part.astype(dtype) for part in squares), jnp.zeros((), dtype))
        return jnp.asarray(self.penalty, dtype) / 2 * total

    def _rows(self, data: Batch | Packed) -> tuple[Array, Array, Sequence[Block]]:
        """What the scorer is given: its rows, and which are real. And the blocks."""
        has_state = self.network.state is not None
        if isinstance(data, Batch):
            devices = 1 if self.mesh is None else self.mesh.size
            n = data.mask.shape[-1]
            rows = jnp.arange(data.mask.size, dtype=jnp.int32) % (data.mask.size // devices)
            labels, mask = (jnp.reshape(a, (-1, a.shape[-1])) for a in (data.labels, data.mask))
            slots = jnp.zeros((len(mask), data.max_labels, 0), bool)
            block = Block(rows.reshape(-1, n), labels, mask, jnp.ravel(data.weights), slots, None)
            unknown, known = jax.tree.map(
                lambda flags: flags.reshape(-1, flags.shape[-1]), (data.unknown, data.known)
            )
            blocks = [weighted_only(block._replace(unknown=unknown, known=known))]
            x = jnp.reshape(data.instances, (mask.size, *data.instances.shape[data.mask.ndim :]))
            real = blocks[0].mask.ravel()
        else:
            x = data.instances
            blocks = [weighted_only(block) for block in data.blocks]
            if not has_state:
                return x, jnp.ones(len(x), bool), blocks
            real = self.on_each_device(lambda _, *shard: _real_rows(*shard), x, blocks)
        return _fill_padding(x, real, has_state), real, blocks

    def loss(self, params: Params, data: Batch | Packed) -> tuple[Array, Any]:
        """The loss, and the network's new state."""
        x, real, blocks = self._rows(data)
        logits, state = self.network(params, x, real)
        if isinstance(data, Batch):
            logits = logits.reshape(len(logits), -1)
        lanes = None if isinstance(data, Batch) else data.lanes
        values = self.on_each_device(
            lambda model, *rest: model.with_lanes(*rest), logits, blocks, lanes
        )
        mean = weighted_mean(values, blocks)
        penalty = self.penalty_term(params).astype(mean.dtype)
        return penalty - jnp.asarray(self.scale, mean.dtype) * mean, state
