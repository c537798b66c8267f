"""Checks on the arguments that users give, and the seed that follows from theirs."""

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from mimljax.bags.checks import some_of


def seed_of(random_state: Any) -> int:
    """`random_state` is read as scikit-learn reads it."""
    if isinstance(random_state, numbers.Integral):
        generator: Any = np.random.RandomState(int(random_state))
    elif random_state is None or random_state is np.random:
        generator = np.random
    elif isinstance(random_state, np.random.RandomState):
        generator = random_state
    else:
        raise ValueError(
            f"random_state is {random_state!r}. Give a whole number, or a RandomState."
        )
    return int(generator.randint(2**31 - 1))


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
