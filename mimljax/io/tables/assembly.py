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
from mimljax.io.labels import names
from mimljax.io.labels.labelling import bag_labels
from mimljax.io.labels.presence import presence_column, presence_name
from mimljax.io.tables.roles import Header, Roles, assign_roles
from mimljax.io.tables.rows import (
    bag_ids,
    data_rows,
    id_cells,
    refuse_merged_bags,
    refuse_transposed,
)
from mimljax.io.tables.table import Table
from mimljax.io.tables.vectors import with_vectors_expanded


def _decimal_mark(table: Table, cells: np.ndarray) -> str | None:
    """The mark that these numbers use, or None if they need none."""
    found = decimal_evidence(cells.flat)
    if "." in found or "," in found:
        return "." if "." in found else ","
    is_continental = table.delimiter == ";"
    if doubtful := found.get("either ,") or (is_continental and found.get("either .")):
        raise DataError(
            f"{table.name}: {doubtful!r} could have a decimal mark or a thousands separator. "
            f"Say which mark is the decimal one with {option('decimal')}."
        )
    return "." if "either ." in found else None


def _features(
    table: Table, chunk: pd.DataFrame, roles: Roles, decimal: str | None, missing: Collection[str]
) -> tuple[np.ndarray, str | None]:
    """The first chunk with a decimal mark settles it. A later cell that disagrees is an error."""
    frame = chunk[list(roles.features)]
    if all(kind.kind in "biuf" for kind in set(frame.dtypes)):
        return frame.to_numpy(np.float64, na_value=np.nan), decimal
    cells = frame.to_numpy(object)
    decimal = decimal or _decimal_mark(table, cells)
    if isinstance(numbers := as_numbers(cells.ravel().tolist(), decimal or ".", missing), int):
        row, column = divmod(numbers, cells.shape[1])
        cure = (
            f"The rest is read with the decimal mark {decimal!r}; use one mark throughout."
            if is_number(cells[row, column])
            else f"Mend it, carry the column along as text with {option('keep')}, "
            f"name it as the labels with {option('labels')}, or read the text as a missing "
            f"value with {option('missing')}."
        )
        raise table.error(
            chunk.index[row],
            f"the column {roles.features[frame.columns[column]]!r} holds "
            f"{as_text(cells[row, column])[:60]!r}, which is not a number "
            f"(bag {as_text(chunk[roles.bag].iloc[row])!r}). {cure}",
        )
    return numbers.reshape(cells.shape), decimal


def _check_short_rows(table: Table, chunk: pd.DataFrame, roles: Roles) -> None:
    """A line of text may leave off its last cells if they are empty, but not its features."""
    if chunk.dtypes.iloc[-1] != np.dtype(object):
        return
    short = chunk[chunk.iloc[:, -1].isna()]
    needed = short[[roles.bag, *roles.features]].select_dtypes(object)  # Not expanded vectors.
    if len(lacking := short[needed.isna().any(axis=1)]):
        raise table.error(
            lacking.index[0],
            f"it has {lacking.iloc[0].count()} cells where the table has {chunk.shape[1]} columns. "
            f"Mend the line, or carry along the columns that it lacks with {option('keep')}.",
        )
    if lines := some_of(short.index[short[roles.labels].isna().any(axis=1)]):
        notice(f"{table.name}: the lines {lines} end before their labels, which count as blank.")


def _in_bag_order(parts: list[np.ndarray], order: np.ndarray) -> np.ndarray:
    destination, instances = np.empty_like(order), np.empty((len(order), parts[0].shape[1]))
    destination[order] = np.arange(len(order))
    places = np.split(destination, np.cumsum(list(map(len, parts)))[:-1])
    with ThreadPoolExecutor() as pool:
        list(pool.map(instances.__setitem__, places, parts))
    return instances


def read_table(table: Table, options: Options) -> Reading:
    implied = table.implied or Options()
    presence_names = () if options.labels_file else presence_name(options)
    options = options.but(
        bag_column=options.bag_column or implied.bag_column,
        labels=options.labels or implied.labels,
        keep=options.keep + implied.keep + options.id_prefixes + presence_names,
    )
    table.guesses_bag &= options.bag_column == implied.bag_column
    bag = Header(table.name, table.header).bag_column(options)
    table, options = with_vectors_expanded(
        dataclasses.replace(table, chunks=data_rows(table, bag)), options
    )
    header, chunks = table.header, iter(table.chunks)
    columns = Header(table.name, header, table.is_ragged)
    roles = assign_roles(columns, first := next(chunks), options)
    if not roles.labels:
        refuse_transposed(table, first[roles.bag])
    others = sorted({roles.bag, *roles.labels, *roles.truth, *roles.carried})
    decimal, parts, frames = implied.decimal or options.decimal, [], []
    for chunk in itertools.chain([first], chunks):
        if table.is_ragged:
            _check_short_rows(table, chunk, roles)
        numbers, decimal = _features(table, chunk, roles, decimal, options.missing)
        table.numeric.update(dict.fromkeys(roles.features, decimal))
        parts.append(numbers)
        frames.append(chunk[others].copy())
    frame = pd.concat(frames)
    prefixes = columns.select(options.id_prefixes, "the start of each bag's id")
    owners, ids = bag_ids(table, id_cells(table, frame, roles.bag, prefixes), options)
    if not options.verbatim_ids:
        refuse_merged_bags(table, frame, roles.carried, roles.bag, owners)
    labels = presence = None
    if len(roles.labels) == 1:
        presence = presence_column(columns, frame, roles.carried, options.union_labels, options)
    if roles.labels:
        marks = None if presence is None else frame[presence]
        labels = bag_labels(table, frame[roles.labels], owners, ids, options, marks)
    order = np.argsort(owners, kind="stable")
    truth, known = (
        texts(frame[own[0]])[order] if own else None for own in (roles.truth, roles.known)
    )
    bags = Bags(
        _in_bag_order(parts, order),
        np.concatenate([[0], np.cumsum(np.bincount(owners))]),
        ids=ids,
        feature_names=tuple(roles.features.values()),
        truth=truth,
        known=known,
        columns={header[column]: texts(frame[column])[order] for column in roles.carried},
        source_rows=order,
    )
    bags = names.labelled(bags, labels, options.missing)
    how = {
        "decimal mark": repr(decimal or "."),
        "bag": "/".join(header[column] for column in (*prefixes, roles.bag)),
        "labels": some_of(header[column] for column in roles.labels) or "none",
        "truth": header[roles.truth[0]] if roles.truth else "none",
    }
    how |= {"known labels": header[roles.known[0]]} if roles.known else {}
    how |= {} if presence is None else {"presence": header[presence]}
    return Reading(bags, table.how | how, is_table=True, sheet=table.sheet)
