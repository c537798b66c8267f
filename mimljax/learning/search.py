"""The search for settings, one at a time. It knows each by its `Setting`, and none by name."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mimljax.tuning import Choice, Descent, Setting, Switch, Values, Walk

_LONGEST_WALK = 4
# A smaller gain in the Brier score is noise. On separable bags it would walk the penalty to zero.
_LEAST_GAIN, _LEAST_RELATIVE_GAIN = 1e-4, 0.005
# Of a switch's gain at its mild value, the fraction that its strong value must keep.
_GAIN_KEPT = 0.8
# A model has learned something once its error is below this fraction of a constant answer's.
_LEARNED = 0.9

Errors = Callable[[Values], np.ndarray]
"""Each bag's error when it is held out, times its weight. It should remember its results."""


def starting_point(
    space: Sequence[Setting], given: Mapping[str, Any]
) -> tuple[Values, list[Setting]]:
    """Every setting's first value, and the settings that are free to change, in their turns."""
    values = {setting.name: given.get(setting.name, setting.start) for setting in space}
    fixed = set(given)
    for setting in space:
        switch = setting.neighbours
        if not isinstance(switch, Switch):
            continue
        if values[setting.name] is not False:
            values |= {name: value for name, value in switch.replaces.items() if name not in given}
            fixed |= switch.replaces.keys()
        elif switch.replaces.keys() & given.keys():
            fixed.add(setting.name)
    free = [one for one in space if one.neighbours is not None and one.name not in fixed]
    return values, sorted(free, key=lambda setting: setting.turn)


def expected_trials(free: Sequence[Setting]) -> int:
    """Roughly, for a progress bar."""
    return 2 + sum(1 if isinstance(one.neighbours, Choice | Switch) else 3 for one in free)


def _scaled(values: Values, name: str, factor: float) -> Values:
    """Rounded, so that a walk that turns back meets its earlier trial."""
    return values | {name: float(f"{values[name] * factor:.6g}")}


@dataclasses.dataclass
class _Search:
    errors: Errors
    free: Mapping[str, Setting]

    def _error(self, values: Values) -> float:
        return float(self.errors(values).mean())

    def _gain(self, before: Values, after: Values) -> float:
        return self._error(before) - self._error(after)

    def off_the_plateau(self, start: Values, name: str, factor: float, flat_error: float) -> Values:
        tried = [start]
        while len(tried) < _LONGEST_WALK and self._error(tried[-1]) > _LEARNED * flat_error:
            tried.append(_scaled(tried[-1], name, 1 / factor))
        return min(tried, key=self._error)

    def _walk(self, start: Values, name: str, factor: float) -> Values:
        for step in (1 / factor, factor):
            best = start
            for _ in range(_LONGEST_WALK):
                candidate = _scaled(best, name, step)
                needed = max(_LEAST_RELATIVE_GAIN * self._error(best), _LEAST_GAIN)
                if not self._gain(best, candidate) > needed:
                    break
                best = candidate
            if best != start:
                return best
        return start

    def _switch(self, off: Values, name: str, switch: Switch) -> Values:
        scales = {other: factor for other, factor in switch.scales.items() if other in self.free}
        mild = off | {other: off[other] * factor for other, factor in scales.items()}
        mild |= {**switch.replaces, name: switch.mild}
        mild_gain = self._gain(off, mild)
        if not mild_gain > _LEAST_GAIN:
            return off
        strong = mild | {name: switch.strong}
        return strong if self._gain(off, strong) >= _GAIN_KEPT * mild_gain else mild

    def _descend(self, start: Values, name: str, values: Sequence[float]) -> Values:
        chosen = best = start | {name: values[0]}
        for value in values[1:]:
            candidate = start | {name: value}
            harm = self.errors(candidate) - self.errors(best)
            if harm.mean() > harm.std(ddof=1) / np.sqrt(len(harm)):
                break
            chosen = candidate
            if harm.mean() < 0:
                best = candidate
        return chosen

    def improve(self, start: Values, name: str) -> Values:
        match self.free[name].neighbours:
            case Choice(others):
                return min([start, *(start | {name: other} for other in others)], key=self._error)
            case Walk(factor, unsettles=unsettles):
                best = self._walk(start, name, factor)
                if best != start:
                    for other in filter(self.free.__contains__, unsettles):
                        best = self.improve(best, other)
                return best
            case Switch() as switch:
                return self._switch(start, name, switch)
            case Descent(values):
                return self._descend(start, name, values)
        return start


def choose(
    errors: Errors, start: Values, free: Sequence[Setting], flat_error: float | None = None
) -> Values:
    """The best values of the `free` settings.

    Give `flat_error`, that of a constant answer, where the start may be too weak to learn at all.
    """
    search, best = _Search(errors, {setting.name: setting for setting in free}), start
    for setting in free:
        walk = setting.neighbours
        if flat_error is not None and isinstance(walk, Walk) and walk.plateau_factor:
            best = search.off_the_plateau(best, setting.name, walk.plateau_factor, flat_error)
    replaced: set[str] = set()
    for setting in free:
        if setting.name in replaced:
            continue
        best = search.improve(best, setting.name)
        if isinstance(setting.neighbours, Switch) and best[setting.name] is not False:
            replaced |= setting.neighbours.replaces.keys()
    return best
