"""Cross-validation."""

import dataclasses
import os
import warnings
from typing import Any

import numpy as np
from jax.sharding import Mesh
from sklearn.base import clone

from mimljax.bags import Bags
from mimljax.bags.evidence import EvidenceWarning, warn_of_no_verdict
from mimljax.bags.folds import assign_folds
from mimljax.bags.groups import NO_GROUPS, chosen_groups
from mimljax.bags.screening import BagWarning, require_bags
from mimljax.bags.splits import given_split, warn_of_leaks
from mimljax.estimators.annotation import annotate
from mimljax.estimators.classifier import BagClassifier
from mimljax.learning.recipe import task_of
from mimljax.model.predictions import Predictions, gather
from mimljax.model.task import Task
from mimljax.progress import Progress, ignore_progress
from mimljax.storage import StrPath


def _same_task_as(task: Task, some: Bags) -> Any:
    """The `y` for some of a task's bags. These may each have one label, though others do not."""
    looks_single = not task.one_label and Task.of(some).one_label
    return some.require_labels().astype(int) if looks_single else None


def _drawn_folds(bags: Bags, n_folds: int, groups: Any, seed: int) -> tuple[np.ndarray, Any]:
    """Each bag's fold, and the groups for the fits."""
    found = chosen_groups(bags, groups, scoring=True)
    if groups is None and found is not None and found.n_groups < n_folds:
        n_folds = found.n_groups
        message = f"There are only {n_folds} groups, and so {n_folds} folds."
        warnings.warn(message, BagWarning, stacklevel=3)
    numbers = None if found is None else found.numbers
    labels = bags.require_labels()
    folds = assign_folds(labels, n_folds, groups=numbers, seed=seed, unknown=bags.unknown)
    return folds, NO_GROUPS if numbers is None else numbers


def _given_folds(bags: Bags, split: Any, groups: Any) -> tuple[Bags, np.ndarray, Any]:
    """The bags that the split uses, the fold of each or -1, and the groups for the fits."""
    folds, is_used = given_split(bags, split)
    if groups is not None and not isinstance(groups, str):
        chosen_groups(bags, groups, scoring=True)  # This checks them.
        groups = np.asarray(groups, object)[is_used]
    if not is_used.all():
        bags = bags[is_used]
    warn_of_leaks(bags, folds[is_used], groups)
    return bags, folds[is_used], groups


def cross_validate(
    estimator: BagClassifier,
    bags: Bags,
    n_folds: int | None = None,
    *,
    split: Any = None,
    groups: Any = None,
    seed: int = 0,
    likelihoods: bool = True,
    progress: Progress = ignore_progress,
    checkpoint: StrPath | None = None,
    checkpoint_every: float = 60.0,
    mesh: Mesh | None = None,
) -> tuple[Predictions, list[BagClassifier]]:
    """Predict each bag by a model that did not see it.

    The folds spread each label as evenly as they can, so that rare labels stay in training.

    Args:
        estimator: A `MIMLClassifier`, `MILBoostClassifier` or `DiscEMClassifier`. Each fold fits a
            clone of it.
        bags: Labelled `Bags`. If each has exactly one label, exactly one is predicted.
        n_folds: The number of folds; at least 2, and by default 5.
        split: In place of `n_folds`: a carried column's name, or `[bags]` values. With `"train"`,
            `"validation"` and `"test"`, one model is fitted on the first two, and only the test
            bags are predicted. With numbers, each fold is held out in turn, and -1 never is. A
            warning names any patient, site or group that is on both sides.
        groups: `[bags]`. Bags with the same value, such as a site or a patient, stay in one fold.
            Each fold's `fit` is given its own bags' groups too. By default they come from the
            carried columns that name a patient, case, subject or site, and there are then no more
            folds than groups. Give the name of another column, or `"none"` for no groups.
        seed: Seeds the folds.
        likelihoods: False leaves out the likelihood of the given labels, as in `annotate`.
        progress: Called with the share of the work done and what is under way.
        checkpoint: As in `MIMLClassifier.fit`. The folds add `.1`, `.2` and so on to its name.
        checkpoint_every: The seconds between checkpoints.
        mesh: As in `MIMLClassifier.fit`.

    Returns:
        The held-out `Predictions`, in the order of `bags`, and a list of the folds' fitted models.
        Bags that a `split` only trains on are not in the predictions.

    Raises:
        ValueError: If the bags have no labels, there are fewer bags or given groups than folds, or
            a fold would be left with only one kind of label.

    Examples:
        >>> import mimljax
        >>> bags, _ = mimljax.datasets.digit_bags()
        >>> model = mimljax.MIMLClassifier("linear", penalty=0.03, novel_weight=0.9)
        >>> held_out, models = mimljax.cross_validate(model, bags, 3, likelihoods=False)
        >>> len(models), held_out.bag_labels.shape
        (3, (300, 8))
        >>> mimljax.metrics.hamming_loss(bags.labels, held_out.bag_labels) < 0.05
        True
    """
    require_bags("bags", bags)
    bags.require_labels()
    task = task_of(estimator, bags)
    if split is None:
        folds, groups = _drawn_folds(bags, 5 if n_folds is None else n_folds, groups, seed)
    elif n_folds is not None:
        raise ValueError("A split sets its own folds. Give n_folds (--folds) or split (--split).")
    else:
        bags, folds, groups = _given_folds(bags, split, groups)
    n_folds = int(folds.max()) + 1
    models = []
    parts = []
    for fold in range(n_folds):

        def report(done: float, _: str, fold: int = fold) -> None:
            progress((fold + done) / n_folds, f"Fold {fold + 1} of {n_folds}")

        is_held_out = folds == fold
        path = None if checkpoint is None else f"{os.fspath(checkpoint)}.{fold + 1}"
        training = bags[~is_held_out]
        with warnings.catch_warnings(action="ignore", category=EvidenceWarning):
            if split is not None:  # That would be of the search alone, and seem to deny a leak.
                warnings.filterwarnings("ignore", "Bags that share a value", BagWarning)
            fitted = clone(estimator).fit(
                training,
                _same_task_as(task, training),
                groups=groups[~is_held_out] if isinstance(groups, np.ndarray) else groups,
                progress=report,
                checkpoint=path,
                checkpoint_every=checkpoint_every,
                mesh=mesh,
            )
            parts.append(annotate(fitted, bags[is_held_out], likelihoods=likelihoods))
        named = dataclasses.replace(fitted.model_, task=fitted.model_.task.answering_in_names())
        models.append(fitted._adopt(named))
    is_scored = folds >= 0
    predictions = gather(parts, bags if is_scored.all() else bags[is_scored], folds[is_scored])
    warn_of_no_verdict(predictions.bags, "They get no verdict, and are not scored.")
    return predictions, models
