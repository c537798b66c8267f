"""`unlabelled`'s answers for ragged bags in NumPy, which a prediction need not compile.

They take each instance's softmax in float64, bag after bag, and the offsets of the bags.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mimljax.bags import memory
from mimljax.likelihood.contexts import Contexts

# exp(-708) is the least normal float64.
_WIDEST_GAP = 600


def is_in_range(logits: np.ndarray) -> bool:
    """Whether no probability underflows, as the functions with contexts need."""
    return bool((np.ptp(logits, axis=1) < _WIDEST_GAP).all())


def _sums(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Over each bag's rows."""
    filled, sums = np.diff(offsets) > 0, np.zeros((len(offsets) - 1, *values.shape[1:]))
    sums[filled] = np.add.reduceat(values, offsets[:-1][filled])
    return sums


def any_instance(probabilities: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """1 - prod(1 - p) over each bag."""
    with np.errstate(divide="ignore"):
        return 0 - np.expm1(_sums(np.log1p(-np.minimum(probabilities, 1)), offsets))


class _Chunk(NamedTuple):
    """Some whole bags, in the notation of `contexts`."""

    p: np.ndarray
    offsets: np.ndarray
    inside: np.ndarray
    """`[contexts, columns]`"""
    s: np.ndarray
    """`[rows, contexts]`"""
    probabilities: np.ndarray
    """`[bags, contexts]`"""


def _chunks(p: np.ndarray, offsets: np.ndarray, contexts: Contexts) -> Iterator[_Chunk]:
    sets, log_weights = map(np.asarray, contexts)
    used = log_weights > -np.inf
    inside = np.pad(sets[used], ((0, 0), (p.shape[1] - sets.shape[1], 0)), constant_values=True)
    cuts = np.flatnonzero(np.diff(offsets[:-1] * len(inside) // memory.CACHE_ENTRIES)) + 1
    for first, last in itertools.pairwise([0, *cuts, len(offsets) - 1]):
        rows, ends = p[offsets[first] : offsets[last]], offsets[first : last + 1] - offsets[first]
        # Not `@`: BLAS's threads would go on spinning on the cores that training needs.
        s = np.einsum("rc,cm->rm", rows, np.ascontiguousarray(inside.T, float))
        with np.errstate(divide="ignore"):
            terms = _sums(np.log(s), ends) + log_weights[used]
        probabilities = np.exp(terms - terms.max(1, keepdims=True))
        s[s == 0] = 1  # Safe to divide by. Such a context already has the probability 0.
        yield _Chunk(rows, ends, inside, s, probabilities / probabilities.sum(1, keepdims=True))


def instance_probabilities(p: np.ndarray, offsets: np.ndarray, contexts: Contexts) -> np.ndarray:
    def of(part: _Chunk) -> np.ndarray:
        ratios = np.repeat(part.probabilities, np.diff(part.offsets), 0) / part.s
        return np.minimum(part.p * np.einsum("rm,mc->rc", ratios, part.inside.astype(float)), 1)

    return np.concatenate(list(map(of, _chunks(p, offsets, contexts))))


def label_probabilities(p: np.ndarray, offsets: np.ndarray, contexts: Contexts) -> np.ndarray:
    def of_class(part: _Chunk, column: int) -> np.ndarray:
        holds = part.inside[:, column]
        within = any_instance(part.p[:, column, None] / part.s[:, holds], part.offsets)
        return np.minimum((part.probabilities[:, holds] * within).sum(1), 1)

    columns = range(p.shape[1] - contexts.sets.shape[1], p.shape[1])
    parts = _chunks(p, offsets, contexts)
    return np.concatenate([np.transpose([of_class(part, c) for c in columns]) for part in parts])
