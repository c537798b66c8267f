"""What one cell means, as text or as a number."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mimljax.bags.labels import is_missing
from mimljax.bags.words import says_missing, says_nothing

ANY_TEXT = "*"
"""Among the user's words for missing: whatever is no number, where one is expected."""
_BLANKS = ("", "-")
"""An empty cell, and the dash that people draw through one."""
_FORMULA = re.compile(r"'*\s*[=+\-@\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_NUMBER_WORDS = {
    "true": 1.0,
    "false": 0.0,
    "inf": math.inf,
    "+inf": math.inf,
    "-inf": -math.inf,
    "infinity": math.inf,
    "-infinity": -math.inf,
}
_GROUPING = " \u00a0\u202f'\u2019"
"""The spaces and apostrophes that may separate thousands, whatever the decimal mark is."""


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}([{thousands}{_GROUPING}][0-9]{{3}})+"
    return re.compile(rf"[+-]?(({whole})([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][+-]?[0-9]+)?")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def escape(text: str) -> str:
    """Keep a spreadsheet from running text as a formula. `as_text` undoes it."""
    return "'" + text if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text


def as_text(cell: Any) -> str:
    """A cell of any type as trimmed text. A missing value is empty, and 3.0 is `3`."""
    # Most cells are plain ASCII with no escapes, and can skip the slower steps below.
    if type(cell) is str and cell.isascii() and "'" not in cell and "_x" not in cell:
        return cell.strip()
    if is_missing(cell) or cell is pd.NaT:
        return ""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    if isinstance(cell, bytes):
        text = cell.decode(errors="surrogateescape")
        # Bytes that are not text, such as a hash that serves as an id, are written in hex.
        cell = text if text.isprintable() else cell.hex()
    # Excel stores a carriage return as _x000D_, and few readers undo that.
    text = unicodedata.normalize("NFC", str(cell)).replace("_x000D_", "\r").strip()
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def as_number(cell: Any, decimal: str, missing: Collection[str] = ()) -> float | None:
    """The cell as a float: NaN for a missing value, and None for text that is no number."""
    if isinstance(cell, int | float | np.number | np.bool_):
        return float(cell)
    word = as_text(cell).lower().replace("\u2212", "-")
    if _NUMBER[decimal].fullmatch(word):
        return float(re.sub(rf"[^0-9e+\-{decimal}]", "", word).replace(",", "."))
    if word in _NUMBER_WORDS:
        return _NUMBER_WORDS[word]
    if word in _BLANKS or says_missing(word, missing) or says_nothing(word):
        return math.nan
    # A number with the other decimal mark is a slip, and not an error's text.
    if ANY_TEXT in missing and not any(pattern.fullmatch(word) for pattern in _NUMBER.values()):
        return math.nan
    return None


def is_number(cell: Any) -> bool:
    return as_number(cell, ".") is not None or as_number(cell, ",") is not None


def is_fraction(text: str) -> bool:
    number = as_number(text, "," if "," in text else ".")
    return number is not None and math.isfinite(number) and not number.is_integer()


def as_numbers(
    cells: Sequence[Any], decimal: str, missing: Collection[str] = ()
) -> np.ndarray | int:
    """The cells as floats, or else the position of the first that is no number."""
    try:
        joined = "\0".join(cells)
        # NumPy converts plain numbers far faster than `as_number`. It must not see underscores,
        # as it reads the id 188_1 as 1881, nor points that separate thousands, as in 1.234,5.
        if "_" not in joined and (decimal == "." or "." not in joined):
            plain = cells if decimal == "." else joined.replace(",", ".").split("\0")
            if len(plain) == len(cells):
                return np.array(plain, np.float64)
    except (TypeError, ValueError):
        pass
    numbers = [as_number(cell, decimal, missing) for cell in cells]
    if None in numbers:
        return numbers.index(None)
    return np.array(numbers, np.float64)


def decimal_evidence(cells: Iterable[Any]) -> dict[str, str]:
    """An example of each way in which the cells use points and commas.

    The keys "." and "," hold a cell that is a number only with that decimal mark. The keys
    "either ." and "either ," hold one such as 1.234 or 1,234, whose mark may separate thousands.
    """
    examples: dict[str, str] = {}
    for cell in cells:
        if isinstance(cell, str) and ("," in cell or "." in cell):
            word = cell.strip().replace("\u2212", "-")
            marks = "".join(mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(word))
            either = "either ," if "," in word else "either ."
            examples.setdefault(either if marks == ".," else marks, word)
            if marks == ".":  # A certain decimal point outranks all other evidence.
                break
    return examples


def factorize(cells: pd.Series, convert: Callable[[Any], Any] = as_text) -> tuple[np.ndarray, Any]:
    """A code for each cell, and the distinct converted values in the order that they come."""
    if cells.dtype != object or pd.api.types.is_string_dtype(cells):
        codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    else:
        # The cells may be lists, which pandas cannot hash, so each one is converted.
        codes = np.arange(len(cells))
        distinct = cells
    unconverted = distinct.array
    if distinct.dtype.kind in "OU":
        unconverted = unconverted.to_numpy(object)
    converted = pd.Series(list(map(convert, unconverted)), dtype=object)
    # Different cells, such as "a" and "a ", may convert to one value.
    merged_codes, values = pd.factorize(converted)
    return merged_codes[codes], values.to_numpy(object)


def texts(cells: pd.Series) -> np.ndarray:
    codes, values = factorize(cells)
    return values[codes]
