"""Timed events as the labels of instances: the truth to score by, or known labels to train on."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mimljax.bags import NOVEL, Bags
from mimljax.bags.checks import some_of
from mimljax.bags.sound import Events
from mimljax.bags.words import spelling_key
from mimljax.io.chronology import files_of, rows_by_file
from mimljax.io.common import DataError, Options, Reading, notice, option
from mimljax.io.labels.event_table import read_events
from mimljax.io.labels.names import natural_order
from mimljax.io.spans import instance_spans

_ROUNDING = 1e-9
# In seconds. An event may start just after its recording's end, since some tools round.
_LATE = 1.0


class Overlaps(NamedTuple):
    """An entry for each instance and event that meet."""

    rows: np.ndarray
    events: np.ndarray
    seconds: np.ndarray
    is_inside: np.ndarray
    """Whether they share half of the shorter one. The instance then has the event's class."""


def overlaps(bags: Bags, events: Events) -> Overlaps:
    starts, ends = instance_spans(bags)
    by_file = rows_by_file(files_of(bags))
    parts = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0), np.zeros(0, bool))]
    for event, (file, onset, offset) in enumerate(zip(*events[:3], strict=True)):
        rows = by_file.get(file, parts[0][0])
        shared = np.minimum(ends[rows], offset) - np.maximum(starts[rows], onset)
        meets = shared > (_ROUNDING if offset > onset else -_ROUNDING)
        rows, shared = rows[meets], shared[meets]
        half = np.minimum(ends[rows] - starts[rows], offset - onset) / 2
        parts.append((rows, np.full(len(rows), event), shared, shared >= half - _ROUNDING))
    return Overlaps(*map(np.concatenate, zip(*parts, strict=True)))


def class_columns(events: Events, classes: Sequence[Any]) -> np.ndarray:
    """Each event's position among the classes, however it is spelled; or -1."""
    columns = {spelling_key(str(name)): column for column, name in enumerate(classes)}
    columns |= {str(name): column for column, name in enumerate(classes)}
    found = {name: columns.get(name, columns.get(spelling_key(name), -1)) for name in events.labels}
    return np.array([found[name] for name in events.labels], int)


def is_annotated(bags: Bags, events: Events) -> np.ndarray:
    """Boolean `[instances]`."""
    return np.array([file in events.annotated for file in files_of(bags)], bool)


def _refuse_late_events(path: Path, bags: Bags, events: Events) -> None:
    """Times on another clock, such as milliseconds, would otherwise label nothing in silence."""
    if bags.sound is None:  # A table's instances need not reach the end of their file.
        return
    durations = np.array([bags.sound.recordings[file].duration for file in events.files])
    late = np.flatnonzero(events.onsets > durations + _LATE)
    if not len(late):
        return
    message = (
        f"{path}: {len(late):,} of its events start after the end of their recording, as at "
        f"{events.onsets[late[0]]:g} s in {events.files[late[0]]!r}, which lasts "
        f"{durations[late[0]]:g} s."
    )
    if 2 * len(late) > len(durations):
        raise DataError(f"{message} Give seconds from the start of each file.")
    notice(message)


def _other_names(path: Path, labels: str, classes: Sequence[Any]) -> DataError:
    return DataError(
        f"{path}: its labels are {labels}, and the classes are {some_of(classes)}. Use the same "
        f"names, or choose the column with {option('truth_column')}."
    )


def _with_truth(path: Path, bags: Bags, events: Events, classes: Sequence[Any]) -> Bags:
    files = files_of(bags)
    if bags.labels is not None:  # A recording that is known to have no class needs no row.
        is_bare = ~(bags.labels | bags.unknown).any(1)[bags.bag_of_instance]
        events = events._replace(annotated=events.annotated | set(files[is_bare]))
    unscored = [file for file in dict.fromkeys(files) if file not in events.annotated]
    if unscored:
        notice(
            f"{path}: it has no row for {some_of(unscored)}, so their instances and events are not "
            "scored. If one has no event, add a row with just its name."
        )
    columns = class_columns(events, classes)
    if classes and (columns < 0).all():
        raise _other_names(path, some_of(dict.fromkeys(events.labels)), classes)
    names = np.where(columns < 0, events.labels, np.array([*classes, None], object)[columns])
    met = overlaps(bags, events)
    truth = np.where(is_annotated(bags, events), np.array(NOVEL, object), np.array(None))
    # The last assignment stays: a class before any other sound, and then the longest overlap.
    order = np.lexsort((met.seconds, columns[met.events] >= 0))
    order = order[met.is_inside[order]]
    truth[met.rows[order]] = names[met.events[order]]
    return dataclasses.replace(bags, truth=truth, true_events=events)


def _labels_from(bags: Bags, events: Events) -> Bags:
    """For bags with no other labels. Each has what is marked in it, or is unknown."""
    classes = tuple(sorted(set(events.labels) - {NOVEL}, key=natural_order))
    is_unheard = np.bincount(bags.bag_of_instance, ~is_annotated(bags, events), len(bags)) > 0
    labels = np.zeros((len(bags), len(classes)), bool)
    return dataclasses.replace(
        bags, labels=labels, unknown=labels | is_unheard[:, None], class_names=classes
    )


def _known_names(bags: Bags, events: Events, met: Overlaps, columns: np.ndarray) -> np.ndarray:
    """An instance that only clips an event, or that meets two classes, is left to the model."""
    is_class = columns[met.events] >= 0
    rows, of_rows = met.rows[is_class], columns[met.events[is_class]]
    known = np.where(is_annotated(bags, events), np.array(NOVEL, object), np.array(None))
    known[rows] = None
    is_inside = met.is_inside[is_class]
    rows, of_rows = np.unique([rows[is_inside], of_rows[is_inside]], axis=1)
    is_alone = np.bincount(rows)[rows] == 1
    known[rows[is_alone]] = np.array(bags.class_names, object)[of_rows[is_alone]]
    return known


def _with_known(path: Path, bags: Bags, events: Events) -> Bags:
    had_labels = bags.labels is not None
    if not had_labels:
        bags = _labels_from(bags, events)
        if bags.unknown.any():
            notice(
                f"{path}: {bags.unknown.any(1).sum():,} of the {len(bags):,} bags have no row in "
                f"it, and are not trained on. Give their labels with {option('labels_file')}."
            )
    columns = class_columns(events, bags.class_names)
    others = some_of(dict.fromkeys(events.labels[(columns < 0) & (events.labels != NOVEL)]))
    if others and (columns < 0).all():
        raise _other_names(path, others, bags.class_names)
    if others:
        notice(f"{path}: {others} are in no recording's labels, so they are known as novel.")
    met, owners = overlaps(bags, events), bags.bag_of_instance
    is_class = columns[met.events] >= 0
    marked = np.zeros(bags.unknown.shape, bool)
    marked[owners[met.rows[is_class]], columns[met.events[is_class]]] = True
    added = (marked & ~bags.require_labels() & ~bags.unknown).any(1)
    if had_labels and added.any():
        names = some_of(bags.ids[bag] for bag in np.flatnonzero(added).tolist())
        notice(f"{path}: its events add classes to the labels of {names}.")
    labels = bags.require_labels() | marked

    known = _known_names(bags, events, met, columns)
    # A label that no known instance shows may be anywhere, so the rest cannot be taken for novel.
    shown = np.column_stack(
        [np.bincount(owners, known == name, len(bags)) > 0 for name in bags.class_names]
    )
    known[(labels & ~shown).any(1)[owners] & (known == NOVEL)] = None
    free = np.bincount(owners, np.equal(known, np.array(None)), len(bags))
    known[((labels & ~shown).sum(1) > free)[owners]] = None
    if bags.known is not None:
        known = np.where(bags.is_known, bags.known, known)
    return dataclasses.replace(bags, labels=labels, unknown=bags.unknown & ~marked, known=known)


def with_timed_labels(reading: Reading, source: str, options: Options) -> Reading:
    for role, path in (("known", options.known_file), ("truth", options.truth_file)):
        if path is None:
            continue
        bags = reading.bags
        events, files = read_events(path, bags, source, options)
        _refuse_late_events(path, bags, events)
        if role == "known":
            bags = _with_known(path, bags, events)
        else:
            bags = _with_truth(path, bags, events, options.classes or bags.class_names)
        reading = reading.including(path, f"{role} events", bags, files)
    return reading
