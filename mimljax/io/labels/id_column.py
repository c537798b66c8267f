"""Which column of a table of labels holds the ids of the bags."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mimljax.bags.groups import names_a_group
from mimljax.io.cells import factorize, is_number
from mimljax.io.chronology import START, named
from mimljax.io.common import DataError, Options, option
from mimljax.io.labels.matching import match_ids, match_starts
from mimljax.io.tables.roles import Header
from mimljax.io.tables.rows import first_rows
from mimljax.io.tables.stacking import FILE_NAME
from mimljax.io.tables.table import BAG_NAMES, ID_NAME, Table

_LAST_FILE = r"end(file|path)"  # Raven: where an event runs on into the next file.


class _Match(NamedTuple):
    column: int | None
    matches: int
    """The number of bags that it names."""


def _best(table: Table, columns: list[int], ids: Sequence[str]) -> _Match:
    """The column that matches most bags. The starts of names count only if no whole name does."""
    names = table.header
    frame = table.whole()
    for match in (match_ids, match_starts):
        rows = {}  # By column: the row that it gives each bag, or -1.
        for column in columns:
            codes, listed = factorize(frame[column])
            rows[column] = np.append(first_rows(codes), -1)[match(ids, listed)]
        counts = {column: int((rows[column] >= 0).sum()) for column in columns}
        if any(counts.values()):
            break
    else:
        return _Match(None, 0)
    best = max(columns, key=lambda column: (counts[column], not names_a_group(names[column])))
    for column in columns:
        # Patients and slides may both be numbered from 1. If a second column matches many bags,
        # but to other rows, the counts cannot be trusted to choose between the two.
        differs = (rows[column] != rows[best]) & (rows[column] >= 0)
        if differs.any() and 2 * counts[column] >= counts[best]:
            raise DataError(
                f"{table.name}: both {names[best]!r} and {names[column]!r} hold the bags' ids. "
                f"Choose one with {option('bag_column')}."
            )
    return _Match(best, counts[best])


def id_column(table: Table, ids: Sequence[str], options: Options) -> int | None:
    """The column that is named `bag`, or else the one that matches most bags.

    Columns with names such as `slide_id` come first, with the name of each row's file, and then any
    other. If none matches, one of the first is returned, so that the error can show its ids.
    `bag_column` need not be here, because it may name a column of the file of features.
    """
    if table.absent is not None:  # Tables that were joined start with the bags' own ids.
        return 0
    header = Header(table.name, table.header)
    given = header.matching(options.bag_column) if options.bag_column else []
    given = given or header.conventional(BAG_NAMES)
    if len(given) == 1:
        return given[0]
    file_name = header.matching(FILE_NAME)
    like_ids = [column for column in header.like(ID_NAME) if column not in file_name]
    others = header.matching(options.join_by or "") + header.like(_LAST_FILE)
    found = _best(table, [column for column in like_ids if column not in others], ids)
    found = max(found, _best(table, file_name, ids), key=lambda one: one.matches)
    if not found.matches:
        found = _best(table, like_ids, ids)
    if not found.matches:
        # A count or a grade matches numbered bags by chance, so numbered ids must come first.
        may_be_numbered = not like_ids and not named(table.header, START)
        rest = [
            column
            for column, cells in table.whole().items()
            if (column == 0 and may_be_numbered) or not all(map(is_number, cells))
        ]
        found = _best(table, rest, ids)
    if not found.matches:  # A patient's id may start several names, which `paired` will explain.
        for column in like_ids + others:
            _, listed = factorize(table.whole()[column])
            if (match_starts(ids, listed, may_share=True) >= 0).any():
                return column
    of_folder = file_name if len(table.files) > 2 else []
    return found.column if found.matches else next(iter(of_folder + like_ids), None)
