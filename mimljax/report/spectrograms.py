"""Some recordings as spectrograms, with the events that were found in them, and the true ones."""

import contextlib
from typing import Any

import numpy as np
import pandas as pd

from mimljax.audio.decoding import Unreadable
from mimljax.bags.sound import Events
from mimljax.model.predictions import Predictions
from mimljax.plots import class_colours
from mimljax.results.clips import Clip
from mimljax.results.events import found_events, instance_places

_MOST_SHOWN = 24
# In windows: 20 seconds at the usual length.
_LONGEST = 40
_WIDTH = 960
_OTHER_COLOUR = "#8a94a0"

Mark = tuple[float, float, Any]
"""An event's start, end and label."""


def _lanes(clip: Clip, marks: list[Mark], colours: dict[Any, str]) -> list[list[dict[str, Any]]]:
    """The events within the clip, in as few rows as keep them apart."""
    lanes: list[list[dict[str, Any]]] = []
    for start, end, name in sorted(marks, key=lambda mark: mark[0]):
        if start < clip.end and end > clip.start:
            bar = clip.box(start, end) | {"name": name, "start": start, "end": end}
            lane = next((lane for lane in lanes if lane[-1]["end"] <= start), None)
            if lane is None:
                lanes.append(lane := [])
            lane.append(bar | {"colour": colours.get(name, _OTHER_COLOUR)})
    return lanes


def _true_marks(events: Events | None, file: str) -> list[Mark] | None:
    if events is None or file not in events.annotated:
        return None
    own = events.files == file
    return list(zip(events.onsets[own], events.offsets[own], events.labels[own], strict=True))


def _shown(found: pd.DataFrame, files: np.ndarray) -> dict[str, float]:
    """Files, and the time to show of each. The classes take turns, from their likeliest events."""
    ranked = found.sort_values("probability", ascending=False, kind="stable")
    ranked = ranked.drop_duplicates(["files", "column"])
    ranked = ranked.iloc[ranked.groupby("column").cumcount().argsort(kind="stable")]
    firsts = ranked.drop_duplicates("files")
    times = dict(zip(firsts.files, firsts.starts, strict=True))
    return {
        file: times.get(file, 0) for file in list(dict.fromkeys([*times, *files]))[:_MOST_SHOWN]
    }


def spectrograms(predictions: Predictions) -> dict[str, Any] | None:
    bags = predictions.bags
    if bags.sound is None:
        return None
    places = instance_places(bags)
    found, files = found_events(predictions, places), places.files.to_numpy()
    colours, length = class_colours(predictions.classes), _LONGEST * bags.sound.frontend.window
    clips = []
    for file, time in _shown(found, files).items():
        path, duration, _ = bags.sound.recordings[file]
        first = max(min(time - length / 2, duration - length), 0)
        with contextlib.suppress(Unreadable):  # It has been moved since it was read.
            clip = Clip.of(path, first, min(first + length, duration))
            own = found[found.files == file]
            names = [predictions.classes[column] for column in own.column]
            true = _true_marks(bags.true_events, file)
            marks = {
                "file": file,
                "found": _lanes(clip, list(zip(own.starts, own.ends, names, strict=True)), colours),
                "true": None if true is None else _lanes(clip, true, colours),
            }
            clips.append(clip.spectrogram(_WIDTH) | marks)
    return {"clips": clips, "n_events": len(found), "n_files": len(set(files))}
