"""Rectangles `x0, y0, x1, y1`, by default in fractions of the photo's width and height."""

import functools

import numpy as np

from mimljax.metrics import iou

_STRIDE = 0.25


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(1)


@functools.cache
def candidates(grid: int, largest: float) -> np.ndarray:
    """Windows on the lines of a grid, from 2% of the photo up, with aspect ratios 0.5 to 2."""

    def spans(length: int) -> list[tuple[int, int]]:
        count = int(np.ceil((grid - length) / max(_STRIDE * length, 1))) + 1
        return [(at, at + length) for at in np.linspace(0, grid - length, count).round().tolist()]

    lengths = np.unique(np.geomspace(grid / 10, grid, 11).round().astype(int))
    boxes = [
        (x0, y0, x1, y1)
        for width in lengths
        for height in lengths
        if 0.02 <= width * height / grid**2 <= largest and 0.5 <= width / height <= 2
        for x0, x1 in spans(width)
        for y0, y1 in spans(height)
    ]
    return np.array(boxes) / grid


def sums(cells: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The sum of `[grid, grid, ...]` values over each box, through an integral image."""
    integral = np.zeros((len(cells) + 1, len(cells) + 1, *cells.shape[2:]))
    integral[1:, 1:] = cells.cumsum(0, float).cumsum(1)
    x0, y0, x1, y1 = np.rint(boxes * len(cells)).astype(int).T
    return integral[y1, x1] - integral[y0, x1] - integral[y1, x0] + integral[y0, x0]


def covers(boxes: np.ndarray, grid: int) -> np.ndarray:
    """`[boxes, grid, grid]`: whether each box holds each cell's centre."""
    centres = (np.arange(grid) + 0.5) / grid
    across, down = ((boxes[:, [i]] < centres) & (centres < boxes[:, [i + 2]]) for i in (0, 1))
    return down[:, :, None] & across[:, None]


def thin(boxes: np.ndarray, scores: np.ndarray, count: int, overlap: float = 0.6) -> np.ndarray:
    """The positions of the best boxes, best first, without those that overlap a better one."""
    waiting = np.argsort(-scores, kind="stable")
    kept: list[int] = []
    while len(waiting) and len(kept) < count:
        kept.append(waiting[0])
        waiting = waiting[iou(boxes[waiting[0]], boxes[waiting]) <= overlap]
    return np.array(kept)


def fit_to(saliency: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Each box's IoU with a map, whose values from 0 to 1 are degrees of being inside."""
    inside = sums(saliency, boxes)
    return inside / (saliency.sum() + areas(boxes) * saliency.size - inside)
