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
from mimljax.io.tables import table as tables
from mimljax.io.tables.table import Row, Table

_MERGED_DOWN = re.compile(rb'mergeCell ref="([A-Z]{1,3})([0-9]+):\1([0-9]+)"')


def frame_table(frame: pd.DataFrame, name: str = "The DataFrame", kind: str = "DataFrame") -> Table:
    """Named levels of the index are columns too, unless they repeat one."""
    levels = [level for level in frame.index.names if level and level not in frame.columns]
    frame = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
    chunk = frame.set_axis(range(frame.shape[1]), axis=1)
    header = [as_text(column) for column in frame]
    return Table(name, header, [chunk], {"format": kind}, "row", has_nulls=True)


def parquet_table(path: Path, options: Options) -> Table:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        rows, width = file.metadata.num_rows, file.metadata.num_columns
        refuse_dense_size(path, (rows, width))
        batches, size, done = [], 0, 0
        for batch in file.iter_batches(max(min(tables.CELLS_PER_CHUNK // (width or 1), 2**13), 16)):
            size, done = size + batch.nbytes, done + len(batch)
            refuse_expansion(path, size, "unpacking it")
            batches.append(batch)
            if options.progress:
                options.progress(done / rows)
        # Only the whole restores an index that pandas stored as a range.
        frame = pyarrow.Table.from_batches(batches, file.schema_arrow).to_pandas(
            integer_object_nulls=True
        )
    return frame_table(frame, str(path), "Parquet")


def _fill_merged(rows: list[Row], xml: bytes) -> Iterator[Row]:
    """Cells merged down a column show one value on all their rows, but store it on the first."""
    from openpyxl.utils import column_index_from_string

    spans = sorted(
        (int(first), int(last), column_index_from_string(letters.decode()) - 1)
        for letters, first, last in _MERGED_DOWN.findall(xml)
    )[::-1]
    merged: dict[int, tuple[int, object]] = {}
    for line, cells in rows:
        while spans and spans[-1][0] <= line:
            first, last, column = spans.pop()
            merged[column] = last, cells[column] if first == line and column < len(cells) else None
        for column, (last, value) in merged.items():
            if line <= last:
                cells = [*(cells + [None] * column)[:column], value, *cells[column + 1 :]]
        yield line, cells


def workbook_table(path: Path, options: Options) -> Table:
    import openpyxl

    sheets: dict[str, list[Row]] = {}
    with path.open("rb") as file, open_archive(path) as archive:
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        for sheet in (own for own in workbook.worksheets if options.sheet in (None, own.title)):
            sheet.reset_dimensions()  # The declared extent is often wrong.
            values = map(tables.trimmed, itertools.islice(sheet.values, 2**20))
            rows = [(line, cells) for line, cells in enumerate(values, 1) if cells]
            # In its streaming mode, openpyxl does not report merged cells.
            sheets[sheet.title] = list(_fill_merged(rows, archive.read(sheet._worksheet_path)))
    heads = {title: rows[: tables.ROWS_SEARCHED] for title, rows in sheets.items()}
    titles = [t for t in heads if tables.header_position(heads[t], options) is not None] or [*heads]
    if len(titles) != 1:
        names = some_of(workbook.sheetnames)
        raise DataError(f"{path}: choose one of the sheets {names} with {option('sheet')}.")
    table, above = tables.find_header(str(path), heads[titles[0]], options)
    body = (row for row in sheets[titles[0]] if row[0] > above)
    table.chunks = tables.chunked(table.name, body, len(table.header), pad=True)
    table.sheet = titles[0]
    table.unit = "row"
    table.how = {"format": "xlsx", "sheet": table.sheet} | table.how
    return table
