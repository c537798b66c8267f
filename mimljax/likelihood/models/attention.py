"""Attention pooling, on blocks of flat logits. It follows Ilse et al. (2018) in outline."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mimljax.bags import Block
from mimljax.bags.screening import Limits
from mimljax.likelihood import inputs, logmath, per_class
from mimljax.likelihood.binary import Odds
from mimljax.likelihood.models.protocol import (
    STATIC,
    PredictiveModel,
    Terms,
    padded,
    refuse_known,
    sigmoid,
    softmax,
)


def _bag_logits(logits: Array, mask: Array) -> Array:
    """`[bags, C]` from `[bags, n, 2C]`. An empty bag gets 0."""
    real = mask[..., None]
    scores, attention = jnp.split(jnp.where(real, logits, 0), 2, -1)
    return (jax.nn.softmax(attention, -2, where=real) * scores).sum(-2)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Attention(PredictiveModel):
    """A bag's logit for a class is a weighted mean of its instances' logits.

    The scorer gives `C` logits, and then `C` scores whose softmax over the bag is the weights.
    """

    one_class: bool = dataclasses.field(default=False, metadata=STATIC)
    """Each bag has exactly one class, so the classes share a softmax."""
    miss_rate: ArrayLike | None = None

    @property
    def limits(self) -> Limits:
        return Limits(may_miss=self.miss_rate is not None)

    def instance_columns(self, outputs: int) -> int:
        return outputs // 2

    def _odds(self, logits: Array, block: Block) -> Odds:
        pooled, is_filled = _bag_logits(logits, block.mask), block.mask.any(-1, keepdims=True)
        log_p = jax.nn.log_softmax(pooled) if self.one_class else jax.nn.log_sigmoid(pooled)
        log_q = jnp.log1p(-jnp.exp(log_p)) if self.one_class else jax.nn.log_sigmoid(-pooled)
        return Odds(jnp.where(is_filled, log_p, -jnp.inf), jnp.where(is_filled, log_q, 0))

    def _log_likelihood(self, logits: Array, block: Block) -> Array:
        if block.known is not None:
            refuse_known("attention")
        if not self.one_class:
            miss_rate = inputs.as_miss_rate(self.miss_rate, logits.dtype)
            odds = self._odds(logits, block)
            return per_class.of_labels(odds, block.labels, block.unknown, miss_rate)
        listed = block.labels.sum(-1, keepdims=True)
        possible = block.labels & (listed == 1)
        if block.unknown is not None:
            possible |= block.unknown & (listed == 0)
        log_p = jax.nn.log_softmax(_bag_logits(logits, block.mask))
        possible &= block.mask.any(-1, keepdims=True)
        return logmath.logsumexp(jnp.where(possible, log_p, -jnp.inf), -1)

    def log_likelihoods(self, logits: Array, blocks: Sequence[Block]) -> list[Array]:
        return [self._log_likelihood(padded(logits, block), block) for block in blocks]

    def posterior(self, logits: Array, block: Block) -> Array:
        """There are no hidden labels, so a bag's labels just rule out the absent classes."""
        scores, miss_rate = jnp.split(logits, 2, -1)[0], self.miss_rate
        alone = jax.nn.softmax(scores) if self.one_class else jax.nn.sigmoid(scores)
        pinned, _ = per_class.pinned(scores, block.known, block.mask)
        alone = jnp.where(jnp.isinf(pinned), jax.nn.sigmoid(pinned), alone)
        given = block.labels, block.unknown, inputs.as_miss_rate(miss_rate, logits.dtype)
        present = jnp.exp(per_class.log_presence(self._odds(logits, block), *given))
        present = present if block.unknown is None else jnp.where(block.unknown, 1, present)
        return jnp.where(block.mask[..., None], alone * present[..., None, :], 0)

    def bag_probabilities(self, logits: Array, block: Block) -> Array:
        return jnp.exp(self._odds(logits, block).log_positive)

    def sole_label_scores(self, logits: Array, block: Block) -> Array:
        return _bag_logits(logits, block.mask)

    def instance_probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Those of a bag that holds the instance alone."""
        return (softmax if self.one_class else sigmoid)(np.hsplit(logits, 2)[0])

    def weights(self, logits: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """`[instances, C]`. In each bag, each column sums to 1."""
        parts = np.split(np.hsplit(logits.astype(float), 2)[1], offsets[1:-1])
        return np.concatenate([softmax(part.T).T if len(part) else part for part in parts])

    def terms(self, logits: np.ndarray) -> Terms:
        scores, attention = np.hsplit(logits, 2)
        return Terms(scores, np.exp(attention))  # The gate bounds them.

    def probability_at(self, means: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return sigmoid(means)

    def initial_logits(self, frequencies: np.ndarray, mean_size: float) -> np.ndarray:
        chance = np.clip(frequencies, 0.01, 0.9)
        logits: np.ndarray = np.log(chance if self.one_class else chance / (1 - chance))
        return logits
