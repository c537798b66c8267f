"""CSV and TSV files, parsed in blocks of lines.

Arrow parses each block in which every line is one whole row. The slower `csv` module takes any
other block, because it can pad short rows and tell which line each row starts on.
"""

import csv
import functools
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from mimljax.io.cells import is_number
from mimljax.io.common import DataError, Options, refuse_dense_size
from mimljax.io.tables import headers
from mimljax.io.tables.table import ROWS_SEARCHED, Row, Table, chunked
from mimljax.io.text import Text

_BLANK_LINE = re.compile(r'\n(?:[ \t,;|"]*\r?\n|[ \t,;|"]+\Z)')
_ROWS_TO_JUDGE_BY = 3
_CELLS_TO_JUDGE_BY = 64


def _parse(block: str, delimiter: str, width: int, numeric: dict[int, str | None]) -> Any:
    """A DataFrame, or None unless each line is a whole row with plain numbers in `numeric`."""
    is_quoted = '"' in block
    # Arrow does not skip a space before an opening quote, and does not report an unclosed one.
    if is_quoted and (' "' in block or block.count('"') % 2):
        return None
    decimal = next(iter(numeric.values()), None)
    # Until the decimal mark is known, only integers pass, so that the caller sees the first mark.
    number = pa.float64() if decimal else pa.int64()
    data = block.encode()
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
    # A quoted newline leaves fewer rows than lines, and the rows' line numbers would be wrong.
    if is_quoted and len(parsed) != block.count("\n", 0, -1) + 1:
        return None
    text = [column for column in range(width) if column not in numeric]
    frame = parsed.select(text).to_pandas(types_mapper=pd.ArrowDtype).set_axis(text, axis=1)
    if numeric:
        values = parsed.select(list(numeric)).to_batches()[0].to_tensor(null_to_nan=True).to_numpy()
        frame = pd.concat([frame, pd.DataFrame(values, columns=list(numeric), copy=False)], axis=1)
    return frame


def _merit_in_one_bag(head: list[Row], delimiter: str, options: Options) -> tuple[int, ...]:
    """With no ids and perhaps no header, the right delimiter is the one that leaves numbers."""
    is_known_format = bool(headers.format_header(head, options))
    cells = [cell for _, row in head[-_ROWS_TO_JUDGE_BY:] for cell in row[:_CELLS_TO_JUDGE_BY]]
    is_split = len(head[-1][1]) > 1
    return is_known_format, sum(map(is_number, cells)), is_split, delimiter != ","


def _merit(head: list[Row], delimiter: str, options: Options) -> tuple[int, ...]:
    """A sort key for how well `delimiter` split the first rows into `head`. Higher is better."""
    if not head:
        return ()
    if options.is_of_one_bag:
        return _merit_in_one_bag(head, delimiter, options)
    position = headers.header_position(head, options)
    width = len(head[position or 0][1])
    has_header = position is not None and width > 1
    if options.is_of_labels:
        is_known_format = bool(headers.format_header(head, options))
        _, ids = headers.id_rows(head, options)
        width = width if has_header else max(len(cells) for _, cells in head)
        wins_tie = bool(ids) and delimiter != ","
        # Names have spaces in them, so a space must find more ids than any other delimiter.
        return is_known_format, len(ids), delimiter != " ", has_header, width, wins_tie
    needs_no_header = headers.is_headerless(head)
    # Commas and semicolons split 1,0;7;0,5 about as well. In a tie, the commas are decimal marks.
    wins_tie = needs_no_header and delimiter != ","
    return has_header, needs_no_header, width, wins_tie


class Delimited:
    """A text file and its delimiter, which is detected unless the options give it."""

    def __init__(self, path: Path, options: Options) -> None:
        self.path = path
        self._options = options
        self._text = Text(path, options)
        lines = self._text.head(
            headers.ROWS_UNDER_A_TITLE if options.is_of_one_bag else ROWS_SEARCHED
        )
        heads = {
            delimiter: list(self._rows(lines, delimiter, strict=False))
            for delimiter in options.delimiter or (",;\t| " if options.is_of_labels else ",;\t|")
        }
        self._delimiter = max(heads, key=lambda mark: _merit(heads[mark], mark, options))
        self.head = heads[self._delimiter]

    def _rows(
        self, lines: Iterable[str], delimiter: str, lines_above: int = 0, strict: bool = True
    ) -> Iterator[Row]:
        """The rows that are not blank. Unless `strict`, a parsing error just ends them."""
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        line = lines_above + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = lines_above + reader.line_num + 1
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
            # With no column of ids, nothing later could tell a blank line from missing values.
            if self._options.is_of_one_bag and _BLANK_LINE.search("\n" + block):
                return block, None
            return block, _parse(block, self._delimiter, width, numeric)

        for first in blocks:
            # The caller fills in `table.numeric` once it has seen some rows. A block that is read
            # ahead before then would be parsed as text, which is far slower to convert.
            blocks_ahead = 2 * pa.cpu_count() if table.numeric else 0
            batch = itertools.chain([first], itertools.islice(blocks, blocks_ahead))
            # The pool must not stay open across a yield. After a bad row, the garbage collector
            # closes this generator on any thread, and joining the workers there can deadlock.
            pool = ThreadPoolExecutor(pa.cpu_count())
            try:
                results = pool.map(functools.partial(parse, dict(table.numeric)), batch)
            finally:
                pool.shutdown(wait=False)
            yield from results

    def _chunks(self, table: Table, lines_above: int) -> Iterator[pd.DataFrame]:
        width = len(table.header)
        for block, frame in self._parsed(table, lines_above):
            lines = list(io.StringIO(block, newline="")) if frame is None else []
            line_count = len(lines) if frame is None else len(frame)
            refuse_dense_size(self.path, (lines_above + line_count, width))
            if frame is None:
                rows = self._rows(lines, self._delimiter, lines_above)
                yield from chunked(table.name, rows, width, pad=table.implied is None)
            else:
                yield frame.set_axis(frame.index + lines_above + 1)
            lines_above += line_count

    def table(self) -> Table:
        table, lines_above = headers.find_header(str(self.path), self.head, self._options)
        table.delimiter = self._delimiter
        if not table.header:
            return table
        if [name.strip("[]").casefold() for name in table.header[1:]] == ["labels"]:
            # Under a header of just an id and labels, each further cell of a row is another label.
            table.header[1] = "labels"
            separator = self._options.label_separator
            rows = (
                (line, [cells[0], separator.join(cells[1:])])
                for line, cells in self.rows()
                if line > lines_above
            )
            table.chunks = chunked(table.name, rows, 2)
        else:
            table.chunks = self._chunks(table, lines_above)
        how = {
            "format": "table",
            "encoding": self._text.encoding,
            "delimiter": repr(self._delimiter),
        }
        table.how = how | table.how
        return table
