"""CSV and TSV. Arrow parses them; `csv` takes any block that is not a plain row on each line."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from mimljax.io import table as tables
from mimljax.io.common import DataError, Options, refuse_dense_size
from mimljax.io.table import Row, Table
from mimljax.io.text import Text


class Delimited:
    def __init__(self, path: Path, options: Options) -> None:
        self.path, self._options, self._text = path, options, Text(path, options)
        lines = self._text.head(tables.ROWS_SEARCHED)
        heads = {
            mark: list(self._rows(lines, mark, strict=False))
            for mark in options.delimiter or ",;\t|"
        }

        def merit(mark: str) -> tuple[bool, bool, int]:
            position = tables.header_position(heads[mark], options)
            width = len(heads[mark][position or 0][1]) if heads[mark] else 0
            return position is not None and width > 1, tables.is_headerless(heads[mark]), width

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

    def _parsed(self, block: str, table: Table) -> pd.DataFrame | None:
        """None unless each line is a whole row, with plain numbers where numbers are expected."""
        if '"' in block and (' "' in block or block.count('"') % 2):
            return None
        decimal = next(iter(table.numeric.values()), None)
        number = pa.float64() if decimal else pa.int64()
        types = {
            str(c): number if c in table.numeric else pa.string() for c in range(len(table.header))
        }
        try:
            parsed = pyarrow.csv.read_csv(
                pa.py_buffer(block.encode()),
                pyarrow.csv.ReadOptions(column_names=list(types)),
                pyarrow.csv.ParseOptions(delimiter=self._delimiter),
                pyarrow.csv.ConvertOptions(
                    column_types=types, null_values=["", "NA", "?"], decimal_point=decimal or "."
                ),
            )
        except (pa.ArrowInvalid, ValueError):
            return None
        if len(parsed) != block.count("\n") + (not block.endswith("\n")):
            return None
        return parsed.to_pandas(types_mapper={pa.string(): pd.ArrowDtype(pa.string())}.get)

    def _chunks(self, table: Table, above: int, pad: bool) -> Iterator[pd.DataFrame]:
        done, width = 0, len(table.header)
        for block in self._text.blocks():
            if done < above:
                rest = io.StringIO(block, newline="")
                done += len(list(itertools.islice(rest, above - done)))
                block = rest.read()
            if (frame := self._parsed(block, table)) is not None:
                frame.index, frame.columns = frame.index + done + 1, range(width)
                done += len(frame)
                yield frame
            else:
                lines = list(io.StringIO(block, newline=""))
                yield from tables.chunked(
                    table.name, self._rows(lines, self._delimiter, done), width, pad
                )
                done += len(lines)
            refuse_dense_size(self.path, (done, width))

    def table(self, pad: bool = False) -> Table:
        table, above = tables.find_header(str(self.path), self.head, self._options)
        table.chunks = self._chunks(table, above, pad)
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
