"""Where each instance is, from the columns that were carried along as text."""

import numpy as np

from mimljax.bags import Bags
from mimljax.io.formats.tiles import coordinate_names
from mimljax.io.tables.times import times_or_numbers

_MOST_CELLS = 160
_FEWEST_CELLS = 16


def coordinates(bags: Bags) -> np.ndarray | None:
    """`[instances, 2]`, with NaN where one is unreadable. None without the columns x and y."""
    names = coordinate_names(bags.columns)
    if not names:
        return None
    return np.column_stack([times_or_numbers(bags.columns[name]) for name in names])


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
