"""Saliency and window features from DINOv2's patch tokens, in one forward pass for each photo."""

import functools
import zlib

import jax
import numpy as np
from PIL import Image

from mimljax.storage import StrPath
from mimljax.vision import dinov2, scenes, windows

GRID = 22
_FOCUS = 2
_LARGEST_WINDOW = 0.9
_LIKENESS_REACH = 0.1


def saliency_of(tokens: np.ndarray, attention: np.ndarray) -> np.ndarray:
    """Each patch's attention, spread among similar patches, times its unlikeness to the border.

    Attention alone covers only parts of the object, and also goes to a striking background.
    """
    grid = round(len(tokens) ** 0.5)
    likeness = tokens @ tokens.T
    capped = np.minimum(attention, np.quantile(attention, 0.98))  # A few patches draw most of it.
    sharing = np.exp((likeness - 1) / _LIKENESS_REACH)
    on_border = np.pad(np.zeros((grid - 2,) * 2, bool), 1, constant_values=True).ravel()
    # Average several of the most similar border patches, since the object may touch the border.
    like_border = np.sort(likeness[:, on_border], 1)[:, -grid // 4 :].mean(1)
    saliency = sharing @ capped / sharing.sum(1) * (1 - like_border).clip(1e-6)
    return (saliency / saliency.max()).reshape(grid, grid)


def scene_of(encoding: dinov2.Encoding) -> dict[str, np.ndarray]:
    summary, tokens, attention = jax.device_get(encoding)
    tokens = scenes.unit(tokens)
    saliency = saliency_of(tokens, attention.mean(0))

    def describe(weights: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        pooling = (windows.covers(boxes, GRID) * weights).reshape(len(boxes), -1)
        return scenes.unit(pooling.astype(np.float32) @ tokens)

    boxes = windows.candidates(GRID, _LARGEST_WINDOW)
    patches = tokens.reshape(GRID, GRID, -1)
    # Most of the faint saliency is background, and would pull the windows out to the edges.
    scores = windows.fit_to((2 * saliency - 0.2).clip(0, 1), boxes)
    return scenes.build(saliency, _FOCUS, boxes, scores, describe, patches, scenes.unit(summary))


class Dinov2:
    def __init__(self, weights: StrPath | None) -> None:
        self._files = dinov2.find_files(weights)
        self.signature = f"dinov2-1-{zlib.crc32(self._files[1].read_bytes()):08x}"

    @functools.cached_property
    def _network(self) -> dinov2.Network:
        return dinov2.load(self._files, GRID)

    def encode(self, picture: Image.Image) -> dinov2.Encoding:
        pixels = np.asarray(picture.resize((dinov2.picture_side(self._network),) * 2))
        encoding: dinov2.Encoding = dinov2.encode(self._network, pixels)
        return encoding

    def __call__(self, picture: Image.Image) -> dict[str, np.ndarray]:
        return scene_of(self.encode(picture))
