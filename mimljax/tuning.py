"""Settings that can be chosen on held-out bags, as data. `learning/miml/search.py` tries them."""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Values = dict[str, Any]
"""A value for each setting, by name. False is a setting that is off."""

SMALL_BAGS = 50
"""Above this mean size, a few instances hardly move a bag's loss, and some starts differ."""


class Affects(enum.Flag):
    """What a new value changes, and so what a trial can take over from an earlier one."""

    LOSS = enum.auto()
    """The trial keeps the scorer's inputs, and starts from the earlier parameters."""
    FEATURES = enum.auto()
    """The inputs are made again, and the trial starts from the earlier logits."""
    CONVERGENCE = enum.auto()
    """The trial starts cold, as the final fit will. That could stall where a warm one did well."""
    OFFSET = enum.auto()
    """Away from its start it adds a constant to the loss, so that a trial may not stop roughly."""


@dataclasses.dataclass(frozen=True)
class Choice:
    """Take the `other` value if it beats the start."""

    other: Any
    restarts: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Settings that are searched again for the other value before it is judged, from these."""
    margin: float = 1.0
    """In standard errors. Where neither value is the likelier beforehand, a margin would only keep
    the worse one."""
    good_enough: float = 0.0
    """The other value is not tried if the error is below this fraction of a constant answer's,
    and in all is no more than that answer's on a few bags."""


@dataclasses.dataclass(frozen=True)
class Walk:
    """Divide by `factor`, or else multiply by it, for as long as each step beats the last."""

    factor: float
    plateau_factor: float | None = None
    """If the start learns nothing, divide by this until it does. A walk would see no slope."""


@dataclasses.dataclass(frozen=True)
class Ladder:
    """Take each of these values in turn, unless the best so far beats it.

    It suits a setting whose gain is in the instances, where held-out bags show only its harm.
    """

    values: tuple[Any, ...]
    scales: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """Factors for other searched settings, above the first value."""
    replaces: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Settings that do the same job, with their values while this is on. If the user gives one of
    them, this stays off."""


@dataclasses.dataclass(frozen=True)
class Setting:
    """A bag model's setting has the name of the field that it sets."""

    name: str
    start: Any
    neighbours: Choice | Walk | Ladder | None
    """None keeps the start."""
    affects: Affects = Affects.LOSS
    turn: int = 2
    """Settings are searched one at a time, the lowest turn first."""
    needs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """It is searched only while other settings have these values."""
    unsettles: tuple[str, ...] = ()
    """The settings to search again if this one moves."""
    is_prior: bool = False
    """A value that was chosen on a sample is scaled, to be the same prior over all the bags."""
    build: Callable[[Any, np.ndarray | None], Mapping[str, Any]] | None = None
    """Makes the fields from the value, if they differ. For a model that is to predict, it is also
    given the weights of the bags that the model has learned from; for training, None."""
