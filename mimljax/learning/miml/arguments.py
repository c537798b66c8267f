"""The arguments of `MIMLClassifier`: their checks, and what they say of the model."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mimljax.arguments import check_choice, check_number
from mimljax.bags.checks import plain, some_of
from mimljax.bags.sound import is_spectrogram
from mimljax.learning.miml.architectures import Architecture, BuiltIn, OwnNet
from mimljax.learning.recipe import AUTO, Arguments, Job
from mimljax.likelihood.models import BAG_MODELS, BagModel
from mimljax.likelihood.models.per_class import SOFT_MAXIMA
from mimljax.model.scaling import SCALINGS
from mimljax.model.scorers import Net, check_net
from mimljax.model.task import Task
from mimljax.training.solvers import SOLVERS

_SCORERS = AUTO, "linear", "rbf", "mlp"
# A value for one of these shapes the model, and so fixes no `Setting`.
_NO_SETTINGS = "scorer", "bag_model", "miss_rate"


@dataclasses.dataclass(eq=False, repr=False)
class MIMLArguments(Arguments):
    """`MIMLClassifier` describes them. One with the name of a `Setting` fixes that setting."""

    scorer: str | Net = AUTO
    _: dataclasses.KW_ONLY
    miss_rate: float | str = AUTO
    bag_model: str = AUTO
    penalty: float | str = AUTO
    width: float | str = AUTO
    novel_weight: float | str = AUTO
    contexts: float | str = AUTO
    size_neutral: bool | str = AUTO
    sharpness: float | str = AUTO
    scaling: str = AUTO
    n_landmarks: int = 512
    hidden: Sequence[int] = (64,)
    solver: str = "lbfgs"
    max_steps: int = 1000
    tolerance: float = 1e-4


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == AUTO


def replaced(arguments: MIMLArguments, changes: Mapping[str, Any]) -> MIMLArguments:
    """Plain arguments, even from an estimator."""
    names = [field.name for field in dataclasses.fields(MIMLArguments)]
    return MIMLArguments(**{name: getattr(arguments, name) for name in names} | dict(changes))


def bag_model_name(arguments: MIMLArguments, task: Task) -> str:
    """`"auto"` is the label-set model, but for two labels of which one is just the other's absence.

    Those get noisy-OR. With the wrong label for the yes it is far worse, so that is never guessed.
    One class needs no such rule: its label-set model is noisy-OR, and may add contexts.
    """
    check_choice("bag_model", arguments.bag_model, [AUTO, *BAG_MODELS])
    if arguments.bag_model != AUTO:
        return arguments.bag_model
    needs_label_sets = (
        arguments.novel_weight != AUTO
        or (arguments.contexts != AUTO and plain(arguments.contexts) is not False)
        or not arguments.novel
        or arguments.approximate_above is not None
        or arguments.solver == "em"
    )
    knows_the_yes = task.names_an_absence or arguments.positive_label is not None
    is_noisy_or = task.one_label and task.is_yes_or_no and knows_the_yes and not needs_label_sets
    return "noisy_or" if is_noisy_or else "label_set"


def _check_contexts(arguments: MIMLArguments, bag_model: BagModel) -> None:
    tilt = plain(arguments.contexts)
    if tilt is False or tilt == AUTO:
        return
    if tilt is True or not isinstance(tilt, int | float) or not 0 <= tilt <= 50:
        raise ValueError(
            f'contexts must be "auto", False, or a tilt from 0 to 50, not {arguments.contexts!r}.'
        )
    if bag_model.name != "label_set" or arguments.solver == "em":
        obstacle = (
            'solver="em"' if bag_model.name == "label_set" else f'bag_model="{bag_model.name}"'
        )
        raise ValueError(f"contexts={tilt!r} cannot be used with {obstacle}. Leave one out.")


def _check_size_neutral(arguments: MIMLArguments, bag_model: BagModel) -> None:
    value = plain(arguments.size_neutral)
    if not isinstance(value, bool) and not is_auto(value):
        raise ValueError(f'size_neutral must be "auto", True or False, not {value!r}.')
    is_a_sum = bag_model.name == "noisy_or" or (bag_model.name == "label_set" and arguments.novel)
    if value is True and (not is_a_sum or arguments.solver == "em"):
        raise ValueError(
            'size_neutral is for solver="lbfgs", under noisy-OR or the label-set model with its '
            "novel class. Leave it out."
        )


def check_arguments(arguments: MIMLArguments, bag_model: BagModel) -> None:
    if isinstance(arguments.scorer, str):
        check_choice("scorer", arguments.scorer, _SCORERS)
    else:
        check_net(arguments.scorer)
    check_number("penalty", arguments.penalty, 0, auto=True)
    check_number("width", arguments.width, 1e-9, auto=True)
    check_number("novel_weight", arguments.novel_weight, 1e-6, auto=True)
    check_number("sharpness", arguments.sharpness, 1e-6, auto=True)
    if arguments.sharpness != AUTO and bag_model.name not in SOFT_MAXIMA:
        raise ValueError(
            f"sharpness is for the bag models {some_of(SOFT_MAXIMA)}, not "
            f"{bag_model.name!r}. Leave it out."
        )
    check_choice("scaling", arguments.scaling, [AUTO, *SCALINGS])
    check_choice("solver", arguments.solver, SOLVERS)
    if bag_model.limits.attends and arguments.solver == "em":
        raise ValueError('Attention has no hidden labels for solver="em". Use solver="lbfgs".')
    _check_contexts(arguments, bag_model)
    _check_size_neutral(arguments, bag_model)
    check_number("n_landmarks", arguments.n_landmarks, 1, whole=True)
    check_number("max_steps", arguments.max_steps, 1, whole=True)
    check_number("tolerance", arguments.tolerance, 0)
    if np.ndim(arguments.hidden) != 1 or not len(arguments.hidden):
        raise ValueError(
            f"hidden must list the layers' widths, as in (64,), not {arguments.hidden!r}."
        )
    for width in arguments.hidden:
        check_number("Each of hidden", width, 1, whole=True)


def given_settings(arguments: MIMLArguments) -> dict[str, Any]:
    """The arguments that could have been left to the search, and were not."""
    given = {}
    for field in dataclasses.fields(arguments):
        value = plain(getattr(arguments, field.name))
        if field.default == AUTO and field.name not in _NO_SETTINGS and value != AUTO:
            given[field.name] = value if isinstance(value, str | bool) else float(value)
    if arguments.solver == "em":  # It has no step for these.
        given |= {"contexts": False, "size_neutral": False}
    return given


def architecture_of(arguments: MIMLArguments, job: Job) -> Architecture:
    attends = job.bag_model.limits.attends
    if not isinstance(arguments.scorer, str):
        return OwnNet(arguments.scorer, attends, job.seed)
    n_landmarks = arguments.n_landmarks if arguments.scorer in (AUTO, "rbf") else None
    hidden = tuple(arguments.hidden) if arguments.scorer == "mlp" else ()
    may_be_linear = arguments.scorer == AUTO and arguments.width == AUTO
    # A spectrogram's features share a unit. A scale for each would magnify those that hear noise.
    scaling = "shared" if is_spectrogram(job.bags.sound) else "standard"
    return BuiltIn(n_landmarks, hidden, attends, job.seed, may_be_linear, scaling)
