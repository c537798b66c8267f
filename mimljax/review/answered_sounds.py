"""Finds the windows that an answer on a sound is about.

Those go by the recording and the times, so answers outlast a change of encoder.
"""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, cast

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.extending import with_unlabelled
from mimljax.bags.sound import Sound
from mimljax.bags.words import name_key
from mimljax.io.chronology import files_of, rows_by_file
from mimljax.io.common import DataError, Options, notice
from mimljax.io.formats.recordings import encoded_bags
from mimljax.io.spans import instance_spans
from mimljax.io.tables.times import times_or_numbers
from mimljax.review.answer_places import letters, locate
from mimljax.review.answer_rows import BACKGROUND, AnswerRow

PATH, WINDOW = "recording_path", "window"
_BYTES_CHECKED = 2**16
# A spreadsheet may have rounded the times to milliseconds.
_ROUNDING = 6e-4


class Place(NamedTuple):
    bag: int
    rows: Sequence[int] = ()
    """The instances that are meant. There are none for the bag as a whole."""
    within: Sequence[int] | None = None
    """The rows that lie wholly in the question's times, if a sound need not fill them all.

    That is so if it was asked at another window, or about a stretch of background.
    """


def recording_code(path: Path) -> str:
    """Recorders number their files alike, so a name is not enough to tell one by."""
    with path.open("rb") as file:
        start = file.read(_BYTES_CHECKED)
    return letters(start + str(path.stat().st_size).encode())


def written_path(path: Path) -> str:
    """From the current folder if it is below it, since the table may be sent to someone else."""
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return shown.as_posix()


def _cell(row: AnswerRow, name: str) -> str:
    return next((cell for column, cell in row.others if name_key(column) == name_key(name)), "")


def _has_other_window(row: AnswerRow, window: float) -> bool:
    (asked_at,) = times_or_numbers(np.array([_cell(row, WINDOW)], object))
    return bool(abs(asked_at - window) > _ROUNDING)


class _Finder:
    def __init__(self, bags: Bags, sound: Sound) -> None:
        self._bags = bags
        self._window = sound.frontend.window
        self._owners = bags.bag_of_instance
        self._rows = rows_by_file(files_of(bags))
        self._starts, self._ends = instance_spans(bags)
        self._code = functools.cache(lambda file: recording_code(sound.recordings[file].path))
        self._namesakes: dict[str, list[str]] = {}
        for file in self._rows:
            self._namesakes.setdefault(PureWindowsPath(file).name, []).append(file)

    def file(self, row: AnswerRow) -> str | None:
        """The recording may have moved to another folder since the question."""
        name = _cell(row, "file") or row.bag
        if not row.check:
            return name if name in self._rows else None
        namesakes = self._namesakes.get(PureWindowsPath(name).name, [])
        ordered = sorted(namesakes, key=lambda file: file != name)
        return next((file for file in ordered if self._code(file) == row.check.lower()), None)

    def _windows(self, row: AnswerRow, rows: np.ndarray, times: list[str]) -> Place:
        """Those within the times; or if none is, the one that shares most with them."""
        start, end = times_or_numbers(np.array(times, object))
        starts, ends = self._starts[rows], self._ends[rows]
        shared = np.minimum(ends, end) - np.maximum(starts, start)
        if not shared.max() > 0:
            raise DataError(
                f"{row.place}: {row.bag!r} has no sound from {times[0]!r} to {times[1]!r}. Give a "
                f"start and an end in seconds, from 0 to {ends.max():g}."
            )
        is_within = (starts >= start - _ROUNDING) & (ends <= end + _ROUNDING)
        meant = rows[is_within] if is_within.any() else rows[[shared.argmax()]]
        is_loose = row.why == BACKGROUND or _has_other_window(row, self._window)
        within = rows[is_within].tolist() if is_loose else None
        return Place(self._owners[meant[0]], meant.tolist(), within)

    def place(self, row: AnswerRow) -> Place:
        file, times = self.file(row), [_cell(row, "start"), _cell(row, "end")]
        if file is None and row.check:
            raise DataError(
                f"{row.place}: the recording {row.bag!r} that was asked about is not in the data, "
                f"nor at {_cell(row, PATH)!r}. Run this where predict ran, or correct the column "
                f"{PATH!r}. If it was edited or converted, correct its name and delete the column "
                "'check'."
            )
        if file is not None and any(times):
            return self._windows(row, self._rows[file], times)
        if file is not None:
            row = row._replace(bag=self._bags.ids[self._owners[self._rows[file][0]]])
        ((bag, instance),) = locate(self._bags, [row._replace(check="", others=())])
        return Place(bag, () if instance is None else [instance])


def locate_sounds(bags: Bags, sound: Sound, rows: Sequence[AnswerRow]) -> list[Place]:
    places = list(map(_Finder(bags, sound).place, rows))
    others = [row for row in rows if _has_other_window(row, sound.frontend.window)]
    if others:
        asked_at = _cell(others[0], WINDOW)
        notice(
            f"{len(others)} answers were given at a window of {asked_at} s, so those that name a "
            "class now say only that their recording has it. They teach more with window= "
            f"(--window) set to {asked_at}."
        )
    return places


def on_these_recordings(bags: Bags, sound: Sound, rows: Sequence[AnswerRow]) -> list[AnswerRow]:
    finder = _Finder(bags, sound)
    return [row for row in rows if not row.check or finder.file(row) is not None]


def _only_answered(bags: Bags, places: Sequence[Place]) -> Bags:
    """An unlabelled window teaches nothing, and an hour of them would pass for a usual bag."""
    is_kept = np.zeros(len(bags.instances), bool)
    for bag, rows, _ in places:
        is_kept[rows or slice(*bags.offsets[bag : bag + 2])] = True
    return dataclasses.replace(
        bags,
        instances=np.asarray(bags.instances[np.flatnonzero(is_kept)]),
        offsets=np.r_[0, is_kept.cumsum()][bags.offsets],
        columns={name: values[is_kept] for name, values in bags.columns.items()},
    )


def with_answered_recordings(bags: Bags, sound: Sound, rows: Sequence[AnswerRow]) -> Bags:
    """The bags, and what was answered of other recordings, such as those that were predicted."""
    finder = _Finder(bags, sound)
    outside = [row for row in rows if row.check and finder.file(row) is None]
    files = {_cell(row, PATH): Path(_cell(row, PATH)).absolute() for row in outside}
    files = {name: path for name, path in files.items() if path.is_file() and name not in bags.ids}
    if not files:
        return bags
    added = encoded_bags("The answers", files, Options(frontend=sound.frontend)).bags
    more = cast(Sound, added.sound)
    finder = _Finder(added, more)
    added = _only_answered(added, [finder.place(row) for row in outside if finder.file(row)])
    notice(f"The answers on {some_of(files)} are added to the data, with the windows they are on.")
    both = Sound(sound.frontend, {**sound.recordings, **more.recordings})
    return dataclasses.replace(with_unlabelled(bags, added), sound=both)
