"""A model's predictions gathered in one record."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from mimljax.bags import NOVEL, Bags
from mimljax.bags.evidence import without_names
from mimljax.bags.screening import in_classes
from mimljax.estimators.predictor import Predictor
from mimljax.model.task import as_bags
from mimljax.progress import Progress, ignore_progress

BY_BAG = "bag_probabilities", "bag_labels", "log_likelihoods", "thresholds", "trained_on", "folds"
BY_INSTANCE = "probabilities", "novelty", "unfamiliarity", "attention"


class _Fields(NamedTuple):
    bags: Bags
    classes: tuple[Any, ...]
    bag_probabilities: np.ndarray
    bag_labels: np.ndarray
    probabilities: np.ndarray
    novelty: np.ndarray | None
    exclusive: bool
    log_likelihoods: np.ndarray | None


class Predictions(_Fields):
    """A classifier's answers for some bags, from `annotate` or `cross_validate`.

    `mimljax.plots` draws them. Instances come bag after bag, and `bags.split` cuts them by bag.
    It unpacks as its first eight attributes.

    Attributes:
        bags: The `Bags`. Their `truth` is None for the known instances, which are never scored.
        classes: The `C` classes, in the order of the columns.
        bag_probabilities: The probability of each class in each bag, `[bags, C]`. It is NaN for a
            bag with no verdict.
        bag_labels: The predicted labels, as boolean `[bags, C]`; false for a bag with no verdict.
        probabilities: The probability of each class for each instance, `[instances, C]`. Like the
            other scores, it is NaN for an instance with no valid number.
        novelty: p(novel) for each instance, `[instances]`; None if the model has no novel class.
        exclusive: Whether each instance has exactly one class.
        log_likelihoods: Of each bag's given labels, `[bags]`; None if the bags have no labels, or
            with `likelihoods=False`.
        unfamiliarity: The model's `unfamiliarity_scores`, `[instances]`; None if it is too old.
        thresholds: Those that decided each bag, `[bags, C]`; None without `false_alarm_rate`.
            They follow a bag's size, and are NaN where they are not on its probability.
        negative: Of two single labels, the position of the one that only says that the other is
            absent; or None.
        single_labels: Whether each bag gets exactly one label.
        used_labels: Whether the instances were labelled given their bags' labels.
        trained_on: Which bags the model knows from its training, `[bags]`; None if it is too old.
        folds: From `cross_validate`, each bag's fold, `[bags]`; or None.
        attention: The model's `attention_weights`, `[instances, C]`; None for other bag models.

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

    unfamiliarity: np.ndarray | None = None
    thresholds: np.ndarray | None = None
    negative: int | None = None
    single_labels: bool = False
    used_labels: bool = False
    trained_on: np.ndarray | None = None
    folds: np.ndarray | None = None
    attention: np.ndarray | None = None

    def _replace(self, **changes: Any) -> Self:
        others = {
            name: changes.pop(name) for name in Predictions.__annotations__ if name in changes
        }
        changed = super()._replace(**changes)
        vars(changed).update(vars(self) | others)
        return changed

    def _of_bags(self, chosen: np.ndarray) -> Self:
        """The answers for the bags in a boolean mask."""
        rows = chosen[self.bags.bag_of_instance]
        masks = dict.fromkeys(BY_BAG, chosen) | dict.fromkeys(BY_INSTANCE, rows)
        parts = {
            name: values[mask]
            for name, mask in masks.items()
            if (values := getattr(self, name)) is not None
        }
        return self._replace(bags=self.bags[chosen], **parts)

    @property
    def has_verdict(self) -> np.ndarray:
        """Boolean `[bags]`: false for a bag that is empty or holds no valid number."""
        return self.bags._has_evidence

    def _with_verdicts(self) -> Self:
        """The answers for the bags that can be scored."""
        return self if self.has_verdict.all() else self._of_bags(self.has_verdict)

    @property
    def _detected(self) -> list[int]:
        """The positions of the classes that are something to find."""
        return [column for column in range(len(self.classes)) if column != self.negative]

    def instance_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Each instance's most probable class, and its probability.

        Returns:
            The names and the probabilities, each `[instances]`. The novel class is `"novel"`.
            If `exclusive` is false, an instance with no likely class gets the name `""`. So does
            one with no valid number, whose probability is NaN.
        """
        rest = self.novelty if self.exclusive else 1 - self.probabilities.max(1)
        options = np.column_stack(
            [np.full(len(self.probabilities), -1) if rest is None else rest, self.probabilities]
        )
        names = np.array([NOVEL if self.exclusive else "", *self.classes], object)
        return np.where(self.bags._is_measured, names[options.argmax(1)], ""), options.max(1)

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


def require_predictions(value: Any) -> None:
    if not isinstance(value, Predictions):
        raise TypeError(
            f"predictions is a {type(value).__name__}. Give what mimljax.annotate returns."
        )


def for_scoring(bags: Bags) -> Bags:
    """Without the truth of instances that are known to training, or that hold no valid number."""
    if bags.truth is None:
        return bags
    return dataclasses.replace(
        bags, truth=without_names(bags.truth, ~bags.is_known & bags._is_measured)
    )


def annotate(
    model: Predictor,
    bags: Any,
    *,
    use_labels: bool = False,
    likelihoods: bool = True,
    progress: Progress = ignore_progress,
) -> Predictions:
    """Gather all of a classifier's answers for some bags in one record.

    Args:
        model: A fitted `MIMLClassifier`, `MILBoostClassifier` or `DiscEMClassifier`.
        bags: `Bags`, with or without labels, or a list of `[n, features]` arrays.
        use_labels: Label the instances given their bag's labels, which `bags` must then hold.
        likelihoods: False leaves out the likelihood of the given labels, and the wait to compile
            it.
        progress: Called with the share of the work done and what is under way.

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
    conformed = model._conformed(bags := as_bags(bags))
    model._warn_of(conformed)
    bags = dataclasses.replace(bags, _imputed=conformed._imputed)
    logits = model._logits_of(conformed, lambda done, doing: progress(done / 2, doing))
    probabilities = model._bag_probabilities(logits, conformed)
    bags, conformed = map(model._in_own_classes, (bags, conformed))
    classes = model._coding.classes
    given = bags.label_sets if use_labels or bags.labels is not None else None
    rows = model._instance_probabilities(logits, conformed, given if use_labels else None)
    flagged, thresholds = model._decisions(logits, probabilities, bags)
    progress(0.5, "Scoring unfamiliarity")
    if bags.labels is not None and bags.unknown.any():  # They may be unknown for further classes.
        bags = in_classes(bags, tuple(dict.fromkeys(bags.class_names + classes)))
    return Predictions(
        for_scoring(bags),
        classes,
        probabilities,
        flagged,
        rows[:, -len(classes) :],
        rows[:, 0] if rows.shape[1] > len(classes) else None,
        model.gives_instances_one_label,
        model._log_likelihoods(logits, conformed, given)
        if likelihoods and given is not None
        else None,
    )._replace(
        unfamiliarity=model._unfamiliarity(conformed),
        thresholds=thresholds,
        negative=model._negative_class,
        single_labels=model.predicts_one_label,
        used_labels=use_labels,
        trained_on=model._was_trained_on(conformed),
        attention=model._attention(logits, bags),
    )
