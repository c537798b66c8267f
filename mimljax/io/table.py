"""The everyday table: a row for each instance."""

import dataclasses

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.io import names
from mimljax.io.cells import as_numbers, as_text, decimal_evidence
from mimljax.io.common import DataError, Options, Reading, notice, option
from mimljax.io.labelling import BagColumns, Coded
from mimljax.io.roles import Roles, assign_roles
from mimljax.io.sheets import Chunk, Sheet

_BAGS_TO_JUDGE_BY = 5
_ROWS_TO_JUDGE_BY = 3


def _decimal_mark(sheet: Sheet, chunk: Chunk, roles: Roles) -> str | None:
    """The mark that this chunk's numbers use, or None if they need none."""
    texts = (chunk.columns[column] for column in roles.features)
    found = decimal_evidence(column for column in texts if not isinstance(column, np.ndarray))
    if "." in found or "," in found:
        return "." if "." in found else ","
    is_continental = sheet.how.get("delimiter") == repr(";")
    if doubtful := found.get("either ,") or (is_continental and found.get("either .")):
        raise DataError(
            f"{sheet.name}: {doubtful!r} could have a decimal mark or a thousands separator. "
            f"Say which mark is the decimal one with {option('decimal')}."
        )
    return "." if "either ." in found else None


def _features(sheet: Sheet, chunk: Chunk, roles: Roles, decimal: str) -> np.ndarray:
    values = np.empty((len(chunk.lines), len(roles.features)))
    for index, (column, name) in enumerate(roles.features.items()):
        numbers = as_numbers(chunk.columns[column], decimal)
        if isinstance(numbers, int):
            cell = as_text(chunk.columns[column][numbers])
            other_mark = not isinstance(as_numbers([cell], "," if decimal == "." else "."), int)
            cure = (
                f"The rest is read with the decimal mark {decimal!r}; use one mark throughout."
                if other_mark
                else f"Mend it, carry the column along as text with {option('keep')}, "
                f"or name it as the labels with {option('labels')}."
            )
            raise DataError(
                f"{sheet.place(chunk.lines[numbers])}: the column {name!r} holds {cell[:60]!r}, "
                f"which is not a number (bag {as_text(chunk.columns[roles.bag][numbers])!r}). "
                f"{cure}"
            )
        values[:, index] = numbers
    return values


def _without_row_numbers(sheet: Sheet, first: Chunk, roles: Roles) -> Roles:
    """A saved index may have any name: R calls it X once it has been read and written again."""
    if 0 not in roles.features or len(roles.features) < 2 or len(first.lines) < _ROWS_TO_JUDGE_BY:
        return roles
    numbers = as_numbers(first.columns[0], ".")
    if isinstance(numbers, int) or numbers[0] not in (0, 1) or (np.diff(numbers) != 1).any():
        return roles
    notice(
        f"{sheet.name}: the first column, {sheet.header[0]!r}, counts the rows, so it is not a "
        f"feature. To overrule that, set {option('features')}."
    )
    return roles._replace(features={c: name for c, name in roles.features.items() if c})


def _in_bag_order(parts: list[np.ndarray], order: np.ndarray) -> np.ndarray:
    """Move the chunks into one array, freeing each as it goes."""
    destination = np.empty_like(order)
    destination[order] = np.arange(len(order))
    instances = np.empty((len(order), parts[0].shape[1]))
    stop = len(order)
    while parts:
        part = parts.pop()
        instances[destination[stop - len(part) : stop]] = part
        stop -= len(part)
    return instances


def _flag_like_features(bags: Bags) -> list[str]:
    """Features that are 0/1 and never change within a bag, as label columns would be."""
    if np.count_nonzero(bags.sizes > 1) < _BAGS_TO_JUDGE_BY or bags.feature_names is None:
        return []
    first = bags.instances[bags.offsets[:-1]]
    possible = np.isin(first, (-1, 0, 1)).all(0) & (first != first[0]).any(0)
    return [
        bags.feature_names[column]
        for column in np.flatnonzero(possible)
        if (bags.instances[:, column] == np.repeat(first[:, column], bags.sizes)).all()
    ]


def read_table(sheet: Sheet, options: Options) -> Reading:
    if sheet.implied is not None:
        options = dataclasses.replace(
            options,
            bag_column=options.bag_column or sheet.implied.bag_column,
            labels=options.labels or sheet.implied.labels,
            keep=options.keep + sheet.implied.keep,
        )
    roles = assign_roles(sheet, options)
    gathered = BagColumns(sheet, roles.bag, roles.labels, options)
    texts = {column: Coded() for column in [*roles.carried, roles.truth] if column is not None}
    decimal = options.decimal
    parts: list[np.ndarray] = []
    for chunk in sheet.chunks:
        if not parts and not options.features:
            roles = _without_row_numbers(sheet, chunk, roles)
        gathered.add(chunk)
        # The first chunk with a mark settles it. A later cell that disagrees is an error.
        decimal = decimal or _decimal_mark(sheet, chunk, roles)
        parts.append(_features(sheet, chunk, roles, decimal or "."))
        for column, coded in texts.items():
            coded.add(chunk.columns[column], chunk.lines)

    ids = gathered.checked_ids()
    labels = gathered.labels() if roles.labels else None
    order = np.argsort(gathered.ids.codes, kind="stable")

    def instance_labels(column: int | None) -> np.ndarray | None:
        if column is None:
            return None
        return names.true_names(texts[column].values, ())[texts[column].codes[order]]

    bags = Bags(
        _in_bag_order(parts, order),
        np.concatenate([[0], np.cumsum(np.bincount(gathered.ids.codes))]),
        ids=ids,
        feature_names=tuple(roles.features.values()),
        truth=instance_labels(roles.truth),
        known=instance_labels(roles.known),
        columns={
            sheet.header[c]: np.array(texts[c].values, object)[texts[c].codes[order]]
            for c in roles.carried
        },
        source_rows=order,
    )
    bags = bags if labels is None else names.labelled(bags, labels)
    if not options.features and (suspects := _flag_like_features(bags)):
        message = (
            f"{sheet.name}: the columns {some_of(suspects)} are 0/1 and constant within each bag, "
            f"as labels are. If they are labels, name them with {option('labels')}; if not, set "
            f"{option('features')}."
        )
        if labels is None and options.labels_file is None:
            raise DataError(message)
        notice(message)
    how = {
        "decimal mark": repr(decimal or "."),
        "bag": sheet.header[roles.bag],
        "labels": some_of(sheet.header[column] for column in roles.labels) or "none",
        "truth": "none" if roles.truth is None else sheet.header[roles.truth],
    } | ({} if roles.known is None else {"known labels": sheet.header[roles.known]})
    return Reading(bags, sheet.how | how)
