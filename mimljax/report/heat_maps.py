"""A small picture of each bag whose instances have coordinates."""

import base64
import io
from typing import Any

import matplotlib.image
import numpy as np

from mimljax.model.predictions import Predictions, detected_columns
from mimljax.plots import HEAT_COLOURS
from mimljax.results import places

_CLASSES_OF_A_BAG = 4
_MOST_MAPS = 4000
_MOST_BYTES = 2**24
_SIDE = 200


def _picture(cells: np.ndarray) -> dict[str, Any]:
    """A picture with a pixel for each cell, which the browser enlarges.

    Drawing thousands of maps as matplotlib figures would take minutes.
    """
    file = io.BytesIO()
    scale = _SIDE / max(cells.shape)
    matplotlib.image.imsave(file, cells, vmin=0, vmax=1, cmap=HEAT_COLOURS, format="png")
    height, width = (max(round(side * scale), 1) for side in cells.shape)
    return {"data": base64.b64encode(file.getvalue()).decode(), "width": width, "height": height}


def heat_maps(predictions: Predictions) -> dict[str, Any] | None:
    """A map for each class that a bag is predicted to have, or else for its likeliest."""
    bags = predictions.bags
    detected = np.array(detected_columns(predictions))
    points = places.coordinates(bags)
    if points is None:
        return None
    maps: list[dict[str, Any]] = []
    size = shown = 0
    has_verdict = predictions.has_verdict
    while shown < len(bags) and len(maps) < _MOST_MAPS and size < _MOST_BYTES:
        rows = slice(*bags.offsets[shown : shown + 2])
        probabilities = predictions.bag_probabilities[shown]
        order = detected[np.argsort(-probabilities[detected], kind="stable")]
        found = order[predictions.bag_labels[shown, order]][:_CLASSES_OF_A_BAG]
        likeliest = order[:1] if has_verdict[shown] else order[:0]
        for column in found if len(found) else likeliest:
            cells = places.grid(points[rows], predictions.probabilities[rows, column])
            about = {"bag": bags.ids[shown], "name": predictions.classes[column]}
            maps.append(_picture(cells) | about | {"probability": probabilities[column]})
            size += len(maps[-1]["data"])
        shown += 1
    stops = matplotlib.colormaps[HEAT_COLOURS](np.linspace(0, 1, 9))
    return {
        "maps": maps,
        "shown": shown,
        "unplaced": int(np.isnan(points).any(1).sum()),
        "scale": ", ".join(map(matplotlib.colors.to_hex, stops)),
    }
