"""Attention pooling, on blocks of flat logits. It follows Ilse et al. (2018) in outline."""

import dataclasses
from collections.abc import Sequence
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy.special import expit, softmax

from mimljax.bags import Bags, Block
from mimljax.bags.screening import Limits
from mimljax.likelihood import inputs, logmath, per_class
from mimljax.likelihood.binary import Odds
from mimljax.likelihood.models import ragged
from mimljax.likelihood.models.protocol import (
    STATIC,
    BagModel,
    InstanceAnswers,
    padded,
    refuse_known,
)


def _bag_logits(logits: Array, mask: Array) -> Array:
    """`[bags, C]` from `[bags, n, 2C]`. An empty bag gets 0."""
    real = mask[..., None]
    scores, attention = jnp.split(jnp.where(real, logits, 0), 2, -1)
    return (jax.nn.softmax(attention, -2, where=real) * scores).sum(-2)


@final
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Attention(BagModel):
    """A bag's logit for a class is a weighted mean of its instances' logits.

    The scorer gives `C` logits, and then `C` scores whose softmax over the bag is the weights.
    """

    one_class: bool = dataclasses.field(default=False, metadata=STATIC)
    """Each bag has exactly one class, so the classes share a softmax."""
    miss_rate: ArrayLike | None = None

    @property
    def name(self) -> str:
        return "attention"

    @property
    def limits(self) -> Limits:
        return Limits(miss_rate=self.miss_rate, attends=True)

    def init(self, frequencies: np.ndarray, mean_size: float) -> np.ndarray:
        probability = np.clip(frequencies, 0.01, 0.9)
        return np.log(probability if self.one_class else probability / (1 - probability))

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

    def _bag_probabilities(self, logits: Array, block: Block) -> Array:
        return jnp.exp(self._odds(logits, block).log_positive)

    def _one_label_scores(self, logits: Array, block: Block) -> Array:
        return _bag_logits(logits, block.mask)

    def predict_bags(self, logits: np.ndarray, bags: Bags, one_label: bool = False) -> np.ndarray:
        classes = logits.shape[1] // 2
        if one_label:
            return ragged.given_one_label(Attention._one_label_scores, self, logits, bags, classes)
        return ragged.for_each_bag(Attention._bag_probabilities, self, logits, bags, classes)

    def predict_instances(self, logits: np.ndarray, bags: Bags) -> InstanceAnswers:
        """An instance's probabilities are those of a bag that holds it alone."""
        scores, attention = np.hsplit(logits.astype(float), 2)
        for in_bag in bags.split(attention):
            if len(in_bag):
                in_bag[:] = softmax(in_bag, axis=0)
        probabilities = softmax(scores, axis=1) if self.one_class else expit(scores)
        return InstanceAnswers(probabilities, {"attention": attention})
