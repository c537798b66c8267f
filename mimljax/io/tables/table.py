"""A table is a header and a stream of DataFrames, whatever it was stored in."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from mimljax.bags.labels import is_missing
from mimljax.io.cells import as_text
from mimljax.io.common import DataError, Options

BAG_NAMES = ("bag", "bagid", "bagname", "bags")
LABEL_NAMES = ("labels", "baglabels", "baglabel", "labelset", "label", "class", "classes")
ID_NAME = re.compile(
    r".*(id|file|path|name)|bags?|slide|image|wsi|recording|clip|audio|sample|case|patient|subject"
)
"""How a table of labels may name its bags, as a `name_key`."""
ROWS_SEARCHED = 200
CELLS_PER_CHUNK = 2**20

Row = tuple[int, list[Any]]
"""A line number and its cells."""


@dataclasses.dataclass
class Table:
    name: str
    header: list[str]
    chunks: Iterable[pd.DataFrame] = ()
    """The rows, in DataFrames whose columns are numbered and whose index holds line numbers."""
    how: dict[str, str] = dataclasses.field(default_factory=dict)
    """The choices that the reader made, as text for `inspect` to show. No reader consults it."""
    unit: str = "line"
    """What messages call a row of this table: a line or a row."""
    implied: Options | None = None
    """The options that a classic format settles. In such a format, a label of 0 or -1 is none."""
    is_declared: bool = False
    """Whether each label is one name from a declared list, as in ARFF."""
    guesses_bag: bool = False
    """Whether the bag column was chosen by its position alone, and so may be the wrong one."""
    has_nulls: bool = False
    """Whether a cell may be null, which is not the same as empty."""
    numeric: dict[int, str | None] = dataclasses.field(default_factory=dict)
    """The columns that a parser may turn into numbers, and their decimal mark once it is known."""
    delimiter: str | None = None
    """The character between cells, if the table came from a CSV or TSV file."""
    sheet: str | None = None
    """The title of the sheet, if the table came from a workbook."""
    is_headerless: bool = False
    """Whether the file has no header, so that its columns are taken as label, bag, features."""
    files: tuple[Path, ...] = ()
    """The files that it was put together from, if it is not just one."""
    parts: dict[str, set[str]] = dataclasses.field(default_factory=dict)
    """For a folder of tables: the `name_key` of each column, for each file that has rows."""
    absent: pd.DataFrame | None = None
    """For tables that were joined: the cells whose own table had no such row."""

    @property
    def is_ragged(self) -> bool:
        """Whether a row may end early. In such a table, None marks a cell that a row left off."""
        return self.delimiter is not None

    def whole(self) -> pd.DataFrame:
        """All the rows. They are kept, so that they can be asked for again."""
        chunks = list(self.chunks) or [pd.DataFrame(columns=range(len(self.header)), dtype=object)]
        frame = chunks[0] if len(chunks) == 1 else pd.concat(chunks)
        self.chunks = [frame]
        return frame

    def heading(self, column: pd.Series) -> str:
        return self.header[column.name]

    def label_cell(self, cell: Any) -> Any:
        """A cell of labels, with the conventions of the classic formats applied.

        There, a null or a NaN is an unknown label and not an empty one, and 1,0 is the number 1.
        """
        if self.implied is None:
            return cell
        if isinstance(cell, str):
            return re.sub(r"^\s*([+-]?[0-9]+),0*\s*$", r"\1", cell)
        return "?" if is_missing(cell) else cell

    def error(self, line: int | str, message: str) -> DataError:
        if self.is_headerless:
            message += (
                " It has no header, so it is read as label, bag, features. If not so, add one."
            )
        return DataError(f"{self.name}, {self.unit} {line}: {message}")


def numbered(count: int) -> list[str]:
    return [f"f{number}" for number in range(1, count + 1)]


def trimmed(cells: Sequence[Any]) -> list[Any]:
    """A row without the empty cells at its end."""
    end = len(cells)
    while end and not as_text(cells[end - 1]):
        end -= 1
    return list(cells[:end])


def chunked(name: str, rows: Iterable[Row], width: int, pad: bool = False) -> Iterator[Any]:
    """Rows as DataFrames of `width` columns. With `pad`, a short row is filled out with None."""

    def fitted(line: int, cells: list[Any]) -> list[Any]:
        if len(trimmed(cells)) > width or (len(cells) < width and not pad):
            raise DataError(
                f"{name}, line {line}: it has {len(cells)} cells where the table has {width} "
                "columns. Mend or remove the line; a cell that holds the delimiter needs quotes."
            )
        return (cells + [None] * width)[:width]

    stream = iter(rows)
    rows_per_chunk = max(CELLS_PER_CHUNK // width, 16)
    while chunk := dict(itertools.islice(stream, rows_per_chunk)):
        cells = [row if len(row) == width else fitted(line, row) for line, row in chunk.items()]
        yield pd.DataFrame(cells, list(chunk), dtype=object)
