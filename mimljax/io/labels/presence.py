"""A column that says whether each row's label is there, or was looked for and is not."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from mimljax.bags import words
from mimljax.bags.checks import some_of
from mimljax.bags.labels import Labels
from mimljax.io.cells import factorize
from mimljax.io.common import DataError, Options, notice, option
from mimljax.io.tables.roles import Header
from mimljax.io.tables.table import Table

_NO_COLUMN = "none"
# Perch has label_type, Darwin Core occurrenceStatus, and DCASE's few-shot tables Q.
_SAYS_PRESENT = re.compile(
    r"labeltype|occurrencestatus|q|presence(absence)?|(is)?(present|positive)|detect(ed|ion)"
)
_SAYS_ABSENT = re.compile(r"(is)?(absent|negative)|absence")
# A no in one of these may mean that the label is wrong, or only that nobody has looked at it yet.
_VERDICT = re.compile(
    r"correct|valid|verif|confirm|accept|check|review|verdict|status|result|outcome|^tp$|^value$"
)
_COUNT = re.compile(r"(individual)?count|abundance")


def presence_name(options: Options) -> tuple[str, ...]:
    """The column that the option names, if it names one."""
    name = (options.presence_column or _NO_COLUMN).partition("=")[0].strip()
    return () if name == _NO_COLUMN else (name,)


def _names_presence(key: str) -> bool:
    return bool(_SAYS_PRESENT.fullmatch(key) or _SAYS_ABSENT.fullmatch(key))


def _findings(key: str, texts: Iterable[str], options: Options) -> dict[str, bool | None]:
    """What each text that is not missing says of its row's label. None if that is not clear."""
    known = {text for text in texts if text and not words.says_missing(text, options.missing)}
    if value := (options.presence_column or "").partition("=")[2].strip():
        return {text: words.is_among(text, [value]) for text in known}
    known -= words.undecided(known)
    if _COUNT.fullmatch(key) and all(map(str.isdecimal, known)):
        return {text: int(text) > 0 for text in known}
    found = {text: words.as_finding(text) for text in known}
    if _SAYS_ABSENT.fullmatch(key):
        return {text: None if flag is None else not flag for text, flag in found.items()}
    return found


def _may_say_absent(key: str, found: dict[str, bool | None], is_long: bool) -> bool:
    """For a column whose name or values leave that open, such as `verified`, `rain` or `ER`."""
    if _names_presence(key):
        return len(found) in (2, 3)  # With more values it is a grade, or a count.
    if False not in found.values() or None in found.values():
        return False
    are_plain = words.are_flags(found) or bool(_COUNT.fullmatch(key))
    is_named = bool(_VERDICT.search(key) or _COUNT.fullmatch(key))
    return (is_long and is_named) if are_plain else (is_long or is_named)


def presence_column(
    header: Header, frame: pd.DataFrame, others: Iterable[int], is_long: bool, options: Options
) -> int | None:
    """Among the `others`, which stand beside a table's one column of labels.

    In a long table, a bag has a row for each event or class.
    """
    if options.presence_column is not None:
        named = header.select(presence_name(options), "what says whether a label is present")
        return next(iter(named), None)
    clear, doubtful = [], []
    for column in others:
        key = words.name_key(header.names[column])
        is_clear = _names_presence(key)
        if not (is_clear or is_long or _VERDICT.search(key)):
            continue
        texts = factorize(frame[column])[1]
        if len(texts) > words.MOST_MARKS and not _COUNT.fullmatch(key):
            continue
        found = _findings(key, texts, options)
        if is_clear and found and None not in found.values():
            clear.append(column)
        elif _may_say_absent(key, found, is_long):
            doubtful.append(column)
    if len(clear) == 1 or not clear + doubtful:
        return next(iter(clear), None)
    names = [header.names[column] for column in clear or doubtful]
    raise DataError(
        f"{header.source}: {some_of(names)} may say that a row's label is absent. If so, set "
        f"{option('presence_column')} to the column and its value for present, as in "
        f"'{names[0]}=yes'. If not, set it to '{_NO_COLUMN}'."
    )


def as_marked(table: Table, rows: Labels, presence: pd.Series, options: Options) -> Labels:
    """A row's classes are absent where it says no, and unknown where it says neither."""
    name, (codes, texts) = table.heading(presence), factorize(presence)
    found = _findings(words.name_key(name), texts, options)
    unclear = [text for text, flag in found.items() if flag is None]
    if unclear or ("=" in (options.presence_column or "") and not any(found.values())):
        raise DataError(
            f"{table.name}: the column {name!r} holds {some_of(sorted(found))}. Say which means "
            f"present with {option('presence_column')}, as in '{name}=yes', and which mean unknown "
            f"with {option('missing')}."
        )
    if found and all(words.are_flags([text]) and words.as_flag(text) for text in found):
        found[""] = not next(iter(found.values()))  # In a column of marks, a blank says no.
    is_yes, is_no = (
        np.array([found.get(text) is flag for text in texts], bool)[codes, None]
        for flag in (True, False)
    )
    if count := np.count_nonzero(is_no & rows.matrix.any(1, keepdims=True)):
        notice(
            f"{table.name}: the column {name!r} marks {count:,} of its rows as negative, so they "
            f"give their bags no label. To overrule that, set {option('presence_column')} to "
            f"'{_NO_COLUMN}'."
        )
    return Labels(rows.matrix & is_yes, rows.unknown | rows.matrix & ~is_yes & ~is_no, rows.classes)
