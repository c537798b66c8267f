"""A model's predictions gathered in one record."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from mimljax.bags import NOVEL, Bags
from mimljax.bags.screening import in_classes
from mimljax.estimators.labels import as_bags
from mimljax.estimators.predictor import Predictor


class Predictions(NamedTuple):
    """A classifier's answers for some bags, from `annotate` or `cross_validate`.

    `mimljax.plots` draws them. Instances come bag after bag, and `bags.split` cuts them by bag.

    Attributes:
        bags: The `Bags`. Their `truth` is None for the known instances, which are never scored.
        classes: The `C` classes, in the order of the columns.
        bag_probabilities: The probability of each class in each bag, `[bags, C]`.
        bag_labels: The predicted labels, as boolean `[bags, C]`.
        probabilities: The probability of each class for each instance, `[instances, C]`.
        novelty: p(novel) for each instance, `[instances]`; None if the model has no novel class.
        exclusive: Whether each instance has exactly one class.
        log_likelihoods: Of each bag's given labels, `[bags]`; None if the bags have no labels, or
            with `likelihoods=False`.

    Examples:
        >>> import mimljax
        >>> train, test = mimljax.datasets.digit_bags()
        >>> model = mimljax.MIMLClassifier("linear", penalty=0.03, novel_weight=0.9).fit(train)
        >>> predictions = mimljax.annotate(model, test, likelihoods=False)
        >>> predictions.bag_probabilities.shape, predictions.probabilities.shape
        ((100, 8), (1000, 8))
        >>> names, chances = predictions.instance_labels()
        >>> known, novel = predictions.truly_known_and_novel()
        >>> bool((names[novel] == "novel").mean() > 0.8)
        True
    """

    bags: Bags
    classes: tuple[Any, ...]
    bag_probabilities: np.ndarray
    bag_labels: np.ndarray
    probabilities: np.ndarray
    novelty: np.ndarray | None
    exclusive: bool
    log_likelihoods: np.ndarray | None

    def instance_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Each instance's most probable class, and its probability.

        Returns:
            The names and the probabilities, each `[instances]`. The novel class is `"novel"`.
            If `exclusive` is false, an instance with no likely class gets the name `""`.
        """
        rest = self.novelty if self.exclusive else 1 - self.probabilities.max(1)
        options = np.column_stack(
            [np.full(len(self.probabilities), -1) if rest is None else rest, self.probabilities]
        )
        names = np.array([NOVEL if self.exclusive else "", *self.classes], object)
        return names[options.argmax(1)], options.max(1)

    def truly_known_and_novel(self) -> tuple[np.ndarray, np.ndarray]:
        """Which instances have one of the classes as their truth, and which any other truth.

        Returns:
            Two boolean `[instances]` arrays. Both are false for an instance with no truth.
        """
        truth, classes = self.bags.truth, set(self.classes)
        names = [None] * len(self.probabilities) if truth is None else truth.tolist()
        known = np.array([name in classes for name in names], bool)
        return known, ~known & np.array([name is not None for name in names], bool)

    def given_labels(self) -> np.ndarray:
        """The labels that the bags came with, in the order of `classes`.

        Returns:
            Boolean `[bags, C]`. It is false where a label is unknown.

        Raises:
            ValueError: If the bags have no labels.
        """
        return in_classes(self.bags, self.classes).require_labels()

    def checked_labels(self) -> np.ndarray:
        """Which of `given_labels` are not unknown.

        Returns:
            Boolean `[bags, C]`.
        """
        return ~in_classes(self.bags, self.classes).unknown


def for_scoring(bags: Bags) -> Bags:
    """Without the truth of the known instances, which a model may have been trained on."""
    if bags.truth is None or bags.known is None:
        return bags
    truth = bags.truth.astype(object)
    truth[bags.is_known] = None
    return dataclasses.replace(bags, truth=truth)


def annotate(
    model: Predictor, bags: Any, *, use_labels: bool = False, likelihoods: bool = True
) -> Predictions:
    """Gather all of a classifier's answers for some bags in one record.

    Args:
        model: A fitted `MIMLClassifier`, `MILBoostClassifier` or `DiscEMClassifier`.
        bags: `Bags`, with or without labels, or a list of `[n, features]` arrays.
        use_labels: Label the instances given their bag's labels, which `bags` must then hold.
        likelihoods: False leaves out the likelihood of the given labels, and the wait to compile
            it.

    Returns:
        `Predictions`, with `[bags, C]` answers for the bags and `[instances, C]` for the instances.

    Examples:
        >>> import mimljax
        >>> train, test = mimljax.datasets.digit_bags()
        >>> model = mimljax.MIMLClassifier("linear", penalty=0.03, novel_weight=0.9).fit(train)
        >>> predictions = mimljax.annotate(model, test, likelihoods=False)
        >>> names, _ = predictions.instance_labels()
        >>> test.split(names)[1].tolist()
        ['novel', 'novel', 'novel', '9', 'novel', '9', '3', '2', 'novel', '3']
    """
    probabilities = model.predict_proba(bags := as_bags(bags))
    bags = model._in_own_classes(bags)
    classes = tuple(model.classes_.tolist())
    given = bags.label_sets if use_labels or bags.labels is not None else None
    rows = np.concatenate(model.predict_instance_proba(bags, given if use_labels else None))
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
