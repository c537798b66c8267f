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
    """Their columns are numbered, and their index holds the line of each row."""
    how: dict[str, str] = dataclasses.field(default_factory=dict)
    """The choices that the reader made, as text for `inspect` to show. No reader consults it."""
    unit: str = "line"
    implied: Options | None = None
    """The options that the format itself settles. Its labels use 0 or -1 for none."""
    is_declared: bool = False
    """Whether each label is one name from a declared list, as in ARFF."""
    guesses_bag: bool = False
    """Whether only its position makes a column the bag."""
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
        """Whether a row may end early. Its remaining cells are then None, and no others are."""
        return self.delimiter is not None

    def heading(self, column: pd.Series) -> str:
        return self.header[column.name]

    def label_cell(self, cell: Any) -> Any:
        """In the classic formats, only a missing value has no text, and 1,0 is the number 1."""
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
    end = len(cells)
    while end and not as_text(cells[end - 1]):
        end -= 1
    return list(cells[:end])


def chunked(name: str, rows: Iterable[Row], width: int, pad: bool = False) -> Iterator[Any]:
    def fitted(line: int, cells: list[Any]) -> list[Any]:
        if len(trimmed(cells)) > width or (len(cells) < width and not pad):
            raise DataError(
                f"{name}, line {line}: it has {len(cells)} cells where the table has {width} "
                "columns. Mend or remove the line; a cell that holds the delimiter needs quotes."
            )
        return (cells + [None] * width)[:width]

    stream = iter(rows)
    while part := dict(itertools.islice(stream, max(CELLS_PER_CHUNK // width, 16))):
        cells = [row if len(row) == width else fitted(line, row) for line, row in part.items()]
        yield pd.DataFrame(cells, list(part), dtype=object)


def _label_count(rows: list[Row]) -> int | None:
    """The MIML library's CSV gives this on a line above the header."""
    count = ",".join(map(as_text, trimmed(rows[0][1]))) if len(rows) > 1 else ""
    is_given = re.fullmatch("[0-9]{1,6}", count) and name_key(as_text(rows[1][1][0])) == "id"
    return int(count) if is_given else None


def is_event(rows: list[Row]) -> bool:
    """Whether the rows are DCASE's `file, onset, offset, label`, with no header above them."""
    full = [cells for _, row in rows if len(cells := trimmed(row)) > 1]
    return (
        bool(full)
        and len(full[0]) == 4
        and list(map(is_number, full[0][:3])) == [False, True, True]
        and "." in as_text(full[0][0])
    )


def header_position(rows: list[Row], options: Options) -> int | None:
    """The widest of the first rows to name the bag column: a title may name it too."""
    keys = BAG_NAMES if options.bag_column is None else (name_key(options.bag_column),)
    widths = {}
    for position, (_, cells) in enumerate(rows):
        names = name_key(as_text("\0".join(map(str, cells)))).split("\0")
        if set(keys) & set(names) or (options.is_of_labels and any(map(ID_NAME.fullmatch, names))):
            widths[position] = len(trimmed(cells))
    if options.is_of_labels and is_event(rows):
        return None
    return max(widths, key=widths.__getitem__, default=None) if _label_count(rows) is None else 1


def is_headerless(rows: list[Row]) -> bool:
    """Whether the first row reads as `label, bag, features`, and not as numbered columns."""
    cells = [as_text(cell) for cell in trimmed(rows[0][1])] if rows else []
    if len(cells) < 3 or not all(map(is_number, cells[2:])):
        return False
    if is_number(cells[0]):
        return bool(re.fullmatch(r"[^.,]+([.,]0*([eE]\+?[0-9]+)?)?", cells[0]))
    return len(rows) > 1 and (is_number(cells[1]) or any(r[0] == cells[0] for _, r in rows[1:]))


def _has_row_names(body: list[list[Any]], width: int) -> bool:
    """R writes them with no name above. A decimal comma would make a row one cell too long too."""
    if not body or any(len(row) != width + 1 for row in body):
        return False
    first, last = ([as_text(row[end]) for row in body] for end in (0, -1))
    is_numbered = all(map(str.isdigit, first))
    return (
        len(set(first)) == len(body)
        and any(last)
        and (is_numbered or not all(map(str.isdigit, last)))
    )


def find_header(name: str, rows: list[Row], options: Options) -> tuple[Table, int]:
    """From the first rows: a table with no chunks yet, and the last line above its data."""
    if not rows:
        raise DataError(f"{name}: it is empty. Give a table with a row for each instance.")
    position = header_position(rows, options)
    if options.is_of_labels and is_event(rows):
        return Table(name, ["filename", "onset", "offset", "event_label"]), 0
    guessed = (
        position is None
        and not (options.bag_column or options.is_of_labels)
        and is_headerless(rows)
    )
    if guessed or options.format == "headerless":
        line, first = rows[0][0], [as_text(cell) for cell in trimmed(rows[0][1])]
        # pandas numbers the columns of a bare array.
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
    line, header = rows[position][0], [as_text(cell) for cell in trimmed(rows[position][1])]
    body = [cells for _, cells in rows[position + 1 :]]
    if body and re.fullmatch(r"\[(?!labels).*\]", header[-1], re.I):  # It stands for the rest.
        header[-1:] = numbered(len(trimmed(body[0])) - len(header) + 1)
    elif _has_row_names(body, len(header)):
        header.insert(0, "")
    table = Table(name, header, how={"header": f"line {line}"})
    if (count := _label_count(rows)) is not None:
        labels = tuple(header[max(len(header) - count, 1) :])
        table.implied = Options(bag_column=header[0], labels=labels)
    return table, line
