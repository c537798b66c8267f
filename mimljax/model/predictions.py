"""A model's answers for some bags, gathered in one record."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mimljax.bags import NOVEL, Bags
from mimljax.bags.evidence import has_evidence, imputed, is_measured, with_imputed, without_names
from mimljax.bags.screening import in_classes

_BY_BAG = "bag_probabilities", "bag_labels", "log_likelihoods", "thresholds", "trained_on", "folds"
_BY_INSTANCE = "probabilities", "novelty", "unfamiliarity", "sections", "section_labels"
_UNPACKED = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Predictions:
    """A classifier's answers for some bags, from `annotate` or `cross_validate`.

    `mimljax.plots` draws them. Instances come bag after bag, and `bags.split` cuts them by bag.
    Each argument is also a read-only attribute, and it unpacks as the first eight.

    Args:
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
            They follow a bag's size.
        sections: Each instance's section of its bag, counted from 0, `[instances]`; None without
            `false_alarm_rate`. Only a bag far longer than the training bags has several.
        section_labels: What each instance's section is flagged for, boolean `[instances, C]`; None
            without `false_alarm_rate`. In a bag of one section, these are its `bag_labels`.
        negative: Of two single labels, the position of the one that only says that the other is
            absent; or None.
        single_labels: Whether each bag gets exactly one label.
        used_labels: Whether the instances were labelled given their bags' labels.
        trained_on: Which bags the model knows from its training, `[bags]`; None if it is too old.
        seldom_checked: The classes that few training bags were checked for, such as one that
            answers added, as boolean `[C]`; or None.
        folds: From `cross_validate`, each bag's fold, `[bags]`; or None.
        outputs: Whatever else the bag model says of each instance, by name: `[instances]` or
            `[instances, C]`.

    Examples:
        >>> import mimljax
        >>> train, test = mimljax.datasets.digit_bags()
        >>> model = mimljax.MIMLClassifier("linear", penalty=0.03, novel_weight=0.9).fit(train)
        >>> predictions = mimljax.annotate(model, test, likelihoods=False)
        >>> predictions.bag_probabilities.shape, predictions.probabilities.shape
        ((100, 8), (1000, 8))
        >>> names, probabilities = predictions.instance_labels()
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
    _: dataclasses.KW_ONLY
    unfamiliarity: np.ndarray | None = None
    thresholds: np.ndarray | None = None
    sections: np.ndarray | None = None
    section_labels: np.ndarray | None = None
    negative: int | None = None
    single_labels: bool = False
    used_labels: bool = False
    trained_on: np.ndarray | None = None
    seldom_checked: np.ndarray | None = None
    folds: np.ndarray | None = None
    outputs: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, field.name) for field in dataclasses.fields(self)[:_UNPACKED])

    @property
    def attention(self) -> np.ndarray | None:
        """The model's `attention_weights`, `[instances, C]`; None for other bag models."""
        return self.outputs.get("attention")

    @property
    def has_verdict(self) -> np.ndarray:
        """Boolean `[bags]`: false for a bag that is empty or holds no valid number."""
        return has_evidence(self.bags)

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
        return np.where(is_measured(self.bags), names[options.argmax(1)], ""), options.max(1)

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
        bags, truth=without_names(bags.truth, ~bags.is_known & is_measured(bags))
    )


def detected_columns(predictions: Predictions) -> list[int]:
    """The positions of the classes that are something to find."""
    return [column for column in range(len(predictions.classes)) if column != predictions.negative]


_Combine = Callable[[list[np.ndarray]], np.ndarray]


def _combined(
    parts: Sequence[Predictions], bags: Bags, by_bag: _Combine, by_instance: _Combine
) -> Predictions:
    """Each array of the result is made from that array of every part."""
    first = parts[0]
    changes: dict[str, Any] = {
        name: combine([getattr(part, name) for part in parts])
        for names, combine in ((_BY_BAG, by_bag), (_BY_INSTANCE, by_instance))
        for name in names
        if getattr(first, name) is not None
    }
    outputs = {name: by_instance([part.outputs[name] for part in parts]) for name in first.outputs}
    return dataclasses.replace(first, bags=bags, outputs=outputs, **changes)


def select(predictions: Predictions, chosen: np.ndarray) -> Predictions:
    """The answers for the bags in a boolean mask."""
    bags, rows = predictions.bags[chosen], chosen[predictions.bags.bag_of_instance]
    return _combined([predictions], bags, lambda one: one[0][chosen], lambda one: one[0][rows])


def with_verdicts(predictions: Predictions) -> Predictions:
    """The answers for the bags that can be scored."""
    has_verdict = predictions.has_verdict
    return predictions if has_verdict.all() else select(predictions, has_verdict)


def gather(parts: Sequence[Predictions], bags: Bags, folds: np.ndarray) -> Predictions:
    """The answers for all the bags, in their order, from those for `bags[folds == k]`."""

    def in_order(fold_of: np.ndarray) -> _Combine:
        places = fold_of.argsort(kind="stable").argsort()
        return lambda arrays: np.concatenate(arrays)[places]

    by_instance = in_order(folds[bags.bag_of_instance])
    fractions = [imputed(part.bags) for part in parts]
    if any(part is not None for part in fractions):
        filled = [
            np.zeros(len(part.probabilities)) if fraction is None else fraction
            for part, fraction in zip(parts, fractions, strict=True)
        ]
        bags = with_imputed(bags, by_instance(filled))
    whole = _combined(parts, for_scoring(bags), in_order(folds), by_instance)
    return dataclasses.replace(whole, folds=folds)
