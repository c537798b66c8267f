"""The one path from a table with a row for each instance to `Bags`."""

import dataclasses
import itertools
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.io.cells import as_numbers, as_text, decimal_evidence, is_number, texts
from mimljax.io.common import DataError, Options, Reading, notice, option
from mimljax.io.labels.labelling import bag_labels
from mimljax.io.labels.names import labelled
from mimljax.io.labels.presence import presence_column, presence_name
from mimljax.io.tables.roles import Header, Roles, assign_roles
from mimljax.io.tables.rows import (
    bag_ids,
    data_rows,
    id_cells,
    refuse_merged_bags,
    refuse_transposed,
)
from mimljax.io.tables.stacking import FILE_NAME
from mimljax.io.tables.stray_text import stray_text_error
from mimljax.io.tables.table import Table
from mimljax.io.tables.vectors import with_vectors_expanded


def _decimal_mark(table: Table, cells: np.ndarray) -> str | None:
    """The decimal mark that these numbers use, or None if none of them has one."""
    evidence = decimal_evidence(cells.flat)
    if "." in evidence:
        return "."
    if "," in evidence:
        return ","
    doubtful = evidence.get("either ,")
    if not doubtful and table.delimiter == ";":
        # Semicolons suggest a locale with a decimal comma, in which 1.234 is over a thousand.
        doubtful = evidence.get("either .")
    if doubtful:
        raise DataError(
            f"{table.name}: {doubtful!r} could have a decimal mark or a thousands separator. "
            f"Say which mark is the decimal one with {option('decimal')}."
        )
    return "." if "either ." in evidence else None


def _features(
    table: Table, chunk: pd.DataFrame, roles: Roles, decimal: str | None, missing: Collection[str]
) -> tuple[np.ndarray | None, str | None]:
    """A chunk's features as numbers, or None if some are text; and the decimal mark, if known.

    The first chunk with a decimal mark settles it. A later cell that disagrees is an error.
    """
    frame = chunk[list(roles.features)]
    if all(kind.kind in "biuf" for kind in set(frame.dtypes)):
        return frame.to_numpy(np.float64, na_value=np.nan), decimal
    cells = frame.to_numpy(object)
    decimal = decimal or _decimal_mark(table, cells)
    numbers = as_numbers(cells.ravel().tolist(), decimal or ".", missing)
    if isinstance(numbers, int):
        row, column = divmod(numbers, cells.shape[1])
        if not is_number(cells[row, column]):
            return None, decimal
        raise table.error(
            chunk.index[row],
            f"the column {roles.features[frame.columns[column]]!r} holds "
            f"{as_text(cells[row, column])[:60]!r}, which is not a number "
            f"(bag {as_text(chunk[roles.bag].iloc[row])!r}). The rest is read with the decimal "
            f"mark {decimal!r}; use one mark throughout.",
        )
    return numbers.reshape(cells.shape), decimal


def _check_short_rows(table: Table, chunk: pd.DataFrame, roles: Roles) -> None:
    """Refuse a line that ends before its bag or its features. Other cells may be left off."""
    # Only chunks that the `csv` module parsed can have short rows, and those hold objects.
    objects = np.flatnonzero(chunk.dtypes == np.dtype(object))
    if not len(objects):
        return
    short = chunk[chunk.iloc[:, objects[-1]].isna()]
    # Expanded vectors are floats, in which NaN is a missing value and not a missing cell.
    needed = short[[roles.bag, *roles.features]].select_dtypes(object)
    lacking = short[needed.isna().any(axis=1)]
    if len(lacking):
        added = table.header.count(FILE_NAME)
        raise table.error(
            lacking.index[0],
            f"it has {lacking.iloc[0].count() - added} cells where the table has "
            f"{chunk.shape[1] - added} columns. Mend the line, or carry along the columns that it "
            f"lacks with {option('keep')}.",
        )
    lines = some_of(short.index[short[roles.labels].isna().any(axis=1)])
    if lines:
        notice(f"{table.name}: the lines {lines} end before their labels, which count as blank.")


def _in_bag_order(parts: list[np.ndarray], order: np.ndarray) -> np.ndarray:
    """`np.concatenate(parts)[order]`, without the memory for a copy in between."""
    instances = np.empty((len(order), parts[0].shape[1]))
    destination = np.empty_like(order)
    destination[order] = np.arange(len(order))
    part_ends = np.cumsum([len(part) for part in parts])

    def copy_in(rows: np.ndarray, part: np.ndarray) -> None:
        instances[rows] = part

    with ThreadPoolExecutor() as pool:
        list(pool.map(copy_in, np.split(destination, part_ends[:-1]), parts))
    return instances


def read_table(table: Table, options: Options) -> Reading:
    implied = table.implied or Options()
    presence_names = () if options.labels_files else presence_name(options)
    options = options.but(
        bag_column=options.bag_column or implied.bag_column,
        labels=options.labels or implied.labels,
        keep=options.keep + implied.keep + options.id_prefixes + presence_names,
    )
    if options.bag_column != implied.bag_column:
        table.guesses_bag = False
    bag = Header(table.name, table.header).bag_column(options)
    table = dataclasses.replace(table, chunks=data_rows(table, bag))
    table, options = with_vectors_expanded(table, options)
    header = table.header
    columns = Header(table.name, header, table.is_ragged)
    chunks = iter(table.chunks)
    first = next(chunks)
    roles = assign_roles(columns, first, options)
    if not roles.labels:
        refuse_transposed(table, first[roles.bag])

    text_columns = sorted({roles.bag, *roles.labels, *roles.truth, *roles.carried})
    decimal = implied.decimal or options.decimal
    feature_parts = []
    text_parts = []
    for chunk in itertools.chain([first], chunks):
        if table.is_ragged:
            _check_short_rows(table, chunk, roles)
        numbers, decimal = _features(table, chunk, roles, decimal, options.missing)
        if numbers is None:
            raise stray_text_error(table, itertools.chain([chunk], chunks), roles, decimal, options)
        # The CSV reader watches `numeric`, and parses these columns of later chunks as numbers.
        table.numeric.update(dict.fromkeys(roles.features, decimal))
        feature_parts.append(numbers)
        text_parts.append(chunk[text_columns].copy())
    frame = pd.concat(text_parts)

    prefixes = columns.select(options.id_prefixes, "the start of each bag's id")
    owners, ids = bag_ids(table, id_cells(table, frame, roles.bag, prefixes), options)
    if not options.verbatim_ids:
        refuse_merged_bags(table, frame, roles.carried, roles.bag, owners)
    presence = None
    if len(roles.labels) == 1:
        presence = presence_column(columns, frame, roles.carried, options.union_labels, options)
    labels = None
    if roles.labels:
        marks = None if presence is None else frame[presence]
        labels = bag_labels(table, frame[roles.labels], owners, ids, options, marks)

    order = np.argsort(owners, kind="stable")
    truth = texts(frame[roles.truth[0]])[order] if roles.truth else None
    known = texts(frame[roles.known[0]])[order] if roles.known else None
    bags = Bags(
        _in_bag_order(feature_parts, order),
        np.concatenate([[0], np.cumsum(np.bincount(owners))]),
        ids=ids,
        feature_names=tuple(roles.features.values()),
        truth=truth,
        known=known,
        columns={header[column]: texts(frame[column])[order] for column in roles.carried},
        source_rows=order,
    )
    bags = labelled(bags, labels, options.missing)
    how = {
        "decimal mark": repr(decimal or "."),
        "bag": "/".join(header[column] for column in (*prefixes, roles.bag)),
        "labels": some_of(header[column] for column in roles.labels) or "none",
        "truth": header[roles.truth[0]] if roles.truth else "none",
    }
    if roles.known:
        how["known labels"] = header[roles.known[0]]
    if presence is not None:
        how["presence"] = header[presence]
    return Reading(bags, table.how | how, is_table=True, sheet=table.sheet)
