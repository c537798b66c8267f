"""From a detector's response on each patch to a map of the object, and from that to boxes.

The window that a detector likes best is only a part of the object, so no box comes from one.
"""

from typing import NamedTuple, Self

import numpy as np
from PIL import Image
from scipy import ndimage

_FINE_SIDE = 96
_REGION_THRESHOLD = 0.4
_SMALLEST_FRACTION = 0.1
_COLOUR_BITS = 3
_LONGEST_SAVED_SIDE = 1024


class Calibration(NamedTuple):
    """For each class, its detector's typical logit on the background and at its best."""

    floor: np.ndarray
    peak: np.ndarray

    @staticmethod
    def levels(logits: np.ndarray) -> tuple[float, float]:
        return float(np.quantile(logits, 0.2)), float(logits.max())

    @classmethod
    def learn(cls, levels: np.ndarray, classes: np.ndarray, n_classes: int) -> Self:
        by_class = [levels[classes == k] if k in classes else levels for k in range(n_classes)]
        floor, peak = np.array([np.median(part, 0) for part in by_class]).T
        return cls(floor, np.maximum(peak, floor + 1e-3))

    def response(self, logits: np.ndarray) -> np.ndarray:
        """0 on typical background, and 1 at the best patch of a typical photo of the class."""
        return ((logits - self.floor) / (self.peak - self.floor)).clip(0)


def _resized(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    picture = Image.fromarray(values.astype(np.float32))
    return np.asarray(picture.resize(size, Image.Resampling.BILINEAR))


def object_map(response: np.ndarray, saliency: np.ndarray) -> np.ndarray:
    """High, up to 1, where a patch is both of the class and salient. Flat if no patch is."""
    both = response * np.sqrt(saliency) + 1e-9
    return both / both.max()


class Region(NamedTuple):
    box: np.ndarray
    responses: np.ndarray
    """Each class's highest response in the region."""


def regions(responses: np.ndarray, saliency: np.ndarray) -> list[Region]:
    """From `[grid, grid, classes]`: the object map's connected parts, the heaviest first."""
    size = _FINE_SIDE, _FINE_SIDE
    values = _resized(object_map(responses.max(2), saliency), size)
    parts, count = ndimage.label(values >= _REGION_THRESHOLD * values.max())
    masses = ndimage.sum_labels(values, parts, np.arange(1, count + 1))
    spans = ndimage.find_objects(parts)
    cell = np.arange(_FINE_SIDE) * len(saliency) // _FINE_SIDE
    found = []
    n_kept = np.sum(masses >= _SMALLEST_FRACTION * masses.max())
    for part in np.argsort(-masses, kind="stable")[:n_kept]:
        down, across = spans[part]
        rows, columns = np.nonzero(parts == part + 1)
        box = np.array([across.start, down.start, across.stop, down.stop]) / _FINE_SIDE
        found.append(Region(box, responses[cell[rows], cell[columns]].max(0)))
    return found


def in_pixels(box: np.ndarray, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """The box in pixels: at least one wide and high, and within the photo."""
    x0, y0 = np.minimum(np.rint(box[:2] * size), np.subtract(size, 1)).astype(int).tolist()
    x1, y1 = np.rint(box[2:] * size).astype(int).tolist()
    return x0, y0, max(x1, x0 + 1), max(y1, y0 + 1)


def as_picture(values: np.ndarray, preview: Image.Image, size: tuple[int, int]) -> Image.Image:
    """A grey picture of a map, with edges sharpened by dimming colours that lie mostly off it."""
    coarse = _resized(values, preview.size)
    levels = np.asarray(preview) >> (8 - _COLOUR_BITS)
    colour = (levels.astype(int) << _COLOUR_BITS * np.arange(3)).sum(2).ravel()
    on_map = np.bincount(colour, coarse.ravel()) / np.maximum(np.bincount(colour), 1)
    sharp = coarse * on_map[colour].reshape(coarse.shape)
    shrink = min(_LONGEST_SAVED_SIDE / max(size), 1)
    width, height = (max(round(side * shrink), 1) for side in size)
    grey = Image.fromarray(np.rint(255 * sharp / sharp.max()).astype(np.uint8))
    return grey.resize((width, height), Image.Resampling.BILINEAR)
