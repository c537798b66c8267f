"""What a slide's file says beside its features: where the tiles are, and how large."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from mimljax.io.cells import as_number, as_text
from mimljax.io.chronology import named

FEATURE_NAMES = ("features", "feats", "embeddings")
ATTRIBUTES = (
    "patch_size_level0",
    "patch_size",
    "patch_level",
    "downsample",
    "unit",
    "tile_size_um",
)
TILE_SIZE = "tile_size"
"""The carried column with a tile's side. It is in full-resolution pixels, unless `UNIT` is set."""
UNIT = "coordinate_unit"
_COORDINATE = r"(coords?|tile|patch|cent(er|re|roid))?{}(coord|px|[u\u03bc]m)?"
_PIXELS = ("", "px", "pixel", "pixels")


def coordinate_names(names: Collection[str]) -> list[str]:
    """The columns of x and y, or none unless there are both."""
    found = [named(names, _COORDINATE.format(axis)) for axis in "xy"]
    return [matches[0] for matches in found] if all(found) else []


def batch_axis(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The index that drops a leading batch axis of length one, which some pipelines keep."""
    return (0,) if len(shape) == 3 and shape[0] == 1 else ()


class Tiles(NamedTuple):
    coords: np.ndarray
    size: float | None = None
    unit: str = ""
    are_centres: bool = False
    """Slideflow records the centre of each tile, and the others its top left corner."""

    @classmethod
    def described(cls, coords: np.ndarray, attributes: Mapping[str, Any]) -> "Tiles":
        values = {name: np.ravel(value)[0] for name, value in attributes.items() if np.size(value)}
        numbers = {name: as_number(value, ".") for name, value in values.items()}
        unit = as_text(values.get("unit"))
        if unit.lower() not in _PIXELS or numbers.get("tile_size_um"):
            return cls(coords, numbers.get("tile_size_um"), unit or "um")
        if numbers.get("patch_size_level0"):  # TRIDENT's patch_size is that after resizing.
            return cls(coords, numbers["patch_size_level0"])
        # CLAM's patch_size is at the level that it read, and its coords are at level 0.
        size = numbers.get("patch_size")
        downsample = 1 if numbers.get("patch_level") == 0 else numbers.get("downsample")
        return cls(coords, float(np.round(size * downsample)) if size and downsample else None)

    def fit(self, count: int) -> bool:
        return self.coords.ndim == 2 and len(self.coords) == count

    def columns(self) -> dict[str, Any]:
        """As they are carried beside the instances."""
        axes = self.coords.shape[1]
        names = list("xyz") if axes <= 3 else [f"coords_{axis}" for axis in range(axes)]
        if self.are_centres:
            names = [f"centre_{name}" for name in names]
        facts = {TILE_SIZE: self.size, UNIT: self.unit}
        columns = dict(zip(names, self.coords.T, strict=False))
        return columns | {name: value for name, value in facts.items() if value}
