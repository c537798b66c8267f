"""A column that says whether each row's label is there, or was looked for and is not."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from mimljax.bags import words
from mimljax.bags.checks import some_of
from mimljax.bags.labels import Labels
from mimljax.io import flag_columns
from mimljax.io.cells import factorize
from mimljax.io.common import DataError, Options, notice, option
from mimljax.io.roles import Header
from mimljax.io.table import Table

NO_COLUMN = "none"
_SAYS_PRESENT = re.compile(
    r"labeltype|polarity|presence(absence)?|(is)?(present|positive)|detected"
)
_SAYS_ABSENT = re.compile(r"(is)?(absent|negative)|absence")
# A no in one of these may mean that the label is wrong, or only that nobody has looked at it yet.
_VERDICT = re.compile(
    r"(is)?(correct|valid|validated|verified|confirmed|accepted|truepositive|tp)"
    r"|validation|verification|verdict|status|result|outcome"
)


def presence_column(
    header: Header, frame: pd.DataFrame, others: Iterable[int], options: Options
) -> int | None:
    """Among the `others`, which stand beside a table's one column of labels."""
    if options.presence_column is not None:
        wanted = [] if options.presence_column == NO_COLUMN else [options.presence_column]
        return next(iter(header.select(wanted, "what says whether a label is present")), None)
    clear, doubtful = [], []
    for column in others:
        key, texts = words.name_key(header.names[column]), factorize(frame[column])[1]
        known = {text for text in texts if text and not words.says_missing(text, options.missing)}
        flags = {words.as_flag(text) for text in known}
        if _SAYS_PRESENT.fullmatch(key) or _SAYS_ABSENT.fullmatch(key):
            clear += [column] if flags - {None} else []
        elif False in flags and None not in flags:
            are_results = words.are_flags(known, results=True) and not words.are_flags(known)
            if are_results and options.has_events:
                clear.append(column)
            elif _VERDICT.fullmatch(key) and (are_results or options.has_events):
                doubtful.append(column)
    if len(clear) == 1 or not clear + doubtful:
        return next(iter(clear), None)
    raise DataError(
        f"{header.source}: {some_of(header.names[column] for column in clear or doubtful)} may say "
        f"that a row's label is absent. Name the column that does with "
        f"{option('presence_column')}, or set that to '{NO_COLUMN}'."
    )


def as_marked(table: Table, rows: Labels, presence: pd.Series, options: Options) -> Labels:
    """A row's classes are absent where it says no, and unknown where it says neither."""
    cure = f"set {option('presence_column')} to '{NO_COLUMN}'"
    marks = flag_columns.marks_of(table, presence.to_frame(), options, cure)
    is_yes, is_no = marks == flag_columns.YES, marks == flag_columns.NO
    if not is_no.any():  # In a column of marks, a blank is the only way to say no.
        is_no = marks == flag_columns.BLANK
    if _SAYS_ABSENT.fullmatch(words.name_key(table.heading(presence))):
        is_yes, is_no = is_no, is_yes
    if count := np.count_nonzero(is_no & rows.matrix.any(1, keepdims=True)):
        notice(
            f"{table.name}: the column {table.heading(presence)!r} marks {count:,} of its rows as "
            f"negative, so they give their bags no label. To overrule that, {cure}."
        )
    return Labels(rows.matrix & is_yes, rows.unknown | rows.matrix & ~is_yes & ~is_no, rows.classes)
