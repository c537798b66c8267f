"""The start and the end of instances, or of annotated events, from columns of times."""

import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.rows import as_rows
from mimljax.bags.words import name_key
from mimljax.io.cells import as_number
from mimljax.io.chronology import START, TIME, named
from mimljax.io.common import DataError, option
from mimljax.io.tables.times import times_or_numbers

Times = Sequence[str | float] | None
"""The columns of starts and ends, or of starts and a length. None finds them by their names."""

_END = TIME.format("end|stop")
_DURATION = r"^dur|duration|^len$|length|delta"
_MILLISECONDS = re.compile(
    r".*([^a-z]|start|begin|onset|offset|end|stop|time|duration)ms[)\]]?", re.I
)


def time_columns(names: Sequence[str], times: Times) -> tuple[str, str | float] | None:
    """None unless there is exactly one of each."""
    if times is None:
        starts = named(names, START)
        # Beside an onset, as in DCASE's tables, an offset is the end. Elsewhere it may be a start.
        is_dcase = named(starts, TIME.format("onset"))
        ends = named(names, _END) or named(names if is_dcase else (), TIME.format("offset"))
    elif len(times) == 2:
        starts, ends = (
            [name] if name in names else named(names, re.escape(name_key(name)))
            for name in map(str, times)
        )
        length = as_number(times[1], ".") or 0
        if starts and not ends and 0 < length < math.inf:
            return starts[0], length
    else:
        return None
    return (starts[0], ends[0]) if len(starts) == len(ends) == 1 else None


def file_offset_column(names: Sequence[str]) -> str | None:
    """In Raven's tables of several files, the other times run on from one file to the next."""
    return next(iter(named(names, r"fileoffset\(s\)")), None)


def read_spans(
    columns: tuple[str, str | float],
    file_offsets: str | None,
    cells_of: Callable[[str], np.ndarray],
    error_at: Callable[[int, str, str], DataError],
) -> tuple[np.ndarray, np.ndarray]:
    """In seconds from the start of the file. `error_at` takes a row, its cell and the fault."""

    def refuse(is_wrong: np.ndarray, name: str, fault: str) -> None:
        if is_wrong.any():
            row = int(is_wrong.argmax())
            raise error_at(row, str(cells_of(name)[row]), f"in the column {name!r}, which {fault}")

    def seconds(name: str) -> np.ndarray:
        values = times_or_numbers(cells_of(name))
        refuse(~(values >= 0), name, "is not a time")
        return values / 1000 if _MILLISECONDS.fullmatch(name) else values

    first, last = columns
    starts = seconds(first)
    if not isinstance(last, str):
        return starts, starts + last
    ends = seconds(last)
    if re.search(_DURATION, name_key(last)):
        return starts, starts + ends
    refuse(ends < starts, last, "is before its start")
    if file_offsets is None:
        return starts, ends
    offsets = seconds(file_offsets)
    return offsets, offsets + ends - starts


def instance_spans(bags: Bags, times: Times = None) -> tuple[np.ndarray, np.ndarray]:
    """From the carried columns, or else from features."""
    features = list(bags.feature_names or ())
    names = [*bags.columns, *(name for name in features if name not in bags.columns)]

    def cells_of(name: str) -> np.ndarray:
        if name in bags.columns:
            return bags.columns[name]
        return as_rows(bags.instances).apply(lambda rows: rows[:, features.index(name)].copy())

    def error_at(row: int, cell: str, fault: str) -> DataError:
        bag = bags.bag_of_instance[row]
        return DataError(
            f"Bag {bags.ids[bag]!r} has {cell!r} at its instance {row - bags.offsets[bag]}, "
            f"{fault}. Events (--events) need times such as 12.5 or 1:02.5. Mend it, or name other "
            f"columns with {option('times')}."
        )

    if bags.sound is not None and times is None:  # The sheet may have added times of its own.
        return read_spans(("start", "end"), None, cells_of, error_at)
    columns = time_columns(names, times)
    if columns is None:
        raise DataError(
            f"Events (--events) need one column of start times and one of end times, and the "
            f"columns are {some_of(names)}. Name the two with {option('times')}, as in start,end, "
            f"or start,3 for windows of 3 seconds. Carry them along with {option('keep')}."
        )
    return read_spans(columns, None if times else file_offset_column(names), cells_of, error_at)
