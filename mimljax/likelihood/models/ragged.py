"""A scorer's and a bag model's answers for ragged bags, on the host.

This work is done once, so it pads into a few standard shapes rather than compile new ones.
"""

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from mimljax.bags import Bags, Block
from mimljax.bags.batching import Source, pad_rows
from mimljax.bags.checks import some_of
from mimljax.bags.known import known_columns
from mimljax.bags.layout import Demand, next_power_of_two
from mimljax.bags.screening import BagWarning
from mimljax.compiling import host_jit
from mimljax.likelihood import on_host, unlabelled
from mimljax.likelihood.models import BagModel, PredictiveModel
from mimljax.likelihood.models.protocol import softmax
from mimljax.scorers import trees

_ROWS_AT_ONCE = 4096
_BAGS_AT_ONCE = 1024

_Question = Callable[[Any, Array, Block], Array]
"""Of a bag model, about a block and its padded logits."""
_Answers = Iterator[tuple[Block, np.ndarray]]


def in_chunks(function: Callable[[np.ndarray], Array], rows: np.ndarray) -> np.ndarray:
    """Apply a compiled function in one fixed shape, however many rows there are."""
    chunks = (
        rows[start : start + _ROWS_AT_ONCE] for start in range(0, max(len(rows), 1), _ROWS_AT_ONCE)
    )
    return np.concatenate(
        [np.asarray(function(pad_rows(chunk, _ROWS_AT_ONCE)))[: len(chunk)] for chunk in chunks]
    )


_apply_trees = host_jit(trees.apply)


def forest_logits(params: trees.Params, rows: np.ndarray) -> np.ndarray:
    """Padding with empty trees lets forests of any length share a compiled shape."""
    spare = next_power_of_two(len(params.trees.leaves)) - len(params.trees.leaves)
    padded = jax.tree.map(lambda part: np.pad(part, ((0, spare), (0, 0), (0, 0))), params.trees)
    return in_chunks(lambda chunk: _apply_trees(params._replace(trees=padded), chunk), rows)


@functools.partial(host_jit, static_argnums=0)
def _ask(question: _Question, model: BagModel, logits: Array, block: Block) -> Array:
    return question(model, logits, block)


def _answers(
    question: _Question, model: BagModel, logits: np.ndarray, bags: Bags, *, labelled: bool
) -> _Answers:
    labels = bags.require_labels() if labelled else np.zeros((len(bags), 0), bool)
    demand = model.limits.demand(bags) if labelled else Demand.of(bags.sizes, None, None)
    rows = logits if len(logits) else np.zeros((1, logits.shape[1]), logits.dtype)
    source = Source(bags.offsets, labels, np.ones(len(bags)))
    if labelled:
        unknown = bags.unknown if bags.unknown.any() else None
        source = source._replace(unknown=unknown, known=known_columns(bags))
    for block in source.standard_blocks(demand):
        yield block, np.asarray(_ask(question, model, rows[block.rows], block))


def _for_each_bag(answers: _Answers, shape: tuple[int, ...]) -> np.ndarray:
    result = np.zeros(shape)
    for block, values in answers:
        result[block.bags[block.bags >= 0]] = values[block.bags >= 0]
    return result


def _for_each_instance(answers: _Answers, shape: tuple[int, ...]) -> np.ndarray:
    result = np.zeros(shape)
    for block, values in answers:
        result[block.rows[block.mask]] = values[block.mask]
    return result


def _bag_shape(model: PredictiveModel, logits: np.ndarray, bags: Bags) -> tuple[int, int]:
    return len(bags), model.instance_columns(logits.shape[1]) - model.novel_columns


def _in_contexts(model: PredictiveModel, logits: Array, block: Block) -> Array:
    options: dict[str, Any] = {"novel": bool(model.novel_columns), "contexts": model.contexts}
    return unlabelled.instance_probabilities(logits, block.mask, **options)


def instance_probabilities(model: PredictiveModel, logits: np.ndarray, bags: Bags) -> np.ndarray:
    alone = model.instance_probabilities(logits.astype(float))
    if model.contexts is None:
        return alone
    if on_host.is_in_range(logits):
        return on_host.instance_probabilities(alone, bags.offsets, model.contexts)
    answers = _answers(_in_contexts, model, logits, bags, labelled=False)
    return _for_each_instance(answers, logits.shape)


def bag_probabilities(model: PredictiveModel, logits: np.ndarray, bags: Bags) -> np.ndarray:
    if model.limits.exclusive and (model.contexts is None or on_host.is_in_range(logits)):
        alone = model.instance_probabilities(logits.astype(float))
        if model.contexts is None:
            return on_host.any_instance(alone[:, model.novel_columns :], bags.offsets)
        return on_host.label_probabilities(alone, bags.offsets, model.contexts)
    answers = _answers(type(model).bag_probabilities, model, logits, bags, labelled=False)
    return _for_each_bag(answers, _bag_shape(model, logits, bags))


def sole_label_probabilities(model: PredictiveModel, logits: np.ndarray, bags: Bags) -> np.ndarray:
    """Each class's probability, given that the bag has exactly one. Equal for an empty bag."""
    answers = _answers(type(model).sole_label_scores, model, logits, bags, labelled=False)
    scores = _for_each_bag(answers, _bag_shape(model, logits, bags))
    scores[bags.sizes == 0] = 0
    return softmax(scores)


def _log_likelihood(model: BagModel, logits: Array, block: Block) -> Array:
    in_order = block._replace(rows=jax.numpy.arange(block.rows.size).reshape(block.rows.shape))
    return model.log_likelihoods(logits.reshape(block.rows.size, -1), [in_order])[0]


def log_likelihoods(model: BagModel, logits: np.ndarray, bags: Bags) -> np.ndarray:
    return _for_each_bag(_answers(_log_likelihood, model, logits, bags, labelled=True), bags.shape)


def posteriors(model: BagModel, logits: np.ndarray, bags: Bags) -> np.ndarray:
    answers = _answers(type(model).posterior, model, logits, bags, labelled=True)
    return _for_each_instance(answers, (len(logits), model.instance_columns(logits.shape[1])))


def warn_if_unconverged(
    model: BagModel, bags: Bags, logits_of: Callable[[Any], np.ndarray]
) -> None:
    """Name the approximated bags on which belief propagation finds no fixed point."""
    approximated = np.flatnonzero(model.limits.demand(bags).approximate)
    names: list[str] = []
    for start in range(0, len(approximated), _BAGS_AT_ONCE):
        some = bags[approximated[start : start + _BAGS_AT_ONCE]]
        logits = logits_of(some.instances)
        answers = _answers(type(model).converged, model, logits, some, labelled=True)
        names += some[_for_each_bag(answers, some.shape) == 0].ids
    if names:
        warnings.warn(
            f"Belief propagation did not converge on the bags {some_of(names)}, so their results "
            "are rougher than usual. Raise approximate_above to make them exact.",
            BagWarning,
            stacklevel=3,
        )
