"""Labels from columns that each say yes or no to one class."""

import numpy as np
import pandas as pd

from mimljax.bags import words
from mimljax.bags.labels import Labels, sets_to_matrix
from mimljax.io.cells import as_text, factorize
from mimljax.io.common import Options, option
from mimljax.io.labels import names
from mimljax.io.tables.roles import LABEL_NAMES
from mimljax.io.tables.table import Table

_YES, _NO, _BLANK, _UNKNOWN = "yn_?"


def _meanings(found: set[str], options: Options) -> dict[str, str | None]:
    """The mark for each text. A dash is a no only beside a plus, and -1 only with no 0."""
    unknown = {text for text in found if words.says_missing(text, options.missing)}
    unknown |= words.undecided(found - unknown)
    marks = {text: {True: _YES, False: _NO, None: None}[words.as_flag(text)] for text in found}
    marks |= {"": _BLANK, "+": _YES, "-": _NO if "+" in found else _BLANK}
    return marks | dict.fromkeys(unknown, _UNKNOWN)


def _marks(table: Table, frame: pd.DataFrame, options: Options) -> np.ndarray:
    """`[rows, columns]`: what each cell says."""
    columns = {
        column: factorize(cells, lambda cell: as_text(table.label_cell(cell)))
        for column, cells in frame.items()
    }
    meanings = _meanings({text for _, texts in columns.values() for text in texts}, options)
    marks = np.empty(frame.shape, "U1")
    for position, (column, (codes, texts)) in enumerate(columns.items()):
        letters = [meanings[text] for text in texts]
        if None in letters:
            raise table.error(
                frame.index[np.argmax(codes == letters.index(None))],
                f"the label column {table.header[column]!r} holds {texts[letters.index(None)]!r}. "
                f"Write 1, 0 or NA; if it means unknown, set {option('missing')} to it; or choose "
                f"the columns with {option('labels')}.",
            )
        marks[:, position] = np.array(letters)[codes]
    return marks


def _unknown_blanks(marks: np.ndarray, options: Options) -> np.ndarray:
    """A blank is absent only in a column of marks, where nothing else can say no."""
    is_blank, says_no = marks == _BLANK, (marks == _NO).any(0)
    if options.blank is not None:
        return is_blank & (options.blank == "unknown")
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
    spelled = names.spellings(uses, table.name, set(header if is_verbatim else options.classes))
    classes = tuple(dict.fromkeys(spelled[name] for name in header))
    columns = sets_to_matrix([{spelled[name]} for name in header], classes)
    return Labels((marks == _YES) @ columns, unknown @ columns, classes)


def hold_flags(table: Table, frame: pd.DataFrame, options: Options) -> bool:
    """Several label columns hold flags. One holds names, unless it is named for a class."""
    if frame.shape[1] != 1 or table.implied is not None:
        return frame.shape[1] != 1 or bool(table.implied and table.implied.labels)
    name = table.header[frame.columns[0]]
    is_of_names = words.name_key(name).removeprefix("event") in LABEL_NAMES
    if is_of_names or options.verbatim_labels or options.negative_label:
        return False
    texts = factorize(frame.iloc[:, 0])[1]
    known = {text for text in texts if not words.says_missing(text, options.missing)}
    is_named_class = words.is_among(name, options.classes)
    if not is_named_class and any(words.is_among(text, options.classes) for text in known):
        return False  # A model may have yes and no for its classes.
    # An empty column is a class that was never marked, but among events it is no event.
    flags = known - {""}
    is_filled = bool(flags if options.has_events else known)
    return is_filled and words.are_flags(flags, results=options.has_events)


def from_vectors(column: pd.Series) -> pd.DataFrame | None:
    """Lists such as [0, 1, 0] have a flag for each class, and do not name the classes 0 and 1."""
    given = column.dropna()
    if not len(given) or names.as_list(given.iloc[0]) is None:
        return None
    rows = [names.as_list(cell) or [] for cell in given]
    values = {as_text(value) for row in rows for value in row} - {"?"}
    are_words = any(len(value) == 1 and value.isalpha() for value in values)
    if len(set(map(len, rows))) > 1 or len(rows[0]) < 2 or are_words or not words.are_flags(values):
        return None
    return pd.DataFrame(rows, given.index, dtype=object).reindex(column.index, fill_value="?")
