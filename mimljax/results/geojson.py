"""Each slide's tiles and their probabilities, as GeoJSON for QuPath."""

import functools
import json
import math
import re
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.groups import carried_column
from mimljax.io.cells import as_number
from mimljax.io.chronology import rows_by_file
from mimljax.io.common import DataError, option
from mimljax.io.formats.tiles import TILE_SIZE, UNIT, coordinate_names
from mimljax.io.tables.times import times_or_numbers
from mimljax.model.predictions import Predictions, require_predictions
from mimljax.results import places
from mimljax.results.folders import Writer, file_names, write_files
from mimljax.results.tables import Table, instance_scores
from mimljax.storage import StrPath

Length = float | str | None
"""A number, or the carried column that has one for each slide."""

# Even the tiles of a heat map overlap by no more than 95%. Closer ones are counted, not measured.
_CLOSEST = 1 / 24
_START = b'{"type":"FeatureCollection","writer":"mimljax","features":['
_CENTRE = re.compile("cent(er|re|roid)", re.IGNORECASE)


class Slides(NamedTuple):
    """Where each tile is. It is worked out before predicting, so that a doubt fails early."""

    rows: dict[Path, np.ndarray]
    """The instances of each file to write."""
    boxes: np.ndarray
    """`[instances, 4]`: left, top, right and bottom, in full-resolution pixels."""


def _lengths(bags: Bags, given: Length, name: str) -> np.ndarray:
    """`[instances]`, with NaN where it is not known."""
    if given is None:
        return np.full(len(bags.instances), np.nan)
    number = as_number(given, ".")
    if number is None:
        return times_or_numbers(bags.columns[carried_column(bags, str(given), f"for {name}")])
    if not 0 < number < math.inf:
        raise ValueError(f"{option(name)} must be above 0, or a column's name, not {given!r}.")
    return np.full(len(bags.instances), number)


def _step(points: np.ndarray) -> float:
    """The usual distance from a tile to the next in its row or column; infinite if it has none."""
    gaps = []
    for along, across in (points.T, points.T[::-1]):
        order = np.lexsort((along, across))
        steps = np.diff(along[order])[np.diff(across[order]) == 0]
        gaps += steps[steps > 0].tolist()
    return float(np.median(gaps)) if gaps else math.inf


def _check_slide(
    name: str, points: np.ndarray, sizes: np.ndarray, unit: str, scales: np.ndarray
) -> None:
    """`sizes` are in pixels, unless `scales` is NaN and the file names another `unit`."""
    if np.isnan(points).any():
        raise DataError(f"Slide {name!r} has tiles with no x and y. Give each its coordinates.")
    is_scaled = bool((scales > 0).all())
    step = _step(points)
    doubt = None
    if unit:
        doubt = f"are in {unit}"
    elif (points != points.round()).any():
        doubt = "are not whole numbers"
    elif step == 1 or step < _CLOSEST * sizes.min():
        doubt = f"go in steps of {step:g}"
    size_cure = f"the side of a tile in those pixels with {option('tile_size')}"
    has_size = bool((sizes > 0).all())
    if doubt and not is_scaled:
        raise DataError(
            f"The coordinates of slide {name!r} {doubt}, and QuPath needs full-resolution pixels. "
            f"Give the pixels in one unit with {option('coordinate_scale')}: 4 for microns at 0.25 "
            "microns a pixel, or the step between tiles if they are counted"
            + ("." if has_size else f"; and {size_cure}.")
        )
    if not has_size:
        apart = "" if math.isinf(step) or is_scaled else f" They are {step:g} apart."
        raise DataError(
            f"Nothing records the size of the tiles of slide {name!r}.{apart} QuPath needs "
            f"full-resolution pixels: give {size_cure}."
        )


def _refuse_annotations(paths: list[Path]) -> None:
    """QuPath exports a person's outlines under the same names, and those must not be replaced."""
    theirs = []
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            start = file.read(len(_START))
        if start and start != _START:
            theirs.append(str(path))
    if theirs:
        raise ValueError(
            f"{some_of(theirs)} were not written by mimljax, and would be lost. Choose another "
            "folder."
        )


def slides_of(bags: Bags, folder: Path, tile_size: Length, coordinate_scale: Length) -> Slides:
    points = places.coordinates(bags)
    if points is None:
        raise DataError(
            "GeoJSON (--geojson) needs each tile's x and y. Give slide files that have coords; or "
            f"in a table, carry the two columns along with {option('keep')}."
        )
    scales = _lengths(bags, coordinate_scale, "coordinate_scale")
    factors = np.where(scales > 0, scales, 1)
    sizes = _lengths(bags, tile_size, "tile_size")
    units = bags.columns.get(UNIT, np.full(len(points), "", object))
    if tile_size is None and TILE_SIZE in bags.columns:
        sizes = _lengths(bags, TILE_SIZE, "tile_size") * np.where(units == "", 1, factors)
    names = np.array(list(bags.ids), object)[bags.bag_of_instance]
    slides = rows_by_file(bags.columns.get(bags.member_column or "", names))
    for name, rows in slides.items():
        _check_slide(name, points[rows], sizes[rows], units[rows[0]], scales[rows])
    corners = points * factors[:, None]
    if _CENTRE.search(coordinate_names(bags.columns)[0]):
        corners -= sizes[:, None] / 2
    paths = file_names(list(slides), folder, ".geojson")
    _refuse_annotations(paths)
    boxes = np.column_stack([corners, corners + sizes[:, None]]).round(2)
    return Slides(dict(zip(paths, slides.values(), strict=True)), boxes)


def _tile(box: list[float], label: str, scores: dict[str, float]) -> dict[str, Any]:
    left, top, right, bottom = (int(edge) if edge.is_integer() else edge for edge in box)
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    # JSON has no NaN, which is what a tile with no valid number scores.
    measurements = {
        name: float(f"{value:.7g}") for name, value in scores.items() if math.isfinite(value)
    }
    properties: dict[str, Any] = {"objectType": "tile", "measurements": measurements}
    if label:
        properties["classification"] = {"name": label}
    geometry = {"type": "Polygon", "coordinates": [ring]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def _write_slide(boxes: np.ndarray, table: Table, rows: np.ndarray, file: IO[bytes]) -> None:
    names = [name for name, column in table.items() if column.dtype.kind == "f"]
    scores = np.column_stack([table[name][rows] for name in names]).tolist()
    file.write(_START)
    for number, row in enumerate(rows):
        tile = _tile(
            boxes[row].tolist(), table["label"][row], dict(zip(names, scores[number], strict=True))
        )
        file.write((",\n" if number else "\n").encode())
        file.write(json.dumps(tile, separators=(",", ":")).encode())
    file.write(b"\n]}\n")


def writers(predictions: Predictions, slides: Slides) -> dict[Path, Writer]:
    write = functools.partial(_write_slide, slides.boxes, instance_scores(predictions))
    return {path: functools.partial(write, rows) for path, rows in slides.rows.items()}


def write_geojson(
    predictions: Predictions,
    folder: StrPath,
    *,
    tile_size: float | str | None = None,
    coordinate_scale: float | str | None = None,
) -> list[Path]:
    """Write each slide's tiles, with their classes and probabilities, for QuPath to import.

    Args:
        predictions: From `annotate` or `cross_validate`. Their bags must carry `x` and `y`.
        folder: Where to write `SLIDE.geojson`. It is made if need be.
        tile_size: A tile's side in full-resolution pixels, or a carried column with that. By
            default it is what CLAM's or TRIDENT's files record.
        coordinate_scale: The full-resolution pixels in one unit of `x` and `y`, or a carried column
            with that. It is needed if they are microns, or count the tiles.

    Returns:
        The files that were written. A slide with no tile has none.

    Raises:
        ValueError: If the coordinates, their unit or the size of a tile are not known, or a file
            from another program would be replaced.

    Examples:
        >>> import dataclasses, json, tempfile
        >>> import numpy as np
        >>> import mimljax
        >>> train, test = mimljax.datasets.digit_bags()
        >>> model = mimljax.MIMLClassifier("linear", penalty=0.03, novel_weight=0.9).fit(train)
        >>> places = {"x": 256 * np.arange(10), "y": np.zeros(10)}
        >>> slide = dataclasses.replace(test[1:2], columns=places)
        >>> predictions = mimljax.annotate(model, slide, likelihoods=False)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     (path,) = mimljax.write_geojson(predictions, folder, tile_size=256)
        ...     tiles = json.loads(path.read_text())["features"]
        >>> tiles[3]["geometry"]["coordinates"][0][:2], tiles[3]["properties"]["classification"]
        ([[768, 0], [1024, 0]], {'name': '9'})
    """
    require_predictions(predictions)
    slides = slides_of(predictions.bags, Path(folder), tile_size, coordinate_scale)
    write_files(writers(predictions, slides))
    return list(slides.rows)
