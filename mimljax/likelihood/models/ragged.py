"""Asking a function of padded blocks about ragged bags, from the host.

This work is done once, so it pads into a few standard shapes rather than compile new ones.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import softmax

from mimljax.bags import Bags, Block
from mimljax.bags.batching import Source
from mimljax.bags.known import known_columns
from mimljax.bags.layout import Demand
from mimljax.compiling import host_jit
from mimljax.likelihood.models.protocol import BagModel, Likelihood

Question = Callable[[Any, Array, Block], Array]
"""Of a bag model, a block's padded logits, and the block. An unbound method is one."""


@functools.partial(host_jit, static_argnums=0)
def _ask(question: Question, model: Likelihood, logits: Array, block: Block) -> Array:
    return question(model, logits, block)


def _answers(
    question: Question, model: Likelihood, logits: np.ndarray, bags: Bags, labelled: bool
) -> Iterator[tuple[Block, np.ndarray]]:
    if labelled:
        unknown = bags.unknown if bags.unknown.any() else None
        labels, demand = bags.require_labels(), model.limits.demand(bags)
        source = Source(bags.offsets, labels, np.ones(len(bags)), unknown, known_columns(bags))
    else:
        source = Source(bags.offsets, np.zeros((len(bags), 0), bool), np.ones(len(bags)))
        demand = Demand.of(bags.sizes, None, None)
    if not len(logits):  # Padding points at row 0.
        logits = np.zeros((1, logits.shape[1]), logits.dtype)
    for block in source.standard_blocks(demand):
        yield block, np.asarray(_ask(question, model, logits[block.rows], block))


def for_each_bag(
    question: Question,
    model: Likelihood,
    logits: np.ndarray,
    bags: Bags,
    columns: int | None = None,
    *,
    labelled: bool = False,
) -> np.ndarray:
    """`[bags, columns]` answers, or `[bags]`. The blocks hold labels only if `labelled`."""
    result = np.zeros(len(bags) if columns is None else (len(bags), columns))
    for block, values in _answers(question, model, logits, bags, labelled):
        is_real = block.bags >= 0
        result[block.bags[is_real]] = values[is_real]
    return result


def for_each_instance(
    question: Question,
    model: Likelihood,
    logits: np.ndarray,
    bags: Bags,
    columns: int,
    *,
    labelled: bool = False,
) -> np.ndarray:
    """`[instances, columns]` answers."""
    result = np.zeros((len(logits), columns))
    for block, values in _answers(question, model, logits, bags, labelled):
        result[block.rows[block.mask]] = values[block.mask]
    return result


def given_one_label(
    scores: Question, model: Likelihood, logits: np.ndarray, bags: Bags, classes: int
) -> np.ndarray:
    """Each class's probability, given that the bag has exactly one. They are equal if it is empty.

    `scores` gives log p(the label set is just this class), up to a constant for each bag.
    """
    values = for_each_bag(scores, model, logits, bags, classes)
    values[bags.sizes == 0] = 0
    return np.asarray(softmax(values, axis=1))


def _log_likelihood(model: Likelihood, logits: Array, block: Block) -> Array:
    in_order = block._replace(rows=jnp.arange(block.rows.size).reshape(block.rows.shape))
    return model.log_likelihoods(logits.reshape(block.rows.size, -1), [in_order])[0]


def log_likelihoods(model: Likelihood, logits: np.ndarray, bags: Bags) -> np.ndarray:
    return for_each_bag(_log_likelihood, model, logits, bags, labelled=True)


def posteriors(model: BagModel, logits: np.ndarray, bags: Bags) -> np.ndarray:
    columns = model.limits.has_novel_class + len(bags.class_names)
    return for_each_instance(type(model).posterior, model, logits, bags, columns, labelled=True)
