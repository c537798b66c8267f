"""A yes-or-no bag model for each class, on blocks of flat logits."""

import dataclasses
from collections.abc import Sequence
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy.special import expit

from mimljax.bags import Bags, Block
from mimljax.bags.screening import Limits
from mimljax.likelihood import binary, inputs, per_class
from mimljax.likelihood.models import larger, ragged
from mimljax.likelihood.models.protocol import (
    STATIC,
    BagModel,
    InstanceAnswers,
    brier_scores,
    padded,
    refuse_known,
)
from mimljax.likelihood.models.size_neutral import SizeNeutral, size_neutral_setting
from mimljax.tuning import Affects, Setting, Walk

SOFT_MAXIMA = "generalised_mean", "log_sum_exp"
# One certain instance in n gives its bag about 1 - log(n) / sharpness, so this starts at 0.8.
_SHARPNESS_OVER_LOG_SIZE = 5


def log_odds(odds: binary.Odds) -> Array:
    return odds.log_positive - odds.log_negative


@final
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PerClass(BagModel):
    """Each class has its own yes-or-no bag model, so an instance may have several labels."""

    pooling: str = dataclasses.field(default="noisy_or", metadata=STATIC)
    sharpness: ArrayLike = 5.0
    miss_rate: ArrayLike | None = None
    size_neutral: SizeNeutral | None = None
    """For noisy-OR. The soft maxima are means, which a bag's size does not raise."""

    @property
    def name(self) -> str:
        return self.pooling

    @property
    def limits(self) -> Limits:
        return Limits(miss_rate=self.miss_rate)

    def init(self, frequencies: np.ndarray, mean_size: float) -> np.ndarray:
        """Logits at which a typical bag has each class as often as the training bags do."""
        probability = np.clip(frequencies, 0.01, 0.9)
        if self.pooling == "noisy_or":
            probability = -np.expm1(np.log1p(-probability) / mean_size)
        return np.asarray(np.log(probability) - np.log1p(-probability))

    def search_space(self, bags: Bags, weights: np.ndarray) -> list[Setting]:
        if self.pooling not in SOFT_MAXIMA:
            return [size_neutral_setting(bags, weights)]
        mean_size = bags.sizes[weights > 0].mean()
        start = float(round(_SHARPNESS_OVER_LOG_SIZE * np.log(max(mean_size, 3))))
        return [Setting("sharpness", start, Walk(2.0), Affects.CONVERGENCE)]

    def _for_sizes(self, logits: np.ndarray, bags: Bags) -> np.ndarray:
        return logits if self.size_neutral is None else logits - self.size_neutral.on_host(bags)

    def _for_block(self, logits: Array, block: Block) -> Array:
        if self.size_neutral is None:
            return logits
        return logits - self.size_neutral.of_block(block, logits.dtype)[..., None]

    def _odds(self, logits: Array, block: Block) -> binary.Odds:
        return binary.class_odds(self.pooling, logits, block.mask, self.sharpness)

    def _labels(self, logits: Array, block: Block) -> tuple[Any, ...]:
        return block.labels, block.unknown, inputs.as_miss_rate(self.miss_rate, logits.dtype)

    def log_likelihoods(self, logits: Array, blocks: Sequence[Block]) -> list[Array]:
        def of(block: Block) -> Array:
            if block.known is not None and self.pooling != "noisy_or":
                refuse_known(self.pooling)
            of_block = self._for_block(padded(logits, block), block)
            pinned, log_known = per_class.pinned(of_block, block.known, block.mask)
            options: dict[str, Any] = {"pooling": self.pooling, "sharpness": self.sharpness}
            options |= {"unknown": block.unknown, "miss_rate": self.miss_rate}
            value = per_class.per_class_log_likelihood(pinned, block.labels, block.mask, **options)
            return value if block.known is None else value + log_known

        return [of(block) for block in blocks]

    def posterior(self, logits: Array, block: Block) -> Array:
        """Only noisy-OR has hidden labels. The others just rule out the absent classes."""
        logits, _ = per_class.pinned(self._for_block(logits, block), block.known, block.mask)
        odds, log_p = self._odds(logits, block), jax.nn.log_sigmoid(logits)
        log_scale = per_class.log_presence(odds, *self._labels(logits, block))
        if self.pooling == "noisy_or":
            log_scale -= jnp.where(log_scale == -jnp.inf, 0, odds.log_positive)
        elif block.unknown is not None:
            log_scale = jnp.where(block.unknown, 0, log_scale)
        log_posterior = jnp.minimum(log_p + log_scale[..., None, :], 0)
        return jnp.where(block.mask[..., None], jnp.exp(log_posterior), 0)

    def _bag_probabilities(self, logits: Array, block: Block) -> Array:
        return jnp.exp(self._odds(logits, block).log_positive)

    def _one_label_scores(self, logits: Array, block: Block) -> Array:
        return log_odds(self._odds(logits, block))

    def held_out_errors(self, logits: Array, blocks: Sequence[Block]) -> list[Array]:
        """The Brier score. The likelihood would be ruled by one confident miss."""

        def of(block: Block) -> Array:
            probabilities = self._bag_probabilities(padded(logits, block), block)
            return brier_scores(probabilities, block.labels, block.unknown, self.miss_rate)

        return [of(block) for block in blocks]

    def predict_bags(self, logits: np.ndarray, bags: Bags, one_label: bool = False) -> np.ndarray:
        classes, logits = logits.shape[1], self._for_sizes(logits, bags)
        if one_label:
            return ragged.given_one_label(PerClass._one_label_scores, self, logits, bags, classes)
        return ragged.for_each_bag(PerClass._bag_probabilities, self, logits, bags, classes)

    def predict_larger_bags(
        self, logits: np.ndarray, bags: Bags, largest: int, one_label: bool = False
    ) -> np.ndarray:
        if self.pooling in SOFT_MAXIMA:
            return super().predict_larger_bags(logits, bags, largest, one_label)
        # Noisy-OR is a sum, so every instance stays, and only the prior changes.
        return self.predict_bags(logits - larger.log_ratios(bags, largest), bags, one_label)

    def predict_instances(self, logits: np.ndarray, bags: Bags) -> InstanceAnswers:
        return InstanceAnswers(expit(self._for_sizes(logits, bags).astype(float)))
