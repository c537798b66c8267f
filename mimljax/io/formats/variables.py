"""Finding bags and labels among the named arrays of a .mat or .npz file."""

import dataclasses
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mimljax.bags import NOVEL, Bags
from mimljax.bags.checks import some_of
from mimljax.bags.groups import names_a_group
from mimljax.bags.labels import parse
from mimljax.io import gaps
from mimljax.io.cells import as_text, texts
from mimljax.io.common import DataError, Options, Reading, notice, option
from mimljax.io.labels import names
from mimljax.io.labels.labelling import row_labels, united
from mimljax.io.tables.selection import select_columns
from mimljax.io.tables.table import Table, numbered

FEATURES = ("instances", "features", "x", "data")
BAG_OF_ROW = ("bag", "bags", "bag_id", "bag_ids", "bagid", "milbag")
LABELS = ("labels", "label", "y", "targets", "target", "bag_labels")
CLASS_NAMES = ("class_names", "class_name", "classes")
_LABEL_LISTS = re.compile(r"(.*_)?(labels?|targets?|y|label_?sets)|.*\{2\}")
_SPLIT = re.compile(
    r".*(idx|index|indices|(\b|_)inds?|split|fold|perm|partition).*"
    r"|(is_?)?(train|test|val|valid|validation)(ing)?_?(mask|ids|inds?|set)?|cv"
)


def _short(name: str) -> str:
    return name.rpartition(".")[2].lower()


def _is_binary(array: np.ndarray) -> bool:
    """As a label matrix is, with NaN where a label is unknown."""
    known = array[array == array]
    return array.dtype.kind in "biuf" and any(np.isin(known, (no, 1)).all() for no in (0, -1))


def _is_ternary(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" and bool(np.isin(array[array == array], (-1, 0, 1)).all())


def _is_list(array: np.ndarray) -> bool:
    """Of whole numbers, such as indices or classes."""
    is_numeric = array.dtype.kind in "biuf" and array.size in (0, *array.shape)
    return is_numeric and bool((np.floor(array) == array).all())


def _holds_indices(array: np.ndarray) -> bool:
    is_text = array.dtype.kind in "US"
    return is_text or (
        array.ndim <= 2
        and array.dtype.kind in "biuf"
        and _is_list(array.ravel())
        and not (array < 0).any()
    )


def _is_one_hot(cells: list[np.ndarray]) -> bool:
    return all(_is_binary(cell) and ((cell == 1).sum(1) <= 1).all() for cell in cells)


def _are_other_splits(first: str, second: str) -> bool:
    """Such as train_bags and test_target, which may be of one size."""
    one, other = (set(re.findall("train|test|valid", name.lower())) for name in (first, second))
    return bool(one and other and one != other)


@dataclasses.dataclass
class Variables:
    path: Path
    options: Options
    arrays: dict[str, np.ndarray]
    cells: dict[str, list[np.ndarray]]
    """The variables that have a matrix for each bag."""
    instances_in_rows: bool = False
    """The format's own convention. MATLAB has none."""
    splits: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def error(self, message: str) -> DataError:
        return DataError(f"{self.path}: {message}")

    def _choose(self, candidates: Collection[str], asked: str | None, what: str, flag: str) -> str:
        found = [name for name in candidates if asked is None or f".{name}".endswith(f".{asked}")]
        if asked in found or len(found) == 1:
            return asked if asked in found else found[0]
        raise self.error(
            f"{what} could be {some_of(candidates)}. Choose one with {option(flag)}."
            if candidates
            else f"none of its variables ({some_of([*self.cells, *self.arrays])}) can be {what}. "
            "Save one matrix for each bag, and labels with a row for each bag."
        )

    def _named(self, *keys: str) -> np.ndarray | None:
        found = (self.arrays[name] for key in keys for name in self.arrays if _short(name) == key)
        return next(found, None)

    def _names(self, *keys: str) -> tuple[str, ...] | None:
        return None if (array := self._named(*keys)) is None else tuple(map(as_text, array.flat))

    def set_aside_splits(self) -> None:
        """Indices and masks for cross-validation have the shape of labels, or even of bags."""
        asked = {name.lower() for name in (*self.options.labels, self.options.variable or "")}
        for name in [*self.arrays, *self.cells]:
            short = _short(name)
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

    def _with_splits(self, bags: Bags) -> Bags:
        """One with a value for each bag may be carried along."""
        kept = {
            name: texts(pd.Series(split.ravel())).repeat(bags.sizes)
            for name, split in self.splits.items()
            if name in self.options.keep and split.size == len(bags)
        }
        if unused := some_of(name for name in self.splits if name not in kept):
            notice(f"{self.path}: {unused} look like splits, and are not used. All bags are read.")
        return dataclasses.replace(bags, columns={**bags.columns, **kept})

    def _with_groups(self, bags: Bags) -> Bags:
        """A variable that names each bag's patient or site is carried along, and is no label."""
        columns = dict(bags.columns)
        for name in [name for name in self.arrays if names_a_group(_short(name))]:
            values = self.arrays[name].ravel()
            if name in self.options.labels or len(values) not in (len(bags), len(bags.instances)):
                continue
            values = texts(pd.Series(values))
            if len(values) == len(bags):
                values = values.repeat(bags.sizes)
            elif bags.source_rows is not None:
                values = values[bags.source_rows]
            columns[name.rpartition(".")[2]] = values
            del self.arrays[name]
        return dataclasses.replace(bags, columns=columns)

    def _label_lists(self) -> list[str]:
        """Cells that hold the numbers of each bag's classes."""
        asked = [name.lower() for name in self.options.labels]
        return [
            name
            for name, cells in self.cells.items()
            if name.lower() in asked
            or _LABEL_LISTS.fullmatch(_short(name))
            or _short(name) in asked
            if all(map(_is_list, cells)) and len(self.cells) + len(self.arrays) > 1
        ]

    def _lists_as_labels(self, bags: Bags, name: str) -> None:
        cells = [cell.ravel().astype(int).tolist() for cell in self.cells.pop(name)]
        if list(map(len, cells)) == bags.sizes.tolist() and any(
            len(set(c)) < len(c) for c in cells
        ):
            notice(f"{self.path}: {name!r} labels each instance, so a bag gets all those above 0.")
            cells = [sorted({number for number in cell if number > 0}) for cell in cells]
        numbers, classes = {n for cell in cells for n in cell}, self._names(*CLASS_NAMES) or ()
        if numbers <= set(range(1, len(classes) + 1)):
            cells = [[classes[number - 1] for number in cell] for cell in cells]
        self.arrays[name] = pd.Series(cells, dtype=object).to_numpy()

    def _orientation(self, name: str) -> str:
        heights, widths = ({c.shape[axis] for c in self.cells[name] if c.size} for axis in (0, 1))
        if self.options.orientation or self.instances_in_rows or len(heights) != 1:
            return self.options.orientation or "rows"
        if len(widths) == 1:
            raise self.error(
                f"every bag of {name!r} is {min(heights)} x {min(widths)}, so its instances could "
                f"be its rows or its columns. Say which with {option('orientation')}."
            )
        return "columns"

    def _label_variable(self, bags_name: str, counts: set[int]) -> str | None:
        fits = [
            name
            for name, array in self.arrays.items()
            if 1 <= array.ndim <= 2
            and counts & set(array.shape)
            and name != bags_name
            and _short(name) not in (*BAG_OF_ROW, *CLASS_NAMES, "ids", "mask", "offsets")
            and (array.size in counts or _is_ternary(self._with_gaps(array)))
        ]
        if self.options.labels:
            return self._choose(fits, self.options.labels[0], "the labels", "labels")
        prefix = bags_name[: max(bags_name.rfind("_"), bags_name.rfind(".")) + 1]
        usual = [n for n in fits if n.startswith(prefix) and n[len(prefix) :].lower() in LABELS]
        usual = usual or [
            n for n in fits if n.startswith(prefix) and self.arrays[n].dtype == object
        ]
        if not fits and self._named(*LABELS) is not None:
            raise self.error(
                f"its labels do not fit its {min(counts)} bags. "
                "Give one label for each bag, or a 0/1 or -1/+1 matrix with a row for each."
            )
        for name in fits if len(fits) == 1 and not usual else ():
            if not _is_binary(self.arrays[name]) or _are_other_splits(bags_name, name):
                cure = f"If it does, name it with {option('labels')}."
                raise self.error(f"it is not clear that {name!r} holds labels. {cure}")
        return self._choose(usual or fits, None, "the labels", "labels") if fits else None

    def _with_gaps(self, array: np.ndarray) -> np.ndarray:
        """With NaN for the numbers that the user says are missing."""
        return gaps.with_nan_for(gaps.numbers_among(self.options.missing), array)

    def _flags(self, name: str, matrix: np.ndarray) -> np.ndarray:
        """In MATLAB's -1/+1 matrices an unknown label is often 0, and in 0/1 matrices it is -1."""
        if not _is_binary(matrix := self._with_gaps(matrix)):
            raise self.error(
                f"{name!r} holds -1, 0 and 1. Say which of -1 and 0 means unknown with "
                f"{option('missing')}."
            )
        return matrix

    def _by_class_name(self, labels: np.ndarray) -> np.ndarray:
        """Numbers that count the file's class names, from 0 or from 1, become those names."""
        classes = self._names(*CLASS_NAMES) or ()
        is_ours = not self.options.classes or set(classes) & set(self.options.classes)
        if len(classes) < 2 or not is_ours or labels.dtype.kind not in "iuf":
            return labels
        numbers = set(labels[labels == labels].tolist())
        starts = [s for s in (0, 1) if numbers <= set(range(s, s + len(classes)))]
        if len(starts) != 1 or set(classes) & set(map(as_text, numbers)):
            return labels
        name_of = dict(enumerate(classes, starts[0]))
        return np.array([name_of.get(number) for number in labels.tolist()], object)

    def _labelled(self, bags: Bags, name: str) -> Bags:
        array, orientation = self.arrays[name], self.options.label_orientation
        is_single = array.size == max(array.shape) and array.size in (len(bags), bags.offsets[-1])
        count = array.size if is_single else None if orientation == "columns" else len(array)
        is_listed = count == len(bags) and self._named("ids") is not None
        follows_rows = bags.source_rows is not None and count == bags.offsets[-1] and not is_listed
        if is_single:
            table = Table(str(self.path), [name], implied=Options())
            owners = np.arange(len(bags)) if count == len(bags) else bags.bag_of_instance
            frame = pd.DataFrame({0: self._by_class_name(array.ravel())})
            labels = row_labels(table, frame, owners, self.options)
        elif not orientation and array.shape[0] == array.shape[1] and not self.instances_in_rows:
            raise self.error(
                f"{name!r} is square, so the bags could be its rows or its columns. "
                f"Say which with {option('label_orientation')}."
            )
        else:
            array = (
                array if follows_rows or orientation == "rows" or count == len(bags) else array.T
            )
            labels = parse(
                self._flags(name, array),
                self._names(*CLASS_NAMES) or map(str, range(1, array.shape[1] + 1)),
            )
        if labels and follows_rows:
            labels = united(labels.of(bags.source_rows), bags.bag_of_instance)
        if labels and (given := self._names(*CLASS_NAMES)) and not {*given} & {*labels.classes}:
            notice(
                f"{self.path}: reading the classes as {some_of(labels.classes)}, and not as "
                f"{some_of(given)}. To use those names, save them in {name!r} in place of numbers."
            )
        bags.check_one_each(labels.matrix if labels else bags, "labels")
        return names.labelled(bags, labels, self.options.missing)

    def _with_truth(self, bags: Bags, bags_name: str) -> Bags:
        """One-hot cells. If they have a column more than the classes, the last is novel."""
        choices = np.array([*bags.class_names, NOVEL, None], object)
        for name, cells in self.cells.items():
            filled = [cell for cell in cells if cell.size]
            fits = {cell.shape[1] - len(bags.class_names) for cell in filled} <= {0, 1}
            fits &= list(map(len, cells)) == bags.sizes.tolist()
            if name != bags_name and fits and _is_one_hot(cells):
                columns = [
                    np.where((cell == 1).any(1), (cell == 1).argmax(1), -1) for cell in filled
                ]
                return dataclasses.replace(bags, truth=choices[np.concatenate(columns)])
        return bags

    def _without_label_column(self, bags: Bags) -> Bags:
        """Many benchmark files keep each instance's label as its last feature."""
        last, is_wide = bags.instances[:, -1], bags.instances.shape[1] > 1
        if not is_wide or len(bags.class_names) != 1 or len(bags) < 8 or not _is_binary(last):
            return bags
        marked = np.array([(part == 1).any() for part in bags.split(last)])
        marked, listed = (own[~bags.unknown[:, 0]] for own in (marked, bags.require_labels()[:, 0]))
        if (marked != listed).any() or marked.all():
            return bags
        notice(f"{self.path}: the last feature gives away every bag's label, so it is left out.")
        *own, name = bags.feature_names or numbered(bags.instances.shape[1])
        return dataclasses.replace(
            bags,
            instances=bags.instances[:, :-1],
            feature_names=bags.feature_names and tuple(own),
            # A model that was trained on it finds it here.
            columns={**bags.columns, name: texts(pd.Series(last))},
        )

    def _from_cells(self, cells: Any) -> Bags:
        return Bags.from_list(cells, ids=self._names("ids", "bag_ids", "bag_names"))

    def _from_rows(self, name: str) -> Bags:
        """One matrix of instances, with offsets or with a bag id for each row."""
        rows, cuts, owners = self.arrays[name], self._named("offsets"), self._named(*BAG_OF_ROW)
        if cuts is not None:
            ends = (cuts := cuts.ravel())[:1].tolist() + cuts[1:][-1:].tolist()
            if cuts.dtype.kind not in "iu" or ends != [0, len(rows)] or any(cuts[1:] < cuts[:-1]):
                raise self.error(f"make offsets whole numbers that rise from 0 to {len(rows)}.")
            return self._from_cells(np.split(rows, cuts[1:-1]))
        if owners is None or owners.size != len(rows):
            raise self.error(f"{name!r} has {len(rows)} rows. Add an array 'bag' with their bags.")
        # Labels with a row for each bag follow the ids that are listed, or else the sorted ids.
        listed, labels, own = (
            self._names("ids"),
            self._named(*LABELS),
            texts(pd.Series(owners.ravel())),
        )
        ids, seen = list(listed or map(as_text, np.unique(owners))), list(dict.fromkeys(own))
        if sorted(ids) != sorted(seen):
            raise self.error("'ids' must list each bag of 'bag' once. Make the two agree.")
        if not listed and ids != seen and labels is not None and len(rows) not in labels.shape:
            raise self.error(
                "the bags do not come in sorted order, so the order of the labels is not clear. "
                "List it in an array 'ids'."
            )
        order = np.argsort(codes := pd.Index(ids).get_indexer(own), kind="stable")
        return Bags(
            rows[order], np.r_[0, np.bincount(codes).cumsum()], ids=tuple(ids), source_rows=order
        )

    def _unlabelled(self) -> tuple[Bags, str, str | None]:
        asked = self.options.variable
        named = [name for name in self.cells if asked or name not in self._label_lists()]
        cells = [name for name in named if asked or not _is_one_hot(self.cells[name])]
        axes = {name: own.ndim for name, own in self.arrays.items() if own.dtype.kind in "biuf"}
        flat = [name for name in axes if axes[name] == 2 and (asked or _short(name) in FEATURES)]
        cubes = [name for name in axes if axes[name] == 3 and self.instances_in_rows]
        found = [*cells, *cubes, *flat] if asked else cells or named or cubes or flat or self.cells
        if (name := self._choose(found, asked, "the bags", "variable")) in self.cells:
            axis = self._orientation(name)
            turned = (
                c[:0] if not c.size else c if axis == "rows" else c.T for c in self.cells[name]
            )
            return self._from_cells(turned), name, axis
        if name in flat:
            return self._from_rows(name), name, None
        cube, mask = self.arrays[name], self._named("mask")
        if mask is not None and mask.shape != cube.shape[:2]:
            raise self.error(
                f"the mask has shape {mask.shape}. Give it the shape {cube.shape[:2]}."
            )
        real = cube if mask is None else map(lambda bag, own: bag[own > 0], cube, mask)
        return self._from_cells(real), name, None

    def read(self, kind: str) -> Reading:
        bags, bags_name, orientation = self._unlabelled()
        bags = self._with_groups(bags)
        if len(features := self._names("feature_names") or ()) == bags.instances.shape[1]:
            bags = dataclasses.replace(bags, feature_names=features)
        counts = {len(bags)} | ({len(bags.instances)} if bags.source_rows is not None else set())
        lists = [name for name in self._label_lists() if name != bags_name]
        has_array = any(_short(name) in LABELS for name in self.arrays)
        for name in lists if self.options.labels or not has_array else ():
            self._lists_as_labels(bags, name)
        labels = None if self.options.labels_file else self._label_variable(bags_name, counts)
        unread = some_of(name for name in self.cells if _short(name) in LABELS)
        if labels is not None:
            bags = self._with_truth(self._labelled(bags, labels), bags_name)
            bags = self._without_label_column(bags)
        elif unread and not self.options.labels_file:
            notice(
                f"{self.path}: the cells of {unread} are not read as labels. "
                "Save a 0/1 matrix with a row for each bag, or cells of class names or numbers."
            )
        how = {"format": kind, "bags": bags_name}
        if orientation is not None:
            how["instances"] = f"in {orientation}"
        how["labels"] = labels or "none"
        reading = Reading(self._with_splits(bags), how)
        return select_columns(reading, str(self.path), self.options)
