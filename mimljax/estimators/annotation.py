"""A model's predictions gathered in one record."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from mimljax.bags import NOVEL, Bags
from mimljax.bags.screening import in_classes
from mimljax.estimators.predictor import Predictor


class Predictions(NamedTuple):
    bags: Bags
    classes: tuple[Any, ...]
    bag_probabilities: np.ndarray
    """`[bags, classes]`"""
    bag_labels: np.ndarray
    """Boolean `[bags, classes]`"""
    probabilities: np.ndarray
    """`[instances, classes]`"""
    novelty: np.ndarray | None
    """p(novel) for each instance, if the model has a novel class."""
    exclusive: bool
    """Whether each instance has exactly one class."""
    log_likelihoods: np.ndarray | None
    """Of each bag's given labels, if it has any."""

    def instance_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Each instance's most probable class, and its probability.

        Under a per-class bag model, an instance with no likely class gets the name "".
        """
        rest = self.novelty if self.exclusive else 1 - self.probabilities.max(1)
        options = np.column_stack(
            [np.full(len(self.probabilities), -1) if rest is None else rest, self.probabilities]
        )
        names = np.array([NOVEL if self.exclusive else "", *self.classes], object)
        return names[options.argmax(1)], options.max(1)

    def truly_known_and_novel(self) -> tuple[np.ndarray, np.ndarray]:
        """Which instances have one of the classes as their truth, and which any other truth."""
        truth, classes = self.bags.truth, set(self.classes)
        names = [None] * len(self.probabilities) if truth is None else truth.tolist()
        known = np.array([name in classes for name in names], bool)
        return known, ~known & np.array([name is not None for name in names], bool)

    def given_labels(self) -> np.ndarray:
        return in_classes(self.bags, self.classes).require_labels()

    def checked_labels(self) -> np.ndarray:
        """Which of `given_labels` are not unknown."""
        return ~in_classes(self.bags, self.classes).unknown


def for_scoring(bags: Bags) -> Bags:
    """Without the truth of the known instances, which a model may have been trained on."""
    if bags.truth is None or bags.known is None:
        return bags
    truth = bags.truth.astype(object)
    truth[bags.is_known] = None
    return dataclasses.replace(bags, truth=truth)


def annotate(
    model: Predictor, bags: Bags, *, use_labels: bool = False, likelihoods: bool = True
) -> Predictions:
    """Predict everything. With `use_labels`, instances are labelled given their bag's labels.

    `likelihoods=False` leaves out the likelihood of the given labels, and the wait to compile it.
    """
    classes = tuple(model.classes_.tolist())
    given = bags.label_sets if use_labels or bags.labels is not None else None
    rows = np.concatenate(model.predict_instance_proba(bags, given if use_labels else None))
    probabilities = model.predict_proba(bags)
    decided = probabilities > 0.5
    if model.predicts_one_label:
        decided = (np.arange(len(classes)) == probabilities.argmax(1)[:, None]) & (bags.sizes > 0)[
            :, None
        ]
    if bags.labels is not None and bags.unknown.any():  # They may be unknown for further classes.
        bags = in_classes(bags, tuple(dict.fromkeys(bags.class_names + classes)))
    return Predictions(
        for_scoring(bags),
        classes,
        probabilities,
        decided,
        rows[:, -len(classes) :],
        rows[:, 0] if rows.shape[1] > len(classes) else None,
        model.gives_instances_one_label,
        model.log_likelihood(bags, given) if likelihoods and given is not None else None,
    )
