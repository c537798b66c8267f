"""`unlabelled`'s answers for ragged bags in NumPy, which a prediction need not compile.

They take each instance's softmax in float64, bag after bag, and the offsets of the bags.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from mimljax.bags import memory
from mimljax.likelihood.contexts import Contexts

COMBINED_CLASSES = 6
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


class _Family(NamedTuple):
    """Contexts that a chunk of whole bags share, if each bag puts its columns in its own order."""

    order: np.ndarray
    """`[bags, columns]`. It may leave out columns that none of these contexts holds."""
    inside: np.ndarray
    """`[contexts, columns]`, in that order."""
    log_weights: np.ndarray


class _Weighed(NamedTuple):
    """A family on its bags, in the notation of `contexts`."""

    family: _Family
    p: np.ndarray
    """`[rows, columns]`, in the family's order."""
    s: np.ndarray
    """`[rows, contexts]`"""
    probabilities: np.ndarray
    """`[bags, contexts]`"""


def _stored(contexts: Contexts, bags: int, columns: int) -> _Family:
    sets, log_weights = map(np.asarray, contexts)
    used = log_weights > -np.inf
    inside = np.pad(sets[used], ((0, 0), (columns - sets.shape[1], 0)), constant_values=True)
    return _Family(np.broadcast_to(np.arange(columns), (bags, columns)), inside, log_weights[used])


def ranking(p: np.ndarray, offsets: np.ndarray, classes: int) -> np.ndarray:
    """Each bag's classes from the likeliest down, `[bags, classes]`."""
    with np.errstate(divide="ignore"):
        log_absent = _sums(np.log1p(-np.minimum(p[:, -classes:], 1)), offsets)
    return np.argsort(log_absent, axis=1, kind="stable")


def by_rank(classes: int, by_size: np.ndarray) -> Contexts:
    """Each subset of the first few classes of a ranking, and each longer start of it.

    There is a column for each rank that some set holds.
    """
    ranked = min(classes, len(by_size) - 1)
    combined = min(ranked, COMBINED_CLASSES)
    subsets = np.arange(2**combined)[:, None] >> np.arange(ranked) & 1
    sets = np.vstack([subsets > 0, np.tri(ranked, dtype=bool)[combined:]])
    return Contexts(sets, by_size[sets.sum(1)])


def _of_likeliest(p: np.ndarray, offsets: np.ndarray, classes: int, by_size: np.ndarray) -> _Family:
    novel, (sets, log_weights) = p.shape[1] - classes, by_rank(classes, by_size)
    likeliest = novel + ranking(p, offsets, classes)[:, : sets.shape[1]]
    first = ((0, 0), (novel, 0))
    inside = np.pad(sets, first, constant_values=True)
    return _Family(np.pad(likeliest, first), inside, np.asarray(log_weights))


def _weighed(p: np.ndarray, offsets: np.ndarray, families: list[_Family]) -> list[_Weighed]:
    parts, terms = [], []
    for family in families:
        ordered = np.take_along_axis(p, np.repeat(family.order, np.diff(offsets), 0), 1)
        # Not `@`: BLAS's threads would go on spinning on the cores that training needs.
        s = np.einsum("rc,cm->rm", ordered, np.ascontiguousarray(family.inside.T, float))
        with np.errstate(divide="ignore"):
            terms.append(_sums(np.log(s), offsets) + family.log_weights)
        s[s == 0] = 1  # Safe to divide by. Such a context already has the probability 0.
        parts.append((family, ordered, s))
    log_z = logsumexp(np.hstack(terms), axis=1, keepdims=True)
    return [_Weighed(*part, np.exp(term - log_z)) for part, term in zip(parts, terms, strict=True)]


def _chunks(
    p: np.ndarray, offsets: np.ndarray, contexts: Contexts, other_sets: np.ndarray | None
) -> Iterator[tuple[np.ndarray, list[_Weighed]]]:
    """The offsets of some whole bags, and their contexts."""
    count, classes = contexts.sets.shape
    width = max(count, 2**COMBINED_CLASSES)
    cuts = np.flatnonzero(np.diff(offsets[:-1] * width // memory.CACHE_ENTRIES)) + 1
    for first, last in itertools.pairwise([0, *cuts, len(offsets) - 1]):
        rows, ends = p[offsets[first] : offsets[last]], offsets[first : last + 1] - offsets[first]
        families = [_stored(contexts, last - first, p.shape[1])]
        if other_sets is not None:
            families.append(_of_likeliest(rows, ends, classes, np.asarray(other_sets)))
        yield ends, _weighed(rows, ends, families)


def family_probabilities(
    p: np.ndarray, offsets: np.ndarray, contexts: Contexts, other_sets: np.ndarray
) -> np.ndarray:
    """That a bag's context is a stored one, and that it is one by rank, `[bags, 2]`."""
    chunks = _chunks(p, offsets, contexts, other_sets)
    by_chunk = [[part.probabilities.sum(1) for part in parts] for _, parts in chunks]
    return np.hstack(by_chunk).T


def _in_columns(values: np.ndarray, order: np.ndarray, columns: int) -> np.ndarray:
    placed = np.zeros((len(values), columns))
    np.put_along_axis(placed, order, values, 1)
    return placed


def instance_probabilities(
    p: np.ndarray, offsets: np.ndarray, contexts: Contexts, other_sets: np.ndarray | None = None
) -> np.ndarray:
    """`other_sets` is as `LabelSet` describes it."""

    def of(part: _Weighed, sizes: np.ndarray) -> np.ndarray:
        ratios = np.repeat(part.probabilities, sizes, 0) / part.s
        values = part.p * np.einsum("rm,mc->rc", ratios, part.family.inside.astype(float))
        return _in_columns(values, np.repeat(part.family.order, sizes, 0), p.shape[1])

    chunks = _chunks(p, offsets, contexts, other_sets)
    totals = [sum(of(part, np.diff(ends)) for part in parts) for ends, parts in chunks]
    return np.minimum(np.concatenate(totals), 1)


def label_probabilities(
    p: np.ndarray, offsets: np.ndarray, contexts: Contexts, other_sets: np.ndarray | None = None
) -> np.ndarray:
    novel = p.shape[1] - contexts.sets.shape[1]

    def of(part: _Weighed, ends: np.ndarray) -> np.ndarray:
        values = np.zeros(part.family.order.shape)
        for column in range(novel, part.p.shape[1]):
            holds = part.family.inside[:, column]
            within = any_instance(part.p[:, column, None] / part.s[:, holds], ends)
            values[:, column] = (part.probabilities[:, holds] * within).sum(1)
        return _in_columns(values, part.family.order, p.shape[1])

    chunks = _chunks(p, offsets, contexts, other_sets)
    totals = [sum(of(part, ends) for part in parts) for ends, parts in chunks]
    return np.minimum(np.concatenate(totals), 1)[:, novel:]
