"""Runs of instances of one class, as a selection table for Raven."""

import csv
import io
import itertools
import math
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.sound import Frontend
from mimljax.io.chronology import files_of, named
from mimljax.io.spans import instance_spans
from mimljax.io.tables.sources import is_own_output
from mimljax.io.tables.times import times_or_numbers
from mimljax.model.predictions import Predictions, detected_columns, require_predictions
from mimljax.results.folders import Writer, file_names, write_files
from mimljax.results.recordings import find_recordings, in_sequence
from mimljax.results.tables import Table, as_frame, text_column, writer
from mimljax.storage import StrPath

# Raven draws a box for each selection, so it needs a band even where none is known.
_BAND = {r"(low|min)freq(uency)?(\(?hz\)?)?": 0.0, r"(high|max)freq(uency)?(\(?hz\)?)?": 15_000.0}
_ROUNDING = 1e-6
# Raven saves a person's own table as NAME.Table.1.selections.txt, which this cannot replace.
_TABLE_SUFFIX = ".mimljax.selections.txt"
_JOINED_BY = {
    **dict.fromkeys(["bag", "files"], "first"),
    **dict.fromkeys(["starts", "lows"], "min"),
    **dict.fromkeys(["ends", "highs", "probability"], "max"),
}
AS_RAVEN_READS: dict[str, Any] = {"delimiter": "\t", "in_full": True}


class Timeline(NamedTuple):
    """Where each instance is. It is read before predicting, so that bad times fail early."""

    files: np.ndarray
    """The number of each instance's file, as an index into `paths` and `file_starts`."""
    starts: np.ndarray
    ends: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    gap: float
    paths: np.ndarray
    file_starts: np.ndarray
    tables: list[Path] | None
    """Where each file's own table goes, if there is to be one for each."""


def is_folder(output: StrPath) -> bool:
    """Whether the events are to go into a folder: one that exists, or a new name with no suffix."""
    path = Path(output)
    return path.is_dir() or not (path.exists() or path.suffix)


def _is_corrected(path: Path) -> bool:
    """Whether a table shows a person's hand, since it is not as `selections` writes one.

    A selection that was removed leaves a gap, one that was added has no probability, and Raven
    saves every time with nine decimals.
    """
    header, *rows = csv.reader(
        io.StringIO(path.read_text("utf-8", "replace") or "\n"), delimiter="\t"
    )
    if not is_own_output(header):
        return bool(header or rows)
    return any(
        len(row) != len(header) or row[0] != str(number) or not row[-1] or row[3].endswith("00")
        for number, row in enumerate(rows, 1)
    )


def _tables_in(folder: Path, names: list[str]) -> list[Path]:
    paths = file_names(names, folder, _TABLE_SUFFIX)
    corrected = some_of(str(path) for path in paths if path.is_file() and _is_corrected(path))
    if corrected:
        raise ValueError(
            f"{corrected} have been edited, and that would be lost. Choose another folder."
        )
    return paths


def timeline(
    bags: Bags,
    times: str | Sequence[str | float] | None,
    gap: float,
    recordings: Path | None,
    beside: Path | None = None,
    output: StrPath | None = None,
) -> Timeline:
    """`beside` is the data's folder, where relative paths may start. `output` may be a folder."""
    if not 0 <= gap < math.inf:
        raise ValueError(f"gap= (--event-gap) must be 0 or more seconds, not {gap!r}.")
    files = files_of(bags)
    band = np.tile(list(_BAND.values()), (len(files), 1))
    if bags.sound is not None:
        band[:, 1] = bags.sound.frontend.sample_rate / 2
    band_columns = [named(bags.columns, pattern) for pattern in _BAND]
    if all(band_columns):
        given = np.column_stack(
            [times_or_numbers(bags.columns[found[0]]) for found in band_columns]
        )
        band = np.where(np.isnan(given).any(1, keepdims=True), band, given)
    times = [part.strip() for part in times.split(",")] if isinstance(times, str) else times
    starts, ends = instance_spans(bags, times)
    numbers, names = pd.factorize(files)
    last_ends = pd.Series(ends).groupby(numbers).max().to_numpy()
    found = find_recordings(bags, list(names), recordings, beside)
    paths = [
        name if file is None else str(file.resolve())
        for name, file in zip(names, found, strict=True)
    ]
    tables = None
    if output is not None and is_folder(output):
        tables = _tables_in(Path(output), list(names))
        file_starts = np.zeros(len(names))
    else:
        file_starts = in_sequence(bags, list(names), found, last_ends, recordings is not None)
    lows, highs = band.T
    return Timeline(
        numbers, starts, ends, lows, highs, gap, text_column(paths), file_starts, tables
    )


def _likeliest(probabilities: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Boolean `[instances, C]`: for each class, the likeliest instance of each group."""
    is_first = np.diff(np.sort(groups), prepend=-1) > 0
    is_likeliest = np.zeros(probabilities.shape, bool)
    for column, values in enumerate(probabilities.T):
        is_likeliest[np.lexsort((-values, groups))[is_first], column] = True
    return is_likeliest


def _is_edge(predictions: Predictions, is_member: np.ndarray) -> np.ndarray:
    """The windows that give a new class to the edge of a likelier sound of another class.

    Answers are on whole sounds, so such a class has never been told that an edge is not its own.
    """
    bags, seldom_checked = predictions.bags, predictions.seldom_checked
    if bags.sound is None or seldom_checked is None or not len(is_member):
        return np.zeros(len(is_member), bool)
    columns, files = np.where(is_member.any(1), is_member.argmax(1), -1), files_of(bags)
    is_first = np.r_[True, (columns[1:] != columns[:-1]) | (files[1:] != files[:-1])]
    firsts, runs = np.flatnonzero(is_first), is_first.cumsum() - 1
    peaks = np.maximum.reduceat((predictions.probabilities * is_member).max(1), firsts)
    meets_next = files[firsts[1:]] == files[firsts[:-1]]
    rivals = np.maximum(np.r_[0, peaks[:-1] * meets_next], np.r_[peaks[1:] * meets_next, 0])
    frontend = bags.sound.frontend
    # Every window of so short a run overlaps the run beside it.
    is_short = np.bincount(runs) * frontend.hop < frontend.window - _ROUNDING
    return np.asarray(is_short & (rivals > peaks) & seldom_checked[columns[firsts]])[runs]


def _members(predictions: Predictions) -> np.ndarray:
    """Which instances count as each class, boolean `[instances, C]`.

    If thresholds decide the labels, the instances agree with them: a flagged section has at
    least its likeliest instance, and any other section has none. Most bags are one section.
    """
    probabilities, bags = predictions.probabilities, predictions.bags
    is_member = probabilities > 0.5
    if predictions.exclusive:
        is_member = predictions.instance_labels()[0][:, None] == np.array(
            predictions.classes, object
        )
        is_member &= ~_is_edge(predictions, is_member)[:, None]
    if predictions.thresholds is None or predictions.used_labels:
        return is_member
    owner = bags.bag_of_instance
    sections, is_flagged = predictions.sections, predictions.section_labels
    if sections is None or is_flagged is None:
        sections, is_flagged = np.zeros_like(owner), predictions.bag_labels[owner]
    # A bag has no more sections than instances, so its offset keeps their numbers apart.
    is_member |= _likeliest(probabilities, bags.offsets[owner] + sections)
    return np.asarray(is_member & is_flagged)


def _of_class(
    predictions: Predictions, places: pd.DataFrame, gap: float, column: int, rows: np.ndarray
) -> pd.DataFrame:
    frame = places[rows].assign(
        bag=predictions.bags.bag_of_instance[rows],
        probability=predictions.probabilities[rows, column],
    )
    frame = frame.sort_values(["bag", "files", "starts"])
    reach = frame.groupby(["bag", "files"]).ends.cummax().groupby([frame.bag, frame.files]).shift()
    events = frame.groupby((~(frame.starts <= reach + gap + _ROUNDING)).cumsum())
    kinds = {name: _JOINED_BY[name] for name in frame}
    return events.agg(kinds).assign(column=column)


def _trimmed(events: pd.DataFrame, places: pd.DataFrame, frontend: Frontend) -> pd.DataFrame:
    """Overlapping windows reach beyond their sound, unless one alone heard it or the file ends."""
    excess = min(frontend.hop, frontend.window - frontend.hop) / 2
    is_run = events.ends - events.starts > frontend.window + _ROUNDING
    file_ends = places.groupby("files").ends.max()[events.files].to_numpy()
    return events.assign(
        starts=events.starts + excess * (is_run & (events.starts > 0)),
        ends=events.ends - excess * (is_run & (events.ends < file_ends)),
    )


def instance_places(bags: Bags) -> pd.DataFrame:
    """For `found_events`, where no sound file need be looked for."""
    starts, ends = instance_spans(bags)
    return pd.DataFrame({"files": files_of(bags), "starts": starts, "ends": ends})


def found_events(predictions: Predictions, places: pd.DataFrame, gap: float = 0) -> pd.DataFrame:
    """`places` has each instance's `files`, `starts` and `ends`, and perhaps `lows` and `highs`.

    The result has those for each event, with its `bag`, its class's `column` and its `probability`.
    """
    members = _members(predictions)
    events = pd.concat(
        _of_class(predictions, places, gap, column, members[:, column])
        for column in detected_columns(predictions)
    ).reset_index(drop=True)
    if predictions.bags.sound is not None:
        events = _trimmed(events, places, predictions.bags.sound.frontend)
    return events.sort_values(["files", "starts", "bag", "column"])


def selections(predictions: Predictions, line: Timeline) -> tuple[Table, np.ndarray]:
    """The table, and the number of each row's file."""
    names = "files", "starts", "ends", "lows", "highs"
    places = pd.DataFrame({name: getattr(line, name) for name in names})
    events = found_events(predictions, places, line.gap)
    files = events.files.to_numpy(int)
    starts, ends = events[["starts", "ends"]].to_numpy(float).T
    counts = np.arange(len(events)) - (0 if line.tables is None else np.searchsorted(files, files))
    table = {
        "Selection": counts + 1,
        "View": text_column(["Spectrogram 1"] * len(events)),
        "Channel": np.ones(len(events), int),
        "Begin Time (s)": (line.file_starts[files] + starts).round(6),
        "End Time (s)": (line.file_starts[files] + ends).round(6),
        "Low Freq (Hz)": events.lows.to_numpy(float),
        "High Freq (Hz)": events.highs.to_numpy(float),
        "Begin File": text_column(PureWindowsPath(file).name for file in line.paths[files]),
        "Begin Path": line.paths[files],
        "File Offset (s)": starts.round(6),
        "Bag": text_column(predictions.bags.ids)[events.bag.to_numpy(int)],
        "Class": text_column(predictions.classes)[events.column.to_numpy(int)],
        "Probability": events.probability.to_numpy(float).round(6),
    }
    return table, files


def table_for_each(table: Table, files: np.ndarray, paths: list[Path]) -> dict[Path, Writer]:
    """A recording with no event gets a table with no rows, which replaces any earlier one."""
    bounds = np.searchsorted(files, np.arange(len(paths) + 1))
    return {
        path: writer(
            {name: column[start:stop] for name, column in table.items()}, path, **AS_RAVEN_READS
        )
        for path, (start, stop) in zip(paths, itertools.pairwise(bounds), strict=True)
    }


def event_table(
    predictions: Predictions,
    path: StrPath | None = None,
    *,
    times: str | Sequence[str | float] | None = None,
    gap: float = 0.0,
    recordings: StrPath | None = None,
) -> pd.DataFrame:
    """Join a bag's neighbouring instances of one class into events, as a Raven selection table.

    Novel instances make no event. If the model has `false_alarm_rate`, a bag has events of just the
    classes that it is flagged for, unless the instances were labelled given their bags' labels.
    In a bag far longer than the training bags, each section is flagged on its own.

    Args:
        predictions: From `annotate` or `cross_validate`. Their bags must carry the times.
        path: Also write the table to this file, separated by tabs. A folder, or a new name with no
            suffix, gets a table for each recording, whose times start from its own start.
        times: The columns of start and end times, in seconds or as `h:mm:ss`. A number in place
            of the second is the length of every instance. By default they are found by names such
            as `start` and `end`.
        gap: Instances are neighbours if they overlap, touch, or are up to this many seconds apart.
        recordings: The folder of the sound files, unless their own paths lead to them. They give
            the table its full paths and the files' lengths.

    Returns:
        A row for each event: Raven's own columns, then `Bag`, `Class`, and the `Probability` of its
        likeliest instance. The file is the bag's id, or a carried column such as `path` or `file`.
        `Begin Time (s)` runs on from one file to the next; `File Offset (s)` is within the file.

    Raises:
        ValueError: If the times are missing or unreadable.

    Examples:
        >>> import dataclasses
        >>> import numpy as np
        >>> import mimljax
        >>> train, test = mimljax.datasets.digit_bags()
        >>> model = mimljax.MIMLClassifier("linear", penalty=0.03, novel_weight=0.9).fit(train)
        >>> bag = dataclasses.replace(test[1:2], columns={"start": np.arange(0, 30, 3)})
        >>> predictions = mimljax.annotate(model, bag, likelihoods=False)
        >>> events = mimljax.event_table(predictions, times=("start", 3), gap=3)
        >>> events[["Begin Time (s)", "End Time (s)", "Class"]].values.tolist()[:2]
        [[9.0, 18.0, '9'], [18.0, 21.0, '3']]
    """
    require_predictions(predictions)
    folder = None if recordings is None else Path(recordings)
    line = timeline(predictions.bags, times, gap, folder, output=path)
    table, files = selections(predictions, line)
    if line.tables is None:
        return as_frame(table, path, **AS_RAVEN_READS)
    write_files(table_for_each(table, files, line.tables))
    return as_frame(table, None)
