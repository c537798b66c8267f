"""Tables as a header and a stream of chunks, whatever they were stored in."""

import csv
import itertools
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mimljax.bags.checks import some_of
from mimljax.io import text
from mimljax.io.cells import as_number, as_text, name_key
from mimljax.io.common import DataError, Options, option, refuse_dense_size, refuse_expansion

BAG_NAMES = ("bag", "bagid", "bagname", "bags")
NO_HEADER = "none; read as label, bag, features"
_DELIMITERS = (",", ";", "\t", "|")
_ROWS_SEARCHED = 200
_CELLS_PER_CHUNK = 2**18
_MERGED_DOWN = re.compile(rb'mergeCell ref="([A-Z]{1,3})([0-9]+):\1([0-9]+)"')

Row = tuple[int, list[Any]]
"""A line number and its cells."""


class Chunk(NamedTuple):
    lines: np.ndarray
    columns: list[Any]


class Sheet(NamedTuple):
    name: str
    header: list[str]
    chunks: Iterator[Chunk]
    how: dict[str, str]
    unit: str = "line"
    implied: Options | None = None
    """The options that the format itself settles. Its labels use 0 or -1 for none."""

    def place(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"


def _is_blank(cells: Sequence[Any]) -> bool:
    return not any(
        cell is not None and (not isinstance(cell, str) or cell.strip()) for cell in cells
    )


def trimmed(cells: Sequence[Any]) -> list[Any]:
    end = len(cells)
    while end and _is_blank(cells[end - 1 : end]):
        end -= 1
    return list(cells[:end])


def chunked(name: str, rows: Iterable[Row], width: int, pad: bool = False) -> Iterator[Chunk]:
    def fitted(line: int, cells: list[Any]) -> list[Any]:
        if len(trimmed(cells)) > width or (len(cells) < width and not pad):
            raise DataError(
                f"{name}, line {line}: it has {len(cells)} cells where the table has {width} "
                "columns. Mend or remove the line; a cell that holds the delimiter needs quotes."
            )
        return (cells + [None] * width)[:width]

    stream = iter(rows)
    while part := list(itertools.islice(stream, max(_CELLS_PER_CHUNK // width, 16))):
        cells = (row if len(row) == width else fitted(line, row) for line, row in part)
        yield Chunk(np.array([line for line, _ in part]), list(zip(*cells, strict=True)))


def _bag_keys(options: Options) -> tuple[str, ...]:
    return BAG_NAMES if options.bag_column is None else (name_key(options.bag_column),)


def _header_position(rows: list[Row], keys: Sequence[str]) -> int | None:
    """The widest of the first rows to name the bag column: a title may name it too."""
    found = [
        (-len(trimmed(cells)), position)
        for position, (_, cells) in enumerate(rows)
        if any(isinstance(cell, str) and name_key(as_text(cell)) in keys for cell in cells)
    ]
    return min(found)[1] if found else None


def no_header(name: str, rows: list[Row], options: Options) -> DataError:
    if not rows:
        return DataError(f"{name}: it is empty. Give a table with a row for each instance.")
    widest = max(rows[:20], key=lambda row: len(trimmed(row[1])))[1]
    return DataError(
        f"{name}: no column is named {options.bag_column or 'bag'!r}; the table starts with "
        f"{some_of(as_text(cell)[:40] for cell in widest)}. Name the column that says which bag a "
        f"row belongs to with {option('bag_column')}, or set {option('delimiter')}."
    )


def delimited_rows(
    path: Path, lines: Iterable[str], delimiter: str, strict: bool = True
) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for cells in reader:
            if cells and (cells[0].strip() or not _is_blank(cells)):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise DataError(f"{path}, line {start}: {error}. Check its quotes.") from None


def _is_headerless(rows: list[Row]) -> bool:
    """Whether the first row reads as `label, bag, features`, and not as numbered columns."""
    cells = trimmed(rows[0][1]) if rows else []
    values = [
        as_number(cell, ".") if as_number(cell, ".") is not None else as_number(cell, ",")
        for cell in cells
    ]
    if len(values) < 3 or None in values[2:]:
        return False
    if values[0] is not None:
        return values[0].is_integer()
    return sum(row[0] == cells[0] for _, row in rows) > 1 or (
        len(rows) > 1 and values[1] is not None
    )


def numbered(count: int) -> list[str]:
    return [f"f{number}" for number in range(1, count + 1)]


class _Start(NamedTuple):
    """The first rows of a table, and what they show."""

    rows: list[Row]
    header: int | None
    label_count: int | None = None
    """The MIML library's CSV gives this on a line above the header."""

    @classmethod
    def of(cls, rows: list[Row], options: Options) -> "_Start":
        header = _header_position(rows, _bag_keys(options))
        first = trimmed(rows[0][1]) if len(rows) > 1 else []
        count = as_text(first[0]) if len(first) == 1 else ""
        if re.fullmatch("[0-9]{1,6}", count) and name_key(as_text(rows[1][1][0])) == "id":
            return cls(rows, 1, int(count))
        return cls(rows, header)

    @property
    def merit(self) -> tuple[bool, bool, int]:
        row = self.rows[self.header or 0][1] if self.rows else []
        return self.header is not None and len(row) > 1, _is_headerless(self.rows), len(row)


def _sheet_of(
    name: str, start: _Start, rows: Iterator[Row], options: Options, how: dict[str, str], pad: bool
) -> Sheet:
    if start.header is None or options.format == "headerless":
        if (
            options.format != "headerless"
            and (options.bag_column or not _is_headerless(start.rows))
        ) or not start.rows:
            raise no_header(name, start.rows, options)
        width = max(len(trimmed(cells)) for _, cells in start.rows[:1] if cells)
        if width > 3 and list(map(as_text, start.rows[0][1])) == list(map(str, range(width))):
            next(rows)  # pandas numbers the columns of a bare array.
        header = ["label", "bag", *numbered(width - 2)]
        how = how | {"header": NO_HEADER}
        return Sheet(name, header, chunked(name, rows, len(header), pad), how, implied=Options())

    line, cells = start.rows[start.header]
    header = [as_text(cell) for cell in trimmed(cells)]
    body = [row for _, row in start.rows[start.header + 1 :]]
    if body and re.fullmatch(r"\[.*\]", header[-1]):  # "[features]" stands for all the rest.
        header[-1:] = numbered(len(trimmed(body[0])) - len(header) + 1)
    elif body and all(
        len(row) == len(header) + 1 and as_text(row[0]) == str(number) and as_text(row[-1])
        for number, row in enumerate(body, 1)
    ):
        header.insert(0, "")  # R writes row numbers with no name above them.
    implied = None
    if start.label_count is not None:
        implied = Options(
            bag_column=header[0], labels=tuple(header[max(len(header) - start.label_count, 1) :])
        )
    chunks = chunked(name, itertools.islice(rows, start.header + 1, None), len(header), pad)
    return Sheet(name, header, chunks, how | {"header": f"line {line}"}, implied=implied)


class Delimited(NamedTuple):
    start: _Start
    rows: Iterator[Row]
    how: dict[str, str]


def open_delimited(path: Path, options: Options) -> Delimited:
    encoding = text.detect_encoding(path, options)
    head = list(itertools.islice(text.lines(path, encoding), _ROWS_SEARCHED))
    starts = {
        delimiter: _Start.of(list(delimited_rows(path, head, delimiter, strict=False)), options)
        for delimiter in ([options.delimiter] if options.delimiter else _DELIMITERS)
    }
    delimiter = max(starts, key=lambda candidate: starts[candidate].merit)
    rows = delimited_rows(path, text.lines(path, encoding, options), delimiter)
    return Delimited(
        starts[delimiter],
        rows,
        {"format": "table", "encoding": encoding, "delimiter": repr(delimiter)},
    )


def delimited_sheet(path: Path, options: Options) -> Sheet:
    start, rows, how = open_delimited(path, options)
    return _sheet_of(str(path), start, rows, options, how, pad=False)


def _fill_merged(rows: list[Row], xml: bytes) -> None:
    """Cells merged down a column show one value on all their rows, but store it on the first."""
    from openpyxl.utils import column_index_from_string

    starts: dict[int, list[tuple[int, int]]] = {}
    for letters, first, last in _MERGED_DOWN.findall(xml):
        column = column_index_from_string(letters.decode()) - 1
        starts.setdefault(int(first), []).append((column, int(last)))
    merged: dict[int, tuple[int, Any]] = {}
    for line, cells in rows:
        merged = {column: span for column, span in merged.items() if span[0] >= line}
        for column, (_, value) in merged.items():
            cells.extend([None] * (column + 1 - len(cells)))
            cells[column] = value
        merged |= {c: (last, cells[c]) for c, last in starts.get(line, ()) if c < len(cells)}


def workbook_sheet(path: Path, options: Options) -> Sheet:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        refuse_expansion(
            path, sum(member.file_size for member in archive.infolist()), "unpacking it"
        )
    with path.open("rb") as file, zipfile.ZipFile(path) as archive:
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        tables: dict[str, list[Row]] = {}
        for worksheet in workbook.worksheets:
            if options.sheet in (None, worksheet.title):
                worksheet.reset_dimensions()  # The declared extent is often wrong.
                rows = enumerate(itertools.islice(worksheet.iter_rows(values_only=True), 2**20), 1)
                tables[worksheet.title] = [
                    (line, trimmed(row)) for line, row in rows if not _is_blank(row)
                ]
                # In its streaming mode, openpyxl does not report merged cells.
                _fill_merged(tables[worksheet.title], archive.read(worksheet._worksheet_path))
    starts = {title: _Start.of(rows[:_ROWS_SEARCHED], options) for title, rows in tables.items()}
    titles = [title for title, start in starts.items() if start.header is not None] or list(starts)
    if len(titles) != 1:
        raise DataError(
            f"{path}: choose one of the sheets {some_of(workbook.sheetnames)} with "
            f"{option('sheet')}."
        )
    how = {"format": "xlsx", "sheet": titles[0]}
    return _sheet_of(
        str(path), starts[titles[0]], iter(tables[titles[0]]), options, how, pad=True
    )._replace(unit="row")


def _with_index(frame: Any) -> Any:
    """Named levels of the index are columns too, unless they repeat one."""
    levels = [name for name in frame.index.names if name and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def _frame_chunk(frame: Any, first_row: int) -> Chunk:
    frame = _with_index(frame)
    rows = np.arange(len(frame)) + first_row
    filled = frame.notna().any(axis=1).to_numpy()
    columns = []
    for _, series in frame[filled].items():
        is_plain = isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf"
        columns.append(
            series.to_numpy()
            if is_plain
            else series.astype(object).where(series.notna(), None).tolist()
        )
    return Chunk(rows[filled], columns)


def _frames_sheet(name: str, empty: Any, frames: Iterable[Any], kind: str) -> Sheet:
    def chunks() -> Iterator[Chunk]:
        first_row = 0
        for frame in frames:
            chunk = _frame_chunk(frame, first_row)
            first_row += len(frame)
            if len(chunk.lines):
                yield chunk

    columns = _with_index(empty).columns
    return Sheet(
        name, [as_text(column) for column in columns], chunks(), {"format": kind}, unit="row"
    )


def frame_sheet(frame: Any, name: str = "The DataFrame") -> Sheet:
    step = max(_CELLS_PER_CHUNK // max(frame.shape[1], 1), 16)
    frames = (frame.iloc[start : start + step] for start in range(0, len(frame), step))
    return _frames_sheet(name, frame.iloc[:0], frames, "DataFrame")


def parquet_sheet(path: Path, options: Options) -> Sheet:
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(path)
    refuse_dense_size(path, (metadata.num_rows, metadata.num_columns))

    def frames() -> Iterator[Any]:
        done = 0
        with pyarrow.parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(
                max(_CELLS_PER_CHUNK * 8 // max(metadata.num_columns, 1), 16)
            ):
                yield batch.to_pandas(integer_object_nulls=True)
                done += len(batch)
                if options.progress:
                    options.progress(done / metadata.num_rows)

    return _frames_sheet(
        str(path), pyarrow.parquet.read_schema(path).empty_table().to_pandas(), frames(), "Parquet"
    )


SHEET_SUFFIXES = {
    ".xlsx": workbook_sheet,
    ".xlsm": workbook_sheet,
    ".parquet": parquet_sheet,
    ".pq": parquet_sheet,
}
