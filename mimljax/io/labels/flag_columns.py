"""Labels from columns that each say yes or no to one class, in flags or as MUT and WT do."""

import numpy as np
import pandas as pd

from mimljax.bags import words
from mimljax.bags.checks import some_of
from mimljax.bags.labels import Labels, sets_to_matrix
from mimljax.io.cells import as_text, factorize
from mimljax.io.common import DataError, Options, notice, option
from mimljax.io.labels import names
from mimljax.io.tables.table import LABEL_NAMES, Table

_YES = "y"
_NO = "n"
_BLANK = "_"
_UNKNOWN = "?"


def _meanings(found: set[str], options: Options) -> dict[str, str | None]:
    """The mark that each text stands for, or None if it stands for none.

    A dash means no only if there is also a plus, and -1 means no only if there is no 0.
    """
    unknown = {text for text in found if words.says_missing(text, options.missing)}
    unknown |= words.undecided(found - unknown)
    mark_of_flag = {True: _YES, False: _NO, None: None}
    marks = {text: mark_of_flag[words.as_flag(text)] for text in found}
    marks |= {"": _BLANK, "+": _YES, "-": _NO if "+" in found else _BLANK}
    return marks | dict.fromkeys(unknown, _UNKNOWN)


def _result_meanings(table: Table, found: dict[int, set[str]], options: Options) -> dict[str, str]:
    """For columns of results such as MUT and WT, the mark that each word stands for.

    Each word for no has one word for yes. A second could as well mean that the test failed.
    """
    every = set().union(*found.values()) - {"", "-"}
    doubts = {text for text in every if words.says_missing(text, options.missing) or "?" in text}
    results = {text for text in every - doubts if words.as_flag(text) is None}
    if options.negative_label is not None:
        noes = {text for text in every if words.is_among(text, [options.negative_label])}
    elif options.labels:
        noes = set(filter(words.names_absence, results))
    else:  # Unasked, two readers' columns of tumour and normal must not become two classes.
        noes = {text for text in results if words.is_among(text, ["WT", "wild type"])}
    yeses: set[str] = set()
    for no in sorted(noes):
        beside = set().union(*(texts for texts in found.values() if words.is_among(no, texts)))
        others = (beside & results) - noes
        # A 1 or a Yes is a word for yes too: beside 0 and 1, a 99 is no second one.
        if others:
            others |= set(filter(words.as_flag, beside - noes))
        if len(set(map(words.spelling_key, others))) > 1 and not options.verbatim_labels:
            raise DataError(
                f"{table.name}: the label columns hold {some_of(sorted(others))} beside {no!r}. "
                f"Set {option('missing')} to those that mean unknown. If all mean yes, set "
                f"{option('verbatim_labels')}."
            )
        yeses |= others
    if yeses:
        notice(
            f"{table.name}: each label column is a class, with {some_of(sorted(yeses))} for yes "
            f"and {some_of(sorted(noes))} for no."
        )
    marks = dict.fromkeys(doubts, _UNKNOWN) if noes else {}
    return marks | dict.fromkeys(noes, _NO) | dict.fromkeys(yeses, _YES)


def _not_flags(name: str, text: str, has_flags: bool, options: Options) -> str:
    choose = option(options.labels_option)
    if not options.labels and not has_flags:
        return (
            f"no column is named 'labels', and the others are not all yes and no: {name!r} holds "
            f"{text!r}. Name the label columns with {choose}."
        )
    return (
        f"the label column {name!r} holds {text!r}. Write 1, 0 or NA; if it means unknown, set "
        f"{option('missing')} to it; if it means no, set {option('negative_label')}; or choose the "
        f"columns with {choose}."
    )


def _marks(table: Table, frame: pd.DataFrame, options: Options) -> np.ndarray:
    """`[rows, columns]`: what each cell says."""
    columns = {
        column: factorize(cells, lambda cell: as_text(table.label_cell(cell)))
        for column, cells in frame.items()
    }
    meanings = _meanings({text for _, texts in columns.values() for text in texts}, options)
    if None in meanings.values():
        found = {column: set(texts) for column, (_, texts) in columns.items()}
        meanings |= _result_meanings(table, found, options)
    marks = np.empty(frame.shape, "U1")
    for position, (column, (codes, texts)) in enumerate(columns.items()):
        letters = [meanings[text] for text in texts]
        if None in letters:
            unclear = letters.index(None)
            line = frame.index[np.argmax(codes == unclear)]
            has_flags = _YES in letters or _NO in letters
            fault = _not_flags(table.header[column], texts[unclear], has_flags, options)
            raise table.error(line, fault)
        marks[:, position] = np.array(letters)[codes]
    return marks


def _unknown_blanks(marks: np.ndarray, options: Options) -> np.ndarray:
    """`[rows, columns]`: the blank cells that mean unknown, and not absent.

    In a column that only ticks what is present, a blank is the one way to say no. A blank is
    unknown if its column writes out no elsewhere, or if its whole row or column is blank in a table
    that does.
    """
    is_blank = marks == _BLANK
    says_no = (marks == _NO).any(0)
    if options.blank == "unknown":
        return is_blank
    if options.blank is not None:
        return np.zeros_like(is_blank)
    if is_blank.all():
        return is_blank
    is_unfilled = is_blank.all(0) | is_blank.all(1, keepdims=True)
    return is_blank & (says_no | (is_unfilled & says_no.any()))


def from_flags(table: Table, frame: pd.DataFrame, options: Options) -> Labels:
    header = [table.header[column] for column in frame]
    marks = _marks(table, frame, options)
    unknown = (marks == _UNKNOWN) | _unknown_blanks(marks, options)
    uses = zip(header, (marks == _YES).sum(0) + 1, strict=True)
    is_verbatim = options.verbatim_labels or table.is_declared
    verbatim = set(header if is_verbatim else options.classes)
    spelled = names.spellings(uses, table.name, verbatim)
    classes = tuple(dict.fromkeys(spelled[name] for name in header))
    # Columns whose names differ only in spelling are merged into one class.
    class_of_column = sets_to_matrix([{spelled[name]} for name in header], classes)
    return Labels((marks == _YES) @ class_of_column, unknown @ class_of_column, classes)


def hold_flags(table: Table, frame: pd.DataFrame, options: Options) -> bool:
    """Whether the label columns hold yes and no, as opposed to the names of classes.

    Several columns always do. A single one does if it is named for a class and holds only flags.
    """
    if frame.shape[1] != 1:
        return True
    if table.implied is not None:
        return bool(table.implied.labels)
    name = table.header[frame.columns[0]]
    is_of_names = words.name_key(name).removeprefix("event") in LABEL_NAMES
    if is_of_names or options.verbatim_labels or options.negative_label:
        return False
    _, texts = factorize(frame.iloc[:, 0])
    known = {text for text in texts if not words.says_missing(text, options.missing)}
    is_named_class = words.is_among(name, options.classes)
    if not is_named_class and any(words.is_among(text, options.classes) for text in known):
        return False  # A model may have yes and no for its classes.
    # A column of blanks is a class that was never ticked, except in a table of events, where it
    # only means that there were no events.
    flags = known - {""}
    is_filled = bool(flags if options.has_events else known)
    return is_filled and words.are_flags(flags, results=options.has_events)


def from_vectors(column: pd.Series) -> pd.DataFrame | None:
    """A column of lists such as [0, 1, 0] as a column of flags for each class, or else None.

    Read as lists of names, they would give nearly every bag the classes 0 and 1.
    """
    given = column.dropna()
    if not len(given) or names.as_list(given.iloc[0]) is None:
        return None
    rows = [names.as_list(cell) or [] for cell in given]
    values = {as_text(value) for row in rows for value in row} - {"?"}
    are_words = any(len(value) == 1 and value.isalpha() for value in values)
    if len(set(map(len, rows))) > 1 or len(rows[0]) < 2 or are_words or not words.are_flags(values):
        return None
    return pd.DataFrame(rows, given.index, dtype=object).reindex(column.index, fill_value="?")
