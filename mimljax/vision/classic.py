"""Features that need no download: colour and edge histograms, and GIST-like filter energies."""

import functools

import numpy as np
from PIL import Image
from skimage.color import rgb2hsv

from mimljax.vision import saliency, scenes, windows

GRID = 32
LARGEST_WINDOW = 0.5
_SIDE = 256
_FOCUS = 3
_PATCH_RADIUS = 2
_WAVELENGTHS = (4, 8, 16)
_GIST_WEIGHT = 0.5


def _soft_bins(values: np.ndarray, count: int, circular: bool = False) -> np.ndarray:
    """Split each value from 0 to 1 between its two nearest bins."""
    gaps = np.abs(values[..., None] * (count - 1 + circular) - np.arange(count, dtype=np.float32))
    return (1 - (np.minimum(gaps, count - gaps) if circular else gaps)).clip(0)


def _by_cell(values: np.ndarray) -> np.ndarray:
    step = len(values) // GRID
    return values.reshape(GRID, step, GRID, step, -1).mean((1, 3))


def _colours(picture: Image.Image) -> np.ndarray:
    """Colour histograms by cell: pale and vivid pixels by hue, and grey ones by brightness."""
    hue, saturation, value = rgb2hsv(np.asarray(picture, np.float32) / 255).transpose(2, 0, 1)
    grey, *coloured = np.split(
        _soft_bins(np.minimum(saturation * np.minimum(4 * value, 1) / 0.8, 1), 3), 3, -1
    )
    hues = _soft_bins(hue, 16, circular=True)
    return _by_cell(
        np.dstack([grey * _soft_bins(value, 5), *(weight * hues for weight in coloured)])
    )


def _edges(grey: np.ndarray) -> np.ndarray:
    """Edge histograms by cell: pixels on edges by their direction, and the rest in one bin."""
    down, across = np.gradient(grey)
    strength = np.minimum(10 * np.hypot(down, across), 1)[..., None]
    directions = _soft_bins(np.arctan2(down, across) / np.pi % 1, 8, circular=True)
    return _by_cell(np.dstack([strength * directions, 1 - strength]))


@functools.cache
def _gabor_bank(side: int) -> np.ndarray:
    frequencies = np.fft.fftfreq(side)[:, None] * 1j + np.fft.fftfreq(side)
    centres = np.outer(1 / np.array(_WAVELENGTHS), np.exp(1j * np.pi * np.arange(4) / 4)).ravel()
    gaps = np.abs(frequencies - centres[:, None, None]) / np.abs(centres)[:, None, None]
    return np.exp(-(gaps**2) / 0.18).astype(np.float32)


def _energies(grey: np.ndarray) -> np.ndarray:
    responses = np.fft.ifft2(np.fft.fft2(grey - grey.mean()) * _gabor_bank(len(grey)))
    return _by_cell(np.abs(responses).transpose(1, 2, 0))


def _quarters(boxes: np.ndarray) -> list[np.ndarray]:
    x0, y0, x1, y1 = boxes.T
    across, down = ([(a, (a + b) / 2), ((a + b) / 2, b)] for a, b in ((x0, x1), (y0, y1)))
    return [np.column_stack([x[0], y[0], x[1], y[1]]) for y in down for x in across]


def _patch_windows() -> np.ndarray:
    corners = np.indices((GRID, GRID))[::-1].reshape(2, -1).T
    return np.hstack([corners - _PATCH_RADIUS, corners + _PATCH_RADIUS + 1]).clip(0, GRID) / GRID


def segment(picture: Image.Image) -> saliency.Segments:
    size = [
        max(round(side * saliency.LONG_SIDE / max(picture.size)), GRID) for side in picture.size
    ]
    return saliency.Segments.of(np.asarray(picture.resize((size[0], size[1]))), GRID)


class Classic:
    signature = "classic-1"

    def __call__(self, picture: Image.Image) -> dict[str, np.ndarray]:
        square = picture.resize((_SIDE, _SIDE))
        half = square.reduce(2)
        grey, half_grey = (
            np.asarray(part.convert("L"), np.float32) / 255 for part in (square, half)
        )
        colours = _colours(half)
        edges = _edges(grey)
        energies = _energies(half_grey)

        def describe(weights: np.ndarray, boxes: np.ndarray) -> np.ndarray:
            def pooled(cells: np.ndarray, parts: list[np.ndarray]) -> np.ndarray:
                sums = [windows.sums(cells * weights[..., None], part) for part in parts]
                return scenes.unit(np.sqrt(np.hstack(sums).clip(0)))

            gist = _GIST_WEIGHT * pooled(energies, _quarters(boxes))
            return np.hstack([pooled(colours, [boxes]), pooled(edges, [boxes]), gist])

        segments = segment(picture)
        boxes = windows.candidates(GRID, LARGEST_WINDOW)
        composition = saliency.composition(segments, boxes)
        cues = saliency.region_contrast(segments), saliency.unlike_border(segments)
        contrast, inner = (saliency.stretched(segments.on_grid(cue)) for cue in cues)
        salient = saliency.stretched(
            contrast * inner * (1 + saliency.window_map(boxes, composition, GRID))
        )
        patches = describe(scenes.focus(salient, _FOCUS), _patch_windows()).reshape(GRID, GRID, -1)
        whole = describe(np.ones_like(salient), np.array([[0, 0, 1, 1]]))[0]
        scores = windows.fit_to(salient, boxes)
        return scenes.build(salient, _FOCUS, boxes, scores, describe, patches, whole)
