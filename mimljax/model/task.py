"""Between the forms that users give labels in and a boolean matrix."""

import dataclasses
import warnings
from typing import Any, Literal, Self

import numpy as np

from mimljax.bags import NOVEL, Bags
from mimljax.bags.evidence import blanked, without_names
from mimljax.bags.known import NOVEL_NAMES
from mimljax.bags.labels import dense, entries, is_label_sets, is_matrix, names_no_class
from mimljax.bags.screening import BagWarning, in_classes, renamed
from mimljax.bags.words import as_flag, names_absence


def as_bags(X: Any) -> Bags:
    if isinstance(X, Bags):
        return X
    if hasattr(X, "columns") or isinstance(X, str) or not hasattr(X, "__iter__"):
        raise TypeError(
            f"X is a {type(X).__name__}. Give a list with one (instances, features) array for "
            "each bag, or use mimljax.read_bags on a file or a DataFrame."
        )
    return Bags.from_list(X)


def has_single_labels(bags: Bags) -> bool:
    """Whether every bag that was checked has exactly one label."""
    is_single = (bags.require_labels().sum(1) == 1) & ~bags.unknown.any(1)
    return bool(is_single.any() and (is_single | bags.unknown.all(1)).all())


def targets(bags: Bags) -> Any:
    """The `y` for labelled bags: one name each where all have exactly one, so one is predicted."""
    if not has_single_labels(bags):
        return None
    names = np.array(bags.class_names, object)[bags.require_labels().argmax(1)]
    return np.where(bags.unknown.all(1), None, names)


def is_bare_matrix(y: Any) -> bool:
    return (
        y is not None and is_matrix(y) and np.ndim(entries(y)[0]) == 2 and not hasattr(y, "columns")
    )


def _labels_instances(bags: Bags, y: Any) -> bool:
    """Whether `y` is one sequence for each bag, as long as the bag, and can be nothing else."""
    rows = [] if hasattr(y, "columns") else list(y)
    lengths = [len(row) if isinstance(row, list | tuple | np.ndarray) else -1 for row in rows]
    if lengths != bags.sizes.tolist() or not any(len(set(row)) < len(row) for row in rows):
        return False
    return is_label_sets(y) or not set(entries(y)[0].ravel()) <= {-1, 0, 1}


def _given(bags: Bags, y: Any) -> Bags:
    """The bags with `y` for labels. A bare matrix takes the class names that the bags have."""
    if y is None:
        bags.require_labels()
        return bags
    if _labels_instances(bags, y):
        raise ValueError("y holds one label for each instance. Give one label or set for each bag.")
    named = is_bare_matrix(y) and np.shape(y)[1] == len(bags.class_names)
    return _relabelled(bags, y, bags.class_names if named else None)


def _relabelled(bags: Bags, y: Any, classes: tuple[Any, ...] | None) -> Bags:
    """A `y` that only repeats the bags' own labels, as `bags.labels` does, keeps their unknowns."""
    given = bags.with_labels(y, classes)
    if bags.labels is None or not bags.unknown.any() or given.unknown.any():
        return given
    if np.array_equal(given.require_labels(), bags.labels) and is_bare_matrix(y):
        return dataclasses.replace(given, unknown=bags.unknown)
    if given.label_sets == bags.label_sets:
        return bags
    if (bags.unknown & ~in_classes(given, bags.class_names).require_labels()).any():
        warnings.warn(
            "y gives as absent some labels that X has as unknown. To keep them unknown, start from "
            "np.where(X.unknown, np.nan, X.labels). If they are absent, use X.with_labels(y).",
            BagWarning,
            stacklevel=1,  # One place, so that it is shown once.
        )
    return given


def _repeats(bags: Bags, y: Any) -> bool:
    """Whether `y` is the bags' own `labels` or `label_sets`."""
    return y is bags.labels or (is_label_sets(y) and list(y) == bags.label_sets)


def renumbering_hint(classes: tuple[Any, ...]) -> str:
    """What to add to an error about a class name, if scikit-learn may be the cause."""
    if classes != tuple(range(len(classes))):
        return ""
    return (
        " scikit-learn's cross_val_predict renumbers the labels as 0, 1, ... in sorted order "
        "before fit. Name a class by that number, or give y as booleans that are true for the "
        'positive bags, as in y == "ill", with no positive_label.'
    )


def positive_class(classes: tuple[Any, ...], positive_label: Any) -> int:
    if positive_label is not None:
        if positive_label not in classes:
            raise ValueError(
                f"positive_label is {positive_label!r}, not one of {list(classes)}."
                + renumbering_hint(classes)
            )
        return classes.index(positive_label)
    if not isinstance(classes[0], str):
        return 1
    negative = list(map(names_absence, classes))
    if sum(negative) == 1:
        return negative.index(False)
    warnings.warn(
        f"Taking {classes[1]!r} as the positive label: the one that needs just one instance. "
        "Set positive_label (--positive-label) to confirm it or to choose the other.",
        stacklevel=4,
    )
    return 1


@dataclasses.dataclass(frozen=True)
class LabelCoding:
    form: Literal["sets", "matrix", "single"]
    classes: tuple[Any, ...]
    absent: Any = 0
    """What a matrix holds for a class that is not there: 0, -1 or False."""
    positive: int | None = None
    """With two single labels under a per-class model, the one class that is modelled."""

    @classmethod
    def learn(cls, bags: Bags, y: Any) -> Self:
        y = dense(y)
        classes = _given(bags, y).class_names
        if y is None:
            return cls("matrix", classes)
        if is_label_sets(y):
            return cls("sets", classes)
        if is_matrix(y):
            is_boolean = np.asarray(y).dtype == bool
            return cls("matrix", classes, False if is_boolean else int(min(entries(y)[0].min(), 0)))
        if any(isinstance(name, float) and not name.is_integer() for name in classes):
            raise ValueError("y holds fractions. Give each bag a class, not a measurement.")
        return cls("single", classes)

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == (2 if self.form == "single" else 1)

    def for_per_class_model(self, positive_label: Any) -> Self:
        if not (self.form == "single" and self.is_binary):
            return self
        return dataclasses.replace(self, positive=positive_class(self.classes, positive_label))

    @property
    def modelled(self) -> tuple[Any, ...]:
        return self.classes if self.positive is None else (self.classes[self.positive],)

    def from_flag(self, bags: Bags) -> Bags:
        """Bags with one class, for a model whose classes are a yes, and perhaps a no."""
        if len(bags.class_names) != 1 or len(self.classes) > 2:
            return bags
        yes, no = ([as_flag(str(c)) is flag for c in self.classes] for flag in (True, False))
        name = bags.class_names[0]
        if sum(yes) != 1 or sum(no) != len(no) - 1 or as_flag(str(name)) is False:
            return bags
        if name in self.classes and (self.form != "single" or not any(no)):
            return bags
        if str(name).isdigit() and str(name) != "1":  # A numbered class that the model lacks.
            return bags
        labels, unknown = bags.require_labels() == yes, bags.unknown.repeat(len(yes), 1)
        word = dict(zip((name if own else NOVEL for own in yes), self.classes, strict=True))
        bags = renamed(bags, lambda label: word.get(label, label))
        return dataclasses.replace(bags, labels=labels, unknown=unknown, class_names=self.classes)

    def labelled(self, bags: Bags, y: Any) -> Bags:
        """The bags with `y` for labels, whether the model knows its classes or not."""
        if (translated := self.from_flag(bags)) is not bags and (y is None or _repeats(bags, y)):
            return translated
        if (y := dense(y)) is not None and names_no_class(y):
            return _relabelled(bags, y, self.classes)
        if not is_bare_matrix(y):
            return _given(bags, y)
        if np.shape(y)[1] != len(self.classes):
            raise ValueError(
                f"y has {np.shape(y)[1]} columns, but the model has {len(self.classes)} classes."
            )
        return _relabelled(bags, y, self.classes)

    def encode(self, bags: Bags, y: Any, novel_label: Any = None) -> Bags:
        """The bags with a column of labels for each modelled class."""
        bags = in_classes(self.labelled(bags, y), self.modelled)
        if bags.known is None:
            return bags
        novel = next(name for name in NOVEL_NAMES if name not in self.modelled)
        others = {novel_label, *self.classes} - {None, *self.modelled}
        known = np.array([novel if name in others else name for name in bags.known], object)
        return dataclasses.replace(bags, known=known)

    def widen(self, probabilities: np.ndarray) -> np.ndarray:
        """From a column for each modelled class to one for each class."""
        if self.positive is None:
            return probabilities
        both = [1 - probabilities, probabilities]
        return np.hstack(both if self.positive == 1 else both[::-1])

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        if self.form == "single":
            return np.arange(len(self.classes)) == probabilities.argmax(1)[:, None]
        return probabilities > 0.5

    def decode(self, present: np.ndarray, has_verdict: np.ndarray) -> Any:
        """A bag with no verdict gets what `fit` takes for unknown: None, or a row of NaN."""
        if self.form == "single":
            return without_names(names_array(self.classes)[present.argmax(1)], has_verdict)
        if self.form == "sets":
            sets = ({self.classes[column] for column in np.flatnonzero(row)} for row in present)
            return [
                own if is_kept else None for own, is_kept in zip(sets, has_verdict, strict=True)
            ]
        matrix = present if self.absent is False else np.where(present, 1, self.absent)
        return blanked(matrix, has_verdict)

    def novel_name(self, novel_label: Any) -> Any:
        is_text = any(isinstance(name, str) for name in self.classes)
        is_signed = set(self.classes) == {-1, 1}
        name = novel_label if novel_label is not None else NOVEL if is_text or is_signed else -1
        if name in self.classes:
            raise ValueError(
                f"A class is named {name!r}, which is the name of the novel class. Rename it, "
                "set novel_label to another name, or use novel=False. If it means unknown, "
                "give None."
            )
        return name


def names_array(names: tuple[Any, ...]) -> np.ndarray:
    """An array that does not turn numbers into text, or booleans into numbers."""
    return np.array(names, None if len({type(name) for name in names}) == 1 else object)
