"""The recipe of `MIMLClassifier`: the steps from its arguments to a scorer."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from mimljax.learning.held_out import held_out_folds, sample_of_bags
from mimljax.learning.miml.arguments import (
    MIMLArguments,
    architecture_of,
    bag_model_name,
    check_arguments,
    given_settings,
    is_auto,
    replaced,
)
from mimljax.learning.miml.choosing import Chosen, on_held_out_bags
from mimljax.learning.miml.resuming import resumed
from mimljax.learning.miml.search import starting_point
from mimljax.learning.miml.trainer import Method, Trainer, search_space
from mimljax.learning.recipe import AUTO, Fitted, Job, Recipe, named_bag_model
from mimljax.likelihood.models.protocol import configured
from mimljax.model.task import Task
from mimljax.progress import between
from mimljax.training.checkpoints import Checkpoint
from mimljax.training.solvers.base import Stop
from mimljax.tuning import Values

# `settings_` shows these for every model, also one that they have no effect on.
_ALWAYS_SHOWN = {"width": 1.0, "scaling": "standard", "novel_weight": 1.0}
# For the progress bar: the search's fraction of the work, on all the bags and on a sample.
_SEARCHING_ALL, _SEARCHING_A_SAMPLE = 0.9, 0.3


def _as_arguments(settings: Values, given: Mapping[str, Any]) -> dict[str, Any]:
    shown = {"penalty": settings["penalty"], **_ALWAYS_SHOWN, **given, **settings}
    contexts = shown.pop("contexts", False)
    return shown | {"contexts": contexts}


def _warn_of_no_convergence(max_steps: int) -> None:
    from sklearn.exceptions import ConvergenceWarning  # Only here, as it takes seconds to load.

    message = f"Training had not converged after {max_steps} steps. Raise max_steps or the penalty."
    warnings.warn(message, ConvergenceWarning, stacklevel=6)


def _method(arguments: MIMLArguments, job: Job) -> Method:
    stop = Stop(int(arguments.max_steps), float(arguments.tolerance))
    return Method(architecture_of(arguments, job), arguments.solver, stop)


def _missable(arguments: MIMLArguments, job: Job) -> np.ndarray:
    """Boolean `[C]`: the classes whose misses are to be found."""
    task, allows = job.task, configured(job.bag_model, miss_rate=0.1).limits.may_miss
    missable = np.full(len(task.modelled), is_auto(arguments.miss_rate) and allows)
    if not task.one_label or task.positive is not None:
        return missable
    # Among single labels, a miss is a yes that was written as a no.
    yes = task.apparent_yes(arguments.positive_label)
    return missable & [name == yes for name in task.modelled]


def _chosen(
    arguments: MIMLArguments, job: Job, checkpoint: Checkpoint | None
) -> tuple[Chosen, Trainer | None, float]:
    """With the search's trainer if it has all the bags, and the fraction of the work done."""
    method, given = _method(arguments, job), given_settings(arguments)
    width = method.architecture.input_width(job.bags.instances.shape[1])
    is_sampled = sample_of_bags(job.bags, job.weights, width, job.seed)
    sample = job if is_sampled.all() else job.on_some(is_sampled)
    start, free = starting_point(search_space(sample, method.architecture), given)
    missable = _missable(arguments, job)
    folds = held_out_folds(sample.bags, sample.weights, job.seed, sample.groups)
    saved = {} if checkpoint is None else checkpoint.saved
    chosen = Chosen.from_state(saved, start) if "settings" in saved else Chosen(start)
    if not folds or not (free or missable.any()):
        return chosen, None, 0.0

    trainer = Trainer(sample, method, folds, [setting.name for setting in free])
    done = _SEARCHING_ALL if sample is job else _SEARCHING_A_SAMPLE
    if "settings" not in saved:
        progress = between(job.progress, 0, done)
        chosen = on_held_out_bags(job, is_sampled, trainer, start, free, missable, progress)
        chosen = chosen._replace(trials=[_as_arguments(one, given) for one in chosen.trials])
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
        with_scorer = replaced(arguments, {"scorer": settings.get("scorer", arguments.scorer)})
        trainer = Trainer(job, _method(with_scorer, job))
    if chosen.doubted is not None:
        trainer = trainer.doubting(chosen.doubted)
    job.progress(0, "Training")
    scorer, end = trainer.final(settings, checkpoint, job.progress)
    if not end.converged:
        _warn_of_no_convergence(arguments.max_steps)

    shown = _as_arguments(settings, given_settings(arguments))
    if is_auto(arguments.scorer):
        shown = {"scorer": "rbf"} | shown
    if is_auto(arguments.miss_rate):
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
    arguments, checkpoint = resumed(arguments, job)
    chosen, trainer, done = _chosen(arguments, job, checkpoint)
    if checkpoint is not None:
        checkpoint.keep(**chosen._asdict())
    job = job._replace(progress=between(job.progress, done, 1))
    return _train(arguments, chosen, job, trainer, checkpoint)


def recipe(arguments: MIMLArguments, task: Task) -> Recipe:
    # The rate is estimated from a model that knows of no misses.
    first = replaced(arguments, {"miss_rate": 0.0} if is_auto(arguments.miss_rate) else {})
    bag_model = named_bag_model(bag_model_name(arguments, task), first, task)
    check_arguments(arguments, bag_model)
    if arguments.bag_model == AUTO and not bag_model.limits.has_novel_class:
        # Whichever bag model is chosen, the answers then have the same form.
        task = dataclasses.replace(task, adds_novel=bool(arguments.novel))
    fit_scorer = functools.partial(_fit_scorer, replaced(arguments, {}))
    return Recipe("MIMLClassifier", arguments, task, bag_model, fit_scorer, is_scalable=True)
