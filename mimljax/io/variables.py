"""Finding bags and labels among the named arrays of a .mat or .npz file."""

import dataclasses
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from mimljax.bags import NOVEL, Bags
from mimljax.bags.checks import some_of
from mimljax.io import names
from mimljax.io.cells import as_text
from mimljax.io.common import DataError, Options, Reading, notice, option
from mimljax.io.selection import select_columns

Cells = list[np.ndarray]
"""One matrix for each bag."""

_FEATURES = ("instances", "features", "x", "data")
_BAG_OF_ROW = ("bag", "bags", "bag_id", "bag_ids", "bagid", "milbag")
_LABELS = ("labels", "label", "y", "targets", "target", "bag_labels")
_CLASS_NAMES = ("class_names", "class_name", "classes")


def _short(name: str) -> str:
    return name.rpartition(".")[2].lower()


def _is_binary(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" and bool(
        np.isin(array, (0, 1)).all() or np.isin(array, (-1, 1)).all()
    )


def _holds_flags(array: np.ndarray) -> bool:
    """As a label matrix does, with NaN where a label is unknown."""
    return array.dtype.kind in "biuf" and _is_binary(array[array == array])


def _are_other_splits(first: str, second: str) -> bool:
    """Such as train_bags and test_target, which may be of one size."""
    one, other = (set(re.findall("train|test|valid", name.lower())) for name in (first, second))
    return bool(one and other and one != other)


def _is_one_hot(cells: Cells) -> bool:
    return all(_is_binary(cell) and ((cell == 1).sum(1) <= 1).all() for cell in cells)


@dataclasses.dataclass
class Variables:
    path: Path
    options: Options
    arrays: dict[str, np.ndarray]
    cells: dict[str, Cells]
    instances_in_rows: bool = False
    """The format's own convention. MATLAB has none."""

    def _choose(self, candidates: Collection[str], asked: str | None, what: str, flag: str) -> str:
        found = [name for name in candidates if asked is None or f".{name}".endswith(f".{asked}")]
        found = [asked] if asked in found else found
        if len(found) == 1:
            return found[0]
        if not candidates:
            raise DataError(
                f"{self.path}: none of its variables ({some_of([*self.cells, *self.arrays])}) can "
                f"be {what}. Save one matrix for each bag, and labels with a row for each bag."
            )
        raise DataError(
            f"{self.path}: {what} could be {some_of(candidates)}. Choose one with {option(flag)}."
        )

    def _named(self, conventional: Collection[str]) -> np.ndarray | None:
        return next(
            (
                array
                for key in conventional
                for name, array in self.arrays.items()
                if _short(name) == key
            ),
            None,
        )

    def _oriented(self, name: str) -> tuple[Cells, str]:
        cells = self.cells[name]
        heights, widths = ({cell.shape[axis] for cell in cells if cell.size} for axis in (0, 1))
        orientation = self.options.orientation
        if orientation is None and (
            self.instances_in_rows or (len(widths) == 1 and len(heights) > 1)
        ):
            orientation = "rows"
        elif orientation is None and len(heights) == 1 and len(widths) > 1:
            orientation = "columns"
        elif orientation is None and len(heights) == 1:
            raise DataError(
                f"{self.path}: every bag of {name!r} is {min(heights)} x {min(widths)}, so it is "
                "not clear whether the instances are its rows or its columns. "
                f"Say which with {option('orientation')}."
            )
        return [
            cell[:0] if not cell.size else cell.T if orientation == "columns" else cell
            for cell in cells
        ], orientation or "rows"

    def _label_variable(self, bags_name: str, counts: Collection[int]) -> str | None:
        fits = [
            name
            for name, array in self.arrays.items()
            if 1 <= array.ndim <= 2
            and set(counts) & set(array.shape)
            and name != bags_name
            and _short(name) not in (*_BAG_OF_ROW, *_CLASS_NAMES, "ids", "mask", "offsets")
            and (array.size in counts or _holds_flags(array))
        ]
        if self.options.labels:
            return self._choose(fits, self.options.labels[0], "the labels", "labels")
        prefix = bags_name[: max(bags_name.rfind("_"), bags_name.rfind(".")) + 1]
        conventional = [
            name
            for name in fits
            if name.startswith(prefix) and name[len(prefix) :].lower() in _LABELS
        ]
        if not fits and any(_short(name) in _LABELS for name in self.arrays):
            raise DataError(
                f"{self.path}: its labels do not fit its {min(counts)} bags. "
                "Give one label for each bag, or a 0/1 or -1/+1 matrix with a row for each."
            )
        if (
            not conventional
            and len(fits) == 1
            and (not _holds_flags(self.arrays[fits[0]]) or _are_other_splits(bags_name, fits[0]))
        ):
            raise DataError(
                f"{self.path}: it is not clear that {fits[0]!r} holds labels. "
                f"If it does, name it with {option('labels')}."
            )
        return self._choose(conventional or fits, None, "the labels", "labels") if fits else None

    def _follows_rows(self, bags: Bags, count: int) -> bool:
        """Whether so many labels go with the rows of one flat matrix, and not with the bags."""
        is_listed = count == len(bags) and self._named(["ids"]) is not None
        return bags.source_rows is not None and count == len(bags.instances) and not is_listed

    def _labelled(self, bags: Bags, name: str) -> Bags:
        array = self.arrays[name]
        if array.size in (len(bags), len(bags.instances)) and array.size == max(array.shape):
            sets = self._single_labels(bags, name)
            merge = names.Spellings((one for found in sets for one in found or ()), str(self.path))
            merged = [found and tuple(map(merge, found)) for found in sets]
            return names.labelled(bags, names.label_matrix(merged))
        if self.options.label_orientation != "columns" and self._follows_rows(bags, len(array)):
            parts = bags.split(array[bags.source_rows])
            array = np.array([np.where((part == 1).any(0), 1, 0 * part.sum(0)) for part in parts])
        orientation = self.options.label_orientation
        if orientation is None and array.shape[0] == array.shape[1] and not self.instances_in_rows:
            raise DataError(
                f"{self.path}: {name!r} is square, so it is not clear whether the bags are its "
                f"rows or its columns. Say which with {option('label_orientation')}."
            )
        matrix = (
            array.T
            if orientation == "columns" or (orientation is None and len(array) != len(bags))
            else array
        )
        given = self._named(_CLASS_NAMES)
        return bags.with_labels(
            matrix, map(as_text, range(1, matrix.shape[1] + 1) if given is None else given.ravel())
        )

    def _single_labels(self, bags: Bags, name: str) -> list[tuple[str, ...] | None]:
        texts = np.array([as_text(value) for value in self.arrays[name].ravel()], object)
        is_numeric, separator = self.arrays[name].dtype.kind == "f", self.options.label_separator
        sets = [
            None
            if names.says_unknown(text) or (is_numeric and not text)
            else names.split_labels("".join(names.signed_label(text)), separator)
            for text in texts
        ]
        if not self._follows_rows(bags, len(texts)):
            return sets

        def union(rows: np.ndarray) -> tuple[str, ...] | None:
            given = [found for row in rows if (found := sets[row]) is not None]
            if 0 < len(given) < len(rows):
                bag = bags.bag_of_instance[np.asarray(bags.source_rows) == rows[0]][0]
                raise DataError(
                    f"{self.path}: {name!r} has a missing label on some rows of bag "
                    f"{bags.ids[bag]!r}. Label all of a bag's rows, or none."
                )
            return tuple(set().union(*given)) if given else None

        return list(map(union, bags.split(np.asarray(bags.source_rows))))

    def _with_truth(self, bags: Bags, bags_name: str) -> Bags:
        """One-hot cells. If they have a column more than the classes, the last is novel."""
        choices = np.array([*bags.class_names, NOVEL, None], object)
        for name, cells in self.cells.items():
            fits = [len(cell) for cell in cells] == bags.sizes.tolist() and all(
                cell.shape[1] - len(bags.class_names) in (0, 1) for cell in cells if cell.size
            )
            if name != bags_name and fits and _is_one_hot(cells):
                columns = [
                    np.where((cell == 1).any(1), cell.argmax(1), -1) for cell in cells if cell.size
                ]
                return dataclasses.replace(bags, truth=choices[np.concatenate(columns)])
        return bags

    def _without_label_column(self, bags: Bags) -> Bags:
        """Many benchmark files keep each instance's label as its last feature."""
        last = bags.instances[:, -1]
        if (
            bags.instances.shape[1] < 2
            or len(bags.class_names) != 1
            or len(bags) < 8
            or not _is_binary(last)
        ):
            return bags
        marked = np.array([(part == 1).any() for part in bags.split(last)])
        marked, listed = (own[~bags.unknown[:, 0]] for own in (marked, bags.require_labels()[:, 0]))
        if (marked != listed).any() or marked.all():
            return bags
        notice(f"{self.path}: the last feature gives away every bag's label, so it is left out.")
        return dataclasses.replace(bags, instances=bags.instances[:, :-1], feature_names=None)

    def _from_rows(self, name: str) -> Bags:
        """One matrix of instances, with offsets or with a bag id for each row."""
        rows, offsets, owners = (
            self.arrays[name],
            self._named(["offsets"]),
            self._named(_BAG_OF_ROW),
        )
        if offsets is not None:
            cuts = offsets.ravel()
            if (
                cuts.dtype.kind not in "iu"
                or len(cuts) < 2
                or cuts[0] != 0
                or cuts[-1] != len(rows)
                or (cuts[1:] < cuts[:-1]).any()
            ):
                raise DataError(
                    f"{self.path}: offsets must be whole numbers that rise from 0 to {len(rows)}. "
                    "Mend them."
                )
            return self._from_cells(np.split(rows, cuts[1:-1]))
        if owners is None or owners.size != len(rows):
            raise DataError(
                f"{self.path}: {name!r} has {len(rows)} rows. "
                "Add an array 'bag' with the bag of each."
            )
        numbers: dict[str, int] = {}
        codes = np.array(
            [numbers.setdefault(as_text(owner), len(numbers)) for owner in owners.ravel()], int
        )
        # Labels with a row for each bag follow the ids that are listed, or else the sorted ids.
        listed = self._named(["ids"])
        ids = [
            as_text(owner) for owner in (np.unique(owners) if listed is None else listed.ravel())
        ]
        if sorted(ids) != sorted(numbers):
            raise DataError(
                f"{self.path}: 'ids' must list each bag of 'bag' once. Make the two agree."
            )
        labels = self._named(_LABELS)
        if (
            listed is None
            and ids != list(numbers)
            and labels is not None
            and len(rows) not in labels.shape
        ):
            raise DataError(
                f"{self.path}: the bags do not come in sorted order, so the order of the labels is "
                "not clear. List it in an array 'ids'."
            )
        codes = np.argsort([numbers[name] for name in ids])[codes]
        order = np.argsort(codes, kind="stable")
        bags = Bags.from_list(np.split(rows[order], np.cumsum(np.bincount(codes))[:-1]), ids=ids)
        return dataclasses.replace(bags, source_rows=order)

    def _from_cells(self, cells: Any) -> Bags:
        ids = self._named(["ids", "bag_ids", "bag_names"])
        return Bags.from_list(cells, ids=None if ids is None else map(as_text, ids.ravel()))

    def _unlabelled(self) -> tuple[Bags, dict[str, str]]:
        cells = [name for name, found in self.cells.items() if not _is_one_hot(found)] or list(
            self.cells
        )
        numeric = {name: array for name, array in self.arrays.items() if array.dtype.kind in "biuf"}
        flat = [
            name
            for name, array in numeric.items()
            if array.ndim == 2 and (self.options.variable or _short(name) in _FEATURES)
        ]
        cubes = [
            name for name, array in numeric.items() if array.ndim == 3 and self.instances_in_rows
        ]
        everything = (
            [*self.cells, *cubes, *flat] if self.options.variable else cells or cubes or flat
        )
        name = self._choose(everything, self.options.variable, "the bags", "variable")
        if name in self.cells:
            oriented, orientation = self._oriented(name)
            return self._from_cells(oriented), {"bags": name, "instances": f"in {orientation}"}
        if name in flat:
            return self._from_rows(name), {"bags": name}
        cube, mask = self.arrays[name], self._named(["mask"])
        if mask is not None and mask.shape != cube.shape[:2]:
            raise DataError(
                f"{self.path}: the mask has shape {mask.shape}. Give it the shape {cube.shape[:2]}."
            )
        return self._from_cells(
            cube if mask is None else [bag[real > 0] for bag, real in zip(cube, mask, strict=True)]
        ), {"bags": name}

    def read(self, kind: str) -> Reading:
        bags, how = self._unlabelled()
        if (
            features := self._named(["feature_names"])
        ) is not None and features.size == bags.instances.shape[1]:
            bags = dataclasses.replace(bags, feature_names=tuple(map(as_text, features.ravel())))
        counts = {len(bags)} | ({len(bags.instances)} if bags.source_rows is not None else set())
        labels = None if self.options.labels_file else self._label_variable(how["bags"], counts)
        if labels is not None:
            bags = self._without_label_column(
                self._with_truth(self._labelled(bags, labels), how["bags"])
            )
        elif not self.options.labels_file and (
            unread := [name for name in self.cells if _short(name) in _LABELS]
        ):
            notice(
                f"{self.path}: the cells of {some_of(unread)} are not read as labels. "
                "Save a 0/1 matrix with a row for each bag, or cells of class names."
            )
        reading = Reading(bags, {"format": kind} | how | {"labels": labels or "none"})
        return select_columns(reading, str(self.path), self.options)
