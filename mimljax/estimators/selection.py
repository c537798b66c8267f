"""Choosing settings on held-out training bags, from their labels alone."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.folds import assign_folds

_FEW_BAGS = 200
_FEWEST_BAGS = 10
_LONGEST_WALK = 4
_PENALTY_STEP = 10**0.5
_WIDTH_STEP = 2.0
NOVEL_WEIGHTS = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4)
TILTS = (1.0, 2.0, 3.0)
# A smaller gain in the Brier score is noise. On separable bags it would walk the penalty to zero.
_LEAST_GAIN = 1e-4
# A stronger tilt may give back this share of what contexts gained on bags, to gain on instances.
_SHARE_OF_GAIN = 0.2
# With contexts the likelihood is sharper, and held-out bags prefer about this much more penalty.
_PENALTY_WITH_CONTEXTS = 2


class Settings(NamedTuple):
    penalty: float
    width: float
    scaling: str
    novel_weight: float
    tilt: float | None = None
    """Of the contexts; None for no contexts."""


Errors = Callable[[Settings], np.ndarray]
"""Each bag's error when it is held out, times its weight."""


def held_out_masks(bags: Bags, weights: np.ndarray, seed: int) -> list[np.ndarray]:
    """Folds of the usable bags: more when bags are few, and none when they are too few."""
    usable = np.flatnonzero(weights > 0)
    if len(usable) < _FEWEST_BAGS:
        return []
    n_folds = 5 if len(usable) < _FEW_BAGS else 3
    folds = np.full(len(bags), -1)
    labels, unknown = bags.require_labels()[usable], bags.unknown[usable]
    folds[usable] = assign_folds(labels, n_folds, seed=seed, unknown=unknown)
    return [folds == fold for fold in range(n_folds)]


def nearest(tried: Mapping[Settings, np.ndarray], candidate: Settings) -> Settings | None:
    """The trial to start from. A fit without contexts is a worse start for one with than none."""
    alike = [trial for trial in tried if (trial.tilt is None) == (candidate.tilt is None)]
    if alike and alike[-1].tilt != candidate.tilt:
        return alike[-1]
    return min(alike, key=lambda trial: tried[trial].mean(), default=None)


def _walk(errors: Errors, start: Settings, name: str, factor: float) -> Settings:
    """Scale one setting down, or else up, for as long as the error falls."""
    for step in (1 / factor, factor):
        best = start
        for _ in range(_LONGEST_WALK):
            value = float(f"{getattr(best, name) * step:.6g}")
            candidate = best._replace(**{name: value})  # type: ignore[arg-type]
            gain = errors(best).mean() - errors(candidate).mean()
            if not gain > max(0.005 * errors(best).mean(), _LEAST_GAIN):
                break
            best = candidate
        if best != start:
            return best
    return start


def _strongest_harmless(
    errors: Errors, start: Settings, name: str, values: Sequence[float], slack: float = 0
) -> Settings:
    """The last of `values` whose error is within a standard error, or `slack`, of the best before.

    Each keeps more instances from the novel class. Held-out labels show when that goes too far,
    but hardly when it falls short.
    """
    candidates = [start._replace(**{name: value}) for value in values]  # type: ignore[arg-type]
    chosen = best = candidates[0]
    for candidate in candidates[1:]:
        harm = errors(candidate) - errors(best)
        if harm.mean() > max(harm.std(ddof=1) / np.sqrt(len(harm)), slack):
            break
        chosen = candidate
        if harm.mean() < 0:
            best = candidate
    return chosen


def choose(errors: Errors, start: Settings, free: Collection[str]) -> Settings:
    """Improve the `free` settings one at a time. `errors` should remember its results."""
    best = start
    if "scaling" in free:
        best = min(
            best, best._replace(scaling="rank"), key=lambda settings: errors(settings).mean()
        )
    if "penalty" in free:
        best = _walk(errors, best, "penalty", _PENALTY_STEP)
    if "width" in free:
        before, best = best, _walk(errors, best, "width", _WIDTH_STEP)
        if "penalty" in free and best != before:
            best = _walk(errors, best, "penalty", _PENALTY_STEP)
    if "tilt" in free:  # Late, because a run with contexts takes longer.
        penalty = best.penalty * (_PENALTY_WITH_CONTEXTS if "penalty" in free else 1)
        tilted = best._replace(penalty=penalty, novel_weight=1.0, tilt=TILTS[0])
        if (gain := errors(best).mean() - errors(tilted).mean()) > _LEAST_GAIN:
            return _strongest_harmless(errors, tilted, "tilt", TILTS, _SHARE_OF_GAIN * gain)
    if "novel_weight" in free:
        return _strongest_harmless(errors, best, "novel_weight", NOVEL_WEIGHTS)
    return best
