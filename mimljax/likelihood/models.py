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
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mimljax.bags import Block
from mimljax.bags.batching import allowed_labels
from mimljax.bags.screening import Limits
from mimljax.likelihood import binary, inputs, label_set, logmath, narrowing, per_class, unlabelled
from mimljax.likelihood.contexts import Contexts, Members, log_weight_of, normalised
from mimljax.likelihood.imperfect import merge_unknown
from mimljax.likelihood.rules import Method

STATIC = {"static": True}
_Function = Callable[..., Array]


def padded(logits: Array, block: Block) -> Array:
    """From a row for each instance to `[bags, n, outputs]`."""
    return logits.at[block.rows].get(**logmath.IN_BOUNDS)


def _allowed(logits: Array, block: Block) -> Array | None:
    allowed = allowed_labels(block.known, block.labels.shape[-1])
    return None if allowed is None else allowed[..., -logits.shape[-1] :]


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

    miss_rate: Any
    contexts: Contexts | None = None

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
    def instance_probabilities(self, logits: np.ndarray) -> np.ndarray:
        """From each instance's own logits, without contexts."""

    def with_contexts(self, contexts: Contexts | None) -> Self:
        return self

    @abc.abstractmethod
    def initial_logits(self, frequencies: np.ndarray, mean_size: float) -> np.ndarray: ...

    def held_out_errors(self, logits: Array, blocks: Sequence[Block]) -> list[Array]:
        """The Brier score of the labels. The likelihood would be ruled by one confident miss."""
        return [
            self.brier_scores(self.bag_probabilities(padded(logits, b), b), b.labels, b.unknown)
            for b in blocks
        ]

    def brier_scores(self, chances: Any, labels: Any, unknown: Any) -> Any:
        """For each bag, in NumPy or JAX. An unknown label adds nothing."""
        listed = chances if self.miss_rate is None else chances * (1 - self.miss_rate)
        squares = (listed - labels.astype(chances.dtype)) ** 2
        return (squares if unknown is None else squares * (~unknown).astype(chances.dtype)).mean(-1)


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

    @property
    def limits(self) -> Limits:
        return Limits(
            True, True, not self.novel, self.approximate_above, self.miss_rate is not None
        )

    @property
    def novel_columns(self) -> int:
        return int(self.novel)

    def _is_exact(self, block: Block) -> bool:
        return self.approximate_above is None or block.max_labels <= self.approximate_above

    def _ask(self, function: _Function, logits: Array, block: Block, **options: Any) -> Array:
        options |= {"novel": self.novel, "novel_weight": self.novel_weight}
        options |= {"unknown": block.unknown, "allowed": _allowed(logits, block)}
        options |= {"miss_rate": self.miss_rate, "contexts": self.contexts}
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
        # If no class was missed, W / Z is a factor apart, and one product serves all the blocks.
        is_apart = self.miss_rate is None
        model = self.with_contexts(None) if is_apart else self

        def of(block: Block) -> Array:
            if self.miss_rate is not None or not narrowing.suits(logits, block):
                return model._solve(label_set.log_likelihood, padded(logits, block), block)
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
                    'on known ones. Use "noisy_or" or "label_set", or leave out known.'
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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FromFunction(BagModel):
    """A function of `(logits, labels, mask)`. If it takes `max_labels`, it is given the bound."""

    function: _Function = dataclasses.field(metadata=STATIC)

    @property
    def limits(self) -> Limits:
        parameter = inspect.signature(self.function).parameters.get("max_labels")
        return Limits(parameter is not None and parameter.default in (None, parameter.empty))

    def _imperfect(self, logits: Array, block: Block) -> dict[str, Any]:
        given = {"unknown": block.unknown, "allowed": _allowed(logits, block)}
        needed = {name: flags for name, flags in given.items() if flags is not None}
        for name in sorted(needed.keys() - inspect.signature(self.function).parameters.keys()):
            what = "unknown labels" if name == "unknown" else "known instances"
            raise ValueError(
                f"These bags have {what}, but bag_model takes no keyword {name!r}. Give it one, as "
                "log_likelihood has, or use one of the classifiers."
            )
        return needed

    def log_likelihoods(self, logits: Array, blocks: Sequence[Block]) -> list[Array]:
        def of(block: Block) -> Array:
            options = {"max_labels": block.max_labels} if self.limits.bounds_labels else {}
            options |= self._imperfect(logits, block)
            result = self.function(padded(logits, block), block.labels, block.mask, **options)
            if jnp.shape(result) != block.labels.shape[:-1]:
                raise ValueError(
                    f"bag_model returned shape {jnp.shape(result)} for labels of shape "
                    f"{block.labels.shape}. It must return one log-likelihood for each bag."
                )
            return result

        return [of(block) for block in blocks]


def _for_any_bag(contexts: Contexts) -> Contexts:
    if not isinstance(contexts, Contexts) or np.ndim(contexts.log_weights) != 1:
        raise ValueError(
            "Training takes the bags in batches of its own, so contexts must be a mimljax.Contexts "
            "with one row of log_weights, which all the bags share."
        )
    if not inputs.is_traced(contexts):
        contexts = Contexts(*map(np.asarray, contexts))
    shape = np.shape(contexts.sets)[-1:] or (0,)
    inputs.as_contexts(contexts, shape, jnp.float32)
    return contexts._replace(sets=inputs.as_flags(contexts.sets, "contexts.sets"))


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
    if fixed := [name for name in ("unknown", "allowed") if options.get(name) is not None]:
        raise ValueError(
            f"bag_model has {fixed[0]} fixed, but training takes the bags in batches of its own. "
            "Give it with the bags: as NaN in their labels, or as known= in Bags.from_list."
        )
    if bare is not label_set.log_likelihood or arguments:
        return FromFunction(whole).approximating(approximate_above)
    label_set.check_method(method := options.get("method", "exact"))
    inputs.check_novel_weight(weight := options.get("novel_weight", 1.0))
    model = LabelSet(bool(options.get("novel", True)), weight, -1 if method == "bp" else None)
    if inputs.check_miss_rate(miss_rate := options.get("miss_rate", 0.0)):
        model = dataclasses.replace(model, miss_rate=miss_rate)
    if (contexts := options.get("contexts")) is not None:
        model = dataclasses.replace(model, contexts=_for_any_bag(contexts))
    return model.approximating(approximate_above)
