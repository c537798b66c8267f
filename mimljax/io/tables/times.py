"""Cells that hold a time, as seconds or as `h:mm:ss`."""

import math
import re

import numpy as np
import pandas as pd

from mimljax.io.cells import as_number, decimal_evidence, factorize

_CLOCK = re.compile(r"(?:([0-9]+):)?([0-9]+):([0-5][0-9](?:[.,][0-9]+)?)")


def times_or_numbers(cells: np.ndarray) -> np.ndarray:
    """Each cell as a number, with `h:mm:ss` turned into seconds.

    A cell that is no number gives NaN. So does one such as `1,500`, unless another cell shows
    whether the comma is a decimal mark.
    """
    codes, texts = factorize(pd.Series(cells))
    evidence = decimal_evidence(texts)
    is_mark_known = "." in evidence or "," in evidence
    decimal = "," if "," in evidence and "." not in evidence else "."

    def number(text: str) -> float:
        clock = _CLOCK.fullmatch(text)
        if clock:
            hours, minutes, seconds = clock.groups("0")
            return 3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))
        if "," in text and not is_mark_known:
            return math.nan
        value = as_number(text, decimal)
        return value if value is not None and math.isfinite(value) else math.nan

    return np.array(list(map(number, texts)), float)[codes]
