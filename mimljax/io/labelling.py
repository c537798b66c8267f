"""Each bag's labels, from the columns of its own table or from a second file."""

import dataclasses
import re
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mimljax.bags import Bags, checks
from mimljax.io import names, sheets
from mimljax.io.cells import as_flag, as_text, name_key
from mimljax.io.common import DataError, Options, Reading, option
from mimljax.io.roles import LABEL_NAMES, Header
from mimljax.io.sheets import Chunk, Sheet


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


class Labels(NamedTuple):
    matrix: np.ndarray
    classes: tuple[str, ...]


class BagColumns:
    """Gathers a table's bag ids and labels, a chunk at a time."""

    def __init__(self, sheet: Sheet, bag: int, labels: list[int], options: Options) -> None:
        self._sheet, self._bag, self._labels, self._options = sheet, bag, labels, options
        self._flags = False
        self.ids = Coded()
        self._sets = Coded(self._names_in)
        self._lines: list[np.ndarray] = []

    def _names_in(self, cell: Any) -> tuple[str, ...]:
        if self._sheet.implied is not None and not self._flags:
            return names.signed_label(as_text(cell))
        return names.split_labels(cell, self._options.label_separator)

    def _flagged(self, chunk: Chunk) -> list[list[str]]:
        rows: list[list[str]] = [[] for _ in chunk.lines]
        for column in self._labels:
            name, cells = self._sheet.header[column], Coded()
            cells.add(chunk.columns[column], chunk.lines)
            flags = [as_flag(text or "0") for text in cells.values]
            if None in flags:
                bad = flags.index(None)
                raise DataError(
                    f"{self._sheet.place(cells.first_lines[bad])}: the label column {name!r} holds "
                    f"{cells.values[bad]!r}. Write 1 or 0, or choose the columns with {option('labels')}."
                )
            for row in np.flatnonzero(np.array(flags)[cells.codes]):
                rows[row].append(name)
        return rows

    def add(self, chunk: Chunk) -> None:
        self.ids.add(chunk.columns[self._bag], chunk.lines)
        if self._labels:
            if not self._lines:
                self._flags = _are_flags(self._sheet, self._labels, chunk)
            self._sets.add(
                self._flagged(chunk) if self._flags else chunk.columns[self._labels[0]], chunk.lines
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

    def labels(self) -> Labels:
        source, spelled, bags = self._sheet.name, self._sets.values, self.ids.codes
        uses = np.bincount(self._sets.codes)
        counts = [
            name
            for found, used in zip(spelled, uses, strict=True)
            for name in found * min(used, 100)
        ]
        if not self._flags:
            names.refuse_other_separators(counts, source, self._options)
        merge = names.Spellings(counts, source)
        sets = [frozenset(map(merge, found)) for found in spelled]
        distinct = {found: number for number, found in enumerate(dict.fromkeys(sets))}
        of_row = np.array([distinct[found] for found in sets], np.int32)[self._sets.codes]
        first_row = np.unique(bags, return_index=True)[1]
        if len(conflicts := np.flatnonzero(of_row != of_row[first_row][bags])):
            self._refuse_conflict(conflicts, first_row)
        if self._flags:
            classes = tuple(
                dict.fromkeys(merge(self._sheet.header[column]) for column in self._labels)
            )
            return Labels(
                checks.sets_to_matrix(list(distinct), classes)[of_row[first_row]], classes
            )
        matrix, classes = names.label_matrix(list(distinct))
        return Labels(matrix[of_row[first_row]], classes)

    def _refuse_conflict(self, conflicts: np.ndarray, first_row: np.ndarray) -> None:
        ids, bags, lines = self.ids.values, self.ids.codes, np.concatenate(self._lines)
        here, there = conflicts[0], first_row[bags[conflicts[0]]]
        now, before = (list(self._sets.values[self._sets.codes[row]]) for row in (here, there))
        raise DataError(
            f"{self._sheet.place(lines[here])}: bag {ids[bags[here]]!r} has the labels {now} here but "
            f"{before} on {self._sheet.unit} {lines[there]}. Conflicting bags: "
            f"{checks.some_of(ids[bag] for bag in np.unique(bags[conflicts]))}. Repeat a bag's whole label "
            "set on each of its rows; labels of single instances go in a column 'instance_label'."
        )


def _are_flags(sheet: Sheet, columns: list[int], first: Chunk) -> bool:
    """Several label columns hold 0/1. One holds names, unless it is a 0/1 column named for a class."""
    if len(columns) != 1 or (sheet.implied is not None and sheet.implied.labels):
        return True
    if sheet.implied is not None or name_key(sheet.header[columns[0]]) in LABEL_NAMES:
        return False
    return {as_text(cell).lower() for cell in first.columns[columns[0]]} <= {
        "",
        "0",
        "1",
        "true",
        "false",
    }


def _label_sheet(path: Path, options: Options) -> Sheet:
    if path.suffix.lower() in sheets.SHEET_SUFFIXES:
        return sheets.SHEET_SUFFIXES[path.suffix.lower()](path, options)
    start, rows, how = sheets.open_delimited(path, options)
    if start.header is None:
        raise sheets.no_header(str(path), start.rows, options)
    header = [as_text(cell) for cell in sheets.trimmed(start.rows[start.header][1])]
    body = list(rows)[start.header + 1 :]
    if (
        len(header) == 2 and header[1].strip("[]").casefold() == "labels"
    ):  # One label in each further cell.
        separator = options.label_separator
        header, body = (
            [header[0], "labels"],
            [(line, [row[0], separator.join(row[1:])]) for line, row in body],
        )
    return Sheet(str(path), header, sheets.chunked(str(path), body, len(header)), how)


def join_labels(reading: Reading, source: str, path: Path, options: Options) -> Reading:
    """Give the bags the labels of a table with a row for each bag."""
    own = Options(
        bag_column=options.bag_column,
        labels=options.labels,
        label_separator=options.label_separator,
        encoding=options.encoding,
    )
    sheet = _label_sheet(path, own)
    header = Header(sheet)
    bag = header.bag_column(own)
    columns = header.label_columns(own, {bag}) or [
        column
        for column in range(len(sheet.header))
        if column != bag and not header.is_saved_index(column)
    ]
    if not columns:
        raise DataError(f"{path}: it has no column of labels. Add one named 'labels'.")
    gathered = BagColumns(sheet, bag, columns, own)
    for chunk in sheet.chunks:
        gathered.add(chunk)
    row_of = {name: row for row, name in enumerate(gathered.checked_ids())}
    _refuse_unmatched(reading.bags, row_of, source, path)
    matrix, classes = gathered.labels()
    bags = dataclasses.replace(
        reading.bags,
        labels=matrix[[row_of[name] for name in reading.bags.ids]],
        class_names=classes,
    )
    if bags.truth is not None:
        bags = dataclasses.replace(
            bags, truth=names.true_names([name or "" for name in bags.truth], classes)
        )
    return Reading(bags, reading.how | {"labels": str(path)}, (*reading.files, path))


def _refuse_unmatched(bags: Bags, row_of: dict[str, int], source: str, path: Path) -> None:
    present, faults = set(bags.ids), []
    if unlabelled := [name for name in bags.ids if name not in row_of]:
        faults.append(f"the bags {checks.some_of(unlabelled)} of {source} have no row in it")
    if absent := [name for name in row_of if name not in present]:
        faults.append(f"its bags {checks.some_of(absent)} are not in {source}")
    if faults:
        raise DataError(
            f"{path}: {', and '.join(faults)}. Ids are text, so 007 is not 7; make the two agree."
        )
