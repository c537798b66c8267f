"""What the review page has to show for each question: a clip of sound, a photo, or neither."""

import io
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from mimljax.audio.decoding import Unreadable
from mimljax.bags.checks import some_of
from mimljax.io.chronology import files_of
from mimljax.io.common import DataError, notice
from mimljax.io.spans import instance_spans
from mimljax.model.predictions import Predictions
from mimljax.results.clips import Clip, data_url
from mimljax.results.recordings import find_recordings
from mimljax.review.questions import Question

Exhibit = dict[str, Any]

# On each side of an event, there is as much again, within these limits in seconds.
_LEAST_CONTEXT, _MOST_CONTEXT = 0.5, 1.0
_LONGEST_CLIP = 30
_WIDTH = 560
_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif")
_PHOTO_SIDE = 320


class Places(NamedTuple):
    """Where the files that a table names are to be found."""

    recordings: Path | None = None
    beside: Path | None = None
    times: str | None = None


def _likeliest(predictions: Predictions, question: Question) -> range:
    """For a question on a whole bag, the instance that is likeliest to have its class."""
    first, end = predictions.bags.offsets[question.bag : question.bag + 2]
    column = predictions.probabilities[first:end, predictions.classes.index(question.guess)]
    row = first + np.nan_to_num(column).argmax()
    return range(row, row + 1)


def _sound(path: Path, start: float, end: float, whole: tuple[float, float] | None) -> Exhibit:
    """`whole` is the span of the bag, for a question on all of it."""
    context = float(np.clip(end - start, _LEAST_CONTEXT, _MOST_CONTEXT))
    first, last = start - context, min(end + context, start + _LONGEST_CLIP)
    notes = []
    if whole is not None:
        first = max(min(start - _LONGEST_CLIP / 2, whole[1] - _LONGEST_CLIP), whole[0])
        last = min(first + _LONGEST_CLIP, whole[1])
        if (first, last) != whole:
            notes.append(f"This is only the likeliest part of {whole[1] - whole[0]:,.0f} seconds.")
    clip = Clip.of(path, first, last)
    if clip.speed != 1:
        notes.append(f"It plays at {clip.speed:g} times its speed.")
    box = clip.box(start, end) if whole is None else None
    return clip.spectrogram(_WIDTH) | {"audio": clip.audio(), "box": box, "note": " ".join(notes)}


def _sounds(predictions: Predictions, asked: Sequence[Question], places: Places) -> list[Exhibit]:
    bags = predictions.bags
    try:
        starts, ends = instance_spans(bags, places.times.split(",") if places.times else None)
    except DataError:
        if places.recordings or places.times:
            raise
        return [{} for _ in asked]
    files = files_of(bags)
    subjects = [question.rows or _likeliest(predictions, question) for question in asked]
    names = list(dict.fromkeys(files[rows[0]] for rows in subjects))
    paths = dict(
        zip(names, find_recordings(bags, names, places.recordings, places.beside), strict=True)
    )
    exhibits, unheard = [], []
    for question, rows in zip(asked, subjects, strict=True):
        file, whole, exhibit = files[rows[0]], None, {}
        if not question.rows:
            own = slice(*bags.offsets[question.bag : question.bag + 2])
            whole = starts[own][files[own] == file].min(), ends[own][files[own] == file].max()
        path = paths[file]
        try:
            exhibit = _sound(path, starts[rows[0]], ends[rows[-1]], whole) if path else {}
        except Unreadable:
            unheard.append(file)
        if path is None and places.recordings:
            unheard.append(file)
        exhibits.append(exhibit)
    if unheard:
        notice(
            f"The page has no sound from {some_of(dict.fromkeys(unheard))}, which cannot be read."
        )
    return exhibits


def _photo_named(cells: Sequence[Any], beside: Path | None) -> Path | None:
    names = [
        str(cell) for cell in cells if PureWindowsPath(str(cell)).suffix.lower() in _PHOTO_SUFFIXES
    ]
    folders = [Path()] if beside is None else [beside, Path()]
    return next((folder / n for n in names for folder in folders if (folder / n).is_file()), None)


def _photo(path: Path) -> Exhibit:
    try:
        from mimljax.vision import photos
    except ModuleNotFoundError as error:
        notice(f"The page shows no photos. {error}")
        return {}
    try:
        picture, _ = photos.read_photo(path)
    except photos.Unreadable as error:
        notice(f"{path}: the page does not show it, as {error}.")
        return {}
    picture.thumbnail((_PHOTO_SIDE, _PHOTO_SIDE))
    picture.info.clear()  # The page may be shared, and must not carry the photo's metadata.
    picture.save(file := io.BytesIO(), "JPEG", quality=85)
    return {"photo": data_url("image/jpeg", file.getvalue())}


def exhibits_for(
    predictions: Predictions, asked: Sequence[Question], places: Places
) -> list[Exhibit]:
    """A photo is one that the instance's carried columns name, or else its bag's id."""
    bags, exhibits = predictions.bags, _sounds(predictions, asked, places)
    for exhibit, question in zip(exhibits, asked, strict=True):
        cells = [values[question.row] for values in bags.columns.values()] if question.rows else []
        path = None if exhibit else _photo_named([*cells, bags.ids[question.bag]], places.beside)
        exhibit.update(_photo(path) if path else {})
    return exhibits
