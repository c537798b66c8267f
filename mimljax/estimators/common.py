"""Checks on an estimator's settings, and its reports of progress."""

import numbers
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from mimljax.bags.checks import some_of

Progress = Callable[[float, str], None]
"""Called with the share of the work that is done, roughly, and what is under way."""


def ignore_progress(done: float, activity: str) -> None:
    return


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {some_of(choices)}, not {value!r}.")


def check_number(
    name: str,
    value: Any,
    low: float,
    high: float = np.inf,
    *,
    whole: bool = False,
    auto: bool = False,
) -> None:
    kind = numbers.Integral if whole else numbers.Real
    if not (auto and value == "auto") and not (
        isinstance(value, kind) and low <= float(value) <= high and np.isfinite(float(value))
    ):
        span = f"of at least {low:g}" if high == np.inf else f"from {low:g} to {high:g}"
        other = ' or "auto"' if auto else ""
        raise ValueError(f"{name} must be a {'whole ' * whole}number {span}{other}, not {value!r}.")
