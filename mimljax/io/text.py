"""Text files, plain or compressed, in whatever encoding they were saved in."""

import bz2
import gzip
import io
import itertools
import lzma
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import chardet

from mimljax.io.common import DataError, Options, notice, option, refuse_expansion

COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# Windows-1252 is the only code page listed: a few accented names are too little text for chardet
# to tell code pages apart.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_MAX_LINE_CHARACTERS = 2**28
_MAX_LINES_IN_A_CELL = 2**12
_BLOCK_CHARACTERS = 2**22
_SAMPLE_BYTES = 2**17


class Text:
    """A text file. Each method reads it afresh, a block at a time, within the size limits."""

    def __init__(self, path: Path, options: Options | None = None) -> None:
        self.path = path
        self._options = options or Options()
        self._unpacked = COMPRESSIONS.get(path.suffix.lower(), lambda file: file)
        self.encoding = self._options.encoding or self._detected()
        if self.encoding == "cp1252" and not self._options.encoding:
            notice(
                f"{path}: it is not UTF-8, so it is read as Windows-1252. If its accents come out "
                f"wrong, save all of it as UTF-8, or set {option('encoding')}."
            )

    def _detected(self) -> str:
        with self.path.open("rb") as raw, self._unpacked(raw) as file:
            start = file.read(_SAMPLE_BYTES)
            sample = start
            # ASCII fits most encodings, so the sample is the first part that has anything else.
            while sample and sample.isascii():
                refuse_expansion(self.path, file.tell(), "unpacking it")
                sample = file.read(_SAMPLE_BYTES)
        found = chardet.detect(sample or start or b" ", include_encodings=_ENCODINGS)
        if found["encoding"] is None:
            raise DataError(
                f"{self.path}: this is not a text file ({found['mime_type']}). Give it the "
                f"suffix of its kind, save it as CSV, or set {option('format')}."
            )
        return found["encoding"].lower().replace("ascii", "utf-8").replace("windows-", "cp")

    def _block(self, file: io.TextIOWrapper) -> str:
        """The next block, extended to the end of a line and past any quote that is still open.

        `readlines(hint)` would also stop at the end of a line, but cannot limit a line's length.
        """
        try:
            parts = [file.read(_BLOCK_CHARACTERS), file.readline(_MAX_LINE_CHARACTERS)]
            quotes = sum(part.count('"') for part in parts if '"' in part)
            while quotes % 2 and len(parts) < _MAX_LINES_IN_A_CELL and parts[-1].endswith("\n"):
                parts.append(file.readline(_MAX_LINE_CHARACTERS))
                quotes += parts[-1].count('"')
        except UnicodeError as error:
            raise DataError(
                f"{self.path}: this is not {self.encoding} text ({error}). "
                f"Save it as UTF-8, or set {option('encoding')}."
            ) from None
        if len(parts[-1]) == _MAX_LINE_CHARACTERS:
            raise DataError(f"{self.path}: a line is too long. Check that it is not damaged.")
        if any("\0" in part for part in parts):
            raise DataError(
                f"{self.path}: this is not a text file, or not {self.encoding}: it holds zero "
                f"bytes. Save it as UTF-8, or set {option('encoding')}."
            )
        return "".join(parts).removeprefix("\ufeff")

    def blocks(self) -> Iterator[str]:
        """The text in pieces that end with a line, and not inside quotes."""
        with (
            self.path.open("rb") as raw,
            io.TextIOWrapper(self._unpacked(raw), self.encoding, newline="") as file,
        ):
            while block := self._block(file):
                refuse_expansion(self.path, file.buffer.tell(), "unpacking it")
                if self._options.progress and len(block) >= _BLOCK_CHARACTERS:
                    self._options.progress(raw.tell() / self.path.stat().st_size)
                yield block

    def lines(self) -> Iterator[str]:
        return (line for block in self.blocks() for line in io.StringIO(block, newline=""))

    def head(self, count: int) -> list[str]:
        """The first lines, read without reporting progress."""
        unreported = Text(self.path, Options(encoding=self.encoding))
        return list(itertools.islice(unreported.lines(), count))

    def content(self, comment: str = "\n") -> Iterator[tuple[int, str]]:
        """Each line's number and its text up to any comment, unless that is blank."""
        for number, line in enumerate(self.lines(), 1):
            text = line.partition(comment)[0].strip()
            if text:
                yield number, text
