"""Choosing settings on held-out training bags, from their labels alone."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.folds import fold_masks

MOST_ENTRIES = 2**26
"""Of the layers' inputs. With more, the settings are chosen on a sample of the bags."""
_FEWEST_SAMPLED, _SAMPLED_FOR_A_LABEL = 40, 5
_FEW_BAGS = 200
_FEWEST_BAGS = 10
_LONGEST_WALK = 4
_PENALTY_STEP = 10**0.5
_WIDTH_STEP = 2.0
_SHARPNESS_STEP = 2.0
NOVEL_WEIGHTS = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4)
_MILD_TILT, _STRONG_TILT = 1.0, 3.0
# A smaller gain in the Brier score is noise. On separable bags it would walk the penalty to zero.
_LEAST_GAIN = 1e-4
_SHARE_KEPT = 0.8
_LEARNED = 0.9
# With contexts the likelihood is sharper, and held-out bags prefer about this much more penalty.
_PENALTY_WITH_CONTEXTS = 2


class Settings(NamedTuple):
    penalty: float
    width: float
    scaling: str
    novel_weight: float
    tilt: float | None = None
    """Of the contexts; None for no contexts."""
    sharpness: float | None = None
    """Of a soft maximum; None for the other bag models."""


Errors = Callable[[Settings], np.ndarray]
"""Each bag's error when it is held out, times its weight."""


def sample(bags: Bags, weights: np.ndarray, width: int, seed: int) -> np.ndarray:
    """A mask of the bags to choose on: a few with and without each label, and then any.

    They are whole, since a part of a bag may lack what gave it its label.
    """
    if len(bags.instances) * width <= MOST_ENTRIES:
        return np.ones(len(bags), bool)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(weights))
    labels = bags.require_labels()[order]
    marks = np.hstack([labels, ~labels & ~bags.unknown[order]])
    is_needed = (marks & (marks.cumsum(0, np.int32) <= _SAMPLED_FOR_A_LABEL)).any(1)
    order = order[np.argsort(~is_needed, kind="stable")]
    fitting = np.searchsorted(bags.sizes[order].cumsum() * width, MOST_ENTRIES, "right")
    return np.isin(np.arange(len(bags)), order[: max(fitting, is_needed.sum(), _FEWEST_SAMPLED)])


def held_out_masks(
    bags: Bags, weights: np.ndarray, seed: int, groups: np.ndarray | None
) -> list[np.ndarray]:
    """Folds of the usable bags: more when bags are few, and none when they are too few."""
    if (count := np.count_nonzero(weights)) < _FEWEST_BAGS:
        return []
    return fold_masks(bags, weights > 0, 5 if count < _FEW_BAGS else 3, seed, groups)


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


def leave_plateau(errors: Errors, start: Settings, constant_error: float) -> Settings:
    """Lower the penalty until something is learned.

    In large bags a few instances hardly move the loss, so above some penalty every bag gets the
    same answer. A walk would see no slope there.
    """
    tried = [start]
    while len(tried) < _LONGEST_WALK and errors(tried[-1]).mean() > _LEARNED * constant_error:
        tried.append(start._replace(penalty=float(f"{tried[-1].penalty / 10:.6g}")))
    return min(tried, key=lambda settings: errors(settings).mean())


def _lowest_harmless_weight(errors: Errors, settings: Settings) -> Settings:
    """The lowest novel weight whose error is within a standard error of the best.

    Held-out labels show when the weight is too low, but hardly when it is too high.
    """
    chosen = best = settings._replace(novel_weight=NOVEL_WEIGHTS[0])
    for weight in NOVEL_WEIGHTS[1:]:
        candidate = settings._replace(novel_weight=weight)
        harm = errors(candidate) - errors(best)
        if harm.mean() > harm.std(ddof=1) / np.sqrt(len(harm)):
            break
        chosen = candidate
        if harm.mean() < 0:
            best = candidate
    return chosen


def _with_contexts(errors: Errors, without: Settings, penalty: float) -> Settings | None:
    """None unless a mild tilt gains. A strong one need only keep most of that gain.

    The best tilt for instances is above the best for bags, and finer steps would choose by noise.
    """
    mild = without._replace(penalty=penalty, novel_weight=1.0, tilt=_MILD_TILT)
    strong = mild._replace(tilt=_STRONG_TILT)

    def gain(settings: Settings) -> float:
        return float(errors(without).mean() - errors(settings).mean())

    if not gain(mild) > _LEAST_GAIN:
        return None
    return strong if gain(strong) >= _SHARE_KEPT * gain(mild) else mild


def choose(errors: Errors, start: Settings, free: Collection[str]) -> Settings:
    """Improve the `free` settings one at a time. `errors` should remember its results."""
    best = start
    if "scaling" in free:
        best = min(
            best, best._replace(scaling="rank"), key=lambda settings: errors(settings).mean()
        )
    if "penalty" in free:
        best = _walk(errors, best, "penalty", _PENALTY_STEP)
    if "sharpness" in free:
        best = _walk(errors, best, "sharpness", _SHARPNESS_STEP)
    if "width" in free:
        before, best = best, _walk(errors, best, "width", _WIDTH_STEP)
        if "penalty" in free and best != before:
            best = _walk(errors, best, "penalty", _PENALTY_STEP)
    if "tilt" in free:  # Late, because a run with contexts takes longer.
        penalty = best.penalty * (_PENALTY_WITH_CONTEXTS if "penalty" in free else 1)
        if (tilted := _with_contexts(errors, best, penalty)) is not None:
            return tilted
    return _lowest_harmless_weight(errors, best) if "novel_weight" in free else best
