"""The recipe of `MILBoostClassifier`: its arguments, and the steps from them to a forest."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mimljax.arguments import check_choice, check_number
from mimljax.bags.checks import some_of
from mimljax.learning.held_out import held_out_folds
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
from mimljax.likelihood.models import BAG_MODELS
from mimljax.likelihood.models.per_class import SOFT_MAXIMA
from mimljax.model.scaling import Scaling
from mimljax.model.scorers import Forest
from mimljax.model.task import Task, renumbering_hint
from mimljax.scorers import trees
from mimljax.training.boosting import BoostResult, Rates, boost_checked

# Trees give a background's lookalikes odds with a heavy tail, so dividing those by k leaves about
# three times the false alarms in a bag of k = 10 times the size.
_SIZE_DISCOUNT = 0.6


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class BoostArguments(Arguments):
    """`MILBoostClassifier` describes them."""

    bag_model: str = "noisy_or"
    n_rounds: int = 400
    depth: int | str = AUTO
    learning_rate: float = 0.15
    feature_share: float = 0.1
    damping: float = 5.0
    early_stopping: bool = True
    patience: int = 150
    class_weight: str | Mapping[Any, float] | None = AUTO
    sharpness: float = 5.0
    novel_weight: float = 0.9


def depth_of(params: trees.Params) -> int:
    return int(params.trees.features.shape[-1]).bit_length()


def _given_class_weights(class_weight: Mapping[Any, float], task: Task) -> np.ndarray:
    """For each modelled class, and then for a bag with none of them."""
    strays = [name for name in class_weight if name not in task.classes]
    if strays:
        raise ValueError(
            f"class_weight names {some_of(strays)}, but the classes are {some_of(task.classes)}."
            + renumbering_hint(task.classes)
        )
    negative = None if task.positive is None else task.classes[1 - task.positive]
    weights = np.array([class_weight.get(name, 1) for name in (*task.modelled, negative)], float)
    for weight in weights:
        check_number("Each class weight", weight, 1e-9)
    return weights


def _bag_weights(class_weight: Any, job: Job) -> np.ndarray:
    labels = job.bags.require_labels()
    marks = np.column_stack([labels, ~labels.any(1)])  # The last stands for having no label.
    if isinstance(class_weight, Mapping):
        by_class = _given_class_weights(class_weight, job.task)
    elif class_weight == "balanced" or (class_weight == AUTO and marks.sum(1).max() == 1):
        by_class = 1 / np.maximum(job.weights @ marks, 1e-30)
    elif class_weight in (AUTO, None):
        return job.weights
    else:
        raise ValueError(
            f'class_weight must be "auto", "balanced", None or a dict, not {class_weight!r}.'
        )
    weighted = job.weights * (marks @ by_class) / marks.sum(1)
    return np.asarray(weighted / weighted.mean())


def _fit_forest(arguments: BoostArguments, job: Job) -> Fitted:
    bags, weights = job.bags, _bag_weights(arguments.class_weight, job)
    # Trees ignore scale, but they compare in float32, which a large offset would defeat.
    scaling = Scaling.learn(bags.instances, "standard")
    scaled = dataclasses.replace(bags, instances=scaling.apply(bags.instances))
    folds = held_out_folds(bags, weights, job.seed, job.groups) if arguments.early_stopping else []
    depths = [1, 2] if folds else [2]
    if arguments.depth != AUTO:
        depths = [int(arguments.depth)]
    boost = functools.partial(
        boost_checked,
        scaled,
        job.bag_model,
        weights,
        folds,
        initial_logits(job.bag_model, bags, weights),
        jax.random.key(job.seed),
        n_rounds=int(arguments.n_rounds),
        feature_share=arguments.feature_share,
        rates=Rates(
            float(arguments.learning_rate), float(arguments.damping), int(arguments.patience)
        ),
    )
    results: list[BoostResult] = []
    for depth in depths:
        job.progress(len(results) / len(depths), f"Boosting trees of depth {depth}")
        results.append(boost(depth=depth))
    best = min(results, key=lambda result: result.held_out.min(initial=np.inf))
    report = {"history": best.history, "held_out": best.held_out, "gains": best.gains}
    chosen: dict[str, Any] = {
        "depth": depth_of(best.params),
        "n_rounds": len(best.history),
        "early_stopping": False,
    }
    repeat = functools.partial(_fit_forest, BoostArguments(**as_dict(arguments) | chosen))
    return Fitted(Forest(scaling, best.params), job.bag_model, report, repeat)


def recipe(arguments: BoostArguments, task: Task) -> Recipe:
    names = [name for name, model in BAG_MODELS.items() if not model.limits.attends]
    check_choice("bag_model", arguments.bag_model, names)
    check_number("n_rounds", arguments.n_rounds, 1, whole=True)
    check_number("depth", arguments.depth, 1, 8, whole=True, auto=True)
    check_number("learning_rate", arguments.learning_rate, 1e-6, 1)
    check_number("feature_share", arguments.feature_share, 1e-6, 1)
    check_number("damping", arguments.damping, 0)
    check_number("patience", arguments.patience, 1, whole=True)
    check_number("sharpness", arguments.sharpness, 1e-6)
    check_number("novel_weight", arguments.novel_weight, 1e-6)
    fields = {
        "sharpness": float(arguments.sharpness),
        "novel_weight": float(arguments.novel_weight),
    }
    bag_model = named_bag_model(arguments.bag_model, arguments, task, **fields)
    fit_scorer = functools.partial(_fit_forest, arguments)
    # A soft maximum's log odds are too small to spare any: it would then flag no bag.
    discount = 0.0 if arguments.bag_model in SOFT_MAXIMA else _SIZE_DISCOUNT
    return Recipe(
        "MILBoostClassifier", arguments, task, bag_model, fit_scorer, size_discount=discount
    )
