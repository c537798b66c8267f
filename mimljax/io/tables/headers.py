"""Which of a table's first rows is its header, or what its columns are if it has none."""

import itertools
import re
from typing import Any

from mimljax.bags.checks import some_of
from mimljax.bags.words import name_key
from mimljax.io.cells import as_text, is_number
from mimljax.io.common import DataError, Options, option
from mimljax.io.tables.table import BAG_NAMES, ID_NAME, LABEL_NAMES, Row, Table, numbered, trimmed

TRACK_HEADER = ["Begin Time (s)", "End Time (s)", "Annotation"]
"""Raven's names serve for every track of labels, so that one folder may mix the formats."""
NAMELESS = "column{}"
_NUMBERS = re.compile(r"[-+.,;\s\[\]]*[0-9][-+.,;\s\[\]0-9eE]*")
ROWS_UNDER_A_TITLE = 20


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


def _is_counting(cells: list[str]) -> bool:
    """Whether the cells are 0, 1, 2 and so on, as pandas heads the columns of a bare array."""
    return bool(cells) and cells == list(map(str, range(len(cells))))


def _numbers_in(row: Row) -> list[str]:
    """The cells that hold a number, or a vector of them."""
    return list(filter(_NUMBERS.fullmatch, _cell_texts(row)))


def _first_widest(rows: list[Row]) -> int:
    """The position of the first row below any title."""
    widths = [len(trimmed(cells)) for _, cells in rows[:ROWS_UNDER_A_TITLE]]
    return widths.index(max(widths))


def format_header(rows: list[Row], options: Options) -> list[str] | None:
    """The columns of the timed formats that have no header: DCASE's, Audacity's and BirdNET's."""
    # In DCASE's tables, a file with no events has a row with only its name.
    cells = next((row for _, row in rows if len(trimmed(row)) > 1), [])
    first = [as_text(cell) for cell in cells[:3]]
    are_numbers = [bool(cell) and is_number(cell) for cell in first]
    is_span = len(trimmed(cells)) <= 3 <= len(cells) and are_numbers[:2] == [True, True]
    if options.is_of_labels:
        if len(trimmed(cells)) == 4 and are_numbers == [False, True, True] and "." in first[0]:
            return ["filename", "onset", "offset", "event_label"]
        # Audacity writes every time with a fraction, which tells it from a numbered bag.
        return list(TRACK_HEADER) if is_span and not first[0].isdigit() else None
    if options.is_of_one_bag and is_span and not are_numbers[2] and _NUMBERS.fullmatch(first[2]):
        return ["start", "end", "embedding"]
    return None


def _row_keys(row: Row) -> list[str]:
    # The cells are normalised as one string, which is much faster for a wide table.
    return name_key(as_text("\0".join(map(str, row[1])))).split("\0")


def _bag_keys(options: Options) -> set[str]:
    return set(BAG_NAMES) if options.bag_column is None else {name_key(options.bag_column)}


def _named_position(rows: list[Row], options: Options) -> int | None:
    """The row that names the bag column. A title may name it too, so the widest is taken."""
    widths = {}
    for position, row in enumerate(rows):
        keys = _row_keys(row)
        has_id_name = options.is_of_labels and any(map(ID_NAME.fullmatch, keys))
        if has_id_name or _bag_keys(options) & set(keys):
            widths[position] = len(trimmed(row[1]))
    return max(widths, key=lambda position: widths[position], default=None)


def id_rows(rows: list[Row], options: Options) -> tuple[int, list[int]]:
    """In a table of labels: the column with the most bags' ids, and the rows that have one."""
    usual = {*BAG_NAMES, *LABEL_NAMES, *_bag_keys(options)}
    texts = [[] if usual & set(_row_keys(row)) else _cell_texts(row) for row in rows]
    columns = list(itertools.zip_longest(*texts, fillvalue=""))
    matches = [set(filter(options.names_a_bag, set(column))) for column in columns]
    if not any(matches):
        return 0, []
    best = matches.index(max(matches, key=len))
    return best, [row for row, cell in enumerate(columns[best]) if cell in matches[best]]


def _recurs(rows: list[Row]) -> bool:
    """Whether a cell of the first row comes again in its column, as a label does and no name."""
    first, *rest = map(_cell_texts, rows)
    return any(
        cell and cell == later
        for row in rest
        if row != first
        for cell, later in zip(first, row, strict=False)
    )


def _position_among_labels(rows: list[Row], options: Options) -> int | None:
    """The header lies above the first id. It need not have any name that mimljax knows."""
    named = _named_position(rows, options)
    if named == 0 and _bag_keys(options) & set(_row_keys(rows[0])):
        return named
    _, with_ids = id_rows(rows, options)
    if not with_ids or (named is not None and named < with_ids[0]):
        return named
    if with_ids[0] == 0:
        return None
    position = _first_widest(rows[: with_ids[0]])
    is_title = len(trimmed(rows[position][1])) < 2 <= len(trimmed(rows[with_ids[0]][1]))
    return None if is_title or _recurs(rows[position:]) else position


def header_position(rows: list[Row], options: Options) -> int | None:
    """Which of the first rows is the header, or None if nothing shows that one is."""
    if not rows or format_header(rows, options):
        return None
    if options.is_of_one_bag:
        position = _first_widest(rows)
        numbers = _numbers_in(rows[position])
        is_named = not numbers and not all(map(is_number, rows[position][1]))
        return position if is_named or _is_counting(numbers) else None
    if _label_count(rows) is not None:
        return 1
    if options.is_of_labels:
        return _position_among_labels(rows, options)
    return _named_position(rows, options)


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


def _nameless_labels(name: str, rows: list[Row], row: int, column: int) -> tuple[Table, int]:
    """A table of labels with no header, whose first id is at that row and column."""
    width = max(len(trimmed(cells)) for _, cells in rows[row:])
    header = [NAMELESS.format(number + 1) for number in range(width)]
    if width == 2:
        header = ["label", "label"]
    header[column] = "id"
    titles = [line for line, cells in rows[:row] if len(trimmed(cells)) < 2]
    return Table(name, header, how={"header": "none"}), max(titles, default=0)


def _label_bag_features(name: str, rows: list[Row]) -> tuple[Table, int]:
    first = _cell_texts(rows[0])
    table = Table(
        name,
        ["label", "bag", *numbered(len(first) - 2)],
        how={"header": "none; read as label, bag, features"},
        implied=Options(),
        guesses_bag=True,
        is_headerless=True,
    )
    return table, rows[0][0] if len(first) > 3 and _is_counting(first) else 0


def _no_bag_column(name: str, rows: list[Row], options: Options) -> DataError:
    widest = rows[_first_widest(rows)]
    start = some_of(cell[:40] for cell in _cell_texts(widest))
    numbers = _numbers_in(widest)
    if numbers and numbers[-1] == _cell_texts(widest)[-1] and not all(map(str.isdigit, numbers)):
        return DataError(
            f"{name}: it has no header; line {widest[0]} holds {start}. Add a first line that "
            "names each column, with 'bag' for the one that says which bag a row belongs to. If "
            "each file is one bag, give their folder."
        )
    return DataError(
        f"{name}: no column is named {options.bag_column or 'bag'!r}; the table starts with "
        f"{start}. Name the column that says which bag a row belongs to with "
        f"{option('bag_column')}, or set {option('delimiter')}."
    )


def _under_header(name: str, rows: list[Row], position: int) -> tuple[Table, int]:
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


def find_header(name: str, rows: list[Row], options: Options) -> tuple[Table, int]:
    """From its first rows: a table with no chunks yet, and the last line above its data."""
    if not rows and options.is_of_one_bag:
        return Table(name, []), 0
    if not rows and options.is_of_labels:  # So Audacity saves a track with no labels.
        return Table(name, list(TRACK_HEADER)), 0
    if not rows:
        raise DataError(f"{name}: it is empty. Give a table with a row for each instance.")
    if options.format == "headerless":
        return _label_bag_features(name, rows)
    position = header_position(rows, options)
    if position is not None:
        return _under_header(name, rows, position)
    known = format_header(rows, options)
    if known is not None:
        return Table(name, known), 0
    if options.is_of_one_bag:
        return Table(name, numbered(len(_cell_texts(rows[_first_widest(rows)])))), 0
    if options.is_of_labels:
        column, with_ids = id_rows(rows, options)
        if not with_ids:  # It may be joined to another table, or be named after its recording.
            return _under_header(name, rows, _first_widest(rows))
        return _nameless_labels(name, rows, with_ids[0], column)
    if options.bag_column or not is_headerless(rows):
        raise _no_bag_column(name, rows, options)
    return _label_bag_features(name, rows)
