"""The built-in encoder: fixed Gabor filters on a mel spectrogram, less its background.

It learns nothing, so no fold can leak into another. Model files depend on every number here: a
change needs another name for the encoder.
"""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mimljax.audio.windows import Piece

_BANDS = 64
_LOWEST_HERTZ = 100
_MEL_KNEE = 700
# The step between frames is 10 ms, or less in short windows, but never too few samples to resolve.
_LONGEST_STEP = 0.01
_STEPS_IN_A_WINDOW = 16
_FEWEST_SAMPLES = 32
_STEPS_IN_A_FRAME = 2.5
# The median would not do: dense song fills more than half of the time.
_BACKGROUND_QUANTILE = 0.25
# 80 dB below the loudest. A frame with nothing above that is digital silence.
_QUIETEST = 1e-8
# These bands are passed over in that test, as an offset in the samples leaks into them.
_OFFSET_BANDS = 4
# With less sound than this, a call may be all there is. No band's background is then taken to be
# over `_PROMINENT` times the median of the `_NEARBY` bands on each side.
_FEW_SECONDS = 2
_PROMINENT, _NEARBY = 10, 8
# Each scale of filter has a deviation in frames, one in bands, and a step between centre bands.
_SCALES = ((2, 1.5, 4), (6, 3, 6), (4, 9, 12))
# In cycles for each deviation, along time and frequency: clicks, tones, and sweeps down and up.
_WAVES = ((0.3, 0), (0, 0.3), (0.21, 0.21), (-0.21, 0.21))
_REACH = 12
_FRAMES_AT_ONCE = 256
# The largest feature of steady noise is about 3.8, and of gusts about 5.
_SILENT, _LOUD = 2, 5.5


def _mel_weights(fft_size: int, rate: int) -> np.ndarray:
    """`[bins, bands]`: triangles that each sum to 1."""
    limits = np.array([min(_LOWEST_HERTZ, rate / 80), rate / 2])
    low, high = np.log1p(limits / _MEL_KNEE)
    edges = _MEL_KNEE * np.expm1(np.linspace(low, high, _BANDS + 2))
    # A band that is narrower than a bin could fall between two.
    widths = np.maximum((edges[2:] - edges[:-2]) / 2, rate / fft_size)
    frequencies = np.fft.rfftfreq(fft_size, 1 / rate)[:, None]
    weights = np.maximum(1 - np.abs(frequencies - edges[1:-1]) / widths, 0)
    return (weights / weights.sum(0)).astype(np.float32)


@functools.cache
def _filters() -> tuple[np.ndarray, int]:
    """`[bands * frames, filters]`, and the number of plain blurs, which come first."""
    frames = np.arange(-_REACH, _REACH + 1)
    blurs, waves = [], []
    for in_frames, in_bands, stride in _SCALES:
        for centre in np.arange((_BANDS - 1) % stride / 2, _BANDS, stride):
            time, band = frames / in_frames, (np.arange(_BANDS)[:, None] - centre) / in_bands
            envelope = np.exp(-(time**2 + band**2) / 2)
            envelope[envelope < 1e-6] = 0  # Subnormal numbers would slow every product.
            blurs.append(envelope)
            for along_time, along_bands in _WAVES:
                wave = envelope * np.exp(2j * np.pi * (along_time * time + along_bands * band))
                wave -= envelope * wave.sum() / envelope.sum()
                waves += [wave.real, wave.imag]
    filters = np.array(blurs + waves).reshape(-1, _BANDS * len(frames))
    filters /= np.linalg.norm(filters, axis=1, keepdims=True)
    return np.ascontiguousarray(filters.T, np.float32), len(blurs)


def _in_chunks(values: np.ndarray) -> list[np.ndarray]:
    return np.split(values, range(_FRAMES_AT_ONCE, len(values), _FRAMES_AT_ONCE))


def is_silent(features: np.ndarray) -> np.ndarray:
    return np.asarray(features.max(1) < _SILENT)


def is_loud(features: np.ndarray) -> np.ndarray:
    """Whether each window plainly holds more than its recording's background."""
    return np.asarray(features.max(1) > _LOUD)


class Spectrogram:
    version = "spectrogram 1"
    is_thread_safe = True

    def __init__(self, sample_rate: int, window: float) -> None:
        from scipy import fft

        step = min(_LONGEST_STEP, window / _STEPS_IN_A_WINDOW)
        self._rate = sample_rate
        self._step = max(round(step * sample_rate), _FEWEST_SAMPLES)
        self._frames_in_a_window = max(round(window * sample_rate / self._step), 1)
        self._taper = np.hanning(round(_STEPS_IN_A_FRAME * self._step)).astype(np.float32)
        fft_size = fft.next_fast_len(len(self._taper), real=True)
        self._transform = functools.partial(fft.rfft, n=fft_size)
        self._mel = _mel_weights(fft_size, sample_rate)
        self.margin = (_REACH + _STEPS_IN_A_FRAME) * self._step / sample_rate

    def _background(self, power: np.ndarray) -> np.ndarray:
        """Of each band. Padding and dropouts do not count, or the noise would seem to be a call."""
        least = _QUIETEST * power.max() or 1
        audible = power[power[:, _OFFSET_BANDS:].max(1) > least]
        if not len(audible):
            return np.full(_BANDS, least)
        background = np.quantile(audible, _BACKGROUND_QUANTILE, axis=0)
        is_brief = len(audible) * self._step < _FEW_SECONDS * self._rate
        if is_brief or len(audible) < (1 - _BACKGROUND_QUANTILE) * len(power):
            nearby = sliding_window_view(np.pad(background, _NEARBY, "edge"), 2 * _NEARBY + 1)
            background = np.minimum(background, _PROMINENT * np.median(nearby, 1))
        return np.maximum(background, least)

    def _levels(self, samples: np.ndarray) -> np.ndarray:
        """`[frames, bands]`: the log of each power over its band's background, or 0."""
        samples = samples - samples.mean()
        samples /= np.abs(samples).max() or 1
        padded = np.pad(samples, len(self._taper) // 2, "reflect")
        frames = sliding_window_view(padded, len(self._taper))[:: self._step]
        spectra = (self._transform(chunk * self._taper) for chunk in _in_chunks(frames))
        power = np.concatenate([(part.real**2 + part.imag**2) @ self._mel for part in spectra])
        return np.log(np.maximum(power / self._background(power), 1), dtype=np.float32)

    def __call__(self, piece: Piece) -> np.ndarray:
        filters, n_blurs = _filters()
        levels = np.pad(self._levels(piece.samples), ((_REACH, _REACH), (0, 0)), "median")
        patches = sliding_window_view(levels, 2 * _REACH + 1, axis=0)
        responses = np.concatenate(
            [chunk.reshape(len(chunk), -1) @ filters for chunk in _in_chunks(patches)]
        )
        firsts = np.rint(piece.starts * self._rate / self._step).astype(int)
        rows = []
        for first in np.minimum(firsts, len(responses) - 1):
            inside = responses[first : first + self._frames_in_a_window]
            rows.append(np.concatenate([inside.max(0), -inside[:, n_blurs:].min(0)]))
        return np.sqrt(np.maximum(rows, 0))
