"""The bags that a bag model is tried on, and how a failure on one of them is reported."""

import itertools
import textwrap
from typing import NamedTuple, Self

import numpy as np


class Case(NamedTuple):
    """The arguments of a bag model, for one bag."""

    logits: np.ndarray
    labels: np.ndarray
    mask: np.ndarray

    def padded(self, rows: np.ndarray, size: int, fill: float) -> Self:
        """The instances at `rows` of a bag of `size`, with `fill` in the other rows."""
        logits = np.full((size, self.logits.shape[1]), fill)
        mask = np.zeros(size, bool)
        logits[rows] = self.logits
        mask[rows] = True
        return self._replace(logits=logits, mask=mask)


def draw(
    rng: np.random.Generator, size: int, columns: int, classes: int, draws: int, scale: float
) -> list[Case]:
    """For each array of logits, a case for every label vector, with the fewest labels first.

    Zeros come before the random logits: training often starts there, and ties break some rules.
    """
    vectors = sorted(itertools.product([True, False], repeat=classes), key=sum)
    arrays = [np.zeros((size, columns)), *scale * rng.normal(size=(draws, size, columns))]
    mask = np.ones(size, bool)
    return [Case(logits, np.array(labels), mask) for logits in arrays for labels in vectors]


def _shown(name: str, value: object, width: int) -> str:
    """A line `name = value` with every digit, so that pasting it back gives the same numbers."""
    array = np.asarray(value)
    rows = array.tolist() if array.ndim == 2 else None
    text = "[" + ",\n ".join(map(str, rows)) + "]" if rows else str(array.tolist())
    head = f"  {name:<{width}} = "
    return head + textwrap.indent(text, " " * len(head)).lstrip()


def describe(case: Case, **more: object) -> str:
    arrays = {"logits": case.logits, "labels": case.labels}
    arrays |= {} if case.mask.all() else {"mask": case.mask}
    size = int(case.mask.sum())
    lines = [_shown(name, value, 6) for name, value in (arrays | more).items()]
    noun = "instance" if size == 1 else "instances"
    return "\n".join([f"The smallest failing bag has {size} {noun}:", *lines])


class Claim(NamedTuple):
    """Two things that must agree, and what to say if they do not."""

    failure: str
    found: str
    expected: str
    advice: str

    def broken(self, bag: str, found: np.ndarray, expected: np.ndarray) -> AssertionError:
        with np.errstate(invalid="ignore"):
            errors = np.where(found == expected, 0, abs(found - expected))
        worst = np.unravel_index(np.argmax(errors), errors.shape)
        numbers = {self.found: found[worst], self.expected: expected[worst], "error": errors[worst]}
        width = max(map(len, numbers))
        place = f"Its derivative by logits{[int(i) for i in worst]}:" if worst else "It gives:"
        lines = [_shown(name, number, width) for name, number in numbers.items()]
        advice = self.advice
        if errors[worst] < 1e-5 * max(1, abs(expected[worst])):
            advice = (
                "An error this small may come from float32 constants, a sum that cancels, or an "
                "epsilon added for safety. If you accept it, pass a larger tolerance."
            )
        return AssertionError("\n".join([self.failure, bag, place, *lines, advice]))
