"""The variables of a file, and what their names and values suggest that they hold."""

import dataclasses
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from mimljax.bags.checks import some_of
from mimljax.io.cells import as_text
from mimljax.io.common import DataError, Options, option

FEATURES = ("instances", "features", "x", "data")
BAG_OF_ROW = ("bag", "bags", "bag_id", "bag_ids", "bagid", "milbag")
LABELS = ("labels", "label", "y", "targets", "target", "bag_labels")
CLASS_NAMES = ("class_names", "class_name", "classes")
_LABEL_LISTS = re.compile(r"(.*_)?(labels?|targets?|y|label_?sets)|.*\{2\}")
_SPLIT = re.compile(
    r".*(idx|index|indices|(\b|_)inds?|split|fold|perm|partition).*"
    r"|(is_?)?(train|test|val|valid|validation)(ing)?_?(mask|ids|inds?|set)?|cv"
)


def short_name(name: str) -> str:
    """A variable's name in lower case, without the structs that it lies in: `x` for `data.X`."""
    return name.rpartition(".")[2].lower()


def without_nan(array: np.ndarray) -> np.ndarray:
    """The values that equal themselves. Unlike `np.isnan`, that test also works on text."""
    return array[array == array]


def is_binary(array: np.ndarray) -> bool:
    """Whether an array is 0/1 or -1/+1, as a label matrix is. NaN is allowed, for unknown."""
    known = without_nan(array)
    return array.dtype.kind in "biuf" and any(np.isin(known, (no, 1)).all() for no in (0, -1))


def is_one_hot(cells: list[np.ndarray]) -> bool:
    return all(is_binary(cell) and ((cell == 1).sum(1) <= 1).all() for cell in cells)


def _is_list(array: np.ndarray) -> bool:
    """Whether an array is one row or column of whole numbers, such as indices or classes."""
    is_numeric_vector = array.dtype.kind in "biuf" and array.size in (0, *array.shape)
    return is_numeric_vector and bool((np.floor(array) == array).all())


def _holds_indices(array: np.ndarray) -> bool:
    if array.dtype.kind in "US":
        return True
    return (
        array.ndim <= 2
        and array.dtype.kind in "biuf"
        and _is_list(array.ravel())
        and not (array < 0).any()
    )


@dataclasses.dataclass
class Variables:
    path: Path
    options: Options
    arrays: dict[str, np.ndarray]
    cells: dict[str, list[np.ndarray]]
    """The variables that have a matrix for each bag."""
    instances_in_rows: bool = False
    """Whether the format puts instances in rows by convention. MATLAB files use either axis."""
    splits: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """The variables that `set_aside_splits` has taken out of `arrays` and `cells`."""

    def error(self, message: str) -> DataError:
        return DataError(f"{self.path}: {message}")

    def choose(self, candidates: Collection[str], asked: str | None, what: str, flag: str) -> str:
        """The candidate that the option `flag` has `asked` for, or else the only one."""
        matches = [name for name in candidates if asked is None or f".{name}".endswith(f".{asked}")]
        if asked in matches:
            return asked
        if len(matches) == 1:
            return matches[0]
        if candidates:
            raise self.error(
                f"{what} could be {some_of(candidates)}. Choose one with {option(flag)}."
            )
        raise self.error(
            f"none of its variables ({some_of([*self.cells, *self.arrays])}) can be {what}. "
            "Save one matrix for each bag, and labels with a row for each bag."
        )

    def array_named(self, *keys: str) -> np.ndarray | None:
        """The array that has the earliest of these short names, if any has."""
        for key in keys:
            for name, array in self.arrays.items():
                if short_name(name) == key:
                    return array
        return None

    def texts_named(self, *keys: str) -> tuple[str, ...] | None:
        array = self.array_named(*keys)
        return None if array is None else tuple(map(as_text, array.flat))

    def class_names(self) -> tuple[str, ...]:
        return self.texts_named(*CLASS_NAMES) or ()

    def label_lists(self) -> list[str]:
        """The names of the cell arrays that list the numbers of each bag's classes."""
        if len(self.cells) + len(self.arrays) <= 1:  # A file's only variable must be its bags.
            return []
        asked = [name.lower() for name in self.options.labels]
        lists = []
        for name, cells in self.cells.items():
            short = short_name(name)
            is_named = name.lower() in asked or short in asked or _LABEL_LISTS.fullmatch(short)
            if is_named and all(map(_is_list, cells)):
                lists.append(name)
        return lists

    def set_aside_splits(self) -> None:
        """Move the indices and masks of cross-validation to `splits`.

        They have the shape of labels, or even of bags, and would be mistaken for them.
        """
        asked = {name.lower() for name in (*self.options.labels, self.options.variable or "")}
        for name in [*self.arrays, *self.cells]:
            short = short_name(name)
            if not _SPLIT.fullmatch(name.lower()) and not _SPLIT.fullmatch(short):
                continue
            if {name.lower(), short} & asked or re.search("bags?$|label|target|class", short):
                continue
            if short in (*FEATURES, *LABELS, *BAG_OF_ROW, "ids", "offsets", "mask"):
                continue
            if name in self.cells and all(map(_is_list, self.cells[name])):
                self.splits[name] = np.array(len(self.cells.pop(name)))
            elif name in self.arrays and _holds_indices(self.arrays[name]):
                self.splits[name] = self.arrays.pop(name)
