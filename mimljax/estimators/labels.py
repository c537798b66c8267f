"""Between the forms that users give labels in and a boolean matrix."""

import dataclasses
import re
import warnings
from typing import Any, Literal, Self

import numpy as np

from mimljax.bags import NOVEL, Bags, checks

_NEGATIVE_NAME = re.compile(
    r"(-1|0|n|no|none|neg|negative|false|absent|inactive|normal|healthy|benign|control|background"
    r"|other|(non|not[ _-]|no[ _-]).*)",
    re.IGNORECASE,
)


def as_bags(X: Any) -> Bags:
    if isinstance(X, Bags):
        return X
    if hasattr(X, "columns") or isinstance(X, str) or not hasattr(X, "__iter__"):
        raise TypeError(
            f"X is a {type(X).__name__}. Give a list with one (instances, features) array for "
            "each bag, or use mimljax.read_bags on a file or a DataFrame."
        )
    return Bags.from_list(X)


def targets(bags: Bags) -> Any:
    """The `y` for labelled bags: one name each where all have exactly one, so one is predicted."""
    labels = bags.require_labels()
    return (
        np.array(bags.class_names, object)[labels.argmax(1)] if (labels.sum(1) == 1).all() else None
    )


def _is_bare_matrix(y: Any) -> bool:
    return (
        y is not None
        and not checks.is_label_sets(y)
        and np.ndim(y) == 2
        and not hasattr(y, "columns")
    )


def _labels_instances(bags: Bags, y: Any) -> bool:
    """Whether `y` is one sequence for each bag, as long as the bag, and can be nothing else."""
    rows = [] if hasattr(y, "columns") else list(y)
    lengths = [len(row) if isinstance(row, list | tuple | np.ndarray) else -1 for row in rows]
    if lengths != bags.sizes.tolist() or not any(len(set(row)) < len(row) for row in rows):
        return False
    return checks.is_label_sets(y) or not set(np.ravel(y)) <= {-1, 0, 1}


def _given(bags: Bags, y: Any) -> Bags:
    """The bags with `y` for labels. A bare matrix takes the class names that the bags have."""
    if y is None:
        bags.require_labels()
        return bags
    if _labels_instances(bags, y):
        raise ValueError("y holds one label for each instance. Give one label or set for each bag.")
    named = _is_bare_matrix(y) and np.shape(y)[1] == len(bags.class_names)
    return bags.with_labels(y, bags.class_names if named else None)


def renumbering_hint(classes: tuple[Any, ...]) -> str:
    """What to add to an error about a class name, if scikit-learn may be the cause."""
    if classes != tuple(range(len(classes))):
        return ""
    return (
        " scikit-learn's cross_val_predict renumbers the labels as 0, 1, ... in sorted order "
        "before fit. Name a class by that number, or give y as booleans that are true for the "
        'positive bags, as in y == "ill", with no positive_label.'
    )


def _positive_class(classes: tuple[Any, ...], positive_label: Any) -> int:
    if positive_label is not None:
        if positive_label not in classes:
            raise ValueError(
                f"positive_label is {positive_label!r}, not one of {list(classes)}."
                + renumbering_hint(classes)
            )
        return classes.index(positive_label)
    if not isinstance(classes[0], str):
        return 1
    negative = [bool(_NEGATIVE_NAME.fullmatch(name.strip())) for name in classes]
    if sum(negative) == 1:
        return negative.index(False)
    warnings.warn(
        f"Taking {classes[1]!r} as the positive label: the one that needs just one instance. "
        "Set positive_label to confirm it or to choose the other.",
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
        y = checks.dense(y)
        classes = _given(bags, y).class_names
        if y is None:
            return cls("matrix", classes)
        if checks.is_label_sets(y):
            return cls("sets", classes)
        if np.ndim(y) == 2:
            matrix = np.asarray(y)
            return cls(
                "matrix", classes, False if matrix.dtype == bool else int(min(matrix.min(), 0))
            )
        if any(isinstance(name, float) and not name.is_integer() for name in classes):
            raise ValueError("y holds fractions. Give each bag a class, not a measurement.")
        return cls("single", classes)

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == (2 if self.form == "single" else 1)

    def for_per_class_model(self, positive_label: Any) -> Self:
        if not (self.form == "single" and self.is_binary):
            return self
        return dataclasses.replace(self, positive=_positive_class(self.classes, positive_label))

    @property
    def modelled(self) -> tuple[Any, ...]:
        return self.classes if self.positive is None else (self.classes[self.positive],)

    def label_sets(self, bags: Bags, y: Any) -> list[set[Any]]:
        """Each bag's class names, whether the model knows them or not."""
        if not _is_bare_matrix(y := checks.dense(y)):
            return _given(bags, y).label_sets
        if np.shape(y)[1] != len(self.classes):
            raise ValueError(
                f"y has {np.shape(y)[1]} columns, but the model has {len(self.classes)} classes."
            )
        return bags.with_labels(y, self.classes).label_sets

    def encode(self, bags: Bags, y: Any) -> Bags:
        """The bags with a column of labels for each modelled class."""
        matrix = checks.sets_to_matrix(self.label_sets(bags, y), self.modelled)
        return dataclasses.replace(bags, labels=matrix, class_names=self.modelled)

    def widen(self, probabilities: np.ndarray) -> np.ndarray:
        """From a column for each modelled class to one for each class."""
        if self.positive is None:
            return probabilities
        both = [1 - probabilities, probabilities]
        return np.hstack(both if self.positive == 1 else both[::-1])

    def decode(self, probabilities: np.ndarray) -> Any:
        if self.form == "single":
            return names_array(self.classes)[probabilities.argmax(1)]
        present = probabilities > 0.5
        if self.form == "sets":
            return [{self.classes[column] for column in np.flatnonzero(row)} for row in present]
        return present if self.absent is False else np.where(present, 1, self.absent)

    def novel_name(self, novel_label: Any) -> Any:
        is_text = any(isinstance(name, str) for name in self.classes)
        name = novel_label if novel_label is not None else NOVEL if is_text else -1
        if name in self.classes:
            raise ValueError(
                f"A class is named {name!r}, which is the name of the novel class. Rename it, "
                "set novel_label to another name, or use novel=False."
            )
        return name


def names_array(names: tuple[Any, ...]) -> np.ndarray:
    """An array that does not turn numbers into text, or booleans into numbers."""
    return np.array(names, None if len({type(name) for name in names}) == 1 else object)
