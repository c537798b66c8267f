"""`learn`: from labelled bags to a `Model`. The classifiers and the commands all call it."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from mimljax.arguments import seed_of
from mimljax.bags import Bags
from mimljax.bags.evidence import warn_of_imputing
from mimljax.bags.folds import fold_masks
from mimljax.bags.groups import chosen_groups
from mimljax.bags.rows import as_rows
from mimljax.bags.screening import (
    BagWarning,
    refuse_same_labels,
    seldom_checked,
    usable_weights,
    without_features,
)
from mimljax.learning import thresholds
from mimljax.learning.centres import learn_centres
from mimljax.learning.ordering import canonical_order
from mimljax.learning.recipe import Fitted, Job, Recipe, Run, as_dict
from mimljax.likelihood.models.label_set import warn_if_unconverged
from mimljax.likelihood.models.protocol import configured
from mimljax.model import fingerprints
from mimljax.model.columns import Columns
from mimljax.model.fitted import Model, Origin, Seen, logits_of
from mimljax.model.inference import Scored
from mimljax.model.sizes import Sizes
from mimljax.model.task import Task
from mimljax.model.thresholds import Thresholds
from mimljax.progress import Progress, between, ignore_progress
from mimljax.training.checkpoints import check_interval
from mimljax.training.sharding import check_mesh

# The final model's thresholds come from models of fewer bags, and more folds bring those nearer.
_THRESHOLD_FOLDS = 5
# The fraction of the work that is done when those folds begin.
_BEFORE_THRESHOLDS = 0.7


def _check_run(run: Run, recipe: Recipe) -> None:
    if not recipe.is_scalable and (run.mesh is not None or run.checkpoint is not None):
        raise ValueError(
            f"{recipe.estimator} takes no checkpoint and no mesh of devices. Leave them "
            "out, or use MIMLClassifier (--model rbf, linear or mlp)."
        )
    check_interval(run.checkpoint_every)
    check_mesh(run.mesh)
    if run.mesh is not None and run.mesh.is_multi_process:
        raise ValueError(
            "The estimators take a mesh of this process's devices only. For several "
            "processes, use mimljax.fit."
        )


def _loaded_if_needed(bags: Bags, recipe: Recipe) -> Bags:
    rows = as_rows(bags.instances)
    if recipe.is_scalable or not rows.is_on_disk:
        return bags
    warnings.warn(
        f"{recipe.estimator} loads all {len(rows) * rows.row_bytes / 1e9:,.1f} GB of features "
        "into memory. MIMLClassifier (--model rbf, linear or mlp) trains from disk.",
        stacklevel=4,
    )
    return dataclasses.replace(bags, instances=rows.take(slice(None)))


def _final_task(recipe: Recipe) -> Task:
    """With what the arguments and the bag model add to it. Whatever cannot work fails here."""
    arguments, limits = recipe.arguments, recipe.bag_model.limits
    task = dataclasses.replace(recipe.task, novel_label=arguments.novel_label)
    if not limits.exclusive:
        task = task.with_positive(arguments.positive_label)
    if limits.has_novel_class or task.adds_novel:
        task.novel_name()
    if arguments.false_alarm_rate is not None:
        thresholds.check_rate(arguments.false_alarm_rate, task)
    return task


def _warn_of_one_group(groups: np.ndarray | None, used: np.ndarray) -> None:
    if groups is not None and len(set(groups[used])) == 1:
        warnings.warn(
            "All the training bags are in one group, so the held-out bags are from it too. "
            "What is chosen on them may not hold for another group.",
            BagWarning,
            stacklevel=4,
        )


def _held_out(
    job: Job, fold: np.ndarray, sizes: Sizes, fit_scorer: Callable[[Job], Fitted]
) -> thresholds.HeldOut:
    weights, labels = np.where(fold, 0, job.weights), job.bags.require_labels()
    fitted = fit_scorer(job._replace(weights=weights, progress=ignore_progress, run=Run()))
    bags = job.bags[fold]
    logits = logits_of(fitted.scorer, bags)
    scored = Scored(job.task, fitted.bag_model, without_features(bags), logits, sizes)
    # A model that never saw a class raises no alarm for it, so it cannot show the rate.
    lacks = ~labels[fold] & ~bags.unknown & labels[weights > 0].any(0)
    return thresholds.HeldOut(scored, *map(job.task.for_each_class, (labels[fold], lacks)))


def _learn_thresholds(
    job: Job, fitted: Fitted, sizes: Sizes, rate: float, positive_label: Any
) -> Thresholds:
    folds = fold_masks(job.bags, job.weights > 0, _THRESHOLD_FOLDS, job.seed, job.groups)
    held_out = []
    for number, fold in enumerate(folds):
        job.progress(number / len(folds), "Setting thresholds")
        held_out.append(_held_out(job, fold, sizes._replace(discount=0.0), fitted.repeat))
    return thresholds.for_rate(held_out, job.task, sizes, rate, positive_label, job.seed)


def learn(
    bags: Bags,
    recipe: Recipe,
    *,
    weights: Any = None,
    groups: Any = None,
    run: Run | None = None,
    progress: Progress = ignore_progress,
) -> Model:
    """`weights` and `groups` are as `MIMLClassifier.fit` takes them."""
    arguments, bag_model, run = recipe.arguments, recipe.bag_model, run or Run()
    _check_run(run, recipe)
    task, seed = _final_task(recipe), seed_of(arguments.random_state)
    bags = task.encode(_loaded_if_needed(bags, recipe))
    bags = dataclasses.replace(bags, truth=None, true_events=None)
    weights = bags.checked_weights(weights)
    grouping = chosen_groups(bags, groups, scoring=False)
    groups = None if grouping is None else grouping.numbers

    # Not even the features of an unlabelled bag count.
    is_labelled = ~bags.is_unlabelled
    if is_labelled.any() and not is_labelled.all():
        bags, weights = bags[is_labelled], weights[is_labelled]
        groups = None if groups is None else groups[is_labelled]
    columns, bags, hashes = Columns.learn(bags, arguments.impute).with_bounds(bags)
    warn_of_imputing(bags)
    weights = usable_weights(bags, bag_model.limits, weights, arguments.unusable)
    used = weights > 0
    refuse_same_labels(bags, used)
    _warn_of_one_group(groups, used)
    is_seldom_checked = seldom_checked(bags, used)
    if bag_model.limits.has_novel_class and is_seldom_checked.any():
        bag_model = configured(bag_model, seldom_checked=is_seldom_checked)

    order = canonical_order(bags, hashes, weights)
    bags, weights, used, hashes = bags[order], weights[order], used[order], hashes[order]
    groups = None if groups is None else groups[order]

    rate = arguments.false_alarm_rate
    scorer_done = 1 if rate is None else _BEFORE_THRESHOLDS
    training = between(progress, 0, scorer_done)
    job = Job(bags, weights, groups, task, bag_model, seed, training, run, order, hashes)
    fitted = recipe.fit_scorer(job)
    warn_if_unconverged(fitted.bag_model, bags, fitted.scorer.logits)
    # Probabilities that sum to one cannot all be lowered.
    discount = 0.0 if task.classes_compete else recipe.size_discount
    sizes, found = Sizes.learn(bags.sizes[used], discount), None
    if rate is not None:
        job = job._replace(progress=between(progress, scorer_done, 1))
        found = _learn_thresholds(job, fitted, sizes, rate, arguments.positive_label)
    seen = Seen(
        learn_centres(bags, used, groups, seed), fingerprints.sample_of(hashes[used]), sizes
    )
    progress(1.0, "Trained")
    origin = Origin(recipe.estimator, as_dict(arguments), fitted.report)
    return Model(task, columns, fitted.scorer, fitted.bag_model, found, seen, origin)
