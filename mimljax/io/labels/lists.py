"""Sheets whose columns are lists of ids, of any lengths: one for each class, or for each split."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mimljax.bags.checks import some_of
from mimljax.bags.words import as_flag, fold_number, name_key, split_part
from mimljax.io.cells import is_number, texts
from mimljax.io.common import Options, notice
from mimljax.io.labels.matching import match_starts
from mimljax.io.tables.roles import REMARK, Header
from mimljax.io.tables.table import ID_NAME, LABEL_NAMES, Table

# The heading of a column of ids that is no class: slide_id, all slides, file2.
_OF_IDS = re.compile(rf"(all)?({ID_NAME.pattern})s?[0-9]*|all")
_AFTER_A_PART = re.compile(r"(?<=[a-z])[ _-]*(id|file|name|slide|case|patient)s?$", re.IGNORECASE)


def _listed(frame: pd.DataFrame, column: int) -> pd.Series:
    cells = pd.Series(texts(frame[column]), frame.index, object)
    return cells[cells != ""]


def _are_ids(cells: pd.Series, ids: Sequence[str]) -> bool:
    return cells.is_unique and bool((match_starts(ids, list(cells)) >= 0).any())


def _names_a_part(heading: str) -> bool:
    """Whether it is train, test_ids, train_tumour or fold0."""
    first_word = re.split(r"[ _-]", _AFTER_A_PART.sub("", heading))[0]
    return bool(split_part(first_word)) or (
        fold_number(heading) is not None and not is_number(heading)
    )


def _split_rows(table: Table, names: dict[int, str], ids: Sequence[str]) -> Table | None:
    """CLAM's `train,val,test`, and TransMIL's `train,train_label,val,val_label` and so on."""
    frame = table.whole()
    lists: dict[str, pd.DataFrame] = {}
    for column, name in names.items():
        owner = next((heading for heading in lists if name.startswith(f"{heading}_")), None)
        cells = _listed(frame, column)
        if owner is not None:
            lists[owner][name.removeprefix(f"{owner}_")] = frame[column]
        elif cells.is_unique and not _OF_IDS.fullmatch(name_key(_AFTER_A_PART.sub("", name))):
            lists[name] = pd.DataFrame({"id": cells, "split": _AFTER_A_PART.sub("", name)})
        else:
            return None
    rows = pd.concat(lists.values()).astype(object)
    if len(lists) < 2 or not _are_ids(rows["id"].drop_duplicates(), ids):
        return None
    notice(f"{table.name}: reading each of {some_of(lists)} as a list of bags, for a 'split'.")
    return dataclasses.replace(
        table, header=list(rows), chunks=[rows.set_axis(range(rows.shape[1]), axis=1)]
    )


def _class_rows(
    table: Table, names: dict[int, str], ids: Sequence[str], options: Options
) -> Table | None:
    """A list for each class. One more, headed like `slide_id`, may list the bags with none too."""
    frame = table.whole()
    rosters = [column for column, name in names.items() if _OF_IDS.fullmatch(name_key(name))]
    lists = {column: _listed(frame, column) for column in names if column not in rosters}
    lists = {column: cells for column, cells in lists.items() if len(cells)}
    if len(rosters) > 1 or not lists or not all(_are_ids(cells, ids) for cells in lists.values()):
        return None
    everyone = _listed(frame, rosters[0]) if rosters else pd.Series([], dtype=object)
    for cells in lists.values() if rosters else ():
        # Beside numbered bags, a column of ticks or grades holds ids by chance.
        if (
            len(cells) >= len(everyone)
            or not cells.isin(everyone).all()
            or all(map(is_number, cells))
        ):
            return None
    classes = [names[column] for column in lists]
    notice(f"{table.name}: reading each of {some_of(classes)} as a class, with a list of its bags.")
    bags = pd.concat([everyone, *lists.values()]).drop_duplicates()
    is_listed = np.column_stack([bags.isin(cells) for cells in lists.values()])
    labels = [options.label_separator.join(np.compress(row, classes)) for row in is_listed]
    rows = pd.DataFrame({0: bags.to_numpy(), 1: labels}, bags.index, dtype=object)
    return dataclasses.replace(table, header=["id", "labels"], chunks=[rows])


def _with_split_of_flags(table: Table, columns: list[int]) -> Table:
    """CLAM also writes a split as True and False under train, val and test."""
    frame = table.whole()
    flags = np.array([[as_flag(text) for text in texts(frame[column])] for column in columns]).T
    if pd.isna(flags).any() or (flags.sum(1) > 1).any():
        return table
    parts = np.array([table.header[column] for column in columns], object)
    frame = frame.copy()
    frame[len(table.header)] = np.where(flags.any(1), parts[flags.argmax(1)], "")
    return dataclasses.replace(table, header=[*table.header, "split"], chunks=[frame])


def lists_as_rows(table: Table, ids: Sequence[str], options: Options) -> Table:
    """The table with a row for each listed id. Any other table is returned as it is."""
    header = Header(table.name, table.header)
    names = {
        column: name
        for column, name in enumerate(table.header)
        if not header.is_saved_index(column) and not REMARK.fullmatch(name_key(name))
    }
    parts = [column for column, name in names.items() if split_part(name)]
    if len(parts) > 1 and not header.matching("split"):
        table = _with_split_of_flags(table, parts)
    if header.conventional(LABEL_NAMES) or len(table.header) > len(header.names):
        return table
    if any(map(_names_a_part, names.values())):
        return _split_rows(table, names, ids) or table
    return _class_rows(table, names, ids, options) or table
