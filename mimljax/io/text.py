"""Text files in whatever encoding they were saved in."""

import codecs
import io
import itertools
from collections.abc import Iterator
from pathlib import Path

from mimljax.io.common import MAX_LINE_CHARACTERS, DataError, Options, option

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_PACKED = {b"\x1f\x8b": "gzip", b"PK\x03\x04": "zip", b"BZh9": "bzip2", b"\xfd7zXZ": "xz"}
_LINES_PER_REPORT = 4096


def _is_utf8(path: Path) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    with path.open("rb") as file:
        try:
            while block := file.read(2**22):
                decoder.decode(block)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            return False
    return True


def detect_encoding(path: Path, options: Options) -> str:
    if options.encoding is not None:
        try:
            "a".encode(options.encoding)
        except LookupError:
            raise DataError(
                f"{options.encoding!r} is not an encoding. Try utf-8 or cp1252."
            ) from None
        return options.encoding
    with path.open("rb") as file:
        start = file.read(4096)
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    for mark, packing in _PACKED.items():
        if start.startswith(mark):
            raise DataError(
                f"{path}: this is a {packing} archive. Unpack it, and give the file inside."
            )
    if b"\0" in start:
        even, odd = start[::2].count(0), start[1::2].count(0)
        if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 40:
            return "utf-16-be" if even > odd else "utf-16-le"
        raise DataError(
            f"{path}: this is not a text file, and its name does not say what it is. "
            f"Save it as CSV, or set {option('format')}."
        )
    return "utf-8" if _is_utf8(path) else "cp1252"


def lines(path: Path, encoding: str, options: Options | None = None) -> Iterator[str]:
    """The lines, each with its own ending. With `options`, progress is reported."""
    size, report = max(path.stat().st_size, 1), options and options.progress
    with path.open("rb") as raw, io.TextIOWrapper(raw, encoding, newline="") as file:
        for number in itertools.count(1):
            try:
                line = file.readline(MAX_LINE_CHARACTERS)
            except UnicodeError as error:
                raise DataError(
                    f"{path}, at or after line {number}: this is not {encoding} text ({error}). "
                    f"Save it as UTF-8, or set {option('encoding')}."
                ) from None
            if len(line) == MAX_LINE_CHARACTERS:
                raise DataError(
                    f"{path}, line {number}: it is too long. Check that the file is not damaged."
                )
            if not line:
                return
            if report and number % _LINES_PER_REPORT == 0:
                report(raw.tell() / size)
            yield line.removeprefix("\ufeff") if number == 1 else line
