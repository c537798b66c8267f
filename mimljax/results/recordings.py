"""Where the sound files behind some events are, and how long they last."""

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from mimljax.audio.decoding import SUFFIXES, header_of
from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.io.common import DataError, notice, option
from mimljax.io.labels.matching import match_ids
from mimljax.io.tables.sources import files_below


def _is_sound(name: str) -> bool:
    return PureWindowsPath(name).suffix.lower() in SUFFIXES


def _in_folder(names: Sequence[str], folder: Path) -> list[Path | None]:
    """Names match as the ids of a table of labels do, so `a` finds `north/a.wav`."""
    if not folder.is_dir():
        raise DataError(f"{folder}: {option('recordings')} must be the folder of the sound files.")
    files = [file for file in files_below(folder) if _is_sound(file.name)]
    found = match_ids(names, [file.absolute().as_posix() for file in files])
    return [None if number < 0 else files[number] for number in found]


def _as_written(name: str, beside: Path | None) -> Path | None:
    places = ([] if beside is None else [beside / name]) + [Path(name)]
    return next(filter(Path.is_file, places), None) if _is_sound(name) else None


def find_recordings(
    bags: Bags, names: Sequence[str], folder: Path | None, beside: Path | None
) -> list[Path | None]:
    """They are looked for in `folder`, or else by their own paths, from `beside` and from here."""
    if folder is not None:
        return _in_folder(names, folder)
    if bags.sound is not None:
        return [bags.sound.recordings[name].path for name in names]
    return [_as_written(name, beside) for name in names]


def _duration(path: Path | None) -> float:
    header = None if path is None else header_of(path)
    return np.nan if header is None else header.duration


def in_sequence(
    bags: Bags,
    names: Sequence[str],
    found: Sequence[Path | None],
    last_ends: np.ndarray,
    expects_all: bool,
) -> np.ndarray:
    """The second at which each file starts if all are played in turn.

    One that was not found lasts until its last instance ends.
    """
    if len(names) < 2:
        return np.zeros(len(names))
    if bags.sound is None:
        durations = np.array(list(map(_duration, found)))
    else:
        durations = np.array([bags.sound.recordings[name].duration for name in names])
    unread = [names[number] for number in np.flatnonzero(np.isnan(durations)).tolist()]
    unread = [name for name in unread if expects_all or _is_sound(name)]
    if unread:
        notice(
            f"The sound files {some_of(unread)} were not found, or cannot be read. In the events, "
            "each is taken to end with its last instance, so later values of 'Begin Time (s)' may "
            f"be off; 'File Offset (s)' is right. Name their folder with {option('recordings')}."
        )
    durations = np.where(np.isnan(durations), last_ends, durations)
    return np.cumsum(durations) - durations
