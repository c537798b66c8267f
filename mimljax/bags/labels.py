"""The forms that bags' labels are given in: sets, a matrix, or one name for each bag."""

from collections.abc import Iterable, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from mimljax.bags.checks import distinct, plain, some_of


class Labels(NamedTuple):
    """`[bags, classes]` flags for the classes that are listed, and for those that are unknown."""

    matrix: np.ndarray
    unknown: np.ndarray
    classes: tuple[Any, ...]

    def of(self, bags: Any) -> "Labels":
        return Labels(self.matrix[bags], self.unknown[bags], self.classes)


def is_missing(value: Any) -> bool:
    """None, NaN, or pandas' NA."""
    is_nan = isinstance(value, float | np.floating) and bool(np.isnan(value))
    return value is None or is_nan or type(value).__name__ == "NAType"


def dense(labels: Any) -> Any:
    """A SciPy sparse matrix as an array; anything else as it is."""
    return labels.toarray() if hasattr(labels, "toarray") else labels


def is_label_sets(labels: Any) -> bool:
    """Whether each bag's labels are a collection of names. Rectangular numbers are a matrix."""
    if getattr(labels, "ndim", 1) != 1:
        return False
    rows = [row for row in labels if not is_missing(row)]
    if not rows or not all(isinstance(row, Set | list | tuple | np.ndarray) for row in rows):
        return False
    return (
        any(isinstance(row, Set) for row in rows)
        or len({len(row) for row in rows}) > 1
        or not len(rows[0])
        or any(isinstance(name, str) for row in rows for name in row)
    )


def sorted_names(names: Iterable[Any]) -> tuple[Any, ...]:
    unique = {plain(name) for name in names}
    if any(map(is_missing, unique)):
        raise ValueError(
            "A label is missing (None or NaN) inside a bag's set. If the bag's labels are unknown, "
            "give None in place of the set."
        )
    try:
        return tuple(sorted(unique))
    except TypeError:
        raise ValueError(
            f"The labels mix types ({some_of(sorted(unique, key=str))}). "
            "Use all text or all numbers."
        ) from None


def sets_to_matrix(sets: Sequence[Iterable[Any]], classes: Sequence[Any]) -> np.ndarray:
    """Names that are not among `classes` get no column."""
    column = {name: index for index, name in enumerate(classes)}
    matrix = np.zeros((len(sets), len(classes)), bool)
    for row, names in zip(matrix, sets, strict=True):
        row[[column[name] for name in names if name in column]] = True
    return matrix


def entries(labels: Any) -> tuple[np.ndarray, np.ndarray]:
    """A matrix's values with 1 in place of the missing ones, and which those are."""
    rows = labels if isinstance(labels, list | tuple) else ()
    if any(map(is_missing, rows)) and any(map(np.ndim, rows)):
        raise ValueError(
            "A row of the label matrix is missing. If it is unknown, fill it with NaN."
        )
    matrix = np.asarray(dense(labels))
    if matrix.dtype == object:
        unknown = np.vectorize(is_missing, [bool])(matrix)
    else:
        unknown = np.ma.getmaskarray(labels if np.ma.isMA(labels) else matrix) | (matrix != matrix)
    return np.where(unknown, 1, matrix) if unknown.any() else matrix, unknown


def as_flags(labels: Any) -> tuple[np.ndarray, np.ndarray]:
    """Where a matrix says that a class is present, and where it does not say."""
    matrix, unknown = entries(labels)
    given = matrix[~unknown]
    values = set(given.tolist()) if matrix.dtype == object else set(np.unique(given))
    if matrix.ndim != 2 or not (values <= {0, 1} or values <= {-1, 1}):
        raise ValueError(
            f"The labels have shape {matrix.shape} and hold {some_of(sorted(values, key=str))}, "
            "but a label matrix has a row for each bag and holds 0/1 or -1/+1, with NaN for "
            "unknown. To list each bag's classes, give a set for each bag."
        )
    return (matrix == 1) & ~unknown, unknown


def is_matrix(labels: Any) -> bool:
    if getattr(labels, "ndim", 1) != 1:
        return True
    return not is_label_sets(labels) and any(np.ndim(row) for row in labels)


def names_no_class(labels: Any) -> bool:
    """Whether every bag's labels are missing, or an empty set."""
    return not is_matrix(labels) and all(
        is_missing(row) or (isinstance(row, Set | list | tuple | np.ndarray) and not len(row))
        for row in labels
    )


def parse(labels: Any, class_names: Iterable[Any] | None) -> Labels:
    class_names = getattr(labels, "columns", None) if class_names is None else class_names
    classes = None if class_names is None else tuple(class_names)
    if is_matrix(labels):
        matrix, unknown = as_flags(labels)
    else:
        as_set = set if is_label_sets(labels) else lambda name: {plain(name)}
        rows = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
        sets = [set() if is_missing(row) else as_set(row) for row in rows]
        found = sorted_names(name for bag in sets for name in bag)
        classes = found if classes is None else classes
        strays = [name for name in found if name not in classes]
        if strays:
            raise ValueError(f"The labels hold {some_of(strays)}: add them to class_names.")
        if not classes and any(map(is_missing, rows)):
            raise ValueError(
                "Some bags' labels are missing, and no bag names a class. Label some of the "
                "bags, or give class_names to Bags.from_list."
            )
        matrix = sets_to_matrix(sets, classes)
        unknown = np.outer([is_missing(row) for row in rows], np.ones(len(classes), bool))
    width = matrix.shape[1]
    names = distinct(range(width) if classes is None else classes, width, "class names")
    return Labels(matrix, unknown.astype(bool), names)
