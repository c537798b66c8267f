"""The bag-model protocol, and its pytrees: what is structural is static, what is tuned is traced.

So a new `novel_weight` compiles nothing. Training and prediction see bag models only through
these methods.
"""

import abc
import dataclasses
import functools
import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mimljax.bags import Block
from mimljax.bags.screening import Limits
from mimljax.likelihood import binary, label_set, logmath, narrowing
from mimljax.likelihood.inputs import check_novel_weight
from mimljax.likelihood.rules import Method

STATIC = {"static": True}
_Function = Callable[..., Array]


def padded(logits: Array, block: Block) -> Array:
    """From a row for each instance to `[bags, n, outputs]`."""
    return logits.at[block.rows].get(**logmath.IN_BOUNDS)


class BagModel(abc.ABC):
    """From logits to the likelihood of a bag's labels."""

    @property
    @abc.abstractmethod
    def limits(self) -> Limits: ...

    @abc.abstractmethod
    def log_likelihoods(self, logits: Array, blocks: Sequence[Block]) -> list[Array]:
        """For each block, its bags' log-likelihoods. `logits` has a row for each instance."""

    def held_out_errors(self, logits: Array, blocks: Sequence[Block]) -> list[Array]:
        """What to compare settings by, in the form of `log_likelihoods`."""
        return [-values for values in self.log_likelihoods(logits, blocks)]

    def converged(self, logits: Array, block: Block) -> Array:
        """For padded logits, the bags that are exact or whose approximation settled."""
        return jnp.ones(len(logits), bool)

    def posterior(self, logits: Array, block: Block) -> Array:
        """p(instance label | bag labels), for padded logits."""
        raise ValueError("This bag model is a plain function, so its posterior is not known.")

    def approximating(self, approximate_above: int | None) -> Self:
        if approximate_above is not None:
            raise ValueError("approximate_above is for the label-set bag model only. Leave it out.")
        return self

    def with_novel_weight(self, novel_weight: float) -> Self:
        return self


class PredictiveModel(BagModel):
    """A bag model that also answers for bags without labels, as the estimators need."""

    @property
    def novel_columns(self) -> int:
        """How many columns of the logits come before the first class."""
        return 0

    @abc.abstractmethod
    def bag_probabilities(self, logits: Array, block: Block) -> Array:
        """p(bag has the class), for padded logits."""

    @abc.abstractmethod
    def sole_label_scores(self, logits: Array, block: Block) -> Array:
        """log p(the label set is just this class), up to a constant for each bag."""

    @abc.abstractmethod
    def instance_probabilities(self, logits: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def initial_logits(self, frequencies: np.ndarray, mean_size: float) -> np.ndarray: ...

    def held_out_errors(self, logits: Array, blocks: Sequence[Block]) -> list[Array]:
        """The Brier score of the labels. The likelihood would be ruled by one confident miss."""
        chances = (self.bag_probabilities(padded(logits, block), block) for block in blocks)
        return [
            jnp.square(chance - block.labels.astype(chance.dtype)).mean(-1)
            for chance, block in zip(chances, blocks, strict=True)
        ]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LabelSet(PredictiveModel):
    """Each instance has one label, and the bag has their union."""

    novel: bool = dataclasses.field(default=True, metadata=STATIC)
    novel_weight: ArrayLike = 1.0
    approximate_above: int | None = dataclasses.field(default=None, metadata=STATIC)
    """Blocks whose bound on labels is above this use belief propagation."""

    @property
    def limits(self) -> Limits:
        return Limits(True, True, not self.novel, self.approximate_above)

    @property
    def novel_columns(self) -> int:
        return int(self.novel)

    def _is_exact(self, block: Block) -> bool:
        return self.approximate_above is None or block.max_labels <= self.approximate_above

    def _ask(self, function: _Function, logits: Array, block: Block, **options: Any) -> Array:
        options |= {"novel": self.novel, "novel_weight": self.novel_weight}
        return function(logits, block.labels, block.mask, max_labels=block.max_labels, **options)

    def _solve(self, function: _Function, logits: Array, block: Block) -> Array:
        return self._ask(function, logits, block, method="exact" if self._is_exact(block) else "bp")

    def log_likelihoods(self, logits: Array, blocks: Sequence[Block]) -> list[Array]:
        classes = blocks[0].labels.shape[-1]
        if logits.shape[1:] != (classes + self.novel,):
            raise ValueError(
                f"The scorer gives logits of shape {logits.shape}, but {classes} classes need "
                f"{classes + self.novel} columns"
                + (": the novel class, and then one for each." if self.novel else ", one for each.")
            )
        log_p = narrowing.log_probabilities(logits)

        def of(block: Block) -> Array:
            if not narrowing.suits(logits, block):
                return self._solve(label_set.log_likelihood, padded(logits, block), block)
            method = Method(block.max_labels, not self._is_exact(block))
            return narrowing.log_likelihood(log_p, block, self.novel_weight, method)

        return [of(block) for block in blocks]

    def converged(self, logits: Array, block: Block) -> Array:
        return self._ask(label_set.bp_converged, logits, block) | self._is_exact(block)

    def posterior(self, logits: Array, block: Block) -> Array:
        return self._solve(label_set.posterior, logits, block)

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

    def bag_probabilities(self, logits: Array, block: Block) -> Array:
        return label_set.label_probabilities(logits, block.mask, novel=self.novel)

    def sole_label_scores(self, logits: Array, block: Block) -> Array:
        if not self.novel:
            relative = logits - logmath.finite_peak(logits, -1)
            return jnp.where(block.mask[..., None], relative, 0).sum(-2)
        return PerClass().sole_label_scores(logits[..., 1:] - logits[..., :1], block)

    def instance_probabilities(self, logits: np.ndarray) -> np.ndarray:
        weights: np.ndarray = np.exp(logits - logits.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        return weights

    def initial_logits(self, frequencies: np.ndarray, mean_size: float) -> np.ndarray:
        """Equal odds, unless bags are so large that every class would be certain at once."""
        known = np.zeros(len(frequencies))
        return np.append(np.log(max(1, mean_size / 50)), known) if self.novel else known


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PerClass(PredictiveModel):
    """Each class has its own yes-or-no bag model, so an instance may have several labels."""

    pooling: str = dataclasses.field(default="noisy_or", metadata=STATIC)
    sharpness: ArrayLike = 5.0
    limits: ClassVar[Limits] = Limits()

    def _odds(self, logits: Array, block: Block) -> binary.Odds:
        return binary.class_odds(self.pooling, logits, block.mask, self.sharpness)

    def log_likelihoods(self, logits: Array, blocks: Sequence[Block]) -> list[Array]:
        options: dict[str, Any] = {"pooling": self.pooling, "sharpness": self.sharpness}
        return [
            binary.per_class_log_likelihood(padded(logits, b), b.labels, b.mask, **options)
            for b in blocks
        ]

    def posterior(self, logits: Array, block: Block) -> Array:
        """Only noisy-OR has hidden labels. The others just rule out the absent classes."""
        log_posterior = jax.nn.log_sigmoid(logits)
        if self.pooling == "noisy_or":
            log_posterior -= self._odds(logits, block).log_positive[..., None, :]
        allowed = block.labels[..., None, :] & block.mask[..., None]
        return jnp.where(allowed, jnp.exp(jnp.minimum(log_posterior, 0)), 0)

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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FromFunction(BagModel):
    """A function of `(logits, labels, mask)`. If it takes `max_labels`, it is given the bound."""

    function: _Function = dataclasses.field(metadata=STATIC)

    @property
    def limits(self) -> Limits:
        parameter = inspect.signature(self.function).parameters.get("max_labels")
        return Limits(parameter is not None and parameter.default in (None, parameter.empty))

    def log_likelihoods(self, logits: Array, blocks: Sequence[Block]) -> list[Array]:
        def of(block: Block) -> Array:
            options = {"max_labels": block.max_labels} if self.limits.bounds_labels else {}
            result = self.function(padded(logits, block), block.labels, block.mask, **options)
            if jnp.shape(result) != block.labels.shape[:-1]:
                raise ValueError(
                    f"bag_model returned shape {jnp.shape(result)} for labels of shape "
                    f"{block.labels.shape}. It must return one log-likelihood for each bag."
                )
            return result

        return [of(block) for block in blocks]


def as_bag_model(function: _Function | None, approximate_above: int | None = None) -> BagModel:
    """The one place where a user's function becomes a bag model.

    `log_likelihood`, with any options, becomes `LabelSet`, which knows its impossible bags.
    """
    bare: Any = label_set.log_likelihood if function is None else function
    if not callable(bare):
        raise ValueError(
            f"bag_model is {bare!r}. Give a function of (logits, labels, mask), such as "
            "mimljax.per_class_log_likelihood."
        )
    arguments, options, whole = (), {}, bare
    if isinstance(bare, functools.partial):
        bare, arguments, options = bare.func, bare.args, bare.keywords
    try:
        inspect.signature(bare).bind_partial(*arguments, "logits", "labels", "mask", **options)
    except TypeError as error:
        raise ValueError(
            f"bag_model cannot be called with (logits, labels, mask): {error}. Check its "
            f"arguments, which are {', '.join(inspect.signature(bare).parameters)}."
        ) from None
    if bare is not label_set.log_likelihood or arguments:
        return FromFunction(whole).approximating(approximate_above)
    label_set.check_method(method := options.get("method", "exact"))
    check_novel_weight(weight := options.get("novel_weight", 1.0))
    model = LabelSet(bool(options.get("novel", True)), weight, -1 if method == "bp" else None)
    return model.approximating(approximate_above)
