"""Thresholds on the bags' probabilities that hold a false-alarm rate."""

import numbers
import warnings
from typing import Any, NamedTuple, Self

import numpy as np

from mimljax.bags.checks import some_of
from mimljax.bags.screening import BagWarning
from mimljax.estimators.labels import LabelCoding, positive_class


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


class Thresholds(NamedTuple):
    values: np.ndarray
    """A bag has a class whose probability is above its value."""
    positive: int | None
    """With two single labels, the one that raises an alarm. Every other bag gets the other."""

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

    def decide(self, probabilities: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        flagged: np.ndarray = (probabilities > self.values) & (sizes > 0)[:, None]
        if self.positive is not None:
            flagged[:, 1 - self.positive] = ~flagged[:, self.positive]
        return flagged
