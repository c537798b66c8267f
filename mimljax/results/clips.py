"""A stretch of a recording as a page shows it: a spectrogram to see, and sound to play."""

import base64
import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mimljax.audio.decoding import excerpt

_HEIGHT = 160
_COLOURS = "magma"
# The axis is linear below this frequency and logarithmic above it, as a mel scale is.
_KNEE = 1000
_DECIBELS_SHOWN = 60
# Browsers play these rates. Sound at another is slowed or hastened tenfold until it fits.
_LOWEST_RATE, _HIGHEST_RATE = 8000, 96_000


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


class Clip(NamedTuple):
    samples: np.ndarray
    sample_rate: int
    start: float

    @classmethod
    def of(cls, path: Path, start: float, end: float) -> "Clip":
        """Raises `Unreadable`. It is shorter than asked where the recording is."""
        start = max(start, 0)
        return cls(*excerpt(path, start, end), start)

    @property
    def end(self) -> float:
        return self.start + len(self.samples) / self.sample_rate

    def box(self, start: float, end: float) -> dict[str, float]:
        """Where these times are in the picture, in percent of its width."""
        left, right = np.interp([start, end], [self.start, self.end], [0, 100]).round(2).tolist()
        return {"left": left, "width": round(right - left, 2)}

    def _height_of(self, hertz: Any) -> Any:
        """From 0 at the bottom of the picture to 1 at its top."""
        return np.log1p(hertz / _KNEE) / np.log1p(self.sample_rate / 2 / _KNEE)

    def _decibels(self, width: int) -> np.ndarray:
        """`[_HEIGHT, width]`. A pixel is the loudest of its frames, so no click falls between."""
        step = len(self.samples) / width
        length = 2 ** int(np.clip(np.log2(6 * step), 7, np.log2(max(self.sample_rate / 25, 128))))
        per_pixel = int(np.ceil(2 * step / length))
        centres = ((np.arange(width * per_pixel) + 0.5) * step / per_pixel).astype(int)
        padded = np.pad(self.samples - self.samples.mean(), length // 2)
        frames = sliding_window_view(padded, length)[centres] * np.hanning(length)
        size = max(length, 4 * _HEIGHT)
        power = np.abs(np.fft.rfft(frames, size)).reshape(width, per_pixel, -1).max(1) ** 2
        heights = self._height_of(np.fft.rfftfreq(size, 1 / self.sample_rate))
        bands = np.maximum.reduceat(
            power, np.searchsorted(heights, np.arange(_HEIGHT) / _HEIGHT), 1
        )
        return 10 * np.log10(bands.T[::-1] + 1e-20)

    def spectrogram(self, width: int) -> dict[str, Any]:
        """The picture, its times, and the frequencies to write on it with their heights."""
        import matplotlib.image

        decibels, file = self._decibels(width), io.BytesIO()
        highest = decibels.max()
        # At least half of the range, or a clip of plain noise would look full of sound.
        lowest = np.clip(np.median(decibels) - 6, highest - _DECIBELS_SHOWN, None)
        highest = max(highest, lowest + _DECIBELS_SHOWN / 2)
        matplotlib.image.imsave(file, decibels, lowest, highest, _COLOURS, "jpeg")
        top = np.log1p(self.sample_rate / 2 / _KNEE)
        ticks = (float(f"{_KNEE * np.expm1(top * part):.1g}") for part in (0.25, 0.5, 0.75))
        return {
            "picture": data_url("image/jpeg", file.getvalue()),
            "start": self.start,
            "end": self.end,
            "ticks": [(f"{hertz / 1000:g} kHz", 100 * self._height_of(hertz)) for hertz in ticks],
        }

    @property
    def speed(self) -> float:
        """At which it is played."""
        if self.sample_rate > _HIGHEST_RATE:
            return 0.1
        return 10 ** max(int(np.ceil(np.log10(_LOWEST_RATE / self.sample_rate))), 0)

    def audio(self) -> str:
        """Lossless, and as loud as it can be, since field sound is often faint."""
        import soundfile

        samples, file = self.samples - self.samples.mean(), io.BytesIO()
        samples *= 0.9 / (np.abs(samples).max() or 1)
        soundfile.write(file, samples, round(self.sample_rate * self.speed), format="FLAC")
        return data_url("audio/flac", file.getvalue())
