"""The refusal of text among features. It names every such column, so that one run finds all."""

from collections.abc import Iterable

import pandas as pd

from mimljax.bags.checks import some_of
from mimljax.io.cells import ANY_TEXT, as_numbers, as_text, factorize, is_number
from mimljax.io.common import DataError, Options, option
from mimljax.io.tables.roles import Roles
from mimljax.io.tables.table import Table

_SHOWN_CHARACTERS = 60


def stray_text_error(
    table: Table,
    chunks: Iterable[pd.DataFrame],
    roles: Roles,
    decimal: str | None,
    options: Options,
) -> DataError:
    """`chunks` are the rest of the table, from the first that has text among its features."""
    strays: dict[int, dict[str, None]] = {}
    places = []
    for chunk in chunks:
        for column, cells in chunk[list(roles.features)].items():
            if cells.dtype.kind in "biuf":
                continue
            if not isinstance(as_numbers(cells.tolist(), decimal or ".", options.missing), int):
                continue
            codes, values = factorize(cells)
            for code, text in enumerate(values):
                if is_number(text) or not isinstance(as_numbers([text], ".", options.missing), int):
                    continue
                if column not in strays:
                    row = int((codes == code).argmax())
                    has_numbers = any(map(is_number, set(values) - {""}))
                    places.append(
                        (chunk.index[row], as_text(chunk[roles.bag].iloc[row]), has_numbers)
                    )
                strays.setdefault(column, {})[text[:_SHOWN_CHARACTERS]] = None
        # The CSV reader parses the other columns of later chunks as numbers, which is far quicker.
        table.numeric.clear()
        table.numeric.update({column: decimal for column in roles.features if column not in strays})
    line, bag, has_numbers = places[0]
    first, *others = strays
    message = (
        f"the column {roles.features[first]!r} holds {next(iter(strays[first]))!r}, which is not a "
        f"number (bag {bag!r})."
    )
    if others:
        more = (f"{roles.features[column]!r} ({next(iter(strays[column]))!r})" for column in others)
        message += f" Text is also in {', '.join(more)}."
    texts = {text: None for found in strays.values() for text in found}
    words = f"{some_of(texts)}, or to " if len(texts) < 4 else ""
    cures = [
        f"If it stands for a missing value, set {option('missing')} to {words}'{ANY_TEXT}' for any "
        "text.",
        f"To carry a column along as text, set {option('keep')}.",
    ]
    if not (has_numbers or roles.labels or options.labels_files):
        cures.insert(0, f"No column is named 'labels': if this holds them, set {option('labels')}.")
    return table.error(line, " ".join([message, *cures]))
