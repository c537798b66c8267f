"""Made-up calls in made-up noise, so that sound can be tried with nothing to download."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

SAMPLE_RATE = 16_000
SECONDS = 8
UNNAMED = "rattle"
"""The call that is in no recording's labels."""
_SLOTS = 5


class _Call(NamedTuple):
    seconds: float
    pitch: Callable[[np.ndarray], np.ndarray]
    """In hertz, from the fraction of the call that has passed."""
    harmonics: int = 1
    pulses: int = 1


_CALLS = {
    "hoot": _Call(0.45, lambda done: 380 + 60 * np.sin(np.pi * done), harmonics=4),
    "trill": _Call(0.6, lambda done: 4200 - 1300 * (9 * done % 1), pulses=9),
    "whistle": _Call(0.35, lambda done: 1900 + 1500 * done**2),
    UNNAMED: _Call(0.5, lambda done: 950 - 200 * done, harmonics=6, pulses=14),
}


class Event(NamedTuple):
    onset: float
    offset: float
    label: str


def _sung(call: _Call, rng: np.random.Generator) -> np.ndarray:
    done = np.linspace(0, 1, round(call.seconds * rng.uniform(0.8, 1.2) * SAMPLE_RATE))
    phase = 2 * np.pi * np.cumsum(call.pitch(done)) * rng.uniform(0.92, 1.08) / SAMPLE_RATE
    tone = sum(np.sin(number * phase) / number for number in range(1, call.harmonics + 1))
    envelope = np.abs(np.sin(np.pi * call.pulses * done)) ** (0.5 if call.pulses == 1 else 3)
    return rng.uniform(0.02, 0.12) * envelope * tone


def _background(site: int, rng: np.random.Generator) -> np.ndarray:
    """Each site has its own colour of noise, and its own hum."""
    times = np.arange(SECONDS * SAMPLE_RATE) / SAMPLE_RATE
    spectrum = np.fft.rfft(rng.normal(size=len(times)))
    noise = np.fft.irfft(spectrum / (np.arange(len(spectrum)) + 800) ** (0.2 * (site % 4)))
    gusts = 1 + 0.3 * np.sin(times * rng.uniform(1, 3))
    hum = np.sin(2 * np.pi * (600 + 700 * site) * times)
    return 0.02 * gusts * noise / noise.std() + 0.004 * hum


def recording(site: int, rng: np.random.Generator) -> tuple[np.ndarray, list[Event]]:
    samples, events = _background(site, rng), []
    singers = [name for name in _CALLS if rng.random() < 0.4]
    for slot in range(_SLOTS if singers else 0):
        if rng.random() < 0.6:
            label = singers[rng.integers(len(singers))]
            sound = _sung(_CALLS[label], rng)
            first = round((slot + rng.uniform(0.1, 0.4)) * len(samples) / _SLOTS)
            samples[first : first + len(sound)] += sound
            onset, offset = first / SAMPLE_RATE, (first + len(sound)) / SAMPLE_RATE
            events.append(Event(round(onset, 3), round(offset, 3), label))
    return samples, events
