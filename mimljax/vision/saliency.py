"""Saliency from colour: by composition (Feng et al., 2011) and region contrast (Cheng et al.)."""

from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist
from skimage.color import rgb2lab
from skimage.segmentation import felzenszwalb

from mimljax.vision import windows

LONG_SIDE = 300
_LAB_LOW = (0, -80, -80)
_LAB_STEP = (20, 13.34, 13.34)
_LAB_BINS = (5, 12, 12)
_CONTRAST_REACH = 0.4
_COLOUR_REACH = 15
_BORDER_WEIGHT = 5


def _cells(shape: tuple[int, ...], grid: int) -> np.ndarray:
    """The cell that each pixel lies in."""
    down, across = (np.arange(length) * grid // length for length in shape[:2])
    return down[:, None] * grid + across


def _counts(first: np.ndarray, second: np.ndarray, rows: int, columns: int) -> np.ndarray:
    return np.bincount((first * columns + second).ravel(), None, rows * columns).reshape(rows, -1)


class Segments(NamedTuple):
    of_pixel: np.ndarray
    cells: np.ndarray
    """`[grid, grid, segments]`: the fraction of the photo that each segment has in each cell."""
    unlikeness: np.ndarray
    """Between each pair: one minus the intersection of their Lab histograms."""
    colour_distance: np.ndarray
    """Between each pair: the mean Lab distance from a pixel of one to a pixel of the other."""
    border: np.ndarray
    """The fraction of the photo's border that each segment has."""

    @classmethod
    def of(cls, pixels: np.ndarray, grid: int) -> Self:
        """From RGB pixels with a long side of about `LONG_SIDE`."""
        of_pixel = felzenszwalb(pixels, scale=100, sigma=0.8, min_size=150)
        count = of_pixel.max() + 1
        lab = rgb2lab(pixels.astype(np.float32) / 255)
        steps = np.floor((lab - _LAB_LOW) / _LAB_STEP).astype(int)
        bins = np.ravel_multi_index(tuple(steps.transpose(2, 0, 1)), _LAB_BINS, mode="clip")
        histograms = _counts(of_pixel, bins, count, np.prod(_LAB_BINS, dtype=int))
        used = np.flatnonzero(histograms.any(0))
        colours = np.column_stack(np.unravel_index(used, _LAB_BINS)) * _LAB_STEP
        fractions = histograms[:, used] / histograms.sum(1, keepdims=True)
        rim = np.concatenate([of_pixel[0], of_pixel[-1], of_pixel[:, 0], of_pixel[:, -1]])
        cells = _counts(_cells(of_pixel.shape, grid), of_pixel, grid * grid, count)
        return cls(
            of_pixel,
            cells.reshape(grid, grid, count) / of_pixel.size,
            cdist(fractions, fractions, "cityblock") / 2,
            fractions @ cdist(colours, colours) @ fractions.T,
            np.bincount(rim, minlength=count) / len(rim),
        )

    @property
    def areas(self) -> np.ndarray:
        return self.cells.sum((0, 1))

    @property
    def centres(self) -> np.ndarray:
        positions = (np.arange(len(self.cells)) + 0.5) / len(self.cells)
        moments = [positions @ self.cells.sum(axis) for axis in (0, 1)]
        return np.column_stack(moments) / self.areas[:, None]

    def on_grid(self, values: np.ndarray) -> np.ndarray:
        """The mean in each cell, of a value for each segment."""
        return self.cells @ values / np.maximum(self.cells.sum(2), 1e-12)


def region_contrast(segments: Segments) -> np.ndarray:
    """For each segment, its colour distance to the others, by their area and nearness."""
    nearness = np.exp(-cdist(segments.centres, segments.centres, "sqeuclidean") / _CONTRAST_REACH)
    np.fill_diagonal(nearness, 0)
    return (nearness * segments.colour_distance) @ segments.areas


def unlike_border(segments: Segments) -> np.ndarray:
    """For each segment, how rare its colours are along the photo's border."""
    return -np.log(segments.border @ np.exp(-segments.colour_distance / _COLOUR_REACH) + 1e-9)


def stretched(values: np.ndarray) -> np.ndarray:
    """The values rescaled to run from 0 to 1. A flat map is all 1."""
    span = np.ptp(values)
    return (values - values.min()) / span if span > 0 else np.ones_like(values)


def window_map(boxes: np.ndarray, scores: np.ndarray, grid: int) -> np.ndarray:
    """Where the ten best windows lie, with the best counting most."""
    best = windows.thin(boxes, scores, 10)
    return stretched(np.tensordot(scores[best] ** 4, windows.covers(boxes[best], grid), 1))


def _filling_costs(segments: Segments) -> np.ndarray:
    """The cost of filling one segment with another: their unlikeness if near, and 1 if far."""
    grid = len(segments.cells)
    points = (np.indices((grid, grid))[::-1].reshape(2, -1).T + 0.5) / grid
    to_cells = cdist(segments.centres, points) / 2**0.5
    occupied = segments.cells.reshape(grid * grid, -1).T > 0
    distance = np.column_stack([to_cells[:, cells].min(1) for cells in occupied])
    return (1 - distance) * segments.unlikeness + distance


def composition(segments: Segments, boxes: np.ndarray) -> np.ndarray:
    """For each window, the cost of a unit of its area when it is filled from outside.

    Inside segments are filled from the rim inwards, each from the cheapest area that is left.
    """
    costs = _filling_costs(segments)
    inside = windows.sums(segments.cells, boxes)
    surplus = 2 * inside - segments.areas
    wanted = surplus.clip(0)
    left = (-surplus).clip(0) * (1 + _BORDER_WEIGHT * (segments.border > 0))
    from_centre = cdist((boxes[:, :2] + boxes[:, 2:]) / 2, segments.centres)
    order = np.argsort(np.where(wanted > 0, -from_centre, 1), 1)
    cheapest_first = np.argsort(costs, 1)
    sorted_costs = np.take_along_axis(costs, cheapest_first, 1)
    total = np.zeros(len(boxes))
    for turn in order.T:
        (rows,) = np.nonzero(wanted[np.arange(len(boxes)), turn])
        if not len(rows):
            break
        need = wanted[rows, turn[rows]]
        sources = (rows[:, None], cheapest_first[turn[rows]])
        taken = np.diff(np.minimum(left[sources].cumsum(1), need[:, None]), prepend=0)
        left[sources] -= taken
        total[rows] += (taken * sorted_costs[turn[rows]]).sum(1) + need - taken.sum(1)
    return total / windows.areas(boxes)
