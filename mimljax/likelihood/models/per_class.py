"""A yes-or-no bag model for each class, on blocks of flat logits."""

import dataclasses
from collections.abc import Sequence
from typing import Any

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
    padded,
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
                raise ValueError(
                    f"The bag model {self.pooling!r} gives instances no labels, so it cannot train "
                    'on known ones. Use "noisy_or" or "label_set", or leave out known (in a '
                    "table, rename its column to instance_label, to score it instead)."
                )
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
        probabilities: np.ndarray = np.exp(-np.logaddexp(0, -logits))
        return probabilities

    def initial_logits(self, frequencies: np.ndarray, mean_size: float) -> np.ndarray:
        """Scores at which a typical bag has each class as often as the training bags do."""
        chance = np.clip(frequencies, 0.01, 0.9)
        if self.pooling == "noisy_or":
            chance = -np.expm1(np.log1p(-chance) / mean_size)
        logits: np.ndarray = np.log(chance) - np.log1p(-chance)
        return logits
