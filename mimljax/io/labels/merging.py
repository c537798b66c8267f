"""Several tables of labels as one, such as a table of slides and a table of their patients."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mimljax.bags.checks import some_of
from mimljax.bags.groups import names_a_group, names_a_person
from mimljax.bags.words import name_key, says_missing
from mimljax.io.cells import factorize, texts
from mimljax.io.common import DataError, Options, notice
from mimljax.io.labels.id_column import id_column
from mimljax.io.labels.matching import match_ids, match_starts, note_unused, paired
from mimljax.io.tables.roles import Header
from mimljax.io.tables.rows import id_cells
from mimljax.io.tables.stacking import FILE_NAME
from mimljax.io.tables.table import ID_NAME, LABEL_NAMES, Table

_MOST_PAIRS = 10**6


class _Part(NamedTuple):
    table: Table
    id_column: int
    matches: int
    """How many bags that column names."""


class _Merged(NamedTuple):
    """At least one row for each bag. The first column is the bag's id."""

    header: list[str]
    cells: np.ndarray
    absent: np.ndarray
    lines: np.ndarray

    def column_like(self, name: str) -> int | None:
        """Columns named label, labels and class are one, so that none hides another."""
        keys = [name_key(name), *map(name_key, self.header)]
        key, *keys = ("labels" if key in LABEL_NAMES else key for key in keys)
        return keys.index(key) if key in keys else None


def _ids_in(table: Table, column: int, options: Options) -> pd.Series:
    prefixes = Header(table.name, table.header).matching_any(options.id_prefixes)
    return id_cells(table, table.whole(), column, prefixes)


def _part(table: Table, ids: Sequence[str], options: Options) -> _Part:
    person = next(filter(names_a_person, table.header), None)
    column = id_column(table, ids, options.but(join_by=person))  # So that it is tried last.
    if column is None:
        return _Part(table, -1, 0)
    _, listed = factorize(_ids_in(table, column, options))
    return _Part(table, column, int((match_starts(ids, listed) >= 0).sum()))


def _may_be_one_key(first: str, second: str) -> bool:
    return name_key(first) == name_key(second) or (names_a_person(first) and names_a_person(second))


def _shared_key(merged: _Merged, part: _Part) -> tuple[int, int] | None:
    """The columns, of the merged rows and of the part, that say which rows belong together.

    None if the part names the bags itself. Patients may be numbered as slides are, so a column that
    the earlier tables have too is not taken for the bags.
    """
    pairs = [
        (ours, theirs)
        for theirs, name in enumerate(part.table.header)
        for ours, our_name in enumerate(merged.header[1:], 1)
        if _may_be_one_key(name, our_name)
    ]
    if part.matches and part.id_column not in [theirs for _, theirs in pairs]:
        return None
    if not pairs:
        raise DataError(
            f"{part.table.name}: none of its columns ({some_of(part.table.header)}) names the "
            f"bags, or is in another table ({some_of(merged.header)}). Give the column that joins "
            "them one name in both."
        )

    def merit(pair: tuple[int, int]) -> tuple[bool, int]:
        """The finest key is the patient, and not the site or the label that both tables have."""
        _, ours = factorize(pd.Series(merged.cells[:, pair[0]]))
        _, theirs = factorize(part.table.whole()[pair[1]])
        name = merged.header[pair[0]]
        is_id = bool(ID_NAME.fullmatch(name_key(name))) or names_a_person(name)
        return is_id, int((match_ids(list(ours), list(theirs)) >= 0).sum())

    return max(pairs, key=merit)


def _with_table(
    merged: _Merged, table: Table, ours: np.ndarray, theirs: np.ndarray, key: int
) -> _Merged:
    """A left join of rows with equal numbers. A column that both sides have must agree."""
    left = pd.DataFrame({"key": ours, "left": range(len(ours))})
    right = pd.DataFrame({"key": theirs, "right": range(len(theirs))})
    row_count = np.bincount(theirs, minlength=ours.max() + 1)[ours[ours >= 0]].sum()
    if row_count > max(_MOST_PAIRS, len(ours) + len(theirs)):
        raise DataError(
            f"{table.name}: it and another table both have many rows for each bag. Put their "
            "events in one table, or in one folder."
        )
    pairs = left.merge(right[right.key >= 0], how="left", on="key").fillna(-1).astype(int)
    has_row = pairs.right.to_numpy() >= 0
    frame = table.whole().astype(object).iloc[pairs.right]
    frame.index = [f"{line} of {table.name}" for line in frame.index]
    lines = merged.lines[pairs.left]
    lines[has_row] = [
        " and ".join(filter(None, both))
        for both in zip(lines[has_row], frame.index[has_row], strict=True)
    ]
    merged = _Merged(merged.header, merged.cells[pairs.left], merged.absent[pairs.left], lines)
    header = Header(table.name, table.header)
    for column, name in enumerate(table.header):
        if column == key or name == FILE_NAME or header.is_saved_index(column):
            continue
        if names_a_person(table.header[key]) and names_a_person(name) and merged.column_like(name):
            continue  # The GDC's case_id is a barcode in one table, and a UUID in another.
        cells = frame[column] if table.has_nulls else frame[column].fillna("")
        merged = _with_column(merged, name, np.where(has_row, cells, ""), has_row, table)
    return merged


def _with_column(
    merged: _Merged, name: str, cells: np.ndarray, has_row: np.ndarray, table: Table
) -> _Merged:
    twin = merged.column_like(name)
    if twin is None:
        return merged._replace(
            header=[*merged.header, name],
            cells=np.column_stack([merged.cells, cells]),
            absent=np.column_stack([merged.absent, ~has_row]),
        )
    if twin == 0:
        return merged
    earlier = texts(pd.Series(merged.cells[:, twin]))
    later = texts(pd.Series(cells))
    differs = has_row & ~merged.absent[:, twin] & (earlier != later)
    if differs.any():
        row = differs.argmax()
        raise DataError(
            f"{table.name}: bag {merged.cells[row, 0]!r} has {later[row]!r} in the column "
            f"{name!r}, but {earlier[row]!r} in another table (line {merged.lines[row]}). Make "
            "them agree, or rename one column."
        )
    merged.cells[has_row, twin] = cells[has_row]
    merged.absent[has_row, twin] = False
    return merged


def _by_key(merged: _Merged, table: Table, ours: int, theirs: int, options: Options) -> _Merged:
    our_codes, our_values = factorize(pd.Series(merged.cells[:, ours]))
    their_codes, their_values = factorize(table.whole()[theirs])
    found = match_ids(list(our_values), list(their_values))
    is_blank = np.array([not v or says_missing(v, options.missing) for v in our_values], bool)
    found[is_blank] = -1
    lacking = some_of(our_values[(found < 0) & ~is_blank])
    message = f"{table.name}: its column {table.header[theirs]!r} lacks {lacking}"
    if (found < 0).all():
        raise DataError(f"{message}, and has {some_of(their_values)}. Make them agree.")
    if lacking:
        notice(f"{message}.")
    return _with_table(merged, table, found[our_codes], their_codes, theirs)


def _by_bag(merged: _Merged, part: _Part, source: str, options: Options) -> _Merged:
    our_codes, ids = pd.factorize(merged.cells[:, 0])
    their_codes, listed = factorize(_ids_in(part.table, part.id_column, options))
    found = paired(list(ids), list(listed), source, part.table.name)
    note_unused(found, list(listed), source, part.table.name)
    return _with_table(merged, part.table, found[our_codes], their_codes, part.id_column)


def merged_table(tables: list[Table], ids: Sequence[str], source: str, options: Options) -> Table:
    """Each table is joined by the bags that it names, or by a column that it shares."""
    if len(tables) == 1:
        return tables[0]
    parts = [_part(table, ids, options) for table in tables]

    def rank(part: _Part) -> tuple[bool, bool, int]:
        return not part.matches, names_a_group(part.table.header[part.id_column]), -part.matches

    first, *others = sorted(parts, key=rank)
    name = " + ".join(table.name for table in tables)
    if not first.matches:
        raise DataError(
            f"{name}: no column holds the ids of {source}, which are {some_of(ids)}. "
            "Make them agree."
        )
    id_name = first.table.header[first.id_column] or "id"
    cells = np.array(list(ids), object)[:, None]
    merged = _Merged([id_name], cells, np.zeros(cells.shape, bool), np.full(len(ids), "", object))
    merged = _by_bag(merged, first, source, options)
    for part in others:
        key = _shared_key(merged, part)
        if key is None:
            merged = _by_bag(merged, part, source, options)
        else:
            merged = _by_key(merged, part.table, *key, options)
    lines = pd.Index(merged.lines, object)
    return Table(
        name,
        merged.header,
        [pd.DataFrame(merged.cells, lines, dtype=object)],
        implied=next(filter(None, (table.implied for table in tables)), None),
        has_nulls=any(table.has_nulls for table in tables),
        files=tuple(file for table in tables for file in table.files),
        parts={file: keys for table in tables for file, keys in table.parts.items()},
        absent=pd.DataFrame(merged.absent, lines),
    )
