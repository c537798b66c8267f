"""What was found in a folder of photos, and how it compares with the truth."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mimljax import metrics
from mimljax.vision.album import Album


class Found(NamedTuple):
    image: str
    cluster: int
    box: tuple[int, int, int, int] | None = None
    """`x0, y0, x1, y1` in the displayed photo's pixels, with `x1` and `y1` exclusive."""
    score: float | None = None
    """The detector's response: 0 on background, and about 1 on a typical object of the class."""
    keypoints: np.ndarray | None = None
    """From UnSL: `[keypoints, 2]`, as shares of the width and height."""


class Truth(NamedTuple):
    name: str
    boxes: list[tuple[float, ...]]


class Findings(NamedTuple):
    objects: list[Found]
    """By photo name, and within a photo the largest first."""
    album: Album
    """Its `photos` were read, and its `skipped` says why other files were not."""

    def scores(self, truth: Mapping[str, Truth]) -> dict[str, float]:
        """Of each photo's first object, over the photos that `truth` holds."""
        first = {found.image: found for found in reversed(self.objects)}
        names = [photo.name for photo in self.album.photos if photo.name in truth]
        if not names:
            raise ValueError("The truth names none of the photos that could be read.")
        seen = [name for name in names if name in first]
        pairs = [truth[name].name for name in seen], [first[name].cluster for name in seen]
        if len(seen) == len(names):
            result = metrics.clustering_scores(*pairs)
        else:  # A photo with no detection is wrong, and belongs to no cluster.
            accuracy = metrics.clustering_accuracy(*pairs) if seen else 0
            result = {"clustering_accuracy": accuracy * len(seen) / len(names)}
        boxes = [first[name].box if name in first else None for name in names]
        if any(boxes) and any(truth[name].boxes for name in names):
            result["corloc"] = metrics.corloc([truth[name].boxes for name in names], boxes)
        return result
