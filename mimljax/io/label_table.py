"""Which column of a table of labels is the id, the labels, or the time of an event."""

import dataclasses
import re
from typing import NamedTuple

import pandas as pd

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.io.cells import as_flag, factorize, name_key, texts
from mimljax.io.common import DataError, Options, notice, option
from mimljax.io.matching import match_ids
from mimljax.io.roles import Header, looks_like_id
from mimljax.io.rows import data_rows
from mimljax.io.table import BAG_NAMES, ID_NAME, Table

_TIME = re.compile(
    r"(event)?(onset|offset|start|begin|end|stop)(time)?(\(?(s|secs?|seconds|ms)\)?)?"
)
_EVENT_LABEL = re.compile(r"event(labels?)?|species(code)?|annotation|(common|scientific)name")


class LabelTable(NamedTuple):
    frame: pd.DataFrame
    bag: int
    labels: list[int]
    kept: list[int]
    group: int | None
    has_events: bool


def _named(header: Header, pattern: re.Pattern[str]) -> list[int]:
    return [c for c, name in enumerate(header.names) if pattern.fullmatch(name_key(name))]


def _id_column(header: Header, frame: pd.DataFrame, bags: Bags, options: Options) -> int:
    """`bag_column` may name the first file's column. Failing a name, the ids themselves decide."""
    named = header.matching(options.bag_column) if options.bag_column else []
    if len(named := named or header.conventional(BAG_NAMES)) == 1:
        return named[0]
    if not (columns := _named(header, ID_NAME)):
        return header.bag_column(options)
    found = {c: match_ids(bags.ids, factorize(frame[c])[1]) for c in columns}
    best = max(columns, key=lambda column: (found[column] >= 0).sum())
    rows = {c: pd.Series(frame.index).groupby(factorize(frame[c])[0]).min() for c in columns}
    for column in columns:
        is_rival = (found[column] >= 0).sum() == (found[best] >= 0).sum() > 0
        own, other = (rows[c].reindex(found[c]).reset_index(drop=True) for c in (column, best))
        if is_rival and not own.equals(other):
            raise DataError(
                f"{header.source}: both {header.names[best]!r} and {header.names[column]!r} hold "
                f"the bags' ids. Choose one with {option('bag_column')}."
            )
    return best


def _label_columns(header: Header, rest: list[int], has_events: bool) -> list[int]:
    """Where none is named for labels, they are all the columns that have no other use."""
    events = [c for c in _named(header, _EVENT_LABEL) if c in rest and has_events]
    if not (rest := events or [column for column in rest if not header.is_saved_index(column)]):
        raise DataError(f"{header.source}: it has no column of labels. Add one named 'labels'.")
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


def label_table(table: Table, bags: Bags, options: Options) -> LabelTable:
    header = Header(table.name, table.header)
    if not (chunks := list(table.chunks)):
        raise DataError(f"{table.name}: it has a header but no rows. Add the labels below it.")
    bag = _id_column(header, pd.concat(chunks), bags, options)
    frame = pd.concat(data_rows(dataclasses.replace(table, chunks=chunks), bag))
    carried = Header(table.name, list(bags.columns))
    kept = header.select(
        (name for name in options.keep if not carried.matching(name)), "carried columns"
    )
    groups = header.select(filter(None, [options.join_by]), "what joins the bags")[:1]
    labels = header.label_columns(options, taken := {bag, *kept, *groups})
    times = [column for column in _times(header, frame, bool(labels)) if column not in labels]
    rest = [column for column in range(len(table.header)) if column not in {*taken, *times}]
    labels = labels or _label_columns(header, rest, bool(times))
    if unused := some_of(table.header[c] for c in rest if c not in labels and table.header[c]):
        notice(f"{table.name}: {unused} are not used. To carry them along, set {option('keep')}.")
    if times and len(labels) == 1:
        is_timed = (texts(frame[times[0]]) != "") & (texts(frame[labels[0]]) == "")
        # A clip with no event may be given a row of its own, with or without times.
        is_shared = frame[bag].astype(str).duplicated(keep=False).to_numpy()
        if lines := some_of(frame.index[is_timed & is_shared]):
            notice(f"{table.name}: the events at {table.unit} {lines} have no label, and add none.")
    return LabelTable(frame, bag, labels, kept, groups[0] if groups else None, bool(times))
