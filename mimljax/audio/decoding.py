"""Sound files as one channel of samples, a block at a time."""

import contextlib
import importlib
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

SUFFIXES = (".wav", ".wave", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".w64")
# libsndfile cannot decode these. They count as recordings, so that none is passed over in silence.
UNREAD_SUFFIXES = (".m4a", ".aac", ".wma", ".w4v", ".wac", ".wv", ".amr")
_BLOCK_VALUES = 2**17
# libsndfile shortens a WAV file to the bytes that it has, and says so only in its log.
_CUT_SHORT = re.compile(r"^data : \d+ \(should be", re.M)


class Unreadable(Exception):
    """Says what is wrong with a file."""


class Header(NamedTuple):
    sample_rate: int
    duration: float


def from_extra(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, from the audio extra. Install that in a clone with: "
            'pip install ".[audio]"',
            name=error.name,
        ) from None


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import soundfile

    if path.suffix.lower() in UNREAD_SUFFIXES:
        raise Unreadable(f"{path.suffix} is not read, so convert it to WAV or FLAC")
    if not path.is_file():
        raise Unreadable("it is not a file that can be opened")
    try:
        # Python opens the file, since it takes any name, and says why it cannot.
        with path.open("rb") as raw, soundfile.SoundFile(raw.fileno(), closefd=False) as file:
            yield file
    except soundfile.LibsndfileError:
        raise Unreadable("it is damaged, or is not sound") from None
    except OSError as error:
        raise Unreadable(error.strerror) from None


def header_of(path: Path) -> Header | None:
    """None for a file that cannot be opened."""
    with contextlib.suppress(Unreadable), _opened(path) as file:
        return Header(file.samplerate, file.frames / file.samplerate)
    return None


def _mono(file: Any, frames: int) -> np.ndarray:
    channels = file.read(frames, "float32", always_2d=True)
    # A product is several times as fast as a mean over so short an axis.
    with np.errstate(invalid="ignore"):
        return channels @ np.full(file.channels, 1 / file.channels, np.float32)


class Stream:
    """A file's samples at one rate. The attributes hold once they have all been read."""

    def __init__(self, path: Path, sample_rate: int) -> None:
        self._path = path
        self._sample_rate = sample_rate
        self._count = 0
        self.is_silent = True
        self.fault: str | None = None
        """Why the samples ended early, if they did."""

    @property
    def duration(self) -> float:
        return self._count / self._sample_rate

    def _decoded(self, file: Any) -> Iterator[np.ndarray]:
        count = 0
        while len(block := _mono(file, max(_BLOCK_VALUES // file.channels, 1))):
            if not np.isfinite(block).all():
                raise Unreadable("some of its samples are not numbers")
            self.is_silent = self.is_silent and not np.ptp(block)
            count += len(block)
            yield block
        # The length of an MP3 file may be an estimate.
        is_shorter = count < file.frames and file.format != "MP3"
        if is_shorter or _CUT_SHORT.search(file.extra_info):
            self.fault = "it is cut short"

    def _resampled(self) -> Iterator[np.ndarray]:
        with _opened(self._path) as file:
            if file.samplerate == self._sample_rate:
                yield from self._decoded(file)
                return
            resampler = from_extra("soxr").ResampleStream(file.samplerate, self._sample_rate, 1)
            yield from map(resampler.resample_chunk, self._decoded(file))
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)

    def __iter__(self) -> Iterator[np.ndarray]:
        try:
            for block in self._resampled():
                self._count += len(block)
                yield block
        except Unreadable as error:
            self.fault = str(error)


def excerpt(path: Path, start: float, end: float) -> tuple[np.ndarray, int]:
    """The samples between two times, or as many as there are, and the file's own rate."""
    with _opened(path) as file:
        first = round(start * file.samplerate)
        file.seek(first)
        samples = _mono(file, round(end * file.samplerate) - first)
        if not len(samples):
            raise Unreadable(f"it ends before {start:g} s")
        return np.nan_to_num(samples, posinf=0, neginf=0), file.samplerate
