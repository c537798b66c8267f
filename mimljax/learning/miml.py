"""The recipe of `MIMLClassifier`: its arguments, and the steps from them to a scorer."""

import dataclasses
import functools
import os
import warnings
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from mimljax.arguments import check_choice, check_number
from mimljax.bags.checks import plain, some_of
from mimljax.bags.known import known_columns
from mimljax.bags.screening import without_features
from mimljax.learning.architectures import Architecture, BuiltIn, OwnNet
from mimljax.learning.choosing import Chosen, on_held_out_bags
from mimljax.learning.held_out import held_out_folds, sample_of_bags
from mimljax.learning.recipe import (
    AUTO,
    Arguments,
    Fitted,
    Job,
    Recipe,
    as_dict,
    initial_logits,
    named_bag_model,
)
from mimljax.learning.search import starting_point
from mimljax.learning.trainer import Method, Trainer, search_space
from mimljax.likelihood.models import BAG_MODELS, BagModel
from mimljax.likelihood.models.per_class import SOFT_MAXIMA
from mimljax.likelihood.models.protocol import configured
from mimljax.model.files import packed_arguments
from mimljax.model.fingerprints import fingerprints
from mimljax.model.scaling import SCALINGS
from mimljax.model.scorers import Net, check_net
from mimljax.model.task import Task
from mimljax.progress import between
from mimljax.pytrees import as_bytes, is_array
from mimljax.training import checkpoints
from mimljax.training.checkpoints import Checkpoint
from mimljax.training.solvers import SOLVERS
from mimljax.training.solvers.base import Stop
from mimljax.tuning import Values

_SCORERS = AUTO, "linear", "rbf", "mlp"
# A value for one of these shapes the model, and so fixes no `Setting`.
_NO_SETTINGS = "scorer", "bag_model", "miss_rate"
# `settings_` shows these for every model, also one that they have no effect on.
_ALWAYS_SHOWN = {"width": 1.0, "scaling": "standard", "novel_weight": 1.0}
# For the progress bar: the search's fraction of the work, on all the bags and on a sample.
_SEARCHING_ALL, _SEARCHING_A_SAMPLE = 0.9, 0.3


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


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == AUTO


def _replaced(arguments: MIMLArguments, changes: Mapping[str, Any]) -> MIMLArguments:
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
    if not isinstance(value, bool) and not _is_auto(value):
        raise ValueError(f'size_neutral must be "auto", True or False, not {value!r}.')
    is_a_sum = bag_model.name == "noisy_or" or (bag_model.name == "label_set" and arguments.novel)
    if value is True and (not is_a_sum or arguments.solver == "em"):
        raise ValueError(
            'size_neutral is for solver="lbfgs", under noisy-OR or the label-set model with its '
            "novel class. Leave it out."
        )


def _check(arguments: MIMLArguments, bag_model: BagModel) -> None:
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


def _given(arguments: MIMLArguments) -> dict[str, Any]:
    """The arguments that could have been left to the search, and were not."""
    given = {}
    for field in dataclasses.fields(arguments):
        value = plain(getattr(arguments, field.name))
        if field.default == AUTO and field.name not in _NO_SETTINGS and value != AUTO:
            given[field.name] = value if isinstance(value, str | bool) else float(value)
    if arguments.solver == "em":  # It has no step for these.
        given |= {"contexts": False, "size_neutral": False}
    return given


def _as_arguments(settings: Values, given: Mapping[str, Any]) -> dict[str, Any]:
    shown = {"penalty": settings["penalty"], **_ALWAYS_SHOWN, **given, **settings}
    contexts = shown.pop("contexts", False)
    return shown | {"contexts": contexts}


def _architecture(arguments: MIMLArguments, job: Job) -> Architecture:
    attends = job.bag_model.limits.attends
    if not isinstance(arguments.scorer, str):
        return OwnNet(arguments.scorer, attends, job.seed)
    n_landmarks = arguments.n_landmarks if arguments.scorer in (AUTO, "rbf") else None
    hidden = tuple(arguments.hidden) if arguments.scorer == "mlp" else ()
    may_be_linear = arguments.scorer == AUTO and arguments.width == AUTO
    return BuiltIn(n_landmarks, hidden, attends, job.seed, may_be_linear)


def _checksum(arguments: MIMLArguments, job: Job) -> int:
    """Of what the user gave. What was computed from it may differ in rounding on another day.

    Checkpoints hold this, so it must stay the same for the same call.
    """
    settings = packed_arguments(as_dict(arguments)) | {"bag_model": job.bag_model.name}
    for name in ("false_alarm_rate", "novel_label"):  # The last run does not depend on them.
        del settings[name]
    if plain(settings["size_neutral"]) is False:
        del settings["size_neutral"]
    bags, architecture = job.bags, _architecture(arguments, job)
    if isinstance(architecture, OwnNet):
        n_logits = len(initial_logits(job.bag_model, bags, job.weights))
        start = jax.tree.leaves(architecture.initial_params(bags.instances.shape[1], n_logits))
        settings["scorer"] = [as_bytes(leaf) for leaf in start if is_array(leaf)]
    order, hashes = np.argsort(job.positions), fingerprints(bags)
    given = _on_some(job._replace(bags=without_features(bags)), order)
    bags = given.bags
    arrays = hashes[order], bags.offsets, bags.labels, bags.unknown, known_columns(bags)
    checksum = 0
    for leaf in jax.tree.leaves((arrays, given.weights, given.groups, settings)):
        raw = leaf.tobytes() if isinstance(leaf, np.ndarray) else repr(plain(leaf)).encode()
        checksum = zlib.crc32(raw, checksum)
    return checksum


def _on_some(job: Job, chosen: np.ndarray) -> Job:
    groups = None if job.groups is None else job.groups[chosen]
    return job._replace(
        bags=job.bags[chosen],
        weights=job.weights[chosen],
        groups=groups,
        positions=job.positions[chosen],
    )


def _warn_of_no_convergence(max_steps: int) -> None:
    from sklearn.exceptions import ConvergenceWarning  # Only here, as it takes seconds to load.

    message = f"Training had not converged after {max_steps} steps. Raise max_steps or the penalty."
    warnings.warn(message, ConvergenceWarning, stacklevel=5)


def _resumed(arguments: MIMLArguments, job: Job) -> tuple[MIMLArguments, Checkpoint | None]:
    """The call's checkpoint, and the arguments that it was begun with.

    Up to version 4, a call without a scorer or a miss rate meant the kernel and none, and
    no model was size-neutral.
    """
    path = job.run.checkpoint
    if path is None:
        return arguments, None
    if os.path.exists(path):
        before = {"scorer": "rbf", "miss_rate": 0.0, "size_neutral": False}
        changes = {name: old for name, old in before.items() if _is_auto(getattr(arguments, name))}
        earlier = _replaced(arguments, changes)
        if changes and checkpoints.read(path)["checksum"] == [_checksum(earlier, job)]:
            arguments = earlier
    return arguments, Checkpoint(path, job.run.checkpoint_every, [_checksum(arguments, job)])


def _method(arguments: MIMLArguments, job: Job) -> Method:
    stop = Stop(int(arguments.max_steps), float(arguments.tolerance))
    return Method(_architecture(arguments, job), arguments.solver, stop)


def _finds_misses(arguments: MIMLArguments, job: Job) -> bool:
    """Where each bag has one of several modelled classes, a missed one would leave it with none."""
    has_one_of_several = job.task.one_label and job.task.positive is None
    allows = configured(job.bag_model, miss_rate=0.1).limits.may_miss
    return _is_auto(arguments.miss_rate) and allows and not has_one_of_several


def _chosen(
    arguments: MIMLArguments, job: Job, checkpoint: Checkpoint | None
) -> tuple[Chosen, Trainer | None, float]:
    """With the search's trainer if it has all the bags, and the fraction of the work done."""
    method, given = _method(arguments, job), _given(arguments)
    width = method.architecture.input_width(job.bags.instances.shape[1])
    is_sampled = sample_of_bags(job.bags, job.weights, width, job.seed)
    sample = job if is_sampled.all() else _on_some(job, is_sampled)
    start, free = starting_point(search_space(sample, method.architecture), given)
    finds_misses = _finds_misses(arguments, job)
    folds = held_out_folds(sample.bags, sample.weights, job.seed, sample.groups)
    if not folds or not (free or finds_misses):
        return Chosen(start), None, 0.0

    trainer = Trainer(sample, method, folds, [setting.name for setting in free])
    done = _SEARCHING_ALL if sample is job else _SEARCHING_A_SAMPLE
    if checkpoint is not None and "settings" in checkpoint.saved:
        chosen = Chosen.from_state(checkpoint.saved, start)
    else:
        progress = between(job.progress, 0, done)
        chosen = on_held_out_bags(job, is_sampled, trainer, start, free, finds_misses, progress)
        chosen = chosen._replace(trials=[_as_arguments(one, given) for one in chosen.trials])
        if checkpoint is not None:
            checkpoint.keep(**chosen._asdict())
    return chosen, trainer if sample is job else None, done


def _train(
    arguments: MIMLArguments,
    chosen: Chosen,
    job: Job,
    trainer: Trainer | None = None,
    checkpoint: Checkpoint | None = None,
) -> Fitted:
    settings = chosen.settings
    if trainer is None:
        with_scorer = _replaced(arguments, {"scorer": settings.get("scorer", arguments.scorer)})
        trainer = Trainer(job, _method(with_scorer, job))
    if chosen.doubted is not None:
        trainer = trainer.doubting(chosen.doubted)
    job.progress(0, "Training")
    scorer, end = trainer.final(settings, checkpoint, job.progress)
    if not end.converged:
        _warn_of_no_convergence(arguments.max_steps)

    shown = _as_arguments(settings, _given(arguments))
    if _is_auto(arguments.scorer):
        shown = {"scorer": "rbf"} | shown
    if _is_auto(arguments.miss_rate):
        shown["miss_rate"] = chosen.miss_rate
    report = {
        "settings": shown,
        "trials": list(chosen.trials),
        "history": end.history,
        "converged": end.converged,
    }
    bag_model = trainer.bag_model(settings, job.weights)
    if chosen.miss_rate:
        bag_model = configured(bag_model, miss_rate=chosen.miss_rate)
    return Fitted(scorer, bag_model, report, functools.partial(_train, arguments, chosen))


def _fit_scorer(arguments: MIMLArguments, job: Job) -> Fitted:
    arguments, checkpoint = _resumed(arguments, job)
    chosen, trainer, done = _chosen(arguments, job, checkpoint)
    job = job._replace(progress=between(job.progress, done, 1))
    return _train(arguments, chosen, job, trainer, checkpoint)


def recipe(arguments: MIMLArguments, task: Task) -> Recipe:
    # The rate is estimated from a model that knows of no misses.
    first = _replaced(arguments, {"miss_rate": 0.0} if _is_auto(arguments.miss_rate) else {})
    bag_model = named_bag_model(bag_model_name(arguments, task), first, task)
    _check(arguments, bag_model)
    if arguments.bag_model == AUTO and not bag_model.limits.has_novel_class:
        # Whichever bag model is chosen, the answers then have the same form.
        task = dataclasses.replace(task, adds_novel=bool(arguments.novel))
    fit_scorer = functools.partial(_fit_scorer, _replaced(arguments, {}))
    return Recipe("MIMLClassifier", arguments, task, bag_model, fit_scorer, is_scalable=True)
