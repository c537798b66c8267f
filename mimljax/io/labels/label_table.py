"""Which column of a table of labels holds the labels, the time of an event, or a group."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.groups import names_a_group, names_a_person
from mimljax.bags.words import MOST_MARKS, are_flags, as_flag, name_key, split_part, undecided
from mimljax.io.cells import factorize, is_number, texts
from mimljax.io.common import DataError, Options, notice, option
from mimljax.io.labels.id_column import id_column
from mimljax.io.labels.matching import match_ids
from mimljax.io.labels.presence import presence_column, presence_name
from mimljax.io.tables.headers import NAMELESS
from mimljax.io.tables.roles import REMARK, Header, looks_like_id
from mimljax.io.tables.rows import data_rows, id_cells
from mimljax.io.tables.stacking import FILE_NAME
from mimljax.io.tables.table import BAG_NAMES, LABEL_NAMES, Table
from mimljax.io.tables.times import times_or_numbers

_TIME = re.compile(
    r"(event)?(onset|offset|start|begin|end|stop)(time|offset)?(\(?(s|secs?|seconds|ms)\)?)?"
)
_EVENT_LABEL = re.compile(r"event(labels?)?|species(code)?|annotation|(common|scientific)name")
_FOLD = re.compile(r"split|k?fold[0-9]*")
# What Raven and detectors record of each event, beside its label.
_MEASUREMENT = re.compile(
    r"selection|view|channel|(begin|end)(file|path|date|clock|hour).*|duration|confidence"
    r"|(low|high|min|max)freq.*|.*\((s|k?hz|db.*|u|bits|frames|samples|%)\)|.*time.*rel"
)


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


def _is_empty(cells: pd.Series) -> bool:
    return not any(factorize(cells)[1])


def holds_split(cells: pd.Series) -> bool:
    parts = {split_part(text) for text in factorize(cells)[1] if text}
    return len(parts) > 1 and None not in parts


def _label_columns(
    header: Header, frame: pd.DataFrame, rest: list[int], has_events: bool, options: Options
) -> list[int]:
    """The label columns of a table that names none so: those in `rest` with no other use."""
    others = {column for column in rest if names_a_person(header.names[column])}
    others.update(header.like(_FOLD))
    others.update(column for column in rest if holds_split(frame[column]))
    splits = [column for column in rest if split_part(header.names[column])]
    if len(splits) > 1:  # A column named train, with no test beside it, may be the class train.
        others.update(splits)
    rest = [column for column in rest if column not in others and not header.is_saved_index(column)]
    events = []
    if has_events:  # Raven adds a column Annotation, which stays empty if people use their own.
        filled = [column for column in rest if not _is_empty(frame[column])]
        events = [column for column in header.like(_EVENT_LABEL) if column in filled]
        unused = set(header.like(_EVENT_LABEL) + header.like("tags")) - set(filled)
        rest = events or [column for column in rest if column not in unused] or rest
    # A column such as the site, or notes, is taken for the labels only if there is nothing else.
    remarks = [] if events else header.like(REMARK)
    rest = [column for column in rest if not names_a_group(header.names[column])] or rest
    rest = [column for column in rest if column not in remarks] or rest
    names = [header.names[column] for column in rest]
    if len(rest) > 1 and names[-1] in map(NAMELESS.format, range(len(header.names) + 1)):
        raise DataError(
            f"{header.source}: it has no header, so nothing says which columns hold labels. Add a "
            f"line that names them, or choose among {some_of(names)} with {option('labels')}."
        )
    doubtful = [name for name in names if events or looks_like_id(name)]
    if len(events) > 1 or 0 < len(doubtful) < len(rest):
        raise DataError(
            f"{header.source}: it is not clear whether {some_of(doubtful)} hold labels. "
            f"Name the columns that do, among {some_of(names)}, with "
            f"{option(options.labels_option)}."
        )
    return rest


def _times(header: Header, frame: pd.DataFrame, has_labels: bool) -> list[int]:
    """The columns that say when an event is.

    Columns such as start and stop may instead be classes, if they hold only yes and no and the
    table has no other labels.
    """
    times = header.like(_TIME)
    if has_labels or header.like(_EVENT_LABEL):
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
    is_named = bool(set(labels) & set(header.like(_EVENT_LABEL)))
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


def _marked(frame: pd.DataFrame, absent: pd.DataFrame) -> pd.DataFrame:
    """The labels of a table that has no row for the bag are unknown, and not blank."""
    frame = frame.copy()
    for column, is_absent in absent.items():
        frame.loc[is_absent.to_numpy(), column] = "?"
    return frame


def _refuse_missing_labels(table: Table, labels: list[int], options: Options) -> None:
    """Refuse a table with no column of labels, or a folder in which some file lacks that column."""
    cure = f"or choose the columns with {option(options.labels_option)}."
    if not labels:
        raise DataError(
            f"{table.name}: it has no column of labels; its columns are "
            f"{some_of(name for name in table.header if name != FILE_NAME)}. Add one named "
            f"'labels', {cure}"
        )
    keys = {name_key(table.header[column]) for column in labels}
    lacking = [file for file, columns in table.parts.items() if not keys & columns]
    if 0 < len(lacking) < len(table.parts):
        raise DataError(
            f"{table.name}: {some_of(lacking)} lack the column of labels "
            f"{some_of(table.header[column] for column in labels)}. Add it to each, {cure}"
        )


def _refuse_ids_as_labels(table: Table, cells: pd.Series, bags: Bags) -> None:
    """Refuse labels that are the ids of other bags, as in lists that were not told for such."""
    values = [text for text in texts(cells) if text]
    if len(set(values)) < len(values) or all(map(is_number, values)):
        return
    matches = np.count_nonzero(match_ids(values, bags.ids) >= 0)
    if 2 * matches > len(values):
        raise DataError(
            f"{table.name}: the column {table.heading(cells)!r} holds ids of bags, and no labels. "
            "Give a row for each bag, or only lists of ids, each under its class."
        )


def bag_column(table: Table, ids: Sequence[str], options: Options) -> int:
    column = id_column(table, ids, options)
    if column is not None:
        return column
    if FILE_NAME in table.header:
        raise DataError(
            f"{table.name}: no column says which recording each event is in, and its name is none "
            f"of {some_of(ids)}. Name it after its recording, or add a column named filename; in "
            "Raven, that is the measurement Begin File."
        )
    raise DataError(
        f"{table.name}: no column holds the ids of the bags, which are {some_of(ids)}; the table "
        f"starts with {some_of(name[:40] for name in table.header)}. Make the ids agree, or set "
        f"{option('bag_column')} or {option('delimiter')}."
    )


def label_table(table: Table, bags: Bags, options: Options) -> LabelTable:
    header = Header(table.name, table.header)
    bag = bag_column(table, bags.ids, options)
    is_merged = table.absent is not None
    frame = table.whole() if is_merged else pd.concat(data_rows(table, bag))
    prefixes = [] if is_merged else header.matching_any(options.id_prefixes)
    carried = Header(table.name, list(bags.columns))
    kept = header.select(
        (name for name in options.keep if not carried.matching(name)), "carried columns"
    )
    join_by = header.select_one(options.join_by, "what joins the bags")
    marks = header.matching_any(presence_name(options))
    taken = {bag, *kept, *join_by, *marks}
    labels = header.label_columns(options, taken)
    times = [column for column in _times(header, frame, bool(labels)) if column not in labels]
    taken.update(times, header.matching(FILE_NAME), header.like(_MEASUREMENT) if times else ())
    rest = [column for column in range(len(table.header)) if column not in taken]
    is_bag_named = options.bag_column or name_key(table.header[bag]) in BAG_NAMES
    is_guess = not (labels or times or is_bag_named)
    if not labels:
        labels = _label_columns(header, frame, rest, bool(times), options)
    if labels or not (join_by or kept):  # A table may only join bags, or describe them.
        _refuse_missing_labels(table, labels, options)
    rest = [column for column in rest if column not in labels and table.header[column]]
    if not is_merged:  # A column that is not used, such as a legend, may run on further.
        is_row = np.any([texts(frame[column]) != "" for column in (bag, *labels)], 0)
        frame = frame[is_row]
    ids = id_cells(table, frame, bag, prefixes).astype(str)
    if len(labels) == 1 and name_key(table.header[labels[0]]) not in LABEL_NAMES and not times:
        _refuse_ids_as_labels(table, frame[labels[0]], bags)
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
    if table.absent is not None and not has_events:
        frame = _marked(frame, table.absent[labels])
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
