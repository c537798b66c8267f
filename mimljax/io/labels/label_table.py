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
    frame: pd.DataFrame
    bag: int
    prefixes: list[int]
    labels: list[int]
    presence: int | None
    kept: list[int]
    groups: list[int]
    """Those that name a patient or a site. They are carried along unasked."""
    join_by: int | None
    has_events: bool
    hedges: bool
    """Whether its other columns show that -1 means unknown."""


def _named(header: Header, pattern: re.Pattern[str]) -> list[int]:
    return [c for c, name in enumerate(header.names) if pattern.fullmatch(name_key(name))]


def _id_column(header: Header, frame: pd.DataFrame, bags: Bags, options: Options) -> int:
    """`bag_column` may name the first file's column. Failing a name, the ids themselves decide."""
    named = header.matching(options.bag_column) if options.bag_column else []
    if len(named := named or header.conventional(BAG_NAMES)) == 1:
        return named[0]
    if not (columns := _named(header, ID_NAME)):
        return header.bag_column(options)
    others = header.matching(options.join_by or "") + _named(header, _LAST_FILE)
    columns = [column for column in columns if column not in others] or columns
    rows = {}
    for column in columns:
        codes, ids = factorize(frame[column])
        rows[column] = np.append(first_rows(codes), -1)[match_ids(bags.ids, ids)]
    counts = {column: (rows[column] >= 0).sum() for column in columns}
    best = max(columns, key=lambda c: (counts[c], not names_a_group(header.names[c])))
    for column in columns:
        # Patients and slides may both be numbered from 1, and neither column need match them all.
        differs = (rows[column] != rows[best]) & (rows[column] >= 0)
        if differs.any() and 2 * counts[column] >= counts[best]:
            raise DataError(
                f"{header.source}: both {header.names[best]!r} and {header.names[column]!r} hold "
                f"the bags' ids. Choose one with {option('bag_column')}."
            )
    return best


def _label_columns(header: Header, rest: list[int], has_events: bool) -> list[int]:
    """Where none is named for labels, they are all the columns that have no other use."""
    events = [c for c in _named(header, _EVENT_LABEL) if c in rest and has_events]
    splits = _named(header, _SPLIT)  # One of them alone may be a class: a train.
    others = {column for column in rest if names_a_person(header.names[column])}
    others |= set(splits if len(splits) > 1 else ())
    rest = events or [c for c in rest if c not in others and not header.is_saved_index(c)]
    # A site may be what is to be learned, if the table has nothing else.
    rest = [column for column in rest if not names_a_group(header.names[column])] or rest
    if set(rest) <= set(_named(header, _FOLD)):
        return []
    doubtful = [header.names[c] for c in rest if events or looks_like_id(header.names[c])]
    if len(events) > 1 or 0 < len(doubtful) < len(rest):
        raise DataError(
            f"{header.source}: it is not clear whether {some_of(doubtful)} hold labels. "
            f"Name the columns that do with {option('labels')}."
        )
    return rest


def _times(header: Header, frame: pd.DataFrame, has_labels: bool) -> list[int]:
    """The columns that say when an event is. Classes may be named start and stop too."""
    times = _named(header, _TIME)
    are_flags = all(
        as_flag(text or "0") is not None for c in times for text in set(texts(frame[c]))
    )
    return times if has_labels or _named(header, _EVENT_LABEL) or not are_flags else []


def _are_events(
    header: Header, frame: pd.DataFrame, labels: list[int], times: list[int], repeats: bool
) -> bool:
    """A sheet with a row for each patient may have an age of `onset`, or two dates, too."""
    is_named = bool(set(labels) & set(_named(header, _EVENT_LABEL)))
    clocks = [column for column in times if not np.isnan(times_or_numbers(frame[column])).all()]
    return len(clocks) > 1 or (bool(times) and (is_named or repeats))


def _hedges_with_minus_one(frame: pd.DataFrame, columns: list[int]) -> bool:
    """Whether some column has -1 beside 0 and 1, and so shows what the table means by it."""
    found = (set(factorize(frame[column])[1]) - {""} for column in columns)
    return any(len(own) <= MOST_MARKS and are_flags(own) and undecided(own) for own in found)


def label_table(table: Table, bags: Bags, options: Options) -> LabelTable:
    header = Header(table.name, table.header)
    if not (chunks := list(table.chunks)):
        raise DataError(f"{table.name}: it has a header but no rows. Add the labels below it.")
    bag = _id_column(header, pd.concat(chunks), bags, options)
    frame = pd.concat(data_rows(dataclasses.replace(table, chunks=chunks), bag))
    prefixes = [column for name in options.id_prefixes for column in header.matching(name)]
    ids = id_cells(table, frame, bag, prefixes).astype(str)
    carried = Header(table.name, list(bags.columns))
    kept = header.select(
        (name for name in options.keep if not carried.matching(name)), "carried columns"
    )
    join_by = header.select(filter(None, [options.join_by]), "what joins the bags")[:1]
    marks = [column for name in presence_name(options) for column in header.matching(name)]
    taken = {bag, *kept, *join_by, *marks}
    labels = header.label_columns(options, taken)
    times = [column for column in _times(header, frame, bool(labels)) if column not in labels]
    rest = [column for column in range(len(table.header)) if column not in {*taken, *times}]
    is_bag_named = options.bag_column or name_key(table.header[bag]) in BAG_NAMES
    is_guess = not (labels or times or is_bag_named)
    if not (labels := labels or _label_columns(header, rest, bool(times))) and not join_by:
        raise DataError(
            f"{table.name}: it has no column of labels. Add one named 'labels', or name it with "
            f"{option('labels')}."
        )
    rest = [column for column in rest if column not in labels and table.header[column]]
    repeats, presence = bool(ids.duplicated().any()), None
    has_events = _are_events(header, frame, labels, times, repeats)
    if len(labels) == 1:
        presence = presence_column(header, frame, rest + kept, has_events or repeats, options)
    groups = [column for column in rest if names_a_group(table.header[column])]
    read = f"{table.name}: reading ids from {table.header[bag]!r} and labels from "
    read += some_of(table.header[column] for column in labels) or "no column"
    used = {*groups, *prefixes, presence}
    if unused := some_of(table.header[column] for column in rest if column not in used):
        notice(f"{read}, and not using {unused}. To carry columns along, set {option('keep')}.")
    elif is_guess and labels:
        notice(f"{read}. To choose other columns, set {option('labels')}.")
    if times and len(labels) == 1:
        is_timed = (texts(frame[times[0]]) != "") & (texts(frame[labels[0]]) == "")
        # A clip with no event may be given a row of its own, with or without times.
        is_shared = ids.duplicated(keep=False).to_numpy()
        if options.blank is None and (lines := some_of(frame.index[is_timed & is_shared])):
            notice(
                f"{table.name}: the events at {table.unit} {lines} have no label, and add none. If "
                f"they could be any class, set {option('blank')} to 'unknown'."
            )
    joining = next(iter(join_by), None)
    hedges = _hedges_with_minus_one(frame, rest)
    return LabelTable(
        frame, bag, prefixes, labels, presence, kept, groups, joining, has_events, hedges
    )
