"""What bags that were read from sound files keep of them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

EncoderFunction = Callable[[np.ndarray, int], Any]
"""From waveforms, `[windows, samples]`, and their sample rate to `[windows, features]`."""

# Loose enough for another processor's rounding.
_PROBE_TOLERANCE = 0.02


class Frontend(NamedTuple):
    """How sound becomes instances. A model keeps the one that it was trained with."""

    encoder: str | EncoderFunction | None
    """A name, the path of a network's file, or a function. A model file holds None for that."""
    sample_rate: int
    window: float
    hop: float
    probe: np.ndarray
    """The features of a fixed made-up sound. They tell an encoder whatever its file is called."""

    @property
    def is_built_in(self) -> bool:
        return self.encoder == "spectrogram"

    @property
    def encoder_name(self) -> str:
        return Path(self.encoder).name if isinstance(self.encoder, str) else "a function"

    def described(self) -> dict[str, str]:
        return {
            "encoder": f"{self.encoder_name}, at {self.sample_rate:,} Hz",
            "windows": f"{self.window:g} s, every {self.hop:g} s",
        }

    def difference_from(self, trained: "Frontend") -> str | None:
        """A sentence that says why a model of the `trained` front end cannot use this one."""
        for name in ("sample_rate", "window", "hop"):
            here, there = getattr(self, name), getattr(trained, name)
            if here != there:
                return f"The {name.replace('_', ' ')} is {here:g}, and the model's is {there:g}."
        if self.probe.shape == trained.probe.shape:
            gap = np.linalg.norm(self.probe - trained.probe)
            if gap <= _PROBE_TOLERANCE * np.linalg.norm(trained.probe):
                return None
        return (
            f"The encoder ({self.encoder_name}) gives other features than the model's did "
            f"({trained.encoder_name})."
        )


class Recording(NamedTuple):
    path: Path
    duration: float
    fault: str | None
    """Why it has no window, or ends early."""


class Sound(NamedTuple):
    frontend: Frontend
    recordings: Mapping[str, Recording]
    """By the name in the carried column `file`, so that any selection of the bags can keep it."""


def is_spectrogram(sound: Sound | None) -> bool:
    """Whether the features of bags with this `sound` are the built-in encoder's."""
    return sound is not None and sound.frontend.is_built_in


class Events(NamedTuple):
    """Timed annotations. Each array has an entry for each event."""

    files: np.ndarray
    onsets: np.ndarray
    offsets: np.ndarray
    labels: np.ndarray
    annotated: frozenset[str]
    """The files that were listened to, with or without an event."""
