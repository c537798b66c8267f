"""Bag models as pytrees: what is structural is static, and what is tuned is traced.

Training and the estimators use these, so that a new `novel_weight` compiles nothing.
"""

import dataclasses
import functools
import inspect
import numbers
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mimljax.likelihood import binary, label_set

STATIC = {"static": True}
_THRESHOLDS = {"exact": None, "bp": -1}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LabelSet:
    """Each instance has one label, and the bag has their union."""

    novel: bool = dataclasses.field(default=True, metadata=STATIC)
    novel_weight: ArrayLike = 1.0
    approximate_above: int | None = dataclasses.field(default=None, metadata=STATIC)
    """Batches whose bound on labels is above this use belief propagation."""
    safety_net: bool = dataclasses.field(default=True, metadata=STATIC)
    """The log-space solver is slow to compile. Without it, the bags that need it are NaN."""
    bounds_labels: ClassVar[bool] = True

    def _solve(self, solver: Any, logits: Array, labels: Array, mask: Array, bound: int) -> Array:
        is_exact = self.approximate_above is None or bound <= self.approximate_above
        options = self.novel, self.novel_weight, bound, "exact" if is_exact else "bp"
        return label_set.check_and_run(
            solver, None, logits, labels, mask, *options, self.safety_net
        )

    def converged(self, logits: Array, labels: Array, mask: Array, max_labels: int) -> Array:
        return label_set.bp_converged(
            logits,
            labels,
            mask,
            novel=self.novel,
            novel_weight=self.novel_weight,
            max_labels=max_labels,
        )

    def log_likelihood(self, logits: Array, labels: Array, mask: Array, max_labels: int) -> Array:
        return self._solve(label_set.solve_value, logits, labels, mask, max_labels)

    def posterior(self, logits: Array, labels: Array, mask: Array, max_labels: int) -> Array:
        return self._solve(label_set.solve_posterior, logits, labels, mask, max_labels)

    def bag_probabilities(self, logits: Array, mask: Array) -> Array:
        return label_set.label_probabilities(logits, mask, novel=self.novel)

    def sole_label_scores(self, logits: Array, mask: Array) -> Array:
        """log p(the label set is just this class), up to a constant for each bag."""
        if not self.novel:
            return jnp.where(mask[..., None], logits, 0).sum(-2)
        return PerClass().sole_label_scores(logits[..., 1:] - logits[..., :1], mask)

    def instance_probabilities(self, logits: np.ndarray) -> np.ndarray:
        weights: np.ndarray = np.exp(logits - logits.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        return weights

    def initial_logits(self, frequencies: np.ndarray, mean_size: float) -> np.ndarray:
        """Equal odds, unless bags are so large that every class would be certain at once."""
        known = np.zeros(len(frequencies))
        return np.append(np.log(max(1, mean_size / 50)), known) if self.novel else known

    def impossible(self, sizes: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
        """For each reason, the bags that no logits could explain."""
        reasons = {"have more labels than instances": counts > sizes}
        if not self.novel:
            reasons["have no labels, which needs the novel class"] = counts == 0
        return reasons


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PerClass:
    """Each class has its own yes-or-no bag model, so an instance may have several labels."""

    pooling: str = dataclasses.field(default="noisy_or", metadata=STATIC)
    sharpness: ArrayLike = 5.0
    bounds_labels: ClassVar[bool] = False
    novel: ClassVar[bool] = False
    approximate_above: ClassVar[None] = None

    def _odds(self, logits: Array, mask: Array) -> binary.Odds:
        return binary.class_odds(self.pooling, logits, mask, self.sharpness)

    def log_likelihood(self, logits: Array, labels: Array, mask: Array, max_labels: int) -> Array:
        return binary.per_class_log_likelihood(
            logits, labels, mask, pooling=self.pooling, sharpness=self.sharpness
        )

    def posterior(self, logits: Array, labels: Array, mask: Array, max_labels: int) -> Array:
        """Only noisy-OR has hidden labels. The others just rule out the absent classes."""
        log_posterior = jax.nn.log_sigmoid(logits)
        if self.pooling == "noisy_or":
            log_posterior -= self._odds(logits, mask).log_positive[..., None, :]
        allowed = labels[..., None, :] & mask[..., None]
        return jnp.where(allowed, jnp.exp(jnp.minimum(log_posterior, 0)), 0)

    def bag_probabilities(self, logits: Array, mask: Array) -> Array:
        return jnp.exp(self._odds(logits, mask).log_positive)

    def sole_label_scores(self, logits: Array, mask: Array) -> Array:
        odds = self._odds(logits, mask)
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

    def impossible(self, sizes: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
        return {}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Custom:
    """A user's function. If it takes `max_labels`, it is given each batch's bound."""

    function: Callable[..., Array] = dataclasses.field(metadata=STATIC)
    approximate_above: ClassVar[None] = None

    @property
    def bounds_labels(self) -> bool:
        parameter = inspect.signature(self.function).parameters.get("max_labels")
        return parameter is not None and parameter.default in (None, parameter.empty)

    def log_likelihood(self, logits: Array, labels: Array, mask: Array, max_labels: int) -> Array:
        options = {"max_labels": max_labels} if self.bounds_labels else {}
        result = self.function(logits, labels, mask, **options)
        if result.shape != labels.shape[:-1]:
            raise ValueError(
                f"bag_model returned shape {result.shape} for labels of shape {labels.shape}. "
                "It must return one log-likelihood for each bag."
            )
        return result

    def impossible(self, sizes: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
        return {}


BuiltIn = LabelSet | PerClass
BagModel = LabelSet | PerClass | Custom
Model = TypeVar("Model", bound=BagModel)


def with_safety_net(model: Model, wanted: bool) -> Model:
    return dataclasses.replace(model, safety_net=wanted) if isinstance(model, LabelSet) else model


def approximating(model: Model, approximate_above: int | None) -> Model:
    if approximate_above is None:
        return model
    if not isinstance(approximate_above, numbers.Integral) or approximate_above < 0:
        raise ValueError(
            f"approximate_above must be a whole number of at least 0, not {approximate_above!r}."
        )
    if not isinstance(model, LabelSet):
        raise ValueError("approximate_above is for the label-set bag model only. Leave it out.")
    return dataclasses.replace(model, approximate_above=int(approximate_above))


def as_bag_model(
    function: Callable[..., Array] | None, approximate_above: int | None = None
) -> BagModel:
    """Recognise our own functions, whose impossible bags and posterior are known."""
    bare, options = function or label_set.log_likelihood, {}
    if isinstance(bare, functools.partial) and not bare.args:
        options = bare.keywords
        bare = bare.func
    method = options.get("method", "exact")
    if function is not None and (bare is not label_set.log_likelihood or method not in _THRESHOLDS):
        return approximating(Custom(function), approximate_above)
    model = LabelSet(
        options.get("novel", True), options.get("novel_weight", 1.0), _THRESHOLDS[method]
    )
    return approximating(model, approximate_above)
