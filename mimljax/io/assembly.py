"""The one path from a table with a row for each instance to `Bags`."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.io import names
from mimljax.io.cells import as_numbers, as_text, decimal_evidence, is_number, texts
from mimljax.io.common import DataError, Options, Reading, notice, option
from mimljax.io.labelling import bag_ids, bag_labels, filled_rows
from mimljax.io.roles import Header, Roles, assign_roles
from mimljax.io.table import Table, numbered

_BAGS_TO_JUDGE_BY = 5
_ROWS_TO_JUDGE_BY = 3


def _decimal_mark(table: Table, cells: np.ndarray) -> str | None:
    """The mark that these numbers use, or None if they need none."""
    found = decimal_evidence(cells.flat)
    if "." in found or "," in found:
        return "." if "." in found else ","
    is_continental = table.how.get("delimiter") == repr(";")
    if doubtful := found.get("either ,") or (is_continental and found.get("either .")):
        raise DataError(
            f"{table.name}: {doubtful!r} could have a decimal mark or a thousands separator. "
            f"Say which mark is the decimal one with {option('decimal')}."
        )
    return "." if "either ." in found else None


def _features(
    table: Table, chunk: pd.DataFrame, roles: Roles, decimal: str | None
) -> tuple[np.ndarray, str | None]:
    """The first chunk with a decimal mark settles it. A later cell that disagrees is an error."""
    frame = chunk[list(roles.features)]
    if all(kind.kind in "biuf" for kind in set(frame.dtypes)):
        return frame.to_numpy(np.float64, na_value=np.nan), decimal
    cells = frame.to_numpy(object)
    decimal = decimal or _decimal_mark(table, cells)
    if isinstance(numbers := as_numbers(cells.ravel().tolist(), decimal or "."), int):
        row, column = divmod(numbers, cells.shape[1])
        cure = (
            f"The rest is read with the decimal mark {decimal!r}; use one mark throughout."
            if is_number(cells[row, column])
            else f"Mend it, carry the column along as text with {option('keep')}, "
            f"or name it as the labels with {option('labels')}."
        )
        raise table.error(
            chunk.index[row],
            f"the column {roles.features[frame.columns[column]]!r} holds "
            f"{as_text(cells[row, column])[:60]!r}, which is not a number "
            f"(bag {as_text(chunk[roles.bag].iloc[row])!r}). {cure}",
        )
    return numbers.reshape(cells.shape), decimal


def _drop_row_numbers(table: Table, first: pd.DataFrame, roles: Roles) -> None:
    """A saved index may have any name: R calls it X once it has been read and written again."""
    if 0 not in roles.features or len(roles.features) < 2 or len(first) < _ROWS_TO_JUDGE_BY:
        return
    numbers = as_numbers(first[0].tolist(), ".")
    if not isinstance(numbers, int) and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all():
        notice(
            f"{table.name}: the first column, {roles.features.pop(0)!r}, counts the rows, so it is "
            f"not a feature. To overrule that, set {option('features')}."
        )


def _in_bag_order(parts: list[np.ndarray], order: np.ndarray) -> np.ndarray:
    destination, instances = np.empty_like(order), np.empty((len(order), parts[0].shape[1]))
    destination[order] = np.arange(len(order))
    places = np.split(destination, np.cumsum(list(map(len, parts)))[:-1])
    with ThreadPoolExecutor() as pool:
        list(pool.map(instances.__setitem__, places, parts))
    return instances


def _check_for_flags(bags: Bags, source: str, options: Options) -> None:
    """Features that are 0/1 and never change within a bag, as label columns would be."""
    if options.features or np.count_nonzero(bags.sizes > 1) < _BAGS_TO_JUDGE_BY:
        return
    first = bags.instances[bags.offsets[:-1]]
    possible = np.flatnonzero(np.isin(first, (-1, 0, 1)).all(0) & (first != first[0]).any(0))
    suspects = [
        c for c in possible if (bags.instances[:, c] == first[:, c].repeat(bags.sizes)).all()
    ]
    if suspects and bags.feature_names:
        message = (
            f"{source}: the columns {some_of(bags.feature_names[c] for c in suspects)} are 0/1 and "
            f"constant within each bag, as labels are. If they are labels, name them with "
            f"{option('labels')}; if not, set {option('features')}."
        )
        if bags.labels is None and options.labels_file is None:
            raise DataError(message)
        notice(message)


def read_table(table: Table, options: Options) -> Reading:
    implied, header = table.implied or Options(), table.header
    options = options.but(
        bag_column=options.bag_column or implied.bag_column,
        labels=options.labels or implied.labels,
        keep=options.keep + implied.keep,
    )
    roles = assign_roles(Header(table.name, header), options)
    others = sorted({roles.bag, *roles.labels, *roles.truth, *roles.carried})
    decimal, parts, frames = implied.decimal or options.decimal, [], []
    for chunk in filled_rows(table, roles.bag):
        if not frames and not options.features:
            _drop_row_numbers(table, chunk, roles)
        numbers, decimal = _features(table, chunk, roles, decimal)
        table.numeric.update(dict.fromkeys(roles.features, decimal))
        parts.append(numbers)
        frames.append(chunk[others].copy())
    frame = pd.concat(frames)
    owners, ids = bag_ids(table, frame[roles.bag])
    labels = bag_labels(table, frame[roles.labels], owners, ids, options) if roles.labels else None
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
    bags = names.labelled(bags, labels)
    _check_for_flags(bags, table.name, options)
    how = {
        "decimal mark": repr(decimal or "."),
        "bag": header[roles.bag],
        "labels": some_of(header[column] for column in roles.labels) or "none",
        "truth": header[roles.truth[0]] if roles.truth else "none",
    }
    how |= {"known labels": header[roles.known[0]]} if roles.known else {}
    return Reading(bags, table.how | how)


def select_columns(reading: Reading, source: str, options: Options) -> Reading:
    """For formats whose bags are matrices. Columns with no names answer to f1, f2 and so on."""
    bags, width = reading.bags, reading.bags.instances.shape[1]
    if bags.instances.ndim != 2 or not width:
        return reading
    if bags.feature_names is None and len(options.features) == width:
        # A model asks for its features by name. Nameless ones can only be matched by position.
        options = options.but(features=())
    header = Header(source, [*(bags.feature_names or numbered(width)), *bags.columns])
    truths = header.select(filter(None, [options.truth_column]), "the truth")[:1]
    kept = header.kept_columns(options)
    features = header.features(options, set(truths), [*kept, *range(width, len(header.names))])
    if len(features) == width and not truths:
        return reading
    frame = pd.concat([pd.DataFrame(bags.instances), pd.DataFrame(bags.columns)], axis=1)
    rest = kept if options.features else set(range(width)) - features.keys() - set(truths)
    bags = dataclasses.replace(
        bags,
        instances=bags.instances[:, list(features)],
        feature_names=bags.feature_names and tuple(features.values()),
        columns={
            **bags.columns,
            **{header.names[c]: texts(frame.iloc[:, c]) for c in sorted(rest)},
        },
    )
    for column in truths:
        truth = names.true_names(texts(frame.iloc[:, column]), bags.class_names)
        bags = dataclasses.replace(bags, truth=truth)
    return reading._replace(bags=bags)
