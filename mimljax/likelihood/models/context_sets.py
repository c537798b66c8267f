"""The contexts that `MIMLClassifier` builds from its training bags' label sets."""

from collections import Counter, defaultdict
from typing import NamedTuple, Self

import numpy as np

from mimljax.bags.layout import next_power_of_two, round_up
from mimljax.likelihood.contexts import Contexts

MOST_CONTEXTS = 512
# Z takes a few arrays with an entry for each instance and context.
_MOST_ENTRIES = 2**27
_FEWEST_AFFORDED = 32
_SETS_WITH_NEIGHBOURS = 128
# Weights, in bags.
_EVERY_CLASS = 3.0
_ONE_CLASS_OR_NONE = 0.3
_NEIGHBOUR = 0.03

_Weights = defaultdict[frozenset[int], float]


def room_for(labels: np.ndarray, instances: int) -> int:
    """How many contexts these label sets get. It is rounded, so that folds share one program."""
    distinct, classes = len(np.unique(labels, axis=0)), labels.shape[1]
    affordable = max(_MOST_ENTRIES // next_power_of_two(instances), _FEWEST_AFFORDED)
    return min(round_up(distinct + classes + 2, 16, 4), affordable, MOST_CONTEXTS, 2**classes)


def _heaviest_first(weights: _Weights) -> list[frozenset[int]]:
    return sorted(weights, key=lambda own: (-weights[own], len(own), sorted(own)))


def _merge_the_rarest(counts: _Weights, room: int) -> _Weights:
    """Half the room keeps the commonest sets. The rest are sorted, and neighbours are united."""
    ranked = _heaviest_first(counts)
    merged = defaultdict(float, {own: counts[own] for own in ranked[: room // 2]})
    use = Counter(name for own in ranked for name in own)
    rare = sorted(ranked[room // 2 :], key=lambda own: sorted((-use[name], name) for name in own))
    for group in np.array_split(np.array(rare, object), room - room // 2):
        merged[frozenset().union(*group)] += sum(counts[own] for own in group)
    return merged


class ContextSets(NamedTuple):
    """Sets of classes and their weights, before the tilt. The first set holds every class."""

    sets: np.ndarray
    weights: np.ndarray

    @classmethod
    def learn(cls, labels: np.ndarray, weights: np.ndarray, room: int) -> Self:
        """Each label set by its count; then, while there is room, the sets that are near them."""
        classes, used = labels.shape[1], weights > 0
        counts: _Weights = defaultdict(float)
        for row, weight in zip(labels[used], weights[used] / weights[used].mean(), strict=True):
            counts[frozenset(np.flatnonzero(row).tolist())] += weight
        common = {own: counts[own] for own in _heaviest_first(counts)[:_SETS_WITH_NEIGHBOURS]}
        if len(counts) >= room and room < 2**classes:
            counts = _merge_the_rarest(counts, room - 1)
        total = counts.copy()
        for own in [frozenset(), *(frozenset([name]) for name in range(classes))]:
            total[own] += _ONE_CLASS_OR_NONE
        for own, count in common.items():
            for name in range(classes):
                total[own ^ {name}] += _NEIGHBOUR * count
        everything = frozenset(range(classes))
        total[everything] += _EVERY_CLASS
        kept = list(dict.fromkeys([everything, *counts, *_heaviest_first(total)]))[:room]
        sets = np.ones((room, classes), bool)
        sets[: len(kept)] = [[name in own for name in range(classes)] for own in kept]
        return cls(sets, np.pad([total[own] for own in kept], (0, room - len(kept))))

    def allowing(self, seldom_checked: np.ndarray) -> Self:
        """Each set again with each of these classes, which the label sets could seldom list.

        In training such a class is unknown, and so is in every context at no cost. Without these
        sets, a prediction would all but forbid it.
        """
        sets, weights = [self.sets], [self.weights]
        for added in np.eye(len(seldom_checked), dtype=bool)[seldom_checked]:
            lacks = (self.weights > 0) & ~self.sets[:, added][:, 0]
            sets.append(self.sets[lacks] | added)
            weights.append(self.weights[lacks])
        joined, own = np.concatenate(weights), len(self.sets)
        heaviest = own + np.argsort(-joined[own:], kind="stable")[:MOST_CONTEXTS]
        kept = np.append(np.arange(own), heaviest)
        return type(self)(np.concatenate(sets)[kept], joined[kept])

    def tilted(self, tilt: float | None) -> Contexts:
        """Each class costs a context `tilt`. None leaves only the full set: the paper's model."""
        is_used = self.weights > 0 if tilt is not None else np.arange(len(self.sets)) == 0
        log_weights = np.log(np.where(is_used, self.weights, 1)) - (tilt or 0) * self.sets.sum(1)
        return Contexts(self.sets, np.where(is_used, log_weights, -np.inf).astype(np.float32))
