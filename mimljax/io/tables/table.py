"""A table is a header and a stream of DataFrames, whatever it was stored in."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from mimljax.bags.checks import some_of
from mimljax.bags.labels import is_missing
from mimljax.bags.words import name_key
from mimljax.io.cells import as_text, is_number
from mimljax.io.common import DataError, Options, option

BAG_NAMES = ("bag", "bagid", "bagname", "bags")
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

    @property
    def is_ragged(self) -> bool:
        """Whether a row may end early. In such a table, None marks a cell that a row left off."""
        return self.delimiter is not None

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

    def error(self, line: int, message: str) -> DataError:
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


def _cell_texts(row: Row) -> list[str]:
    _, cells = row
    return [as_text(cell) for cell in trimmed(cells)]


def _label_count(rows: list[Row]) -> int | None:
    """The number of label columns, which the MIML library's CSV gives above its header."""
    if len(rows) < 2:
        return None
    first_line = ",".join(_cell_texts(rows[0]))
    if not re.fullmatch("[0-9]{1,6}", first_line):
        return None
    _, header = rows[1]
    return int(first_line) if name_key(as_text(header[0])) == "id" else None


def is_event(rows: list[Row]) -> bool:
    """Whether the rows are DCASE's `file, onset, offset, label`, with no header above them."""
    for _, row in rows:
        cells = trimmed(row)
        if len(cells) > 1:  # A file with no events has a row with only its name.
            return (
                len(cells) == 4
                and list(map(is_number, cells[:3])) == [False, True, True]
                and "." in as_text(cells[0])
            )
    return False


def header_position(rows: list[Row], options: Options) -> int | None:
    """Which of the first rows is the header, or None if none of them names the bag column.

    A title above the header may name that column too, so the widest such row is taken.
    """
    if options.is_of_labels and is_event(rows):
        return None
    if _label_count(rows) is not None:
        return 1
    bag_keys = BAG_NAMES if options.bag_column is None else (name_key(options.bag_column),)
    widths = {}
    for position, (_, cells) in enumerate(rows):
        # The cells are normalised as one string, which is much faster for a wide table.
        keys = name_key(as_text("\0".join(map(str, cells)))).split("\0")
        has_id_name = options.is_of_labels and any(map(ID_NAME.fullmatch, keys))
        if has_id_name or set(bag_keys) & set(keys):
            widths[position] = len(trimmed(cells))
    return max(widths, key=lambda position: widths[position], default=None)


def is_headerless(rows: list[Row]) -> bool:
    """Whether the first row reads as `label, bag, features`, and not as numbered columns."""
    cells = _cell_texts(rows[0]) if rows else []
    if len(cells) < 3 or not all(map(is_number, cells[2:])):
        return False
    if is_number(cells[0]):
        # A numeric label must be whole, though it may be written as 1.0 or 1.000e+00.
        return bool(re.fullmatch(r"[^.,]+([.,]0*([eE]\+?[0-9]+)?)?", cells[0]))
    if len(rows) < 2:
        return False
    # A word is a label, and not a column's name, if a numbered bag follows it or if it recurs.
    return is_number(cells[1]) or any(later[0] == cells[0] for _, later in rows[1:])


def _has_row_names(body: list[list[Any]], width: int) -> bool:
    """Whether each row starts with a name that has no heading above it, as R writes them.

    An unquoted decimal comma also makes a row one cell too long, but leaves digits in its last.
    """
    if not body or any(len(row) != width + 1 for row in body):
        return False
    first_cells = [as_text(row[0]) for row in body]
    last_cells = [as_text(row[-1]) for row in body]
    if len(set(first_cells)) < len(body) or not any(last_cells):
        return False
    return all(map(str.isdigit, first_cells)) or not all(map(str.isdigit, last_cells))


def find_header(name: str, rows: list[Row], options: Options) -> tuple[Table, int]:
    """From its first rows: a table with no chunks yet, and the last line above its data."""
    if not rows:
        raise DataError(f"{name}: it is empty. Give a table with a row for each instance.")
    position = header_position(rows, options)
    if options.is_of_labels and is_event(rows):
        return Table(name, ["filename", "onset", "offset", "event_label"]), 0
    seems_headerless = (
        position is None
        and not (options.bag_column or options.is_of_labels)
        and is_headerless(rows)
    )
    if seems_headerless or options.format == "headerless":
        line, _ = rows[0]
        first = _cell_texts(rows[0])
        # pandas writes a bare array under a line of 0, 1, 2 and so on, which is not data.
        is_numbered = len(first) > 3 and first == list(map(str, range(len(first))))
        header = ["label", "bag", *numbered(len(first) - 2)]
        table = Table(
            name,
            header,
            how={"header": "none; read as label, bag, features"},
            implied=Options(),
            guesses_bag=True,
            is_headerless=True,
        )
        return table, line if is_numbered else 0
    if position is None:
        widest = max((trimmed(cells) for _, cells in rows[:20]), key=len)
        raise DataError(
            f"{name}: no column is named {options.bag_column or 'bag'!r}; the table starts with "
            f"{some_of(as_text(cell)[:40] for cell in widest)}. Name the column that says which "
            f"bag a row belongs to with {option('bag_column')}, or set {option('delimiter')}."
        )
    line, _ = rows[position]
    header = _cell_texts(rows[position])
    body = [cells for _, cells in rows[position + 1 :]]
    # A last name in brackets, such as [features], stands for all the remaining columns.
    if body and re.fullmatch(r"\[(?!labels).*\]", header[-1], re.I):
        header[-1:] = numbered(len(trimmed(body[0])) - len(header) + 1)
    elif _has_row_names(body, len(header)):
        header.insert(0, "")
    table = Table(name, header, how={"header": f"line {line}"})
    label_count = _label_count(rows)
    if label_count is not None:
        labels = tuple(header[max(len(header) - label_count, 1) :])
        table.implied = Options(bag_column=header[0], labels=labels)
    return table, line
