"""Short bags dealt end to end into lanes of one length, so that one recursion takes them all."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from mimljax.bags.layout import Demand, Layout, round_up

# Each step along a lane rounds once. In longer bags that would need compensated sums.
_LONGEST = 256
_MOST_LABELS = 8
# Both passes keep a table for each place, with an entry for each subset of the labels.
_MOST_ENTRIES = 2**25
# Larger tables for all the bags are worth this many more entries, to spare a second solver.
_WORTH_A_SOLVER = 2**19
_VECTOR = 16


class Grid(NamedTuple):
    """The shape of `Lanes`."""

    length: int
    lanes: int
    max_labels: int

    def holds(self, block: Any) -> bool:
        """Whether the bags of this block go in the lanes."""
        return bool(block.rows.shape[1] <= self.length and block.max_labels <= self.max_labels)


class Lanes(NamedTuple):
    """A grid of places, `[n, lanes]`. A spare place is like a bag of row 0 alone, with no label."""

    rows: Any
    """`[n, lanes]`: the instance at each place."""
    bags: Any
    """`[n, lanes]`: its bag, numbered through the blocks. A spare place has the number of bags."""
    is_first: Any
    """`[n, lanes]`: whether a bag starts here."""
    restarts: Any
    """`[n, 2, lanes]`. At a bag's edge, the subset of labels that a pass meets the next bag with:
    none going forwards, and all of them going back. Elsewhere -1."""
    columns: Any
    """`[1 + max_labels, n, lanes]`: 0 for novel, then the bag's classes from 1, and then -1."""
    bag_of_row: Any
    """`[rows]`, also for the bags that are not in the lanes. A spare row has the number of bags."""
    place_of_row: Any
    """`[rows]`, through the flattened grid. A row without a place points just beyond it."""
    columns_of_row: Any
    """`[rows, 1 + max_labels]`. They are all -1 for a row that has no place."""

    @property
    def max_labels(self) -> int:
        return len(self.columns) - 1

    @property
    def grid(self) -> Grid:
        length, lanes = self.rows.shape
        return Grid(length, lanes, self.max_labels)

    def without_spare_rows(self, count: int) -> Self:
        names = "bag_of_row", "place_of_row", "columns_of_row"
        return self._replace(**{name: getattr(self, name)[:count] for name in names})


def _first_places(sizes: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Each bag's lane and its start there. A lane takes the largest bag that fits, until none does.

    Lanes are filled alike for as long as the bags last, so the work does not grow with the bags.
    """
    waiting = [np.flatnonzero(sizes == size) for size in range(length + 1)]
    lanes, starts, count = np.zeros_like(sizes), np.zeros_like(sizes), 0
    while any(map(len, waiting[1:])):
        pattern, space = {}, length
        for size in range(length, 0, -1):
            taken = min(space // size, len(waiting[size]))
            if taken:
                pattern[size] = taken
                space -= taken * size
        repeats = min(len(waiting[size]) // taken for size, taken in pattern.items())
        start = 0
        for size, taken in pattern.items():
            chosen, waiting[size] = np.split(waiting[size], [repeats * taken])
            lane, turn = np.divmod(np.arange(len(chosen)), taken)
            lanes[chosen], starts[chosen] = count + lane, start + turn * size
            start += taken * size
        count += repeats
    return lanes, starts


def plan_grid(layout: Layout, demand: Demand) -> Grid | None:
    """For as many of the layout's shapes as gain by it."""
    members = dict(zip(layout.shapes, layout.members(demand), strict=True))
    short = [shape for shape in members if shape.size <= _LONGEST and not shape.approximate]
    # With one label there is a closed form, which needs no table.
    bounds = {shape.max_labels for shape in short if 1 < shape.max_labels <= _MOST_LABELS}
    for max_labels in sorted(bounds, reverse=True):
        held = [shape for shape in short if shape.max_labels <= max_labels]
        sizes = demand.sizes[np.concatenate([members[shape] for shape in held])]
        apart = sum(shape.bags * shape.size * 2**shape.max_labels for shape in held)
        if sizes.sum() * 2**max_labels <= min(apart + _WORTH_A_SOLVER, _MOST_ENTRIES):
            length = max(shape.size for shape in held)
            count = _first_places(sizes, length)[0].max(initial=0) + 1
            return Grid(length, round_up(count, _VECTOR, 8), max_labels)
    return None


def _columns(labels: np.ndarray, max_labels: int) -> np.ndarray:
    """`[bags, 1 + max_labels]`"""
    columns = np.full((len(labels), 1 + max_labels), -1, np.int32)
    bags, classes = np.nonzero(labels)
    columns[:, 0] = 0
    columns[bags, labels.cumsum(1)[bags, classes]] = 1 + classes
    return columns


def deal(grid: Grid, blocks: Sequence[Any], row_count: int) -> Lanes | None:
    """The lanes for those of the blocks that the grid holds, or None if their bags do not fit."""
    sizes = np.concatenate([block.mask.sum(1) for block in blocks])
    labels = np.concatenate([block.labels for block in blocks])
    is_dealt = np.repeat(list(map(grid.holds, blocks)), [len(block.rows) for block in blocks])
    is_dealt &= labels.sum(1) <= sizes  # The others are impossible, and may have too many labels.
    lanes, starts = _first_places(sizes * is_dealt, grid.length)
    if lanes.max(initial=0) >= grid.lanes:
        return None

    bag_of_row = np.full(row_count, len(sizes), np.int32)
    rows = np.concatenate([block.rows[block.mask] for block in blocks])
    bags = np.repeat(np.arange(len(sizes)), sizes)
    within = np.arange(len(rows)) - (sizes.cumsum() - sizes)[bags]
    bag_of_row[rows] = bags
    rows, within, bags = (part[is_dealt[bags]] for part in (rows, within, bags))
    places = (starts[bags] + within) * grid.lanes + lanes[bags]
    columns = _columns(labels & is_dealt[:, None], grid.max_labels)[bags]

    def by_place(values: np.ndarray, spare: Any) -> np.ndarray:
        filled = np.full((grid.length * grid.lanes, *values.shape[1:]), spare, values.dtype)
        filled[places] = values
        return np.ascontiguousarray(filled.T).reshape(*values.shape[1:], grid.length, grid.lanes)

    def by_row(values: np.ndarray, spare: int) -> np.ndarray:
        filled = np.full((row_count, *values.shape[1:]), spare, np.int32)
        filled[rows] = values
        return filled

    is_first = by_place(within == 0, True)
    labelled = by_place(2 ** (columns > 0).sum(1) - 1, 0)
    restarts = np.roll(is_first, -1, 0) - 1, np.where(is_first, np.roll(labelled, 1, 0), -1)
    return Lanes(
        rows=by_place(rows.astype(np.int32), 0),
        bags=by_place(bags.astype(np.int32), len(sizes)),
        is_first=is_first,
        restarts=np.stack(restarts, 1, dtype=np.int32),
        columns=by_place(columns, _columns(np.zeros((1, 1), bool), grid.max_labels)),
        bag_of_row=bag_of_row,
        place_of_row=by_row(places, is_first.size),
        columns_of_row=by_row(columns, -1),
    )
