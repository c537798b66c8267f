"""Each bag's labels, from the columns of a table."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mimljax.bags.checks import some_of
from mimljax.bags.labels import Labels, is_missing, sets_to_matrix
from mimljax.io import names
from mimljax.io.cells import as_flag, as_text, factorize, is_fraction, is_number, name_key
from mimljax.io.common import DataError, Options, notice, option
from mimljax.io.roles import LABEL_NAMES
from mimljax.io.rows import first_rows
from mimljax.io.table import NO_HEADER, Table

_YES, _NO, _BLANK, _UNKNOWN = "yn_?"
_PLAIN_FLAGS = {"1", "0", "-1", "true", "false", "yes", "no", "x"}
# A letter is a flag only beside its opposite: n and t may be normal and tumour.
_LETTER_FLAGS = ({"y", "n"}, {"t", "f"}, {"y"})
_MANY_NUMBERS = 20


def _given(table: Table, cell: Any) -> Any:
    """In the classic formats, only a missing value has no text, and 1,0 is the number 1."""
    if table.implied is None:
        return cell
    if isinstance(cell, str):
        return re.sub(r"^\s*([+-]?[0-9]+),0*\s*$", r"\1", cell)
    return "?" if is_missing(cell) else cell


def _mark(text: str) -> str | None:
    if not text or names.says_unknown(text):
        return _UNKNOWN if text else _BLANK
    return {True: _YES, False: _NO, None: None}[as_flag(text)]


def _from_flags(table: Table, frame: pd.DataFrame, options: Options) -> Labels:
    """A column for each class. Where absence is written out, a blank means something else."""
    header, marks = [table.header[column] for column in frame], np.empty(frame.shape, "U1")
    for position, (_, cells) in enumerate(frame.items()):
        codes, texts = factorize(cells, lambda cell: as_text(_given(table, cell)))
        if None in (letters := list(map(_mark, texts))):
            raise table.error(
                cells.index[np.argmax(codes == letters.index(None))],
                f"the label column {header[position]!r} holds {texts[letters.index(None)]!r}. "
                f"Write 1, 0 or NA, or choose the columns with {option('labels')}.",
            )
        marks[:, position] = np.array(letters)[codes]
    unknown = (marks == _UNKNOWN) | ((marks == _BLANK) & (marks == _NO).any(0))
    uses = zip(header, (marks == _YES).sum(0) + 1, strict=True)
    spelled = names.spellings(uses, table.name, _verbatim(table, header, options))
    classes = tuple(dict.fromkeys(spelled[name] for name in header))
    columns = sets_to_matrix([{spelled[name]} for name in header], classes)
    return Labels((marks == _YES) @ columns, unknown @ columns, classes)


def _verbatim(table: Table, found: Any, options: Options) -> set[str]:
    """The names that are classes just as they are written."""
    return set(found if options.verbatim_labels or table.is_declared else options.classes)


def _refuse_measurements(table: Table, column: str, found: set[str], bag_count: int) -> None:
    if len(found) < 2 or not all(map(is_number, found)):
        return
    fractions, whole = set(filter(is_fraction, found)), pd.to_numeric(list(found), errors="coerce")
    is_many = len(found) >= _MANY_NUMBERS and not (
        whole.min() <= 1 and whole.max() < 2 * len(found)
    )
    message = (
        f"{table.name}: the label column {column!r} has {len(found)} different numbers, such as "
        f"{some_of(sorted(fractions or found)[:3])}, as measurements would. Give each bag a class, "
        f"or choose another column with {option('labels')}. If these are classes, set "
        f"{option('verbatim_labels')}."
    )
    if fractions and (table.guesses_bag or len(found) > min(10, bag_count / 2)):
        raise DataError(message)
    if is_many and len(found) > bag_count / 4:
        raise DataError(message)
    if is_many:
        notice(message)


def _note_stray_words(table: Table, column: str, found: set[str]) -> None:
    """One word such as "unsure" makes a column of flags into a column of names."""
    flags = {name: as_flag(name) for name in found if len(name) > 1 or name.isdigit()}
    strays = sorted(name for name in found if as_flag(name) is None)
    is_flagged = {True, False} <= set(flags.values()) and not any(map(str.isdigit, strays))
    if is_flagged and 0 < len(strays) < 3 and name_key(column) not in LABEL_NAMES:
        notice(
            f"{table.name}: reading {some_of(sorted(found))} as classes. If the column is a yes or "
            f"no for {column!r}, write NA in place of {some_of(strays)}."
        )


def _says_yes_or_no(sets: list[Any]) -> bool:
    """Whether the only two names are a yes and a no, and no bag has both."""
    words = {names.spelling_key(name) for cell in sets for name in cell or ()}
    is_single = not any(cell and cell[1:] for cell in sets)
    return is_single and len(words) == 2 and set(map(as_flag, words)) == {True, False}


def _negatives(table: Table, sets: list[Any], options: Options) -> set[str]:
    """The names that mean no class."""
    found = {name for cell in sets for name in cell or ()}
    if options.negative_label is not None:
        key = names.spelling_key(options.negative_label)
        if not (negatives := {name for name in found if names.spelling_key(name) == key}):
            notice(
                f"{table.name}: none of the labels {some_of(sorted(found))} is "
                f"{options.negative_label!r}. Check the spelling of {option('negative_label')}."
            )
        return negatives
    if options.verbatim_labels:
        return set()
    if not (all(sets) or options.has_events) and _says_yes_or_no(sets):
        return {name for name in found if not as_flag(name)} - set(options.classes)
    is_signed, in_lists = table.implied is not None, {n for s in sets if s and s[1:] for n in s}
    negatives = set(filter(names.is_negative, found - in_lists)) if is_signed else set()
    is_numbered = "1" in found and all(re.fullmatch("-1|[0-9]+", name) for name in found)
    low = sorted(negatives if is_signed or in_lists or () in sets else found & {"-1", "0"})
    if is_numbered and low and len(found - set(low)) > 1 and not options.classes:
        notice(
            f"{table.name}: among the labels {some_of(sorted(found, key=int))}, reading {low[0]} "
            f"as {'no class' if is_signed else 'a class'}. For a class, set "
            f"{option('verbatim_labels')}; for none, set {option('negative_label')} to it."
        )
    return negatives - set(options.classes)


def from_names(table: Table, column: pd.Series, bag_count: int, options: Options) -> Labels | None:
    """One column of class names. A blank is the empty set, unless some word stands for that."""
    separator = "\0" if table.is_declared else options.label_separator
    codes, cells = factorize(
        column, lambda cell: names.split_labels(_given(table, cell), separator)
    )
    if column.dtype == object and any(names.is_list(cell) and not len(cell) for cell in column):
        # Where no labels is an empty list, a null means something else.
        codes, cells = np.where(column.isna(), len(cells), codes), [*cells, ("?",)]
    found = {name for cell in cells for name in cell}
    in_lists = {name for cell in cells if len(cell) > 1 for name in cell}  # So these are classes.
    verbatim = _verbatim(table, found - {"?"}, options)
    unknowns = set(filter(names.says_unknown, found)) - in_lists - verbatim
    sets = [None if cell and cell[0] in unknowns else cell for cell in cells]
    if not options.verbatim_labels and not table.is_declared:
        names.refuse_other_separators(found - unknowns - verbatim, table.name, options)
    if not (options.verbatim_labels or options.classes or in_lists):
        name = table.header[column.name or 0]
        _refuse_measurements(table, name, found - unknowns, bag_count)
        _note_stray_words(table, name, found - unknowns)
    negatives = _negatives(table, sets, options)
    has_word = negatives and (table.implied is None or _says_yes_or_no(sets))
    blank = None if has_word and not options.has_events else ()
    sets = [blank if cell == () else cell and tuple(set(cell) - negatives) for cell in sets]
    uses = np.bincount(codes, minlength=len(sets)).clip(max=100)
    pairs = ((name, times) for cell, times in zip(sets, uses, strict=True) for name in cell or ())
    spelled = names.spellings(pairs, table.name, verbatim)
    labels = names.label_matrix([cell and [spelled[name] for name in cell] for cell in sets])
    return labels and labels.of(codes)


def _are_flags(table: Table, frame: pd.DataFrame, options: Options) -> bool:
    """Several label columns hold flags. One holds names, unless it is named for a class."""
    if frame.shape[1] != 1 or table.implied is not None:
        return frame.shape[1] != 1 or bool(table.implied and table.implied.labels)
    name = table.header[frame.columns[0]]
    is_of_names = name_key(name).removeprefix("event") in LABEL_NAMES
    if is_of_names or options.verbatim_labels or options.negative_label:
        return False
    texts = factorize(frame.iloc[:, 0])[1]
    words = {names.spelling_key(text) for text in texts if not names.says_unknown(text)}
    classes = set(map(names.spelling_key, options.classes))
    if words & classes and names.spelling_key(name) not in classes:
        return False  # A model may have yes and no for its classes.
    flags = words - {""}
    # An empty column is a class that was never marked, but among events it is no event.
    return bool(flags if options.has_events else words) and (
        flags in _LETTER_FLAGS or (flags <= _PLAIN_FLAGS and flags != {"-1", "0", "1"})
    )


def _flag_vectors(column: pd.Series) -> pd.DataFrame | None:
    """Lists such as [0, 1, 0] have a flag for each class, and do not name the classes 0 and 1."""
    if not len(given := column.dropna()) or names.as_list(given.iloc[0]) is None:
        return None
    rows = [names.as_list(cell) or [] for cell in given]
    values = {names.plain_label(as_text(value)).lower() for row in rows for value in row}
    if len(set(map(len, rows))) > 1 or len(rows[0]) < 2 or not values <= _PLAIN_FLAGS - {"x"}:
        return None
    return pd.DataFrame(rows, given.index, dtype=object).reindex(column.index, fill_value="?")


def row_labels(
    table: Table, frame: pd.DataFrame, bag_count: int, options: Options
) -> Labels | None:
    if frame.shape[1] == 1 and (flags := _flag_vectors(frame.iloc[:, 0])) is not None:
        numbers = [str(column + 1) for column in flags]
        notice(f"{table.name}: reading each list as flags for the classes {some_of(numbers)}.")
        return _from_flags(Table(table.name, numbers, unit=table.unit), flags, options)
    if _are_flags(table, frame, options):
        return _from_flags(table, frame, options)
    return from_names(table, frame.iloc[:, 0], bag_count, options)


def united(rows: Labels, owners: np.ndarray) -> Labels:
    """A bag has each class that any of its rows has."""
    present, unknown = (pd.DataFrame(own).groupby(owners).any().to_numpy(bool) for own in rows[:2])
    return Labels(present, unknown & ~present, rows.classes)


def bag_labels(
    table: Table, frame: pd.DataFrame, owners: np.ndarray, ids: Sequence[str], options: Options
) -> Labels | None:
    """From the label columns, and the number of each row's bag."""
    if (rows := row_labels(table, frame, len(ids), options)) is None or options.union_labels:
        return rows and united(rows, owners)
    first = first_rows(owners)
    labels = rows.of(first)
    if len(conflicts := np.flatnonzero((rows.matrix != labels.matrix[owners]).any(1))):
        here, there = conflicts[0], first[owners[conflicts[0]]]
        now, before = (
            "NA" if own.unknown.all() else list(itertools.compress(own.classes, own.matrix))
            for own in map(rows.of, (here, there))
        )
        cure = (
            "With no header, the columns are read as label, bag, features. Add a header"
            if table.how.get("header") == NO_HEADER
            else "Repeat a bag's whole label set on each of its rows"
        )
        raise table.error(
            frame.index[here],
            f"bag {ids[owners[here]]!r} has the labels {now} here but {before} on {table.unit} "
            f"{frame.index[there]}. Conflicting bags: "
            f"{some_of(ids[bag] for bag in np.unique(owners[conflicts]))}. {cure}, or give each "
            f"bag the labels of all its rows with {option('union_labels')}.",
        )
    if labels.unknown.any():  # If any row of a bag says that a class is absent, it was checked.
        np.logical_and.at(labels.unknown, owners, rows.unknown)
    return labels
