"""The label-set bag model, on blocks of flat logits."""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mimljax.bags import Block
from mimljax.bags.screening import Limits
from mimljax.likelihood import inputs, label_set, logmath, narrowing, unlabelled
from mimljax.likelihood.contexts import Contexts, Members, log_weight_of, normalised
from mimljax.likelihood.imperfect import merge_unknown
from mimljax.likelihood.models.per_class import PerClass
from mimljax.likelihood.models.protocol import (
    STATIC,
    Function,
    PredictiveModel,
    Terms,
    allowed_in,
    padded,
    softmax,
)
from mimljax.likelihood.rules import Method


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LabelSet(PredictiveModel):
    """Each instance has one label, and the bag has their union."""

    novel: bool = dataclasses.field(default=True, metadata=STATIC)
    novel_weight: ArrayLike = 1.0
    approximate_above: int | None = dataclasses.field(default=None, metadata=STATIC)
    """Blocks whose bound on labels is above this use belief propagation."""
    miss_rate: ArrayLike | None = None
    contexts: Contexts | None = None
    seldom_checked: Any = None
    """Boolean `[C]`: classes that `novel_weight` multiplies too. Otherwise they would be paid to
    take the whole novel class, with hardly a label to say no."""

    @property
    def limits(self) -> Limits:
        may_miss = self.miss_rate is not None
        return Limits(True, True, not self.novel, self.approximate_above, may_miss, self.contexts)

    @property
    def novel_columns(self) -> int:
        return int(self.novel)

    def _is_exact(self, block: Block) -> bool:
        return self.approximate_above is None or block.max_labels <= self.approximate_above

    def _ask(self, function: Function, logits: Array, block: Block, **options: Any) -> Array:
        options |= {"novel": self.novel, "novel_weight": self.novel_weight}
        options |= {"unknown": block.unknown, "allowed": allowed_in(logits, block)}
        options |= {"miss_rate": self.miss_rate, "contexts": self.contexts}
        return function(logits, block.labels, block.mask, max_labels=block.max_labels, **options)

    def _solve(self, function: Function, logits: Array, block: Block) -> Array:
        return self._ask(function, logits, block, method="exact" if self._is_exact(block) else "bp")

    def _discounted(self, logits: Array) -> Array:
        if self.seldom_checked is None:
            return logits
        marked = jnp.pad(self.seldom_checked, (1, 0))[None, None]
        return logits + jnp.where(marked, jnp.log(jnp.asarray(self.novel_weight, logits.dtype)), 0)

    def _log_likelihood(self, logits: Array, block: Block) -> Array:
        if self.seldom_checked is None:
            return self._solve(label_set.log_likelihood, logits, block)
        weighted = self._discounted(jax.nn.log_softmax(jnp.where(block.mask[..., None], logits, 0)))
        # The likelihood normalises each row again, so its total is put back.
        totals = jnp.where(block.mask, jax.nn.logsumexp(weighted, -1), 0).sum(-1)
        return self._solve(label_set.log_likelihood, weighted, block) + totals

    def log_likelihoods(self, logits: Array, blocks: Sequence[Block]) -> list[Array]:
        classes = blocks[0].labels.shape[-1]
        if logits.shape[1:] != (classes + self.novel,):
            raise ValueError(
                f"The scorer gives logits of shape {logits.shape}, but {classes} classes need "
                f"{classes + self.novel} columns"
                + (": the novel class, and then one for each." if self.novel else ", one for each.")
            )
        log_p = narrowing.log_probabilities(logits)
        # If no class was missed, W / Z is a factor apart, and one product serves all the blocks.
        is_apart = self.miss_rate is None
        model = self.with_contexts(None) if is_apart else self

        def of(block: Block) -> Array:
            is_plain = self.miss_rate is None and self.seldom_checked is None
            if not (is_plain and narrowing.suits(logits, block)):
                return model._log_likelihood(padded(logits, block), block)
            method = Method(block.max_labels, not self._is_exact(block))
            return narrowing.log_likelihood(log_p, block, self.novel_weight, method)

        values = [of(block) for block in blocks]
        return self._in_contexts(values, log_p, blocks) if is_apart else values

    def _in_contexts(
        self, values: list[Array], log_p: Array, blocks: Sequence[Block]
    ) -> list[Array]:
        if self.contexts is None:
            return values
        labels = jnp.concatenate([block.labels for block in blocks])
        contexts: Any = inputs.as_contexts(self.contexts, labels.shape, log_p.dtype)
        members = Members(*zip(*((block.rows, block.mask) for block in blocks), strict=True))

        def weighed(value: Array) -> Array:
            own = jnp.pad(log_p, ((0, 0), (1 - self.novel, 0)), constant_values=-jnp.inf)
            if blocks[0].unknown is not None:
                unknown = jnp.concatenate([block.unknown for block in blocks])
                own = merge_unknown(own.T, members.spread(unknown, len(own)).T).T
            flat = contexts.flattened()
            return normalised(value + log_weight_of(labels, flat), own, members, flat)

        # The search for a tilt has one program. Its runs without contexts skip the work.
        is_full, has_weight = contexts.sets.all(1), jnp.isfinite(self.contexts.log_weights)
        is_none = has_weight.any() & (is_full | ~has_weight).all()
        joined = jax.lax.cond(is_none, lambda value: value, weighed, jnp.concatenate(values))
        return jnp.split(joined, np.cumsum([len(own) for own in values])[:-1])

    def converged(self, logits: Array, block: Block) -> Array:
        return self._ask(label_set.bp_converged, logits, block) | self._is_exact(block)

    def posterior(self, logits: Array, block: Block) -> Array:
        return self._solve(label_set.posterior, self._discounted(logits), block)

    def approximating(self, approximate_above: int | None) -> Self:
        if approximate_above is None:
            return self
        if not isinstance(approximate_above, numbers.Integral) or approximate_above < 0:
            raise ValueError(
                "approximate_above must be a whole number of at least 0, "
                f"not {approximate_above!r}."
            )
        return dataclasses.replace(self, approximate_above=int(approximate_above))

    def with_novel_weight(self, novel_weight: float) -> Self:
        return dataclasses.replace(self, novel_weight=novel_weight)

    def with_contexts(self, contexts: Contexts | None) -> Self:
        return dataclasses.replace(self, contexts=contexts)

    def bag_probabilities(self, logits: Array, block: Block) -> Array:
        options: dict[str, Any] = {"novel": self.novel, "contexts": self.contexts}
        return unlabelled.label_probabilities(logits, block.mask, **options)

    def sole_label_scores(self, logits: Array, block: Block) -> Array:
        if self.novel:
            scores = PerClass().sole_label_scores(logits[..., 1:] - logits[..., :1], block)
        else:
            relative = logits - logmath.finite_peak(logits, -1)
            scores = jnp.where(block.mask[..., None], relative, 0).sum(-2)
        if self.contexts is None:
            return scores
        alone = jnp.eye(scores.shape[-1], dtype=bool)[None]
        return scores + log_weight_of(alone, self.contexts.flattened()).astype(scores.dtype)

    def instance_probabilities(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits)

    def terms(self, logits: np.ndarray) -> Terms:
        chances = softmax(logits)[:, self.novel_columns :]
        return Terms.unweighted(-np.log1p(-chances.clip(0, 1 - np.finfo(float).epsneg)))

    def probability_at(self, means: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        if self.contexts is not None:
            return np.full(means.shape, np.nan)
        return PerClass().probability_at(means, sizes)

    def initial_logits(self, frequencies: np.ndarray, mean_size: float) -> np.ndarray:
        """Equal odds, unless bags are so large that every class would be certain at once."""
        known = np.zeros(len(frequencies))
        return np.append(np.log(max(1, mean_size / 50)), known) if self.novel else known
