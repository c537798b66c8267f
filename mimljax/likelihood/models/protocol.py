"""What training and prediction ask of a bag model."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from mimljax.bags import Block
from mimljax.bags.batching import allowed_labels
from mimljax.bags.screening import Limits
from mimljax.likelihood import logmath
from mimljax.likelihood.contexts import Contexts

STATIC = {"static": True}
Function = Callable[..., Array]


def padded(logits: Array, block: Block) -> Array:
    """From a row for each instance to `[bags, n, outputs]`."""
    return logits.at[block.rows].get(**logmath.IN_BOUNDS)


def allowed_in(logits: Array, block: Block) -> Array | None:
    allowed = allowed_labels(block.known, block.labels.shape[-1])
    return None if allowed is None else allowed[..., -logits.shape[-1] :]


def refuse_known(name: str) -> NoReturn:
    raise ValueError(
        f"The bag model {name!r} gives instances no labels, so it cannot train on known ones. Use "
        '"noisy_or" or "label_set", or leave out known (in a table, rename its column to '
        "instance_label, to score it instead)."
    )


def sigmoid(logits: np.ndarray) -> np.ndarray:
    probabilities: np.ndarray = np.exp(-np.logaddexp(0, -logits))
    return probabilities


def softmax(logits: np.ndarray) -> np.ndarray:
    weights: np.ndarray = np.exp(logits - logits.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights


class Terms(NamedTuple):
    """Among bags of one size, a class's probability rises with the weighted mean of the values.

    That mean never rounds to a limit, as the probability of a large bag does.
    """

    values: np.ndarray
    """`[instances, C]`"""
    weights: np.ndarray

    @classmethod
    def unweighted(cls, values: np.ndarray) -> Self:
        return cls(values, np.ones_like(values))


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

    def instance_columns(self, outputs: int) -> int:
        """How many probabilities an instance has, if the scorer gives it so many logits."""
        return outputs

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

    @abc.abstractmethod
    def terms(self, logits: np.ndarray) -> Terms:
        """From each instance's own logits, without contexts."""

    @abc.abstractmethod
    def probability_at(self, means: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Of bags with these `[bags, C]` means of their `terms`; NaN if those do not settle it."""

    def with_sharpness(self, sharpness: float | None) -> Self:
        return self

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
