"""The search for settings, one at a time. It knows each by its `Setting`, and none by name."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mimljax.tuning import Choice, Ladder, Setting, Values, Walk

_LONGEST_WALK = 4
# As a fraction of a constant answer's error. Separable bags show next to no noise, and would
# otherwise walk the penalty to zero.
_LEAST_GAIN = 0.002
# In standard errors.
_CLEAR_LOSS = 3
# Among many bags, a small mean error may still be many mistakes, which a rival could mend.
_FEW_BAGS = 3

Errors = Callable[[Values], np.ndarray]
"""Each bag's error when it is held out, times its weight. It should remember its results."""


def starting_point(
    space: Sequence[Setting], given: Mapping[str, Any]
) -> tuple[Values, list[Setting]]:
    """Every setting's first value, and the settings that are free to change, in their turns."""
    values = {setting.name: given.get(setting.name, setting.start) for setting in space}
    fixed = set(given)
    for setting in space:
        ladder = setting.neighbours
        if not isinstance(ladder, Ladder):
            continue
        if values[setting.name] is not False:
            values |= {name: value for name, value in ladder.replaces.items() if name not in given}
            fixed |= ladder.replaces.keys()
        elif ladder.replaces.keys() & given.keys():
            fixed.add(setting.name)
    free = [one for one in space if one.neighbours is not None and one.name not in fixed]
    return values, sorted(free, key=lambda setting: setting.turn)


def expected_trials(free: Sequence[Setting]) -> int:
    """Roughly, for a progress bar."""
    return 1 + 2 * len(free)


def _scaled(values: Values, name: str, factor: float) -> Values:
    """Rounded, so that a walk that turns back meets its earlier trial."""
    return values | {name: float(f"{values[name] * factor:.3g}")}


@dataclasses.dataclass
class _Search:
    errors: Errors
    free: Mapping[str, Setting]
    flat: np.ndarray

    def _gains(self, errors: np.ndarray, others: np.ndarray, margin: float = 1) -> bool:
        """The one rule: the gain must be above `margin` standard errors over the bags."""
        gains = others - errors
        standard_error = gains.std(ddof=1) / np.sqrt(len(gains))
        return bool(gains.mean() > max(margin * standard_error, _LEAST_GAIN * self.flat.mean()))

    def _beats(self, values: Values, others: Values, margin: float = 1) -> bool:
        return self._gains(self.errors(values), self.errors(others), margin)

    def _off_the_plateau(self, start: Values, name: str, factor: float) -> Values:
        candidate = start
        for _ in range(_LONGEST_WALK):
            if self._gains(self.errors(candidate), self.flat):
                return candidate
            candidate = _scaled(candidate, name, 1 / factor)
        return start

    def _walk(self, start: Values, name: str, walk: Walk) -> Values:
        if walk.plateau_factor is not None:
            start = self._off_the_plateau(start, name, walk.plateau_factor)
        step = 1 / walk.factor
        # If a step down is level, the best value lies within it, and a step up need not be tried.
        if self._beats(start, _scaled(start, name, step)):
            step = walk.factor
        best = start
        for _ in range(_LONGEST_WALK):
            candidate = _scaled(best, name, step)
            if not self._beats(candidate, best):
                break
            best = candidate
        return best

    def _is_hopeless(self, candidate: Values, start: Values) -> bool:
        """One that is merely level with a constant answer may be on the plateau, and is kept."""
        return (
            self._gains(self.errors(start), self.flat)
            and self._gains(self.flat, self.errors(candidate))
            and self._beats(start, candidate, _CLEAR_LOSS)
        )

    def _choose(self, start: Values, name: str, choice: Choice) -> Values:
        fraction = min(choice.good_enough, _FEW_BAGS / len(self.flat))
        if self.errors(start).mean() < fraction * self.flat.mean():
            return start
        restarts = {other: value for other, value in choice.restarts.items() if other in self.free}
        candidate = start | restarts | {name: choice.other}
        if self._is_hopeless(candidate, start):
            return start
        candidate = self.improve(candidate, restarts)
        return candidate if self._beats(candidate, start, choice.margin) else start

    def _climb(self, start: Values, name: str, ladder: Ladder) -> Values:
        first, *higher = ladder.values
        chosen = best = start | {name: first}
        above = start | dict(ladder.replaces)
        for other in ladder.scales.keys() & self.free.keys():
            above = _scaled(above, other, ladder.scales[other])
        for value in higher:
            candidate = above | {name: value}
            if self._beats(best, candidate):
                break
            chosen = candidate
            best = min(best, candidate, key=lambda values: self.errors(values).mean())
        return chosen

    def _improve_one(self, start: Values, setting: Setting) -> Values:
        match setting.neighbours:
            case Choice() as choice:
                return self._choose(start, setting.name, choice)
            case Walk() as walk:
                return self._walk(start, setting.name, walk)
            case Ladder() as ladder:
                return self._climb(start, setting.name, ladder)
        return start

    def improve(self, values: Values, names: Iterable[str]) -> Values:
        for setting in (self.free[name] for name in names if name in self.free):
            if any(values[other] != needed for other, needed in setting.needs.items()):
                continue
            before, values = values, self._improve_one(values, setting)
            if values != before:
                values = self.improve(values, setting.unsettles)
        return values


def choose(errors: Errors, start: Values, free: Sequence[Setting], flat: np.ndarray) -> Values:
    """The best values of the `free` settings. `flat` holds the errors of a constant answer."""
    by_name = {setting.name: setting for setting in free}
    return _Search(errors, by_name, flat).improve(start, by_name)
