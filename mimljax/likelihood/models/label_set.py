"""The label-set bag model, on blocks of flat logits."""

import dataclasses
import numbers
import warnings
from collections.abc import Sequence
from typing import Any, TypeVar, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy.special import softmax

from mimljax.bags import Bags, Block
from mimljax.bags.checks import some_of
from mimljax.bags.lanes import Lanes
from mimljax.bags.rows import RowFunction, as_rows
from mimljax.bags.screening import BagWarning, Limits
from mimljax.likelihood import (
    binary,
    inputs,
    label_set,
    logmath,
    narrowing,
    on_host,
    one_class,
    unlabelled,
)
from mimljax.likelihood.contexts import Contexts, log_weight_of, normalised
from mimljax.likelihood.exact import in_lanes
from mimljax.likelihood.imperfect import merge_unknown
from mimljax.likelihood.members import Members
from mimljax.likelihood.models import larger, ragged
from mimljax.likelihood.models.context_sets import contexts_setting
from mimljax.likelihood.models.per_class import log_odds
from mimljax.likelihood.models.protocol import (
    STATIC,
    BagModel,
    Function,
    InstanceAnswers,
    Likelihood,
    allowed_in,
    brier_scores,
    padded,
)
from mimljax.likelihood.models.size_neutral import SizeNeutral, size_neutral_setting
from mimljax.likelihood.rules import Method
from mimljax.tuning import SMALL_BAGS, Affects, Ladder, Setting

_NOVEL_WEIGHTS = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4)
# Lower weights pay a class to take a large bag's background, and few bags show that too late.
_WEIGHTS_IN_LARGE_BAGS = (1.0, 0.9, 0.8)
# A larger bag's shift grows by this fraction for each nat that the contexts charge for a class,
# between these charges.
_SHIFT_FOR_A_NAT, _FEWEST_NATS, _MOST_NATS = 0.08, 3, 6
# With one label for each bag, contexts give the background to the negative class. The full shift
# would take more of that class's evidence than of a lookalike's.
_SHIFT_WITH_ONE_LABEL = 0.8

_Model = TypeVar("_Model", bound=Likelihood)


def _by_block(values: Array, blocks: Sequence[Block]) -> list[Array]:
    return jnp.split(values, np.cumsum([len(block.labels) for block in blocks])[:-1])


def _shift_with_label_sets(contexts: Contexts) -> float:
    """Strongly tilted contexts need more than the shift of the prior in a larger bag.

    Training offsets what they charge for a class with higher logits. The background's odds are
    then not small, and k instances with a k-th of those odds are more evidence than one.
    """
    sets, log_weights = map(np.asarray, contexts)
    prior_of_a_class = softmax(log_weights.astype(float)) @ sets.mean(1)
    nats = -np.log(max(prior_of_a_class, np.exp(-_MOST_NATS)))
    return float(1 + _SHIFT_FOR_A_NAT * max(nats - _FEWEST_NATS, 0))


@final
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LabelSet(BagModel):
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
    other_sets: Any = None
    """The log weight of a context by its number of classes. With these, a prediction also offers
    each bag the sets of its own likeliest classes, which training may never have seen together."""
    size_neutral: SizeNeutral | None = None
    """It needs the novel class, whose logit it raises."""

    @property
    def name(self) -> str:
        return "label_set"

    @property
    def limits(self) -> Limits:
        return Limits(
            bounds_labels=True,
            exclusive=True,
            needs_label=not self.novel,
            approximate_above=self.approximate_above,
            miss_rate=self.miss_rate,
            contexts=self.contexts,
            seldom_checked=self.seldom_checked,
        )

    def init(self, frequencies: np.ndarray, mean_size: float) -> np.ndarray:
        """Equal odds, unless bags are so large that every class would be certain at once."""
        known = np.zeros(len(frequencies))
        return np.append(np.log(max(1, mean_size / SMALL_BAGS)), known) if self.novel else known

    def search_space(self, bags: Bags, weights: np.ndarray) -> list[Setting]:
        are_large = bags.sizes[weights > 0].mean() > SMALL_BAGS
        rungs = _WEIGHTS_IN_LARGE_BAGS if are_large else _NOVEL_WEIGHTS
        ladder = Ladder(rungs) if self.novel else None
        affects, needs = Affects.LOSS | Affects.OFFSET, {"contexts": False}
        novel_weight = Setting("novel_weight", 1.0, ladder, affects, turn=7, needs=needs)
        space = [contexts_setting(bags, weights), novel_weight]
        return [*space, size_neutral_setting(bags, weights)] if self.novel else space

    def for_sizes(self, logits: np.ndarray, bags: Bags) -> np.ndarray:
        if self.size_neutral is None:
            return logits
        return logits + self.size_neutral.on_host(bags) * (np.arange(logits.shape[1]) == 0)

    def _for_block(self, logits: Array, block: Block) -> Array:
        if self.size_neutral is None:
            return logits
        return logits.at[..., 0].add(self.size_neutral.of_block(block, logits.dtype))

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
        return self.with_lanes(logits, blocks, None)

    def with_lanes(
        self, logits: Array, blocks: Sequence[Block], lanes: Lanes | None
    ) -> list[Array]:
        classes, members = blocks[0].labels.shape[-1], Members.of(blocks, lanes)
        if logits.shape[1:] != (classes + self.novel,):
            raise ValueError(
                f"The scorer gives logits of shape {logits.shape}, but {classes} classes need "
                f"{classes + self.novel} columns"
                + (": the novel class, and then one for each." if self.novel else ", one for each.")
            )
        if self.size_neutral is not None:
            logits = logits.at[:, :1].add(self.size_neutral.of_rows(blocks, members, logits))
        if self.miss_rate is not None:
            return [self._log_likelihood(padded(logits, block), block) for block in blocks]
        logits = inputs.as_float(logits, "logits", ("rows", "columns"))
        if self._is_noisy_or(blocks[0]):
            contexts = inputs.as_contexts(self.contexts, (classes,), logits.dtype)
            options = self.novel_weight, contexts
            scores = logits[:, 1] - logits[:, 0]
            return [one_class.log_likelihood(scores, block, *options) for block in blocks]
        log_p = logmath.log_softmax(logits, 1)

        # As no class was missed, W / Z is a factor apart, and one product serves all the blocks.
        without_contexts = dataclasses.replace(self, contexts=None)
        columns = self._slot_weights(log_p, blocks, members, self.novel_weight)
        dealt = self._in_lanes(columns, blocks, members, lanes)

        def of(block: Block) -> Array:
            if not narrowing.suits(logits, block):
                return without_contexts._log_likelihood(padded(logits, block), block)
            method = Method(block.max_labels, not self._is_exact(block))
            return narrowing.log_likelihood(columns, block, method)

        values = [dealt[n] if n in dealt else of(block) for n, block in enumerate(blocks)]
        return self._in_contexts(values, log_p, blocks, members)

    def _is_noisy_or(self, block: Block) -> bool:
        is_plain = all(part is None for part in (block.unknown, block.known, self.seldom_checked))
        return self.novel and block.labels.shape[-1] == 1 and is_plain and self._is_exact(block)

    def _in_lanes(
        self, columns: Array, blocks: Sequence[Block], members: Members, lanes: Lanes | None
    ) -> dict[int, Array]:
        """The log-likelihoods of the blocks that the lanes hold, by their positions."""
        if lanes is None or not narrowing.suits(columns, blocks[0]):
            return {}
        values = _by_block(in_lanes.log_likelihoods(columns, members, lanes), blocks)
        return {
            n: jnp.where(block.labels.any(1) & ~block.mask[:, 0], -jnp.inf, values[n])
            for n, block in enumerate(blocks)
            if lanes.grid.holds(block) and self._is_exact(block)
        }

    def _slot_weights(
        self, log_p: Array, blocks: Sequence[Block], members: Members, novel_weight: ArrayLike
    ) -> Array:
        """With a column 0 for the novel class, times its weight, and the bag's unknown classes."""
        columns = jnp.pad(log_p, ((0, 0), (1 - self.novel, 0)), constant_values=-jnp.inf)
        seldom = np.zeros(columns.shape[1] - 1, bool)
        marked = seldom if self.seldom_checked is None else self.seldom_checked
        is_weighted = jnp.pad(marked, (1, 0), constant_values=True)[None]
        columns += jnp.where(is_weighted, jnp.log(jnp.asarray(novel_weight, log_p.dtype)), 0)
        if blocks[0].unknown is None:
            return columns
        unknown = jnp.concatenate([block.unknown for block in blocks])
        return merge_unknown(columns.T, members.spread(unknown, len(log_p)).T).T

    def _in_contexts(
        self, values: list[Array], log_p: Array, blocks: Sequence[Block], members: Members
    ) -> list[Array]:
        if self.contexts is None:
            return values
        labels = jnp.concatenate([block.labels for block in blocks])
        contexts: Any = inputs.as_contexts(self.contexts, labels.shape, log_p.dtype)

        def weighed(value: Array) -> Array:
            columns, flat = self._slot_weights(log_p, blocks, members, 1.0), contexts.flattened()
            return normalised(value + log_weight_of(labels, flat), columns, members, flat)

        # The search for a tilt has one program. Its runs without contexts skip the work.
        is_full, has_weight = contexts.sets.all(1), jnp.isfinite(self.contexts.log_weights)
        is_none = has_weight.any() & (is_full | ~has_weight).all()
        joined = jax.lax.cond(is_none, lambda value: value, weighed, jnp.concatenate(values))
        return _by_block(joined, blocks)

    def _converged(self, logits: Array, block: Block) -> Array:
        logits = self._for_block(logits, block)
        return self._ask(label_set.bp_converged, logits, block) | self._is_exact(block)

    def posterior(self, logits: Array, block: Block) -> Array:
        # Given the whole label set, contexts say no more: they only scale the bag's likelihood.
        model = dataclasses.replace(self, contexts=None) if self.miss_rate is None else self
        return model._solve(
            label_set.posterior, self._discounted(self._for_block(logits, block)), block
        )

    def _bag_probabilities(self, logits: Array, block: Block) -> Array:
        options: dict[str, Any] = {"novel": self.novel, "contexts": self.contexts}
        return unlabelled.label_probabilities(logits, block.mask, **options)

    def _instance_probabilities(self, logits: Array, block: Block) -> Array:
        options: dict[str, Any] = {"novel": self.novel, "contexts": self.contexts}
        return unlabelled.instance_probabilities(logits, block.mask, **options)

    def _one_label_scores(self, logits: Array, block: Block) -> Array:
        if self.novel:
            against_novel = logits[..., 1:] - logits[..., :1]
            scores = log_odds(binary.class_odds("noisy_or", against_novel, block.mask, 1.0))
        else:
            relative = logits - logmath.finite_peak(logits, -1)
            scores = jnp.where(block.mask[..., None], relative, 0).sum(-2)
        if self.contexts is None:
            return scores
        alone = jnp.eye(scores.shape[-1], dtype=bool)[None]
        return scores + log_weight_of(alone, self.contexts.flattened()).astype(scores.dtype)

    def held_out_errors(self, logits: Array, blocks: Sequence[Block]) -> list[Array]:
        """The Brier score. The likelihood would be ruled by one confident miss."""

        def of(block: Block) -> Array:
            probabilities = self._bag_probabilities(padded(logits, block), block)
            return brier_scores(probabilities, block.labels, block.unknown, self.miss_rate)

        return [of(block) for block in blocks]

    def predict_bags(self, logits: np.ndarray, bags: Bags, one_label: bool = False) -> np.ndarray:
        """In NumPy where that is exact, so that a prediction compiles nothing."""
        classes, logits = logits.shape[1] - self.novel, self.for_sizes(logits, bags)
        if one_label:
            return ragged.given_one_label(LabelSet._one_label_scores, self, logits, bags, classes)
        if self.contexts is not None and not on_host.is_in_range(logits):
            return ragged.for_each_bag(LabelSet._bag_probabilities, self, logits, bags, classes)
        alone = softmax(logits.astype(float), axis=1)
        if self.contexts is None:
            return on_host.any_instance(alone[:, self.novel :], bags.offsets)
        return on_host.label_probabilities(alone, bags.offsets, self.contexts, self.other_sets)

    def predict_larger_bags(
        self, logits: np.ndarray, bags: Bags, largest: int, one_label: bool = False
    ) -> np.ndarray:
        if self.contexts is None:
            return super().predict_larger_bags(logits, bags, largest, one_label)
        factor = _SHIFT_WITH_ONE_LABEL if one_label else _shift_with_label_sets(self.contexts)
        amounts = np.float32(factor) * larger.log_ratios(bags, largest)
        logits = larger.with_background_raised(logits, bags, amounts, self.novel)
        return self.predict_bags(logits, bags, one_label)

    def predict_instances(self, logits: np.ndarray, bags: Bags) -> InstanceAnswers:
        logits = self.for_sizes(logits, bags)
        if self.contexts is not None and not on_host.is_in_range(logits):
            question, columns = LabelSet._instance_probabilities, logits.shape[1]
            return InstanceAnswers(ragged.for_each_instance(question, self, logits, bags, columns))
        alone = softmax(logits.astype(float), axis=1)
        if self.contexts is None:
            return InstanceAnswers(alone)
        found = on_host.instance_probabilities(alone, bags.offsets, self.contexts, self.other_sets)
        return InstanceAnswers(found)


def approximating(model: _Model, approximate_above: int | None) -> _Model:
    """The model with belief propagation for the bags that have more labels than this."""
    if approximate_above is None:
        return model
    if not isinstance(model, LabelSet):
        raise ValueError("approximate_above is for the label-set bag model only. Leave it out.")
    if not isinstance(approximate_above, numbers.Integral) or approximate_above < 0:
        raise ValueError(
            f"approximate_above must be a whole number of at least 0, not {approximate_above!r}."
        )
    return dataclasses.replace(model, approximate_above=int(approximate_above))


def warn_if_unconverged(model: Likelihood, bags: Bags, logits_of: RowFunction) -> None:
    """Name the approximated bags on which belief propagation finds no fixed point."""
    is_approximated = model.limits.demand(bags).approximate
    if not is_approximated.any():
        return
    bags = bags[is_approximated]
    logits = as_rows(bags.instances).apply(logits_of)
    converged = ragged.for_each_bag(LabelSet._converged, model, logits, bags, labelled=True)
    if not converged.all():
        names = some_of(bags.ids[bag] for bag in np.flatnonzero(converged == 0).tolist())
        warnings.warn(
            f"Belief propagation did not converge on the bags {names}, so their results are "
            "rougher than usual. Raise approximate_above to make them exact.",
            BagWarning,
            stacklevel=3,
        )
