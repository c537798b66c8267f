"""What the cells of a table's label columns mean: present, absent or unknown.

Both functions take the distinct rows of those columns, and return the labels of each.
"""

from collections.abc import Sequence

import numpy as np

from mimljax.bags.labels import Labels, sets_to_matrix
from mimljax.io import names
from mimljax.io.cells import as_flag
from mimljax.io.common import Options
from mimljax.io.sheets import Sheet

_YES, _NO, _BLANK, _UNKNOWN = "yn_?"


def mark(text: str) -> str | None:
    """A cell of a 0/1 column as one letter, or None if it does not belong in one."""
    if not text or names.says_unknown(text):
        return _UNKNOWN if text else _BLANK
    return {True: _YES, False: _NO, None: None}[as_flag(text)]


def from_marks(rows: Sequence[str], header: Sequence[str], source: str) -> Labels:
    """A column for each class. Where absence is written out, a blank means something else."""
    marks = np.array([list(row) for row in rows])
    unknown = (marks == _UNKNOWN) | ((marks == _BLANK) & (marks == _NO).any(0))
    merge = names.Spellings(np.repeat(header, (marks == _YES).sum(0) + 1).tolist(), source)
    classes = tuple(dict.fromkeys(map(merge, header)))
    columns = sets_to_matrix([{merge(name)} for name in header], classes)
    return Labels((marks == _YES) @ columns, unknown @ columns, classes)


def _says_yes_or_no(cells: Sequence[tuple[str, ...]]) -> bool:
    """Whether the only two names are a yes and a no, and no bag has both."""
    words = {names.spelling_key(name) for cell in cells for name in cell}
    is_single = all(len(cell) <= 1 for cell in cells)
    return is_single and len(words) == 2 and set(map(as_flag, words)) == {True, False}


def from_names(
    cells: Sequence[tuple[str, ...]], uses: np.ndarray, sheet: Sheet, options: Options
) -> Labels | None:
    """One column of class names. A blank is the empty set, except among yeses and noes."""
    in_lists = {name for cell in cells if len(cell) > 1 for name in cell}  # So these are classes.
    sets = [
        None if len(cell) == 1 and names.says_unknown(cell[0]) and cell[0] not in in_lists else cell
        for cell in cells
    ]
    if not all(sets) and _says_yes_or_no([cell for cell in sets if cell]):
        sets = [(cell if as_flag(cell[0]) else ()) if cell else None for cell in sets]
    if sheet.implied is not None:
        sets = [cell and names.signed_label(cell[0]) for cell in sets]
    counts = [
        name
        for cell, used in zip(sets, uses, strict=True)
        for name in (cell or ()) * min(used, 100)
    ]
    names.refuse_other_separators(counts, sheet.name, options)
    merge = names.Spellings(counts, sheet.name)
    return names.label_matrix([cell and tuple(map(merge, cell)) for cell in sets])
