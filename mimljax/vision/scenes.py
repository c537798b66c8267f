"""What is kept of one photo: its windows, their features, and what is needed to draw a box."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

from mimljax.vision import windows

N_SALIENT = 70
N_BACKGROUND = 40
_BACKGROUND_OVERLAP = 0.25
_LEAST_WEIGHT = 1e-4

Describe = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From a weight for each cell of the grid, and some windows, to the windows' features."""


class Scene(NamedTuple):
    salient: np.ndarray
    """The features of the positive bag's windows, the most salient first."""
    background: np.ndarray
    """Those of the negative bag: the least salient windows."""
    most_salient_window: np.ndarray
    saliency: np.ndarray
    """`[grid, grid]`, from 0 to 1."""
    patches: np.ndarray
    """`[grid, grid, features]`, in the windows' space, so that detectors apply to them."""
    whole: np.ndarray
    """The features of the whole photo."""


class Extractor(Protocol):
    @property
    def signature(self) -> str:
        """Text that changes whenever the features would. Caches and model files record it."""

    def __call__(self, picture: Image.Image) -> dict[str, np.ndarray]: ...


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def focus(saliency: np.ndarray, power: float) -> np.ndarray:
    """Pooling weights. They have a floor, so a window with nothing salient gets its plain mean."""
    return saliency**power + _LEAST_WEIGHT


def build(
    saliency: np.ndarray,
    power: float,
    boxes: np.ndarray,
    scores: np.ndarray,
    describe: Describe,
    patches: np.ndarray,
    whole: np.ndarray,
) -> dict[str, np.ndarray]:
    """A `Scene`'s fields, from candidate windows and their saliency `scores`."""
    salient = boxes[windows.thin(boxes, scores, N_SALIENT)]
    dullness = -windows.sums(saliency, boxes) / windows.areas(boxes)
    duller = np.flatnonzero(dullness >= np.median(dullness))
    background = duller[
        windows.thin(boxes[duller], dullness[duller], N_BACKGROUND, _BACKGROUND_OVERLAP)
    ]
    return Scene(
        describe(focus(saliency, power), salient).astype(np.float16),
        describe(focus(1 - saliency, 4), boxes[background]).astype(np.float16),
        salient[0],
        saliency.astype(np.float32),
        patches.astype(np.float16),
        whole.astype(np.float16),
    )._asdict()
