"""The contexts that follow from the training bags' label sets, and the setting that tilts them."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple, Self

import numpy as np

from mimljax.bags import Bags, memory
from mimljax.bags.layout import next_power_of_two, round_up
from mimljax.bags.screening import MAX_EXACT_LABELS, seldom_checked
from mimljax.likelihood.contexts import Contexts
from mimljax.tuning import Ladder, Setting

MOST_CONTEXTS = 512
_FEWEST_AFFORDED = 32
_SETS_WITH_NEIGHBOURS = 128
# Weights, in bags.
_EVERY_CLASS = 3.0
_ONE_CLASS_OR_NONE = 0.3
_NEIGHBOUR = 0.03
_ANY_OTHER = 0.1

_TILTS = 3.0, 5.0

_Weights = defaultdict[frozenset[int], float]


def capacity_for(labels: np.ndarray, instances: int) -> int:
    """How many contexts these label sets get. It is rounded, so that folds share one program."""
    distinct, classes = len(np.unique(labels, axis=0)), labels.shape[1]
    fitting = memory.floats_for(memory.CONTEXTS) // next_power_of_two(instances)
    affordable = max(fitting, _FEWEST_AFFORDED)
    return min(round_up(distinct + classes + 2, 16, 4), affordable, MOST_CONTEXTS, 2**classes)


def _heaviest_first(weights: _Weights) -> list[frozenset[int]]:
    return sorted(weights, key=lambda members: (-weights[members], len(members), sorted(members)))


def _merge_the_rarest(counts: _Weights, capacity: int) -> _Weights:
    """Half the capacity keeps the commonest sets. Of the rest, sorted, neighbours are united."""
    ranked = _heaviest_first(counts)
    merged = defaultdict(float, {members: counts[members] for members in ranked[: capacity // 2]})
    use = Counter(name for members in ranked for name in members)
    rare = sorted(
        ranked[capacity // 2 :], key=lambda members: sorted((-use[name], name) for name in members)
    )
    for group in np.array_split(np.array(rare, object), capacity - capacity // 2):
        merged[frozenset().union(*group)] += sum(counts[members] for members in group)
    return merged


class ContextSets(NamedTuple):
    """Sets of classes and their weights, before the tilt. The first set holds every class."""

    sets: np.ndarray
    weights: np.ndarray

    @classmethod
    def learn(cls, labels: np.ndarray, weights: np.ndarray, capacity: int) -> Self:
        """Each label set by its count; then, while capacity is left, the sets near them."""
        classes, used = labels.shape[1], weights > 0
        counts: _Weights = defaultdict(float)
        for row, weight in zip(labels[used], weights[used] / weights[used].mean(), strict=True):
            counts[frozenset(np.flatnonzero(row).tolist())] += weight
        common = {
            members: counts[members] for members in _heaviest_first(counts)[:_SETS_WITH_NEIGHBOURS]
        }
        if len(counts) >= capacity and capacity < 2**classes:
            counts = _merge_the_rarest(counts, capacity - 1)
        total = counts.copy()
        for members in [frozenset(), *(frozenset([name]) for name in range(classes))]:
            total[members] += _ONE_CLASS_OR_NONE
        for members, count in common.items():
            for name in range(classes):
                total[members ^ {name}] += _NEIGHBOUR * count
        everything = frozenset(range(classes))
        total[everything] += _EVERY_CLASS
        kept = list(dict.fromkeys([everything, *counts, *_heaviest_first(total)]))[:capacity]
        sets = np.ones((capacity, classes), bool)
        sets[: len(kept)] = [[name in members for name in range(classes)] for members in kept]
        return cls(sets, np.pad([total[members] for members in kept], (0, capacity - len(kept))))

    def allowing(self, is_seldom_checked: np.ndarray) -> Self:
        """Each set again with each of these classes, which the label sets could seldom list.

        In training such a class is unknown, and so is in every context at no cost. Without these
        sets, a prediction would all but forbid it.
        """
        sets, weights = [self.sets], [self.weights]
        for added in np.eye(len(is_seldom_checked), dtype=bool)[is_seldom_checked]:
            lacks = (self.weights > 0) & ~self.sets[:, added][:, 0]
            sets.append(self.sets[lacks] | added)
            weights.append(self.weights[lacks])
        joined, count = np.concatenate(weights), len(self.sets)
        heaviest = count + np.argsort(-joined[count:], kind="stable")[:MOST_CONTEXTS]
        kept = np.append(np.arange(count), heaviest)
        return type(self)(np.concatenate(sets)[kept], joined[kept])

    def tilted(self, tilt: float | None) -> Contexts:
        """Each class costs a context `tilt`. None leaves only the full set: the paper's model."""
        is_used = self.weights > 0 if tilt is not None else np.arange(len(self.sets)) == 0
        log_weights = np.log(np.where(is_used, self.weights, 1)) - (tilt or 0) * self.sets.sum(1)
        return Contexts(self.sets, np.where(is_used, log_weights, -np.inf).astype(np.float32))


def contexts_setting(bags: Bags, weights: np.ndarray) -> Setting:
    """Its value is the tilt, or False for no contexts."""
    labels, is_used = bags.require_labels(), weights > 0
    learned: dict[bytes, ContextSets] = {}

    def sets_of(weights: np.ndarray) -> ContextSets:
        key = weights.tobytes()
        if key not in learned:
            capacity = capacity_for(labels[is_used], int(bags.sizes[is_used].sum()))
            learned[key] = ContextSets.learn(labels, weights, capacity)
        return learned[key]

    def build(tilt: Any, learned_from: np.ndarray | None) -> dict[str, Any]:
        if learned_from is None:
            # Every trial has contexts of one shape, so that all share a compiled program.
            return {"contexts": sets_of(weights).tilted(None if tilt is False else tilt)}
        if tilt is False:
            return {}
        # A fold is predicted with the label sets of the other folds alone.
        sets = sets_of(learned_from).allowing(seldom_checked(bags, is_used))
        other_sets = np.log(_ANY_OTHER) - tilt * np.arange(MAX_EXACT_LABELS + 1)
        return {"contexts": sets.tilted(tilt), "other_sets": other_sets}

    # Contexts sharpen the likelihood, so held-out bags prefer more penalty with them.
    ladder = Ladder((False, *_TILTS), scales={"penalty": 2}, replaces={"novel_weight": 1.0})
    # Its turn is late, because a run with contexts takes longer.
    return Setting("contexts", False, ladder, turn=6, unsettles=("penalty",), build=build)
