"""SIFT keypoints, and the links between those of different photos, for UnSL."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from scipy import sparse
from skimage.feature import SIFT

from mimljax.progress import Progress
from mimljax.vision.scenes import unit

_SIDE = 480
_MOST_KEYPOINTS = 400
_RATIO = 0.85
_FEWEST_MATCHES = 3
_SLACK = 0.3


class Keypoints:
    signature = "sift-1"

    def __call__(self, picture: Image.Image) -> dict[str, np.ndarray]:
        shrink = _SIDE / max(picture.size)
        width, height = (max(round(side * shrink), 32) for side in picture.size)
        grey = ImageOps.autocontrast(picture.convert("L").resize((width, height)))
        sift: Any = SIFT(upsampling=1, c_dog=0.008)
        try:
            sift.detect_and_extract(np.asarray(grey, np.float32) / 255)
        except RuntimeError:  # SIFT raises this when it finds no keypoint.
            return {"frames": np.zeros((0, 5)), "descriptors": np.zeros((0, 128), np.uint8)}
        kept = np.argsort(-sift.sigmas, kind="stable")[:_MOST_KEYPOINTS]
        y, x = sift.positions[kept].T
        frames = np.column_stack([x / width, y / height, x, y, sift.sigmas[kept]])
        return {"frames": frames, "descriptors": sift.descriptors[kept]}


def _matches(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs that are each other's nearest, and clearly nearer than the next."""
    likeness = first @ second.T
    rows = np.arange(len(first))
    nearest = likeness.argmax(1)
    is_mutual = likeness.argmax(0)[nearest] == rows
    best = likeness[rows, nearest]
    likeness[rows, nearest] = 0
    kept = is_mutual & (1 - best <= _RATIO**2 * (1 - likeness.max(1)))
    return rows[kept], nearest[kept]


def _consistency(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Spectral matching: each match's part in the largest group that agrees on the geometry."""
    gaps = [np.linalg.norm(side[:, None, 2:4] - side[:, 2:4], axis=2) for side in (first, second)]
    stretch = np.log((gaps[1] + 1) / (gaps[0] + 1))
    zoom = np.log(second[:, 4] / first[:, 4])
    agreement = np.exp(-((stretch - zoom) ** 2 + (stretch - zoom[:, None]) ** 2) / _SLACK**2)
    values, vectors = np.linalg.eigh(agreement * (np.minimum(*gaps) > 1))
    return values[-1] * vectors[:, -1] ** 2


def link(
    frames: Sequence[np.ndarray], descriptors: Sequence[np.ndarray], progress: Progress
) -> sparse.csr_array:
    """One symmetric graph on the keypoints of all the photos, in order."""
    roots = [unit(np.sqrt(in_photo.astype(np.float32))) for in_photo in descriptors]
    starts = np.cumsum([0, *map(len, frames)])
    edges = [np.zeros((3, 0))]
    for a, b in itertools.combinations([i for i, in_photo in enumerate(roots) if len(in_photo)], 2):
        if b == a + 1:
            progress(1 - (1 - a / len(roots)) ** 2, "Matching keypoints")
        i, j = _matches(roots[a], roots[b])
        if len(i) >= _FEWEST_MATCHES:
            weights = _consistency(frames[a][i], frames[b][j])
            edges.append(np.array([weights, i + starts[a], j + starts[b]])[:, weights > 0.05])
    weights, *ends = np.hstack(edges)
    half = sparse.csr_array((weights, np.array(ends, int)), (starts[-1], starts[-1]))
    return half + half.T
