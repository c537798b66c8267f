"""What was found in a folder of photos, and how it compares with the truth."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mimljax import metrics
from mimljax.vision.album import Album


class Found(NamedTuple):
    """One object in a photo.

    Attributes:
        image: The photo's path from its folder, with forward slashes.
        cluster: The object's class, from 0.
        box: `x0, y0, x1, y1` in the displayed photo's pixels, with `x1` and `y1` exclusive. None
            if the method gives no box.
        score: From bMCL, the detector's response: 0 on background, and about 1 on a typical
            object of the class. Otherwise None.
        keypoints: From UnSL, `[keypoints, 2]`, as fractions of the width and height, or else None.

    Examples:
        >>> from PIL import Image
        >>> from mimljax.vision import Found
        >>> found = Found("garden/1.jpg", 0, box=(10, 30, 42, 50), score=0.9)
        >>> Image.new("RGB", (96, 96)).crop(found.box).size  # Pillow takes the box as it is.
        (32, 20)
    """

    image: str
    cluster: int
    box: tuple[int, int, int, int] | None = None
    score: float | None = None
    keypoints: np.ndarray | None = None


class Truth(NamedTuple):
    """What one photo really shows, for `Findings.scores`.

    Attributes:
        name: The class of its object.
        boxes: `x0, y0, x1, y1` for each true box, in the pixels of `Found.box`. It may be empty.

    Examples:
        >>> from mimljax.vision import Truth
        >>> truth = {"1.jpg": Truth("jay", [(10, 30, 42, 62)]), "2.jpg": Truth("wren", [])}
        >>> [photo for photo in truth if truth[photo].boxes]  # CorLoc scores only these.
        ['1.jpg']
    """

    name: str
    boxes: list[tuple[float, ...]]


class Findings(NamedTuple):
    """What `ObjectDiscovery.discover` or `ObjectDiscovery.detect` found in a folder.

    Attributes:
        objects: A list of `Found`, by photo name, and within a photo the largest first.
        album: The folder's files. Its `photos` were read, and each has a `name` and a `size`. Its
            `skipped` maps the names of the other files to the reasons.

    Examples:
        >>> import tempfile
        >>> from PIL import Image
        >>> from mimljax.vision import ObjectDiscovery, Truth
        >>> with tempfile.TemporaryDirectory() as photos, tempfile.TemporaryDirectory() as cache:
        ...     photo = Image.new("RGB", (96, 96), "grey")
        ...     photo.paste("red", (18, 30, 50, 62))
        ...     photo.save(f"{photos}/1.png")
        ...     model = ObjectDiscovery(1, method="sd", features="classic", cache=cache)
        ...     findings = model.discover(photos)
        >>> findings.objects[0].image, findings.album.skipped
        ('1.png', {})
        >>> findings.scores({"1.png": Truth("square", [(18, 30, 50, 62)])})["corloc"]
        1.0
    """

    objects: list[Found]
    album: Album

    def scores(self, truth: Mapping[str, Truth]) -> dict[str, float]:
        """Score each photo's first object, over the photos that `truth` holds.

        Args:
            truth: A `Truth` for each photo, by its name as in `Found.image`.

        Returns:
            `"clustering_accuracy"`, in which a photo with no object is wrong; `"nmi"` and
            `"purity"`, if every photo has an object; and `"corloc"`, if there are found boxes and
            true ones. `mimljax.metrics` defines them.

        Raises:
            ValueError: If `truth` names none of the photos that were read.
        """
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
