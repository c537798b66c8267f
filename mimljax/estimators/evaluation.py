"""Cross-validation."""

import dataclasses
import os
import warnings
from typing import Any

import numpy as np
from jax.sharding import Mesh
from sklearn.base import clone

from mimljax.bags import Bags, mapped
from mimljax.bags.evidence import EvidenceWarning, blanked, warn_of_no_verdict
from mimljax.bags.folds import assign_folds
from mimljax.bags.groups import NO_GROUPS, chosen_groups
from mimljax.bags.screening import BagWarning, require_bags
from mimljax.estimators.annotation import BY_BAG, BY_INSTANCE, Predictions, annotate, for_scoring
from mimljax.estimators.classifier import BagClassifier
from mimljax.model.task import targets
from mimljax.progress import Progress, ignore_progress
from mimljax.storage import StrPath


def _gathered(bags: Bags, folds: np.ndarray, parts: list[Predictions]) -> Predictions:
    """A class that a fold's model lacks gets the probability 0 there."""
    classes, whole = bags.class_names, {}
    for name in (*BY_BAG, *BY_INSTANCE):
        if (first := getattr(parts[0], name)) is None:
            continue
        of_row = folds if name in BY_BAG else folds[bags.bag_of_instance]
        whole[name] = np.zeros((len(of_row), len(classes))[: first.ndim], first.dtype)
        for fold, part in enumerate(parts):
            axes = np.flatnonzero(of_row == fold), [classes.index(own) for own in part.classes]
            if (values := getattr(part, name)) is not None:
                whole[name][np.ix_(*axes[: first.ndim])] = values
    imputed = np.zeros(len(bags.instances))
    for fold, part in enumerate(parts):
        if part.bags._imputed is not None:
            imputed[folds[bags.bag_of_instance] == fold] = part.bags._imputed
    bags = dataclasses.replace(bags, _imputed=imputed if imputed.any() else None)
    whole["bag_probabilities"] = blanked(whole["bag_probabilities"], bags._has_evidence)
    whole["probabilities"] = blanked(whole["probabilities"], bags._is_measured)
    # A fold that lacks one of three classes takes the other two for a yes and a no.
    negative = parts[0].negative if len(classes) == 2 else None
    return parts[0]._replace(
        **whole,
        bags=for_scoring(bags),
        classes=classes,
        negative=None if negative is None else classes.index(parts[0].classes[negative]),
        folds=folds,
    )


def cross_validate(
    estimator: BagClassifier,
    bags: Bags,
    n_folds: int,
    *,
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
        n_folds: The number of folds; at least 2.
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
    bags = dataclasses.replace(bags, instances=mapped.left_on_disk(bags.instances))
    labels, y, models, parts = bags.require_labels(), targets(bags), [], []
    found = chosen_groups(bags, groups, scoring=True)
    if groups is None and found is not None and found.n_groups < n_folds:
        n_folds = found.n_groups
        message = f"There are only {n_folds} groups, and so {n_folds} folds."
        warnings.warn(message, BagWarning, stacklevel=2)
    groups = None if found is None else found.numbers
    folds = assign_folds(labels, n_folds, groups=groups, seed=seed, unknown=bags.unknown)
    for fold in range(n_folds):

        def report(done: float, _: str, fold: int = fold) -> None:
            progress((fold + done) / n_folds, f"Fold {fold + 1} of {n_folds}")

        test = folds == fold
        options: dict[str, Any] = {"groups": NO_GROUPS if groups is None else groups[~test]}
        options |= {} if mesh is None else {"mesh": mesh}
        if checkpoint is not None:
            path = f"{os.fspath(checkpoint)}.{fold + 1}"
            options |= {"checkpoint": path, "checkpoint_every": checkpoint_every}
        own = None if y is None else y[~test]
        with warnings.catch_warnings(action="ignore", category=EvidenceWarning):
            models.append(clone(estimator).fit(bags[~test], own, progress=report, **options))
            parts.append(annotate(models[-1], bags[test], likelihoods=likelihoods))
    predictions = _gathered(bags, folds, parts)
    warn_of_no_verdict(predictions.bags, "They get no verdict, and are not scored.")
    return predictions, models
