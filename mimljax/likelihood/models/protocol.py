"""All that training and prediction may ask of a bag model."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np
from jax import Array

from mimljax.bags import Bags, Block
from mimljax.bags.batching import allowed_labels
from mimljax.bags.lanes import Lanes
from mimljax.bags.screening import Limits
from mimljax.likelihood.members import gather
from mimljax.likelihood.models import larger
from mimljax.tuning import Setting

STATIC = {"static": True}
Function = Callable[..., Array]


def padded(logits: Array, block: Block) -> Array:
    """From a row for each instance to `[bags, n, outputs]`."""
    return gather(logits, block.rows, block.mask)


def allowed_in(logits: Array, block: Block) -> Array | None:
    allowed = allowed_labels(block.known, block.labels.shape[-1])
    return None if allowed is None else allowed[..., -logits.shape[-1] :]


def refuse_known(name: str) -> NoReturn:
    raise ValueError(
        f"The bag model {name!r} gives instances no labels, so it cannot train on known ones. Use "
        '"noisy_or" or "label_set", or leave out known (in a table, rename its column to '
        "instance_label, to score it instead)."
    )


def brier_scores(probabilities: Any, labels: Any, unknown: Any, miss_rate: Any) -> Any:
    """For each bag, in NumPy or JAX. An unknown label adds nothing."""
    listed = probabilities if miss_rate is None else probabilities * (1 - miss_rate)
    squares = (listed - labels.astype(probabilities.dtype)) ** 2
    if unknown is not None:
        squares *= (~unknown).astype(probabilities.dtype)
    return squares.mean(-1)


class InstanceAnswers(NamedTuple):
    probabilities: np.ndarray
    """`[instances, C]`, after a column for the novel class if there is one."""
    outputs: Mapping[str, np.ndarray] = MappingProxyType({})
    """Further `[instances]` or `[instances, C]` arrays. They become columns of the results."""


class Likelihood(abc.ABC):
    """What training needs. `logits` has a row for each instance, and the blocks point into it."""

    @property
    @abc.abstractmethod
    def limits(self) -> Limits:
        """Which bags it can explain, and what it needs of the scorer."""

    @abc.abstractmethod
    def log_likelihoods(self, logits: Array, blocks: Sequence[Block]) -> list[Array]:
        """For each block, log p(labels | logits) of its bags."""

    def with_lanes(
        self, logits: Array, blocks: Sequence[Block], lanes: Lanes | None
    ) -> list[Array]:
        """`log_likelihoods`, for a model that is quicker with `Packed.lanes`."""
        return self.log_likelihoods(logits, blocks)

    def held_out_errors(self, logits: Array, blocks: Sequence[Block]) -> list[Array]:
        """What the booster stops early by, in the form of `log_likelihoods`."""
        return [-values for values in self.log_likelihoods(logits, blocks)]


class BagModel(Likelihood):
    """What the classifiers need. It is a frozen dataclass, whose fields a model file holds.

    Each answer comes from one member, so no caller can get it by another route.
    """

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """Its key in `BAG_MODELS`."""

    @abc.abstractmethod
    def init(self, frequencies: np.ndarray, mean_size: float) -> np.ndarray:
        """The logits to start from, given how often bags have each class, and their size."""

    @abc.abstractmethod
    def posterior(self, logits: Array, block: Block) -> Array:
        """p(instance label | bag labels), for logits that are padded to `[bags, n, outputs]`."""

    @abc.abstractmethod
    def predict_bags(self, logits: np.ndarray, bags: Bags, one_label: bool = False) -> np.ndarray:
        """p(bag has the class), `[bags, C]`. With `one_label`, given that it has exactly one."""

    @abc.abstractmethod
    def predict_instances(self, logits: np.ndarray, bags: Bags) -> InstanceAnswers:
        """Without the bags' labels."""

    def search_space(self, bags: Bags, weights: np.ndarray) -> list[Setting]:
        """The fields to choose on held-out bags."""
        return []

    def predict_larger_bags(
        self, logits: np.ndarray, bags: Bags, largest: int, one_label: bool = False
    ) -> np.ndarray:
        """`predict_bags` for bags of more than `largest` instances, the most in training.

        Their false alarms should be about as rare as at that size.
        """
        if self.limits.exclusive:
            amounts = larger.log_ratios(bags, largest)
            has_novel_class = self.limits.has_novel_class
            logits = larger.with_background_raised(logits, bags, amounts, has_novel_class)
        elif self.limits.attends:
            logits = larger.with_sharper_attention(logits, bags, largest)
        else:
            logits, bags = larger.strongest(logits, bags, largest)
        return self.predict_bags(logits, bags, one_label)


def configured(model: BagModel, **options: Any) -> BagModel:
    """The model with those of the options that it has a field for."""
    fields = {field.name for field in dataclasses.fields(cast(Any, model))}
    changes = {name: value for name, value in options.items() if name in fields}
    return dataclasses.replace(cast(Any, model), **changes)
