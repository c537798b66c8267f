"""Thresholds on the bags' probabilities that hold a false-alarm rate."""

import numbers
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.screening import BagWarning
from mimljax.likelihood.models import PredictiveModel
from mimljax.likelihood.models.protocol import Terms
from mimljax.model.sizes import Negatives, Sizes, bag_means
from mimljax.model.task import LabelCoding, positive_class

# For other sizes, negatives are sampled down to as many as raise this many alarms.
_ALARMS_IN_A_FOLD = 20


def check_rate(rate: Any, coding: LabelCoding) -> None:
    if not (isinstance(rate, numbers.Real) and 0 < float(rate) < 1):
        raise ValueError(
            "false_alarm_rate (--false-alarm-rate) must be above 0 and below 1, such as 0.01 for "
            f"one bag in a hundred, not {rate!r}."
        )
    if coding.form == "single" and not coding.is_binary:
        raise ValueError(
            f"Each bag has exactly one of {len(coding.classes)} classes and gets the likeliest, so "
            "no class has a threshold for false_alarm_rate (--false-alarm-rate) to set. Leave it "
            "out; or, to detect each class on its own, give y as a set for each bag."
        )


def _alarms_allowed(rate: float, negatives: int) -> int:
    """A new negative is as likely to take any of the `negatives + 1` places in their order."""
    return min(int(rate * (negatives + 1) * (1 + 1e-12)), negatives)


def _threshold(negatives: np.ndarray, rate: float) -> float:
    if allowed := _alarms_allowed(rate, len(negatives)):
        return float(np.sort(negatives)[-allowed])
    return float(negatives.max(initial=0.5))


def _at_each_rung(
    folds: Sequence[Negatives],
    rungs: np.ndarray,
    sizes: Sizes,
    rate: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """A large real bag is more alike inside than a union of bags, and less than one bag repeated.

    Either may raise more alarms, so the threshold is the higher of theirs.
    """

    def highest_allowed(means: list[np.ndarray]) -> np.ndarray:
        ranked = np.sort(np.concatenate(means), 0)
        return np.asarray(ranked[-max(_alarms_allowed(rate, len(ranked)), 1)])

    if not folds:
        return np.full(len(rungs), np.nan)
    resized = highest_allowed([fold.resized() for fold in folds])
    joined = highest_allowed([fold.joined(rungs, rng) for fold in folds])
    return np.where(rungs >= sizes.largest, np.maximum(resized, joined), resized)


class HeldOut(NamedTuple):
    """The bags of one fold, as a model that did not see them scores them."""

    logits: np.ndarray
    offsets: np.ndarray
    chances: np.ndarray
    lacks: np.ndarray
    """Which classes each is known to lack. It and `chances` are `[bags, C]`."""


class Decisions(NamedTuple):
    flagged: np.ndarray
    thresholds: np.ndarray | None
    """Both are `[bags, C]`."""


class Thresholds(NamedTuple):
    values: np.ndarray
    """A bag has a class whose probability is above its value."""
    positive: int | None
    """With two single labels, the one that raises an alarm. Every other bag gets the other."""
    rungs: np.ndarray | None = None
    """Bag sizes outside those of training. Files before format version 4 have none."""
    means: np.ndarray | None = None
    """`[rungs, C]`: the threshold on the mean of a bag's terms, at each of those sizes."""

    @classmethod
    def learn(
        cls, chances: np.ndarray, lacks: np.ndarray, rate: float, coding: LabelCoding, positive: Any
    ) -> Self:
        """From held-out probabilities, and the bags known to lack each class. Both `[bags, C]`."""
        values = np.array(
            [_threshold(p[own], rate) for p, own in zip(chances.T, lacks.T, strict=True)]
        )
        columns, alarm = list(range(len(values))), coding.positive
        if coding.form == "single":
            alarm = positive_class(coding.classes, positive) if alarm is None else alarm
            columns, values[1 - alarm] = [alarm], 1 - values[alarm]
        counts = lacks.sum(0)
        if few := [c for c in columns if not _alarms_allowed(rate, counts[c])]:
            warnings.warn(
                f"Too few negatives for a false-alarm rate of {rate:g}, which needs "
                f"{np.ceil(1 / rate - 1 - 1e-9):.0f} held-out bags without the class: "
                f"{some_of(coding.classes[c] for c in few)} (with {some_of(counts[few])}). "
                "Their thresholds are above all of those and at least "
                "0.5, but the rate may not hold. Add bags without them, or raise the rate.",
                BagWarning,
                stacklevel=4,
            )
        if saturated := [coding.classes[c] for c in columns if values[c] >= 1]:
            warnings.warn(
                f"Too many held-out bags without the classes {some_of(saturated)} get a "
                f"probability of 1, so at a false-alarm rate of {rate:g} no bag is flagged for "
                "them. Check those bags' labels, and that each class is in several groups; or "
                "raise the rate or the penalty.",
                BagWarning,
                stacklevel=4,
            )
        return cls(values, alarm)

    def _terms(self, model: PredictiveModel, logits: np.ndarray) -> Terms:
        """With a column for each of `values`."""
        terms = model.terms(logits.astype(float))
        if self.positive is None:
            return terms
        if terms.values.shape[1] == 1:
            return Terms(*(part.repeat(2, 1) for part in terms))
        return terms._replace(values=terms.values - terms.values[:, ::-1])  # The two compete.

    def following_size(
        self, model: PredictiveModel, folds: Sequence[HeldOut], sizes: Sizes, rate: float, seed: int
    ) -> Self:
        rungs, rng = sizes.rungs(), np.random.default_rng(seed)
        negatives: list[list[Negatives]] = [[] for _ in self.values]
        for fold in folds:
            terms = self._terms(model, fold.logits)
            for column in np.flatnonzero(fold.lacks.any(0)):
                lacking = np.flatnonzero(fold.lacks[:, column])
                if len(lacking) > (most := int(_ALARMS_IN_A_FOLD / rate)):
                    lacking = rng.permutation(lacking)[:most]
                rows = (slice(*fold.offsets[bag : bag + 2]) for bag in lacking)
                bags = [
                    Terms(terms.values[own, column], terms.weights[own, column]) for own in rows
                ]
                negatives[column].append(Negatives.of(bags, rungs, rng))
        means = [_at_each_rung(own, rungs, sizes, rate, rng) for own in negatives]
        return self._replace(rungs=rungs, means=np.column_stack(means))

    def decide(
        self,
        model: PredictiveModel,
        logits: np.ndarray,
        probabilities: np.ndarray,
        bags: Bags,
        sizes: Sizes | None,
    ) -> Decisions:
        flagged = probabilities > self.values
        values = np.broadcast_to(self.values, flagged.shape)
        if sizes and self.means is not None and (outside := sizes.outside(bags.sizes)).any():
            rungs: Any = self.rungs
            limits = np.column_stack([np.interp(bags.sizes, rungs, own) for own in self.means.T])
            follows = outside[:, None] & ~np.isnan(limits)  # NaN: no bag lacked the class.
            means = bag_means(self._terms(model, logits), bags.offsets)
            flagged = np.where(follows, means > limits, flagged)
            compete = self.positive is not None and model.limits.exclusive
            shown = np.nan if compete else model.probability_at(np.nan_to_num(limits), bags.sizes)
            values = np.where(follows, shown, values)
            if self.positive is not None:
                values[:, 1 - self.positive] = 1 - values[:, self.positive]
        if self.positive is not None:
            flagged[:, 1 - self.positive] = ~flagged[:, self.positive]
        return Decisions(flagged, values)
