"""When and where each instance is, from the columns that were carried along as text."""

import math
import re
from collections.abc import Sequence

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.rows import as_rows
from mimljax.bags.words import name_key
from mimljax.io.cells import as_number
from mimljax.io.chronology import START, TIME, named
from mimljax.io.common import DataError, option
from mimljax.io.tables.times import times_or_numbers

_END = TIME.format("end|stop")
_DURATION = r"^dur|duration|^len$|length|delta"
_MILLISECONDS = re.compile(
    r".*([^a-z]|start|begin|onset|offset|end|stop|time|duration)ms[)\]]?", re.I
)
_COORDINATE = r"(coords?|tile|patch|cent(er|re|roid))?{}(coord)?"
_MOST_CELLS = 160
_FEWEST_CELLS = 16


def _refuse(bags: Bags, wrong: np.ndarray, fault: str, cells: np.ndarray) -> None:
    if wrong.any():
        row = np.flatnonzero(wrong)[0]
        bag = bags.bag_of_instance[row]
        raise DataError(
            f"Bag {bags.ids[bag]!r} has {str(cells[row])!r} at its instance "
            f"{row - bags.offsets[bag]}, {fault}. Events (--events) need times such as 12.5 or "
            f"1:02.5. Mend it, or name other columns with {option('times')}."
        )


def _column(bags: Bags, name: str) -> np.ndarray:
    """A carried column, or else a feature."""
    if name in bags.columns:
        return bags.columns[name]
    position = list(bags.feature_names or ()).index(name)
    return as_rows(bags.instances).apply(lambda rows: rows[:, position].copy())


def _seconds(bags: Bags, name: str) -> np.ndarray:
    cells = _column(bags, name)
    values = times_or_numbers(cells)
    _refuse(bags, ~(values >= 0), f"in the column {name!r}, which is not a time", cells)
    return values / 1000 if _MILLISECONDS.fullmatch(name) else values


def _time_columns(names: Sequence[str], times: Sequence[str | float] | None) -> list[str | float]:
    if times is None:
        starts = named(names, START)
        # Beside an onset, as in DCASE's tables, an offset is the end. Elsewhere it may be a start.
        is_dcase = named(starts, TIME.format("onset"))
        found = [
            starts,
            named(names, _END) or named(names if is_dcase else (), TIME.format("offset")),
        ]
    elif len(times) == 2:
        found = [
            [name] if name in names else named(names, re.escape(name_key(name)))
            for name in map(str, times)
        ]
        if found[0] and not found[1]:
            length = as_number(times[1], ".") or 0
            if 0 < length < math.inf:
                return [found[0][0], length]
    if (times is not None and len(times) != 2) or any(len(matches) != 1 for matches in found):
        raise DataError(
            f"Events (--events) need one column of start times and one of end times, and the "
            f"columns are {some_of(names)}. Name the two with {option('times')}, as in start,end, "
            f"or start,3 for windows of 3 seconds. Carry them along with {option('keep')}."
        )
    return [matches[0] for matches in found]


def spans(bags: Bags, times: Sequence[str | float] | None) -> tuple[np.ndarray, np.ndarray]:
    """Each instance's start and end, in seconds from the start of its file."""
    features = [name for name in bags.feature_names or () if name not in bags.columns]
    names = [*bags.columns, *features]
    first, last = _time_columns(names, times)
    starts = _seconds(bags, str(first))
    if not isinstance(last, str):
        return starts, starts + last
    ends = _seconds(bags, last)
    if re.search(_DURATION, name_key(last)):
        return starts, starts + ends
    _refuse(
        bags,
        ends < starts,
        f"in the column {last!r}, which is before its start",
        _column(bags, last),
    )
    # In Raven's tables of several files, the times run on from one file to the next.
    for name in [] if times else named(names, r"fileoffset\(s\)"):
        offsets = _seconds(bags, name)
        starts, ends = offsets, offsets + ends - starts
    return starts, ends


def coordinates(bags: Bags) -> np.ndarray | None:
    """`[instances, 2]`, with NaN where one is unreadable. None without the columns x and y."""
    found = [named(bags.columns, _COORDINATE.format(axis)) for axis in "xy"]
    if not all(found):
        return None
    return np.column_stack([times_or_numbers(bags.columns[matches[0]]) for matches in found])


def grid(points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`[y, x]`: the highest value in each cell, or NaN. A cell is a tile, unless they are many."""
    is_placed = ~np.isnan(points).any(1)
    if not is_placed.any():
        return np.full((1, 1), np.nan)
    points = points[is_placed] - points[is_placed].min(0)
    gaps = (np.diff(np.unique(axis)) for axis in points.T)
    steps = points / [np.quantile(gap, 0.5, method="lower") if len(gap) else 1 for gap in gaps]
    most = np.clip(4 * len(points) ** 0.5, _FEWEST_CELLS, _MOST_CELLS)
    x, y = np.round(steps / max(steps.max() / most, 1)).astype(int).T
    picture = np.full((y.max() + 1, x.max() + 1), np.nan)
    np.fmax.at(picture, (y, x), values[is_placed])
    return picture
