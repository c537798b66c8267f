"""A yes-or-no bag model for each class, on blocks of flat logits."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mimljax.bags import Block
from mimljax.bags.screening import Limits
from mimljax.likelihood import binary, inputs, per_class
from mimljax.likelihood.models.protocol import (
    STATIC,
    PredictiveModel,
    Terms,
    padded,
    refuse_known,
    sigmoid,
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PerClass(PredictiveModel):
    """Each class has its own yes-or-no bag model, so an instance may have several labels."""

    pooling: str = dataclasses.field(default="noisy_or", metadata=STATIC)
    sharpness: ArrayLike = 5.0
    miss_rate: ArrayLike | None = None

    @property
    def limits(self) -> Limits:
        return Limits(may_miss=self.miss_rate is not None)

    def _odds(self, logits: Array, block: Block) -> binary.Odds:
        return binary.class_odds(self.pooling, logits, block.mask, self.sharpness)

    def _labels(self, logits: Array, block: Block) -> tuple[Any, ...]:
        return block.labels, block.unknown, inputs.as_miss_rate(self.miss_rate, logits.dtype)

    def log_likelihoods(self, logits: Array, blocks: Sequence[Block]) -> list[Array]:
        def of(block: Block) -> Array:
            if block.known is not None and self.pooling != "noisy_or":
                refuse_known(self.pooling)
            own, log_known = per_class.pinned(padded(logits, block), block.known, block.mask)
            options: dict[str, Any] = {"pooling": self.pooling, "sharpness": self.sharpness}
            options |= {"unknown": block.unknown, "miss_rate": self.miss_rate}
            value = per_class.per_class_log_likelihood(own, block.labels, block.mask, **options)
            return value if block.known is None else value + log_known

        return [of(block) for block in blocks]

    def posterior(self, logits: Array, block: Block) -> Array:
        """Only noisy-OR has hidden labels. The others just rule out the absent classes."""
        logits, _ = per_class.pinned(logits, block.known, block.mask)
        odds, log_p = self._odds(logits, block), jax.nn.log_sigmoid(logits)
        log_scale = per_class.log_presence(odds, *self._labels(logits, block))
        if self.pooling == "noisy_or":
            log_scale -= jnp.where(log_scale == -jnp.inf, 0, odds.log_positive)
        elif block.unknown is not None:
            log_scale = jnp.where(block.unknown, 0, log_scale)
        log_posterior = jnp.minimum(log_p + log_scale[..., None, :], 0)
        return jnp.where(block.mask[..., None], jnp.exp(log_posterior), 0)

    def bag_probabilities(self, logits: Array, block: Block) -> Array:
        return jnp.exp(self._odds(logits, block).log_positive)

    def sole_label_scores(self, logits: Array, block: Block) -> Array:
        odds = self._odds(logits, block)
        return odds.log_positive - odds.log_negative

    def instance_probabilities(self, logits: np.ndarray) -> np.ndarray:
        return sigmoid(logits)

    def terms(self, logits: np.ndarray) -> Terms:
        r, p = np.asarray(self.sharpness, float), sigmoid(logits)
        if self.pooling == "noisy_or":
            return Terms.unweighted(np.logaddexp(0, logits))
        if self.pooling == "generalised_mean":
            return Terms.unweighted(p**r)
        return Terms.unweighted(-np.expm1(-r * p) * np.exp(r * (p - 1)))  # (e^rp - 1) / e^r

    def probability_at(self, means: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        r, chances = np.asarray(self.sharpness, float), -np.expm1(-means * sizes[:, None])
        if self.pooling == "generalised_mean":
            chances = means ** (1 / r)
        elif self.pooling == "log_sum_exp":
            with np.errstate(divide="ignore"):
                chances = np.logaddexp(0, np.log(means) + r) / r
        return np.asarray(chances)

    def with_sharpness(self, sharpness: float | None) -> Self:
        return self if sharpness is None else dataclasses.replace(self, sharpness=sharpness)

    def initial_logits(self, frequencies: np.ndarray, mean_size: float) -> np.ndarray:
        """Scores at which a typical bag has each class as often as the training bags do."""
        chance = np.clip(frequencies, 0.01, 0.9)
        if self.pooling == "noisy_or":
            chance = -np.expm1(np.log1p(-chance) / mean_size)
        logits: np.ndarray = np.log(chance) - np.log1p(-chance)
        return logits
