"""What a set of labels means, and the way between a user's form of them and a boolean matrix."""

import dataclasses
import functools
import warnings
from typing import Any, Literal, Self

import numpy as np

from mimljax.bags import NOVEL, Bags
from mimljax.bags.evidence import blanked, without_names
from mimljax.bags.known import NOVEL_NAMES
from mimljax.bags.labels import dense, entries, is_label_sets, is_matrix, names_no_class
from mimljax.bags.screening import BagWarning, in_classes, renamed
from mimljax.bags.words import as_flag, names_absence, spelling_key


def has_single_labels(bags: Bags) -> bool:
    """Whether every bag that was checked has exactly one label."""
    is_single = (bags.require_labels().sum(1) == 1) & ~bags.unknown.any(1)
    return bool(is_single.any() and (is_single | bags.unknown.all(1)).all())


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
    last = classes.index(max(classes))
    if not isinstance(classes[0], str):
        return last
    negative = list(map(names_absence, classes))
    if sum(negative) == 1:
        return negative.index(False)
    warnings.warn(
        f"Taking {classes[last]!r} as the positive label: the one that needs just one instance. "
        "Set positive_label (--positive-label) to confirm it or to choose the other.",
        stacklevel=4,
    )
    return last


@dataclasses.dataclass(frozen=True)
class Task:
    """Several labels for each bag, one of many, or yes and no. `Task.of` decides, once."""

    classes: tuple[Any, ...]
    one_label: bool = False
    """Whether each bag has exactly one of the classes."""
    form: Literal["sets", "matrix", "names"] = "matrix"
    """How `decode` gives the labels back. It changes nothing that is learned."""
    absent: Any = 0
    """What a matrix holds for a class that is not there: 0, -1 or False."""
    positive: int | None = None
    """With two single labels under a per-class bag model, the one class that is modelled."""
    novel_label: Any = None
    """The user's name for the novel class, if any."""
    adds_novel: bool = False
    """With `positive`: whether instances get a novel column too. It is 0, as each has a label."""

    @classmethod
    def of(cls, bags: Bags, y: Any = None, *, with_thresholds: bool = False) -> Self:
        """The form of `y` says what it means. Without `y`, the bags' own labels show it."""
        y = dense(y)
        classes = _given(bags, y).class_names
        if y is None:
            # One of many classes has no threshold, so to ask for those is to detect each alone.
            may_choose = len(classes) == 2 or (len(classes) > 2 and not with_thresholds)
            return cls(classes, one_label=may_choose and has_single_labels(bags))
        if is_label_sets(y):
            return cls(classes, form="sets")
        if is_matrix(y):
            is_boolean = np.asarray(y).dtype == bool
            return cls(classes, absent=False if is_boolean else int(min(entries(y)[0].min(), 0)))
        if any(isinstance(name, float) and not name.is_integer() for name in classes):
            raise ValueError("y holds fractions. Give each bag a class, not a measurement.")
        return cls(classes, one_label=True, form="names")

    @property
    def is_yes_or_no(self) -> bool:
        return len(self.classes) == (2 if self.one_label else 1)

    @property
    def is_one_of_many(self) -> bool:
        return self.one_label and not self.is_yes_or_no

    @property
    def classes_compete(self) -> bool:
        """Whether a bag's probabilities of the modelled classes sum to one."""
        return self.one_label and self.positive is None

    @property
    def names_an_absence(self) -> bool:
        """Whether one of the classes is a word such as "normal", and so shows which is the yes.

        Numbers do not show it: scikit-learn turns any two names into 0 and 1, alphabetically.
        """
        return sum(isinstance(name, str) and names_absence(name) for name in self.classes) == 1

    def apparent_yes(self, positive_label: Any) -> Any:
        """Of two single labels, the one that seems to be the finding; or else None."""
        are_numbers = not isinstance(self.classes[0], str)
        is_shown = positive_label is not None or are_numbers or self.names_an_absence
        if not (self.one_label and self.is_yes_or_no and is_shown):
            return None
        return self.classes[positive_class(self.classes, positive_label)]

    def answering_in_names(self) -> Self:
        """For callers with no `y`, whose users expect a single label to come back as its name."""
        return dataclasses.replace(self, form="names") if self.one_label else self

    def with_positive(self, positive_label: Any) -> Self:
        """For a per-class bag model, under which one of two labels is just the other's absence."""
        if not (self.one_label and self.is_yes_or_no):
            return self
        return dataclasses.replace(self, positive=positive_class(self.classes, positive_label))

    @property
    def modelled(self) -> tuple[Any, ...]:
        """The bag model's classes. Single labels are sorted, so no file's column order counts."""
        if self.positive is not None:
            return (self.classes[self.positive],)
        if self.one_label:
            return tuple(sorted(self.classes, key=lambda name: (isinstance(name, str), name)))
        return self.classes

    def respelled(self, bags: Bags) -> Bags:
        """The bags with these classes' names, where only the spelling or the type differs."""
        exact = {str(name): name for name in self.classes}
        alike = {spelling_key(text): name for text, name in exact.items()}

        @functools.lru_cache(None, typed=True)
        def new_name(name: Any) -> Any:
            return exact.get(str(name), alike.get(spelling_key(str(name)), name))

        bags = renamed(bags, new_name)
        if bags.labels is None:
            return bags
        return in_classes(bags, tuple(dict.fromkeys(bags.class_names)))

    def from_flag(self, bags: Bags) -> Bags:
        """Bags with one class, for a model whose classes are a yes, and perhaps a no."""
        if len(bags.class_names) != 1 or len(self.classes) > 2:
            return bags
        flags = [as_flag(str(name)) for name in self.classes]
        is_yes, name = [flag is True for flag in flags], bags.class_names[0]
        if sum(is_yes) != 1 or None in flags or as_flag(str(name)) is False:
            return bags
        if name in self.classes and not (self.one_label and False in flags):
            return bags
        if str(name).isdigit() and str(name) != "1":  # A numbered class that the model lacks.
            return bags
        labels, unknown = bags.require_labels() == is_yes, bags.unknown.repeat(len(flags), 1)
        words = dict(zip((name if yes else NOVEL for yes in is_yes), self.classes, strict=True))
        bags = renamed(bags, lambda label: words.get(label, label))
        return dataclasses.replace(bags, labels=labels, unknown=unknown, class_names=self.classes)

    def labelled(self, bags: Bags, y: Any) -> Bags:
        """The bags with `y` for labels, whether the model knows its classes or not."""
        translated = self.from_flag(bags)
        if translated is not bags and (y is None or _repeats(bags, y)):
            return translated
        y = dense(y)
        if y is not None and names_no_class(y):
            return _relabelled(bags, y, self.classes)
        if not is_bare_matrix(y):
            return _given(bags, y)
        if np.shape(y)[1] != len(self.classes):
            raise ValueError(
                f"y has {np.shape(y)[1]} columns, but the model has {len(self.classes)} classes."
            )
        return _relabelled(bags, y, self.classes)

    def encode(self, bags: Bags, y: Any = None) -> Bags:
        """The bags with a column of labels for each modelled class."""
        bags = in_classes(self.labelled(bags, y), self.modelled)
        if bags.known is None:
            return bags
        novel = next(name for name in NOVEL_NAMES if name not in self.modelled)
        others = {self.novel_label, *self.classes} - {None, *self.modelled}
        known = np.array([novel if name in others else name for name in bags.known], object)
        return dataclasses.replace(bags, known=known)

    def for_each_class(self, values: np.ndarray) -> np.ndarray:
        """From a column for each modelled class to one for each class. A yes and a no share one."""
        if self.positive is not None:
            return values.repeat(2, 1)
        if self.modelled == self.classes:
            return values
        column_of = {name: column for column, name in enumerate(self.modelled)}
        return values[:, [column_of[name] for name in self.classes]]

    def widen(self, probabilities: np.ndarray) -> np.ndarray:
        """The same for probabilities, which may start with the novel class. A no gets the rest."""
        if self.positive is not None:
            both = [1 - probabilities, probabilities]
            return np.hstack(both if self.positive == 1 else both[::-1])
        if self.modelled == self.classes:
            return probabilities
        novel, known = np.hsplit(probabilities, [probabilities.shape[1] - len(self.classes)])
        return np.hstack([novel, self.for_each_class(known)])

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        if self.one_label:
            return np.arange(len(self.classes)) == probabilities.argmax(1)[:, None]
        return probabilities > 0.5

    def decode(self, present: np.ndarray, has_verdict: np.ndarray) -> Any:
        """A bag with no verdict gets what `fit` takes for unknown: None, or a row of NaN."""
        if self.form == "names":
            return without_names(names_array(self.classes)[present.argmax(1)], has_verdict)
        if self.form == "sets":
            return [
                {self.classes[column] for column in np.flatnonzero(row)} if is_kept else None
                for row, is_kept in zip(present, has_verdict, strict=True)
            ]
        matrix = present if self.absent is False else np.where(present, 1, self.absent)
        return blanked(matrix, has_verdict)

    def novel_name(self) -> Any:
        name = self.novel_label
        if name is None:
            is_text = any(isinstance(name, str) for name in self.classes)
            name = NOVEL if is_text or set(self.classes) == {-1, 1} else -1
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
