"""Cells that hold a time, as seconds or as `h:mm:ss`."""

import math
import re

import numpy as np
import pandas as pd

from mimljax.io.cells import as_number, decimal_evidence, factorize

_CLOCK = re.compile(r"(?:([0-9]+):)?([0-9]+):([0-5][0-9](?:[.,][0-9]+)?)")


def times_or_numbers(cells: np.ndarray) -> np.ndarray:
    """NaN for what is no number, and for `1,500` where nothing tells what its comma means."""
    codes, texts = factorize(pd.Series(cells))
    found = decimal_evidence(texts)
    mark = "," if "," in found and "." not in found else "."

    def number(text: str) -> float:
        if clock := _CLOCK.fullmatch(text):
            hours, minutes, seconds = clock.groups("0")
            return 3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))
        value = None if "," in text and not {".", ","} & set(found) else as_number(text, mark)
        return value if value is not None and math.isfinite(value) else math.nan

    return np.array(list(map(number, texts)), float)[codes]
