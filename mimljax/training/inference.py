"""A bag model's answers for ragged bags on the host, from one row of logits for each instance."""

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
from mimljax.bags.layout import Demand, round_up
from mimljax.likelihood.bag_models import BagModel, BuiltIn, LabelSet, with_safety_net
from mimljax.scorers import trees
from mimljax.training.screening import BagWarning, demand_of

_ROWS_AT_ONCE = 4096
_BAGS_AT_ONCE = 1024


def in_chunks(function: Callable[[np.ndarray], Array], rows: np.ndarray) -> np.ndarray:
    """Apply a compiled function in one fixed shape, however many rows there are."""
    chunks = (
        rows[start : start + _ROWS_AT_ONCE] for start in range(0, max(len(rows), 1), _ROWS_AT_ONCE)
    )
    return np.concatenate(
        [np.asarray(function(pad_rows(chunk, _ROWS_AT_ONCE)))[: len(chunk)] for chunk in chunks]
    )


_apply_trees = jax.jit(trees.apply)


def forest_logits(params: trees.Params, rows: np.ndarray) -> np.ndarray:
    """Padding with empty trees lets forests of any length share a compiled shape."""
    spare = round_up(len(params.trees.leaves), 2**30) - len(params.trees.leaves)
    padded = jax.tree.map(lambda part: np.pad(part, ((0, spare), (0, 0), (0, 0))), params.trees)
    return in_chunks(lambda chunk: _apply_trees(params._replace(trees=padded), chunk), rows)


@functools.partial(jax.jit, static_argnums=0)
def _answer(question: str, model: BagModel, logits: Array, block: Block) -> Array:
    method: Callable[..., Array] = getattr(model, question)
    if question in ("log_likelihood", "posterior", "converged"):
        return method(logits, block.labels, block.mask, block.max_labels)
    return method(logits, block.mask)


def _answers(
    question: str, model: BagModel, logits: np.ndarray, bags: Bags, labels: np.ndarray | None
) -> Iterator[tuple[Block, np.ndarray]]:
    matrix = np.zeros((len(bags), 0), bool) if labels is None else labels
    demand = Demand.of(bags.sizes, None, None) if labels is None else demand_of(bags, model)
    padded = logits if len(logits) else np.zeros((1, logits.shape[1]), logits.dtype)
    source = Source(bags.offsets, matrix, np.ones(len(bags)))
    for block in source.standard_blocks(demand):
        for safety_net in (False, True):
            inputs = with_safety_net(model, safety_net), padded[block.rows], block
            if not np.isnan(values := np.asarray(_answer(question, *inputs))).any():
                break
        yield block, values


def _for_each_bag(
    answers: Iterator[tuple[Block, np.ndarray]], shape: tuple[int, ...]
) -> np.ndarray:
    result = np.zeros(shape)
    for block, values in answers:
        result[block.bags[block.bags >= 0]] = values[block.bags >= 0]
    return result


def bag_probabilities(model: BuiltIn, logits: np.ndarray, bags: Bags) -> np.ndarray:
    shape = len(bags), logits.shape[1] - model.novel
    return _for_each_bag(_answers("bag_probabilities", model, logits, bags, None), shape)


def sole_label_probabilities(model: BuiltIn, logits: np.ndarray, bags: Bags) -> np.ndarray:
    """Each class's probability, given that the bag has exactly one. Equal for an empty bag."""
    shape = len(bags), logits.shape[1] - model.novel
    scores = _for_each_bag(_answers("sole_label_scores", model, logits, bags, None), shape)
    scores[bags.sizes == 0] = 0
    weights: np.ndarray = np.exp(scores - scores.max(1, keepdims=True))
    weights /= weights.sum(1, keepdims=True)
    return weights


def log_likelihoods(model: BagModel, logits: np.ndarray, bags: Bags) -> np.ndarray:
    answers = _answers("log_likelihood", model, logits, bags, bags.require_labels())
    return _for_each_bag(answers, (len(bags),))


def posteriors(model: BuiltIn, logits: np.ndarray, bags: Bags) -> np.ndarray:
    result = np.zeros(logits.shape)
    for block, values in _answers("posterior", model, logits, bags, bags.require_labels()):
        result[block.rows[block.mask]] = values[block.mask]
    return result


def warn_if_unconverged(
    model: BagModel, bags: Bags, logits_of: Callable[[Any], np.ndarray]
) -> None:
    """Name the approximated bags on which belief propagation finds no fixed point."""
    if not isinstance(model, LabelSet):
        return
    approximated = np.flatnonzero(demand_of(bags, model).approximate)
    names: list[str] = []
    for start in range(0, len(approximated), _BAGS_AT_ONCE):
        some = bags[approximated[start : start + _BAGS_AT_ONCE]]
        answers = _answers("converged", model, logits_of(some.instances), some, some.labels)
        names += some[_for_each_bag(answers, some.shape) == 0].ids
    if names:
        warnings.warn(
            f"Belief propagation did not converge on the bags {some_of(names)}, so their results "
            "are rougher than usual. Raise approximate_above to make them exact.",
            BagWarning,
            stacklevel=3,
        )
