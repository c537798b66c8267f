"""Tables whose cells have types: DataFrames, Parquet files and workbooks."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from mimljax.bags.checks import some_of
from mimljax.io.cells import as_text
from mimljax.io.common import (
    DataError,
    Options,
    open_archive,
    option,
    refuse_dense_size,
    refuse_expansion,
)
from mimljax.io.tables.headers import find_header, header_position
from mimljax.io.tables.table import CELLS_PER_CHUNK, ROWS_SEARCHED, Row, Table, chunked, trimmed

_MERGED_DOWN = re.compile(rb'mergeCell ref="([A-Z]{1,3})([0-9]+):\1([0-9]+)"')
_MOST_ROWS_IN_A_SHEET = 2**20


def frame_table(frame: pd.DataFrame, name: str = "The DataFrame", kind: str = "DataFrame") -> Table:
    """A DataFrame as a table. Named levels of its index become columns, unless they repeat one."""
    levels = [level for level in frame.index.names if level and level not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    frame = frame.reset_index(drop=True)
    chunk = frame.set_axis(range(frame.shape[1]), axis=1)
    header = [as_text(column) for column in frame]
    return Table(name, header, [chunk], how={"format": kind}, unit="row", has_nulls=True)


def parquet_table(path: Path, options: Options) -> Table:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        row_count = file.metadata.num_rows
        width = file.metadata.num_columns
        refuse_dense_size(path, (row_count, width))
        batch_rows = max(min(CELLS_PER_CHUNK // (width or 1), 2**13), 16)
        batches = []
        bytes_read = 0
        rows_read = 0
        for batch in file.iter_batches(batch_rows):
            bytes_read += batch.nbytes
            rows_read += len(batch)
            refuse_expansion(path, bytes_read, "unpacking it")
            batches.append(batch)
            if options.progress:
                options.progress(rows_read / row_count)
        # The batches are converted together, because Arrow restores an index that pandas stored
        # as a range only for the whole table.
        frame = pyarrow.Table.from_batches(batches, file.schema_arrow).to_pandas(
            integer_object_nulls=True
        )
    return frame_table(frame, str(path), "Parquet")


def _fill_merged(rows: list[Row], xml: bytes) -> Iterator[Row]:
    """Repeat the value of a merged cell on each row that it covers. Only the first stores it."""
    from openpyxl.utils import column_index_from_string

    spans = [
        (int(first), int(last), column_index_from_string(letters.decode()) - 1)
        for letters, first, last in _MERGED_DOWN.findall(xml)
    ]
    spans.sort(reverse=True)
    latest_merge: dict[int, tuple[int, object]] = {}  # By column: its last row, and its value.
    for line, cells in rows:
        while spans and spans[-1][0] <= line:
            first, last, column = spans.pop()
            has_value = first == line and column < len(cells)
            latest_merge[column] = (last, cells[column] if has_value else None)
        for column, (last, value) in latest_merge.items():
            if line <= last:
                padding = [None] * (column + 1 - len(cells))
                cells = cells + padding
                cells[column] = value
        yield line, cells


def workbook_table(path: Path, options: Options) -> Table:
    import openpyxl

    sheets: dict[str, list[Row]] = {}
    with path.open("rb") as file, open_archive(path) as archive:
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        for sheet in workbook.worksheets:
            if options.sheet not in (None, sheet.title):
                continue
            sheet.reset_dimensions()  # The extent that a sheet declares is often wrong.
            values = map(trimmed, itertools.islice(sheet.values, _MOST_ROWS_IN_A_SHEET))
            rows = [(line, cells) for line, cells in enumerate(values, 1) if cells]
            # In its streaming mode, openpyxl does not report merged cells.
            xml = archive.read(sheet._worksheet_path)
            sheets[sheet.title] = list(_fill_merged(rows, xml))
    heads = {title: rows[:ROWS_SEARCHED] for title, rows in sheets.items()}
    with_header = [title for title in heads if header_position(heads[title], options) is not None]
    titles = with_header or [title for title in heads if heads[title]] or list(heads)
    if len(titles) != 1:
        names = some_of(workbook.sheetnames)
        raise DataError(f"{path}: choose one of the sheets {names} with {option('sheet')}.")
    title = titles[0]
    table, lines_above = find_header(str(path), heads[title], options)
    body = ((line, cells) for line, cells in sheets[title] if line > lines_above)
    table.chunks = chunked(table.name, body, len(table.header), pad=True)
    table.sheet = title
    table.unit = "row"
    table.how = {"format": "xlsx", "sheet": table.sheet} | table.how
    return table
