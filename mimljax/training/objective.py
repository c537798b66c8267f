"""The loss that every solver minimises: mean negative log-likelihood plus an L2 penalty."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from mimljax.bags import Batch, Block, Packed
from mimljax.likelihood.bag_models import STATIC, BagModel, LabelSet, with_safety_net
from mimljax.training import narrowing

Params = Any
Apply = Callable[[Params, Array], Array]


def padded_logits(logits: Array, block: Block) -> Array:
    return logits.at[block.rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def weighted_mean(
    values: Sequence[Array], batches: Sequence[Batch | Block], axis: str | None = None
) -> Array:
    """The mean over bags, on all the devices along `axis`. A bag of weight 0 counts for nothing."""
    value = jnp.concatenate([part.ravel() for part in values])
    weights = jnp.concatenate([jnp.ravel(batch.weights) for batch in batches]).astype(value.dtype)
    sums = (jnp.where(weights > 0, value, 0) * weights).sum(), weights.sum()
    weighted, total = sums if axis is None else lax.psum(sums, axis)
    return weighted / jnp.where(total > 0, total, 1)


def counted(batch: Batch | Block) -> tuple[Array, Array, int]:
    """The labels, the mask and the bound. Bags of weight 0 are emptied, so that none is hard."""
    counts = jnp.asarray(batch.weights)[..., None] > 0
    return batch.labels & counts, batch.mask & counts, batch.max_labels


def log_likelihoods(model: BagModel, logits: Array, blocks: Sequence[Block]) -> list[Array]:
    """Each block's log-likelihoods, from logits with a row for each instance."""
    return [
        narrowing.log_likelihood(model, logits, block.rows, *counted(block))
        if isinstance(model, LabelSet) and narrowing.pays(block)
        else model.log_likelihood(padded_logits(logits, block), *counted(block))
        for block in blocks
    ]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Objective:
    apply: Apply = dataclasses.field(metadata=STATIC)
    model: BagModel
    penalty: ArrayLike = 0.0
    axis: str | None = dataclasses.field(default=None, metadata=STATIC)
    """The mesh axis that the bags are spread along."""

    def with_safety_net(self, wanted: bool) -> Self:
        return dataclasses.replace(self, model=with_safety_net(self.model, wanted))

    def penalty_term(self, params: Params) -> Array:
        """Half the penalty times the squared weights. Vectors count as biases, and go free."""
        squares = [jnp.sum(leaf**2) for leaf in jax.tree.leaves(params) if jnp.ndim(leaf) > 1]
        total = jnp.asarray(sum(squares, 0.0))
        return jnp.asarray(self.penalty, total.dtype) / 2 * total

    def _batch_logits(self, params: Params, batch: Batch) -> Array:
        mask = jnp.ravel(batch.mask)
        rows = jnp.reshape(batch.instances, (len(mask), *batch.instances.shape[batch.mask.ndim :]))
        # NaN in a padded row would reach the gradient, and zeros may be as bad for the scorer.
        real = jnp.where(mask.any(), rows[jnp.argmax(mask)], jnp.ones_like(rows[0]))
        rows = jnp.where(mask.reshape(-1, *[1] * real.ndim), rows, real[None])
        return self.apply(params, rows).reshape(*batch.mask.shape, -1)

    def log_likelihood(self, params: Params, data: Batch | Packed) -> Array:
        """The weighted mean over bags."""
        if isinstance(data, Packed):
            logits = self.apply(params, data.instances)
            values = log_likelihoods(self.model, logits, data.blocks)
            return weighted_mean(values, data.blocks, self.axis)
        logits = self._batch_logits(params, data)
        return weighted_mean([self.model.log_likelihood(logits, *counted(data))], [data], self.axis)

    def loss(self, params: Params, data: Batch | Packed) -> Array:
        return self.penalty_term(params) - self.log_likelihood(params, data)


class Preconditioned(NamedTuple):
    """The same loss in units where its curvature is roughly 1: parameters = units x point."""

    objective: Objective
    units: Params

    def with_safety_net(self, wanted: bool) -> Self:
        return self._replace(objective=self.objective.with_safety_net(wanted))

    def params(self, point: Params) -> Params:
        return jax.tree.map(jnp.multiply, point, self.units)

    def loss(self, point: Params, data: Batch | Packed) -> Array:
        return self.objective.loss(self.params(point), data)


def split_trainable(params: Params) -> tuple[Params, Callable[[Params], Params] | None]:
    """The floating-point arrays of a model, and a function to put the rest back if there is any.

    A model that holds functions or flags, as Equinox's do, holds its Python floats as settings.
    """

    def is_float_array(leaf: Any) -> bool:
        return isinstance(leaf, Array | np.ndarray | np.generic) and bool(
            jnp.issubdtype(leaf.dtype, jnp.floating)
        )

    leaves, structure = jax.tree.flatten(params)
    if all(is_float_array(leaf) or isinstance(leaf, float) for leaf in leaves):
        return params, None
    fixed = [None if is_float_array(leaf) else leaf for leaf in leaves]

    def rebuild(trained: Params) -> Params:
        arrays = iter(jax.tree.leaves(trained))
        return jax.tree.unflatten(
            structure, [next(arrays) if leaf is None else leaf for leaf in fixed]
        )

    return jax.tree.map(lambda leaf: leaf if is_float_array(leaf) else None, params), rebuild


def on_trainable(objective: Objective, rebuild: Callable[[Params], Params] | None) -> Objective:
    if rebuild is None:
        return objective
    return dataclasses.replace(
        objective, apply=lambda arrays, x: objective.apply(rebuild(arrays), x)
    )
