"""A user's own numbers and words for a missing value, in data of any format."""

import dataclasses
import functools
from collections.abc import Collection

import numpy as np
import pandas as pd

from mimljax.bags import Bags, words
from mimljax.bags.checks import some_of
from mimljax.bags.groups import names_a_group
from mimljax.bags.rows import as_rows
from mimljax.io.cells import ANY_TEXT, as_number, factorize
from mimljax.io.common import Options, notice, option


def numbers_among(missing: Collection[str]) -> list[float]:
    numbers = (as_number(word, ".") for word in missing)
    return [number for number in numbers if number is not None and not np.isnan(number)]


def _are_among(numbers: list[float], values: np.ndarray) -> np.ndarray:
    """In float32, -999.9 is not the number that the user typed."""
    return np.isin(values, np.array(numbers, values.dtype if values.dtype.kind == "f" else float))


def with_nan_for(numbers: list[float], values: np.ndarray) -> np.ndarray:
    if not numbers or values.dtype.kind not in "iuf":
        return values
    return np.where(_are_among(numbers, values), np.nan, values)


def _blanked_text(values: np.ndarray, missing: Collection[str]) -> np.ndarray:
    codes, texts = factorize(pd.Series(values))
    return np.array(["" if words.is_among(text, missing) else text for text in texts], object)[
        codes
    ]


def with_missing_words(bags: Bags, source: str, options: Options) -> Bags:
    """Features that are such a number become NaN, and no group is named by such a word."""
    if not options.missing:
        return bags
    columns = {
        name: _blanked_text(values, options.missing) if names_a_group(name) else values
        for name, values in bags.columns.items()
    }
    if ANY_TEXT in options.missing and bags.feature_names:
        has_number = [~np.isnan(chunk).all(0) for _, chunk in as_rows(bags.instances).chunks()]
        empty = some_of(np.compress(~np.any(has_number, 0), bags.feature_names))
        if empty:
            notice(f"{source}: {empty} hold no number. To carry text along, set {option('keep')}.")
    rows, numbers = as_rows(bags.instances), numbers_among(options.missing)
    chunks = rows.chunks() if numbers else ()
    count = sum(int(_are_among(numbers, chunk).sum()) for _, chunk in chunks)
    if count:
        notice(f"{source}: {count:,} values of the features are read as {option('missing')} says.")
        rows = rows.map(functools.partial(with_nan_for, numbers))
    return dataclasses.replace(bags, instances=rows.array, columns=columns)
