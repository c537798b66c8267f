"""Each bag's id and labels, from the columns of a table."""

import itertools
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from mimljax.bags import checks
from mimljax.bags.labels import Labels
from mimljax.io import label_columns, names, sheets
from mimljax.io.cells import as_text, name_key
from mimljax.io.common import DataError, Options, notice, option
from mimljax.io.roles import LABEL_NAMES
from mimljax.io.sheets import Chunk, Sheet

_ROUNDED_ID = re.compile(r"[1-9][.,][0-9]+E\+[1-9][0-9]")


class Coded:
    """A column kept as its distinct values and a small number for each row."""

    def __init__(self, convert: Callable[[Any], Hashable] = as_text) -> None:
        self._convert = convert
        self._codes: dict[Any, int] = {}
        self._parts: list[np.ndarray] = []
        self.first_lines: list[int] = []

    def add(self, cells: Sequence[Any], lines: np.ndarray) -> None:
        codes = np.empty(len(cells), np.int32)
        seen: dict[Any, int] = {}
        for row, cell in enumerate(cells):
            key = (
                cell
                if isinstance(cell, str)
                else repr(cell.tolist() if isinstance(cell, np.ndarray) else cell)
            )
            if key not in seen:
                seen[key] = self._codes.setdefault(self._convert(cell), len(self._codes))
                if len(self._codes) > len(self.first_lines):
                    self.first_lines.append(int(lines[row]))
            codes[row] = seen[key]
        self._parts.append(codes)

    @property
    def values(self) -> list[Any]:
        return list(self._codes)

    @property
    def codes(self) -> np.ndarray:
        self._parts = [np.concatenate(self._parts)] if len(self._parts) > 1 else self._parts
        return self._parts[0]


class BagColumns:
    """Gathers a table's bag ids and labels, a chunk at a time."""

    def __init__(self, sheet: Sheet, bag: int, labels: list[int], options: Options) -> None:
        self._sheet, self._bag, self._labels, self._options = sheet, bag, labels, options
        self._flags = False
        self.ids = Coded()
        self._cells = Coded(self._names_in)
        self._lines: list[np.ndarray] = []

    def _text(self, cell: Any) -> str:
        """In the classic formats, only a missing value has no text."""
        return "?" if cell is None and self._sheet.implied is not None else as_text(cell)

    def _names_in(self, cell: Any) -> Any:
        if self._flags:
            return cell
        if self._sheet.implied is not None:
            return tuple(filter(None, [self._text(cell)]))
        return names.split_labels(cell, self._options.label_separator)

    def _marks(self, chunk: Chunk) -> list[str]:
        """For each row, a letter for each label column."""
        marks = []
        for column in self._labels:
            cells = Coded(self._text)
            cells.add(chunk.columns[column], chunk.lines)
            letters = list(map(label_columns.mark, cells.values))
            if None in letters:
                bad = letters.index(None)
                raise DataError(
                    f"{self._sheet.place(cells.first_lines[bad])}: the label column "
                    f"{self._sheet.header[column]!r} holds {cells.values[bad]!r}. Write 1, 0 or "
                    f"NA, or choose the columns with {option('labels')}."
                )
            marks.append(np.array(letters)[cells.codes])
        return np.column_stack(marks).view(f"U{len(marks)}").ravel().tolist()

    def add(self, chunk: Chunk) -> None:
        self.ids.add(chunk.columns[self._bag], chunk.lines)
        if self._labels:
            if not self._lines:
                self._flags = _are_flags(self._sheet, self._labels, chunk)
            self._cells.add(
                self._marks(chunk) if self._flags else chunk.columns[self._labels[0]], chunk.lines
            )
            self._lines.append(chunk.lines.astype(np.uint32))

    def checked_ids(self) -> tuple[str, ...]:
        ids = self.ids.values
        if not ids:
            raise DataError(
                f"{self._sheet.name}: it has a header but no rows. Add the data below it."
            )
        if "" in ids:
            raise DataError(
                f"{self._sheet.place(self.ids.first_lines[ids.index('')])}: the column "
                f"{self._sheet.header[self._bag]!r} is empty. Give every row its bag."
            )
        if broken := [code for code, name in enumerate(ids) if "\n" in name or "\r" in name]:
            raise DataError(
                f"{self._sheet.place(self.ids.first_lines[broken[0]])}: the bag's id runs over "
                "several lines. Check its quotes."
            )
        if rounded := [name for name in ids if _ROUNDED_ID.fullmatch(name)]:
            notice(
                f"{self._sheet.name}: a spreadsheet seems to have rounded the ids "
                f"{checks.some_of(rounded)}, which can merge bags. Format the column as text."
            )
        codes = self.ids.codes
        is_summary = re.fullmatch(r"(grand )?totals?:?|sum|average|mean", ids[-1], re.IGNORECASE)
        if (
            is_summary
            and np.count_nonzero(codes == len(ids) - 1) == 1
            and codes[-1] == len(ids) - 1
        ):
            raise DataError(
                f"{self._sheet.place(self.ids.first_lines[-1])}: the last row, {ids[-1]!r}, looks "
                "like a summary. Remove it, or rename the bag."
            )
        return tuple(ids)

    def labels(self) -> Labels | None:
        codes, bags, sheet = self._cells.codes, self.ids.codes, self._sheet
        labels: Labels | None
        if self._flags:
            header = [sheet.header[column] for column in self._labels]
            labels = label_columns.from_marks(self._cells.values, header, sheet.name)
        else:
            labels = label_columns.from_names(
                self._cells.values, np.bincount(codes), sheet, self._options
            )
        if labels is None:
            return None
        of_row = np.unique(labels.matrix, axis=0, return_inverse=True)[1].ravel()[codes]
        first_row = np.unique(bags, return_index=True)[1]
        if len(conflicts := np.flatnonzero(of_row != of_row[first_row][bags])):
            self._refuse_conflict(labels, conflicts, first_row)
        labels_of_bags = labels.of(codes[first_row])
        # If any row of a bag says that a class is absent, it was checked.
        others = np.flatnonzero(codes != codes[first_row][bags])
        np.logical_and.at(labels_of_bags.unknown, bags[others], labels.unknown[codes[others]])
        return labels_of_bags

    def _refuse_conflict(
        self, labels: Labels, conflicts: np.ndarray, first_row: np.ndarray
    ) -> None:
        ids, bags, lines = self.ids.values, self.ids.codes, np.concatenate(self._lines)
        here, there = conflicts[0], first_row[bags[conflicts[0]]]
        now, before = (
            "NA" if own.unknown.all() else list(itertools.compress(own.classes, own.matrix))
            for own in map(labels.of, self._cells.codes[[here, there]])
        )
        cure = (
            "With no header, the columns are read as label, bag, features; if they are not, add "
            "one."
            if self._sheet.how.get("header") == sheets.NO_HEADER
            else "Repeat a bag's whole label set on each of its rows; "
            "labels of single instances go in a column 'instance_label'."
        )
        raise DataError(
            f"{self._sheet.place(lines[here])}: bag {ids[bags[here]]!r} has the labels {now} here "
            f"but {before} on {self._sheet.unit} {lines[there]}. Conflicting bags: "
            f"{checks.some_of(ids[bag] for bag in np.unique(bags[conflicts]))}. {cure}"
        )


def _are_flags(sheet: Sheet, columns: list[int], first: Chunk) -> bool:
    """Several label columns hold 0/1. One holds names, unless it is 0/1 and named for a class."""
    if len(columns) != 1 or (sheet.implied is not None and sheet.implied.labels):
        return True
    if sheet.implied is not None or name_key(sheet.header[columns[0]]) in LABEL_NAMES:
        return False
    texts = {as_text(cell) for cell in first.columns[columns[0]]}
    checked = {text.lower() for text in texts if not names.says_unknown(text)}
    return bool(checked) and checked <= {"", "0", "1", "true", "false"}
