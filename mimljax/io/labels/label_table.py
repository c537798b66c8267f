"""Which column of a table of labels is the id, the labels, or the time of an event."""

import dataclasses
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.groups import names_a_group, names_a_person
from mimljax.bags.words import MOST_MARKS, are_flags, as_flag, name_key, undecided
from mimljax.io.cells import factorize, texts
from mimljax.io.common import DataError, Options, notice, option
from mimljax.io.labels.matching import match_ids
from mimljax.io.labels.presence import presence_column, presence_name
from mimljax.io.tables.roles import Header, looks_like_id
from mimljax.io.tables.rows import data_rows, first_rows, id_cells
from mimljax.io.tables.table import BAG_NAMES, ID_NAME, Table
from mimljax.io.tables.times import times_or_numbers

_TIME = re.compile(
    r"(event)?(onset|offset|start|begin|end|stop)(time|offset)?(\(?(s|secs?|seconds|ms)\)?)?"
)
_EVENT_LABEL = re.compile(r"event(labels?)?|species(code)?|annotation|(common|scientific)name")
_FOLD = re.compile(r"split|k?fold[0-9]*")
_LAST_FILE = re.compile(r"end(file|path)")  # Raven: where an event runs on into the next file.
_SPLIT = re.compile(r"train|val|valid|validation|test")


class LabelTable(NamedTuple):
    """The rows of a table of labels, and the position of the columns in each role."""

    frame: pd.DataFrame
    bag: int
    prefixes: list[int]
    labels: list[int]
    presence: int | None
    kept: list[int]
    groups: list[int]
    """The columns that name a patient or a site. They are carried along even without `keep`."""
    join_by: int | None
    has_events: bool
    minus_one_is_unknown: bool
    """Whether the table's other columns show that it writes -1 for unknown."""


def _named(header: Header, pattern: re.Pattern[str]) -> list[int]:
    return [column for column, name in enumerate(header.names) if pattern.fullmatch(name_key(name))]


def _id_column(header: Header, frame: pd.DataFrame, bags: Bags, options: Options) -> int:
    """The column of bag ids: the one that is named so, or else the one that matches most bags.

    `bag_column` need not be here, because it may name a column of the file of features.
    """
    named = header.matching(options.bag_column) if options.bag_column else []
    named = named or header.conventional(BAG_NAMES)
    if len(named) == 1:
        return named[0]
    columns = _named(header, ID_NAME)
    if not columns:
        return header.bag_column(options)
    others = header.matching(options.join_by or "") + _named(header, _LAST_FILE)
    columns = [column for column in columns if column not in others] or columns
    rows = {}  # By column: the row that it gives each bag, or -1.
    for column in columns:
        codes, ids = factorize(frame[column])
        rows[column] = np.append(first_rows(codes), -1)[match_ids(bags.ids, ids)]
    counts = {column: (rows[column] >= 0).sum() for column in columns}
    best = max(
        columns, key=lambda column: (counts[column], not names_a_group(header.names[column]))
    )
    for column in columns:
        # Patients and slides may both be numbered from 1. If a second column matches many bags,
        # but to other rows, the counts cannot be trusted to choose between the two.
        differs = (rows[column] != rows[best]) & (rows[column] >= 0)
        if differs.any() and 2 * counts[column] >= counts[best]:
            raise DataError(
                f"{header.source}: both {header.names[best]!r} and {header.names[column]!r} hold "
                f"the bags' ids. Choose one with {option('bag_column')}."
            )
    return best


def _label_columns(header: Header, rest: list[int], has_events: bool) -> list[int]:
    """The label columns of a table that names none so: those in `rest` with no other use."""
    events = []
    if has_events:
        events = [column for column in _named(header, _EVENT_LABEL) if column in rest]
    others = {column for column in rest if names_a_person(header.names[column])}
    splits = _named(header, _SPLIT)
    if len(splits) > 1:  # A column named train, with no test beside it, may be the class train.
        others.update(splits)
    rest = events or [
        column for column in rest if column not in others and not header.is_saved_index(column)
    ]
    # A column such as the site is taken for the labels only if the table has nothing else.
    rest = [column for column in rest if not names_a_group(header.names[column])] or rest
    if set(rest) <= set(_named(header, _FOLD)):
        return []
    doubtful = [
        header.names[column] for column in rest if events or looks_like_id(header.names[column])
    ]
    if len(events) > 1 or 0 < len(doubtful) < len(rest):
        raise DataError(
            f"{header.source}: it is not clear whether {some_of(doubtful)} hold labels. "
            f"Name the columns that do with {option('labels')}."
        )
    return rest


def _times(header: Header, frame: pd.DataFrame, has_labels: bool) -> list[int]:
    """The columns that say when an event is.

    Columns such as start and stop may instead be classes, if they hold only yes and no and the
    table has no other labels.
    """
    times = _named(header, _TIME)
    if has_labels or _named(header, _EVENT_LABEL):
        return times
    values = {text for column in times for text in texts(frame[column])}
    hold_flags = all(as_flag(text or "0") is not None for text in values)
    return [] if hold_flags else times


def _are_events(
    header: Header, frame: pd.DataFrame, labels: list[int], times: list[int], repeats: bool
) -> bool:
    """Whether each row is an event. `repeats` says whether some bag has several rows.

    A column that is named like a time is not enough: a sheet with a row for each patient may have
    an age of `onset`, or a start and an end date.
    """
    is_named = bool(set(labels) & set(_named(header, _EVENT_LABEL)))
    clocks = [column for column in times if not np.isnan(times_or_numbers(frame[column])).all()]
    return len(clocks) > 1 or (bool(times) and (is_named or repeats))


def _hedges_with_minus_one(frame: pd.DataFrame, columns: list[int]) -> bool:
    """Whether some column has -1 beside 0 and 1, and so shows what the table means by it."""
    for column in columns:
        _, values = factorize(frame[column])
        marks = set(values) - {""}
        if len(marks) <= MOST_MARKS and are_flags(marks) and undecided(marks):
            return True
    return False


def _note_events_without_labels(
    table: Table, ids: pd.Series, times: pd.Series, labels: pd.Series
) -> None:
    lacks_label = (texts(times) != "") & (texts(labels) == "")
    # A clip with no event may have a single unlabelled row, with or without times. That is no gap.
    has_other_rows = ids.duplicated(keep=False).to_numpy()
    lines = some_of(labels.index[lacks_label & has_other_rows])
    if lines:
        notice(
            f"{table.name}: the events at {table.unit} {lines} have no label, and add none. If "
            f"they could be any class, set {option('blank')} to 'unknown'."
        )


def label_table(table: Table, bags: Bags, options: Options) -> LabelTable:
    header = Header(table.name, table.header)
    chunks = list(table.chunks)
    if not chunks:
        raise DataError(f"{table.name}: it has a header but no rows. Add the labels below it.")
    bag = _id_column(header, pd.concat(chunks), bags, options)
    frame = pd.concat(data_rows(dataclasses.replace(table, chunks=chunks), bag))
    prefixes = [column for name in options.id_prefixes for column in header.matching(name)]
    ids = id_cells(table, frame, bag, prefixes).astype(str)
    carried = Header(table.name, list(bags.columns))
    kept = header.select(
        (name for name in options.keep if not carried.matching(name)), "carried columns"
    )
    join_by = header.select_one(options.join_by, "what joins the bags")
    marks = [column for name in presence_name(options) for column in header.matching(name)]
    taken = {bag, *kept, *join_by, *marks}
    labels = header.label_columns(options, taken)
    times = [column for column in _times(header, frame, bool(labels)) if column not in labels]
    rest = [column for column in range(len(table.header)) if column not in {*taken, *times}]
    is_bag_named = options.bag_column or name_key(table.header[bag]) in BAG_NAMES
    is_guess = not (labels or times or is_bag_named)
    if not labels:
        labels = _label_columns(header, rest, has_events=bool(times))
    if not labels and not join_by:
        raise DataError(
            f"{table.name}: it has no column of labels. Add one named 'labels', or name it with "
            f"{option('labels')}."
        )
    rest = [column for column in rest if column not in labels and table.header[column]]
    repeats = bool(ids.duplicated().any())
    has_events = _are_events(header, frame, labels, times, repeats)
    presence = None
    if len(labels) == 1:
        presence = presence_column(header, frame, rest + kept, has_events or repeats, options)
    groups = [column for column in rest if names_a_group(table.header[column])]

    label_names = some_of(table.header[column] for column in labels) or "no column"
    choice = f"{table.name}: reading ids from {table.header[bag]!r} and labels from {label_names}"
    used = {*groups, *prefixes, presence}
    unused = some_of(table.header[column] for column in rest if column not in used)
    if unused:
        notice(f"{choice}, and not using {unused}. To carry columns along, set {option('keep')}.")
    elif is_guess and labels:
        notice(f"{choice}. To choose other columns, set {option('labels')}.")
    if times and len(labels) == 1 and options.blank is None:
        _note_events_without_labels(table, ids, frame[times[0]], frame[labels[0]])
    return LabelTable(
        frame=frame,
        bag=bag,
        prefixes=prefixes,
        labels=labels,
        presence=presence,
        kept=kept,
        groups=groups,
        join_by=join_by[0] if join_by else None,
        has_events=has_events,
        minus_one_is_unknown=_hedges_with_minus_one(frame, rest),
    )
