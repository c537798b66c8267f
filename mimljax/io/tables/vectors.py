"""A vector in one cell, as embedding tools write it, becomes a column for each of its numbers."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mimljax.bags.checks import some_of
from mimljax.bags.words import says_missing
from mimljax.io.cells import as_numbers, as_text, is_number
from mimljax.io.common import MAX_FEATURES, DataError, Options, notice, option
from mimljax.io.labels import names
from mimljax.io.tables.roles import Header, looks_like_id, named_roles
from mimljax.io.tables.table import Table

_ROWS_TO_JUDGE_BY = 200


def _vector(cell: Any) -> np.ndarray | None:
    """No numbers for an empty cell, and None for one that is no vector."""
    if isinstance(cell, list | np.ndarray) and len(cell) == 1 and names.is_list(cell[0]):
        return _vector(cell[0])  # A batch of one.
    if isinstance(cell, np.ndarray) and cell.dtype.kind in "biuf":
        return cell if cell.ndim == 1 else None
    if names.is_list(cell):
        numbers = as_numbers(list(cell), ".")
    else:
        text = as_text(cell).strip("[]{}() ")
        separator = next((mark for mark in (";", "|", ",") if mark in text), None)
        numbers = as_numbers(
            text.split(separator), "," if separator != "," and "," in text else "."
        )
    return None if isinstance(numbers, int) else numbers


def _width(cells: pd.Series) -> int:
    """Of the first vector. It is 0 for numbers, such as 1,5 or 1 200, and for other text."""
    for cell in cells.iloc[:_ROWS_TO_JUDGE_BY]:
        if names.is_list(cell) or not (as_text(cell) == "" or says_missing(as_text(cell))):
            is_marked = names.is_list(cell) or as_text(cell).startswith("[")
            if not is_marked and is_number(cell):
                return 0
            if (vector := _vector(cell)) is not None:
                return len(vector) if is_marked or len(vector) > 1 else 0
            return int(is_marked and "..." in as_text(cell))  # Its error names the cause.
    return 0


def _matrix(table: Table, cells: pd.Series, width: int) -> pd.DataFrame:
    values = np.full((len(cells), width), np.nan)
    for row, (line, cell) in zip(values, cells.items(), strict=True):
        if cell is None and table.is_ragged:
            name = table.header[cells.name]
            raise table.error(line, f"it ends before the column {name!r}. Mend or remove the line.")
        if (vector := _vector(cell)) is not None and len(vector) == width:
            row[:] = vector
        elif vector is None or len(vector) > 1 or not np.isnan(vector).all():
            found = f"{as_text(cell)[:60]!r} in place of a vector"
            found = found if vector is None else f"{len(vector)} numbers in place of {width}"
            raise table.error(
                line,
                f"the column {table.header[cells.name]!r} holds {found}. Write each vector in "
                f"full, with no '...', or set {option('keep')}.",
            )
    return pd.DataFrame(values, cells.index, copy=False)


def _expanded(
    table: Table, chunks: Iterator[pd.DataFrame], widths: dict[int, int]
) -> Iterator[Any]:
    for chunk in chunks:
        parts = (
            _matrix(table, chunk[column], widths[column]) if column in widths else chunk[column]
            for column in range(len(table.header))
        )
        yield pd.concat(parts, axis=1, ignore_index=True)


def with_vectors_expanded(table: Table, options: Options) -> tuple[Table, Options]:
    """Unless the features are named, they are the vectors alone: start and end are not."""
    header = Header(table.name, table.header)
    first, roles = next(chunks := iter(table.chunks)), named_roles(header, options)
    table.chunks = chunks = itertools.chain([first], chunks)
    taken = {roles.bag, *roles.labels, *roles.truth, *roles.carried}
    stems = [re.sub(r"_[0-9*]+$", "", name) for name in options.features]
    wanted = {c for name in {*stems, *options.features} for c in header.matching(name)}
    widths = {
        column: width
        for column, name in enumerate(table.header)
        if column not in taken and (column in wanted if stems else not looks_like_id(name))
        if first[column].dtype.kind not in "biuf" and (width := _width(first[column]))
    }
    if not widths:
        return table, options
    if sum(widths.values()) > MAX_FEATURES:
        raise DataError(f"{table.name}: its vectors have over {MAX_FEATURES:,} numbers. Cut them.")
    own = {c: [f"{table.header[c]}_{n}" for n in range(width)] for c, width in widths.items()}
    features = []
    for pattern in options.features or [table.header[column] for column in own]:
        found = header.matching(pattern)
        features += own[found[0]] if len(found) == 1 and found[0] in own else [pattern]
    for column in own if options.classes and options.features else ():
        if own[column][-1] not in features:
            name = table.header[column]
            raise DataError(f"{table.name}: {name!r} is longer than the model's vectors. Check it.")
    rest = [name for c, name in enumerate(table.header) if c not in taken and c not in own and name]
    if rest and not options.features:
        notice(
            f"{table.name}: the features are the vectors in {some_of(table.header[c] for c in own)}"
            f", and not {some_of(rest)}. To overrule that, set {option('features')}."
        )
    expanded = [part for c, name in enumerate(table.header) for part in own.get(c, [name])]
    wide = dataclasses.replace(
        table, header=expanded, chunks=_expanded(table, chunks, widths), numeric={}
    )
    return wide, options.but(features=tuple(features))
