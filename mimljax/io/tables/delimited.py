"""CSV and TSV. Arrow parses them; `csv` takes any block that is not a plain row on each line."""

import csv
import functools
import io
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from mimljax.io.common import DataError, Options, refuse_dense_size
from mimljax.io.tables import table as tables
from mimljax.io.tables.table import Row, Table
from mimljax.io.text import Text


def _parse(block: str, delimiter: str, width: int, numeric: dict[int, str | None]) -> Any:
    """A DataFrame, or None unless each line is a whole row with plain numbers in `numeric`."""
    is_quoted, decimal = '"' in block, next(iter(numeric.values()), None)
    if is_quoted and (' "' in block or block.count('"') % 2):
        return None
    number, data = pa.float64() if decimal else pa.int64(), block.encode()
    types = {str(column): number if column in numeric else pa.string() for column in range(width)}
    try:
        parsed = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                column_names=types, use_threads=False, block_size=len(data) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=types, null_values=["", "NA", "?"], decimal_point=decimal or "."
            ),
        )
    except ValueError:
        return None
    if is_quoted and len(parsed) != block.count("\n", 0, -1) + 1:
        return None
    text = [column for column in range(width) if column not in numeric]
    frame = parsed.select(text).to_pandas(types_mapper=pd.ArrowDtype).set_axis(text, axis=1)
    if numeric:
        values = parsed.select(list(numeric)).to_batches()[0].to_tensor(null_to_nan=True).to_numpy()
        frame = pd.concat([frame, pd.DataFrame(values, columns=list(numeric), copy=False)], axis=1)
    return frame


class Delimited:
    def __init__(self, path: Path, options: Options) -> None:
        self.path, self._options, self._text = path, options, Text(path, options)
        lines = self._text.head(tables.ROWS_SEARCHED)
        heads = {
            mark: list(self._rows(lines, mark, strict=False))
            for mark in options.delimiter or ",;\t|"
        }

        def merit(mark: str) -> tuple[bool, bool, int, bool]:
            position = tables.header_position(heads[mark], options)
            width = len(heads[mark][position or 0][1]) if heads[mark] else 0
            is_bare = tables.is_headerless(heads[mark]) or tables.is_event(heads[mark])
            # In 1,0;7;0,5 the commas make as many cells, but they are decimal marks.
            return position is not None and width > 1, is_bare, width, is_bare and mark != ","

        self._delimiter = max(heads, key=merit)
        self.head = heads[self._delimiter]

    def _rows(
        self, lines: Iterable[str], mark: str, above: int = 0, strict: bool = True
    ) -> Iterator[Row]:
        reader = csv.reader(lines, delimiter=mark, skipinitialspace=True, strict=strict)
        line = above + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = above + reader.line_num + 1
        except csv.Error as error:
            if strict:
                raise DataError(f"{self.path}, line {line}: {error}. Check its quotes.") from None

    def rows(self) -> Iterator[Row]:
        return self._rows(self._text.lines(), self._delimiter)

    def _blocks_below(self, lines_above: int) -> Iterator[str]:
        for block in self._text.blocks():
            if lines_above:
                rest = io.StringIO(block, newline="")
                lines_above -= len(list(itertools.islice(rest, lines_above)))
                block = rest.read()
            yield block

    def _parsed(self, table: Table, lines_above: int) -> Iterator[tuple[str, Any]]:
        """Each block of data, in order, with what `_parse` makes of it.

        The blocks go to the pool in batches, because `map` would read a whole file ahead.
        """
        blocks = self._blocks_below(lines_above)
        width = len(table.header)

        def parse(numeric: dict[int, str | None], block: str) -> tuple[str, Any]:
            return block, _parse(block, self._delimiter, width, numeric)

        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            for first in blocks:
                # The caller fills in `table.numeric` once it has seen some rows. A block that is
                # read ahead before then would be parsed as text, which is far slower to convert.
                blocks_ahead = 2 * pa.cpu_count() if table.numeric else 0
                batch = itertools.chain([first], itertools.islice(blocks, blocks_ahead))
                yield from pool.map(functools.partial(parse, dict(table.numeric)), batch)

    def _chunks(self, table: Table, done: int) -> Iterator[pd.DataFrame]:
        for block, frame in self._parsed(table, done):
            lines = frame if frame is not None else list(io.StringIO(block, newline=""))
            refuse_dense_size(self.path, (done + len(lines), len(table.header)))
            if frame is None:
                rows = self._rows(lines, self._delimiter, done)
                yield from tables.chunked(
                    table.name, rows, len(table.header), pad=table.implied is None
                )
            else:
                yield frame.set_axis(frame.index + done + 1)
            done += len(lines)

    def table(self) -> Table:
        table, above = tables.find_header(str(self.path), self.head, self._options)
        table.delimiter = self._delimiter
        table.chunks = self._chunks(table, above)
        if [name.strip("[]").casefold() for name in table.header[1:]] == ["labels"]:
            # Rows may be ragged, with one label in each further cell.
            join, table.header[1] = self._options.label_separator.join, "labels"
            rows = ((line, [row[0], join(row[1:])]) for line, row in self.rows() if line > above)
            table.chunks = tables.chunked(table.name, rows, 2)
        how = {
            "format": "table",
            "encoding": self._text.encoding,
            "delimiter": repr(self._delimiter),
        }
        table.how = how | table.how
        return table
