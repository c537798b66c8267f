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
from mimljax.io.labels.names import is_list
from mimljax.io.tables.roles import Header, looks_like_id, named_roles
from mimljax.io.tables.table import Table

_ROWS_TO_JUDGE_BY = 200


def _vector(cell: Any) -> np.ndarray | None:
    """The numbers in a cell: none if it is empty. None if the cell is not a vector."""
    is_batch_of_one = isinstance(cell, list | np.ndarray) and len(cell) == 1 and is_list(cell[0])
    if is_batch_of_one:
        return _vector(cell[0])
    if isinstance(cell, np.ndarray) and cell.dtype.kind in "biuf":
        return cell if cell.ndim == 1 else None
    if is_list(cell):
        numbers = as_numbers(list(cell), ".")
    else:
        text = as_text(cell).strip("[]{}() ")
        separator = next((mark for mark in (";", "|", ",") if mark in text), None)
        decimal = "," if separator != "," and "," in text else "."
        numbers = as_numbers(text.split(separator), decimal)
    return None if isinstance(numbers, int) else numbers


def _width(cells: pd.Series) -> int:
    """The length of a column's first vector, or 0 if it holds text or numbers such as 1,5."""
    for cell in cells.iloc[:_ROWS_TO_JUDGE_BY]:
        if not is_list(cell) and (as_text(cell) == "" or says_missing(as_text(cell))):
            continue
        is_bracketed = is_list(cell) or as_text(cell).startswith("[")
        if not is_bracketed and is_number(cell):
            return 0
        vector = _vector(cell)
        if vector is not None:
            return len(vector) if is_bracketed or len(vector) > 1 else 0
        # NumPy prints a long vector as [1 2 ... 9]. Such a column counts as one of vectors, so
        # that the error comes from `_matrix`, which names the cause.
        is_abbreviated = is_bracketed and "..." in as_text(cell)
        return 1 if is_abbreviated else 0
    return 0


def _matrix(table: Table, cells: pd.Series, width: int) -> pd.DataFrame:
    """A column of vectors as `width` columns of numbers. A missing vector is a row of NaN."""
    values = np.full((len(cells), width), np.nan)
    for row, (line, cell) in zip(values, cells.items(), strict=True):
        if cell is None and table.is_ragged:
            name = table.header[cells.name]
            raise table.error(line, f"it ends before the column {name!r}. Mend or remove the line.")
        vector = _vector(cell)
        if vector is not None and len(vector) == width:
            row[:] = vector
        elif vector is None or len(vector) > 1 or not np.isnan(vector).all():
            if vector is None:
                found = f"{as_text(cell)[:60]!r} in place of a vector"
            else:
                found = f"{len(vector)} numbers in place of {width}"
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


def _vector_widths(
    header: Header, first: pd.DataFrame, taken: set[int], options: Options
) -> dict[int, int]:
    """The would-be features that hold vectors in the `first` chunk, and the length of each."""
    # A model asks for embedding_0, embedding_1 and so on, which all lie in the column embedding.
    stems = {re.sub(r"_[0-9*]+$", "", name) for name in options.features}
    wanted = {column for name in {*stems, *options.features} for column in header.matching(name)}
    widths = {}
    for column, name in enumerate(header.names):
        if column in taken:
            continue
        may_be_feature = column in wanted if options.features else not looks_like_id(name)
        if not may_be_feature or first[column].dtype.kind in "biuf":
            continue
        width = _width(first[column])
        if width:
            widths[column] = width
    return widths


def _expanded_features(
    header: Header, new_names: dict[int, list[str]], options: Options
) -> list[str]:
    """The features to ask for, with each column of vectors replaced by its `new_names`."""
    features = []
    for pattern in options.features or [header.names[column] for column in new_names]:
        matches = header.matching(pattern)
        if len(matches) == 1 and matches[0] in new_names:
            features += new_names[matches[0]]
        else:
            features.append(pattern)
    if options.classes and options.features:
        for column, names in new_names.items():
            if names[-1] not in features:
                raise DataError(
                    f"{header.source}: {header.names[column]!r} is longer than the model's "
                    "vectors. Check it."
                )
    return features


def with_vectors_expanded(table: Table, options: Options) -> tuple[Table, Options]:
    """The table with a column for each number of its vectors, and options that select them.

    Unless the user names the features, they are the vectors alone. Other numbers beside an
    embedding, such as a start and an end, usually describe the instance and do not measure it.
    """
    header = Header(table.name, table.header)
    chunks = iter(table.chunks)
    first = next(chunks)
    chunks = itertools.chain([first], chunks)
    table.chunks = chunks
    roles = named_roles(header, options)
    taken = {roles.bag, *roles.labels, *roles.truth, *roles.carried}
    widths = _vector_widths(header, first, taken, options)
    if not widths:
        return table, options
    if sum(widths.values()) > MAX_FEATURES:
        raise DataError(f"{table.name}: its vectors have over {MAX_FEATURES:,} numbers. Cut them.")
    new_names = {
        column: [f"{table.header[column]}_{number}" for number in range(width)]
        for column, width in widths.items()
    }
    features = _expanded_features(header, new_names, options)
    rest = [
        name
        for column, name in enumerate(table.header)
        if name and column not in taken and column not in widths
    ]
    if rest and not options.features:
        vectors = some_of(table.header[column] for column in widths)
        notice(
            f"{table.name}: the features are the vectors in {vectors}, and not {some_of(rest)}. "
            f"To overrule that, set {option('features')}."
        )
    wide_header = []
    for column, name in enumerate(table.header):
        wide_header += new_names.get(column, [name])
    wide = dataclasses.replace(
        table, header=wide_header, chunks=_expanded(table, chunks, widths), numeric={}
    )
    return wide, options.but(features=tuple(features))
