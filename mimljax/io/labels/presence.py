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
    """The name that `presence_column` gives, in a tuple that is empty if it gives none."""
    name = (options.presence_column or _NO_COLUMN).partition("=")[0].strip()
    return () if name == _NO_COLUMN else (name,)


def _names_presence(key: str) -> bool:
    return bool(_SAYS_PRESENT.fullmatch(key) or _SAYS_ABSENT.fullmatch(key))


def _findings(key: str, texts: Iterable[str], options: Options) -> dict[str, bool | None]:
    """For each text that is not missing: whether it says present, or None if that is unclear."""
    known = {text for text in texts if text and not words.says_missing(text, options.missing)}
    word_for_present = (options.presence_column or "").partition("=")[2].strip()
    if word_for_present:
        return {text: words.is_among(text, [word_for_present]) for text in known}
    known -= words.undecided(known)
    if _COUNT.fullmatch(key) and all(map(str.isdecimal, known)):
        return {text: int(text) > 0 for text in known}
    found = {text: words.as_finding(text) for text in known}
    if _SAYS_ABSENT.fullmatch(key):
        return {text: None if flag is None else not flag for text, flag in found.items()}
    return found


def _may_say_absent(key: str, found: dict[str, bool | None], is_long: bool) -> bool:
    """Whether a column such as `verified` might mark absent labels, so that the user must say.

    Plain yes and no need both a telling name and a long table, as any column, such as `rain`, may
    hold them. Words such as positive and negative need only one of the two.
    """
    if _names_presence(key):
        return len(found) in (2, 3)  # With more values it is a grade, or a count.
    if False not in found.values() or None in found.values():
        return False
    are_plain = words.are_flags(found) or bool(_COUNT.fullmatch(key))
    is_named = bool(_VERDICT.search(key) or _COUNT.fullmatch(key))
    if are_plain:
        return is_long and is_named
    return is_long or is_named


def presence_column(
    header: Header, frame: pd.DataFrame, others: Iterable[int], is_long: bool, options: Options
) -> int | None:
    """The column that says whether each row's label is present, or None if there is none.

    `others` are the columns beside the table's one column of labels. `is_long` says whether a bag
    has a row for each event or class.
    """
    if options.presence_column is not None:
        named = header.select(presence_name(options), "what says whether a label is present")
        return named[0] if named else None
    clear = []
    doubtful = []
    for column in others:
        key = words.name_key(header.names[column])
        is_clear = _names_presence(key)
        if not (is_clear or is_long or _VERDICT.search(key)):
            continue
        _, texts = factorize(frame[column])
        if len(texts) > words.MOST_MARKS and not _COUNT.fullmatch(key):
            continue
        found = _findings(key, texts, options)
        if is_clear and found and None not in found.values():
            clear.append(column)
        elif _may_say_absent(key, found, is_long):
            doubtful.append(column)
    if len(clear) == 1:
        return clear[0]
    if not clear and not doubtful:
        return None
    names = [header.names[column] for column in clear or doubtful]
    raise DataError(
        f"{header.source}: {some_of(names)} may say that a row's label is absent. If so, set "
        f"{option('presence_column')} to the column and its value for present, as in "
        f"'{names[0]}=yes'. If not, set it to '{_NO_COLUMN}'."
    )


def as_marked(table: Table, rows: Labels, presence: pd.Series, options: Options) -> Labels:
    """The rows' labels: absent where `presence` says no, and unknown where it says neither."""
    name = table.heading(presence)
    codes, texts = factorize(presence)
    found = _findings(words.name_key(name), texts, options)
    unclear = [text for text, flag in found.items() if flag is None]
    if unclear or ("=" in (options.presence_column or "") and not any(found.values())):
        raise DataError(
            f"{table.name}: the column {name!r} holds {some_of(sorted(found))}. Say which means "
            f"present with {option('presence_column')}, as in '{name}=yes', and which mean unknown "
            f"with {option('missing')}."
        )
    if found and all(words.are_flags([text]) and words.as_flag(text) for text in found):
        # The column holds only ticks, so a blank means the opposite of a tick.
        tick_says_present = next(iter(found.values()))
        found[""] = not tick_says_present
    is_yes = np.array([found.get(text) is True for text in texts], bool)[codes, None]
    is_no = np.array([found.get(text) is False for text in texts], bool)[codes, None]
    count = np.count_nonzero(is_no & rows.matrix.any(1, keepdims=True))
    if count:
        notice(
            f"{table.name}: the column {name!r} marks {count:,} of its rows as negative, so they "
            f"give their bags no label. To overrule that, set {option('presence_column')} to "
            f"'{_NO_COLUMN}'."
        )
    is_undecided = rows.matrix & ~is_yes & ~is_no
    return Labels(rows.matrix & is_yes, rows.unknown | is_undecided, rows.classes)
