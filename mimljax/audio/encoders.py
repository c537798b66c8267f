"""From what a user asks for to a `Frontend` with every setting decided, and its encoder."""

import hashlib
import numbers
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from mimljax.audio import birdnet
from mimljax.audio.spectrogram import Spectrogram
from mimljax.audio.waveforms import OnnxModel, OnWaveforms
from mimljax.audio.windows import Piece
from mimljax.bags.sound import Frontend

_WINDOW = 0.5
_SHORTEST_WINDOW, _LONGEST_WINDOW = 0.002, 60
_MOST_OVERLAPPING = 50
_LOWEST_RATE, _HIGHEST_RATE = 50, 1_000_000
_PROBE_SECONDS = 1


class Encoder(Protocol):
    @property
    def version(self) -> str:
        """Cached features are used again only while this stays the same."""

    @property
    def margin(self) -> float:
        """The seconds that it hears on each side of a window."""

    @property
    def is_thread_safe(self) -> bool: ...

    def __call__(self, piece: Piece) -> np.ndarray:
        """`[windows, features]`."""


class Request(NamedTuple):
    """As `read_bags` takes them. None leaves the choice to the encoder and the recordings."""

    encoder: Any = None
    sample_rate: int | None = None
    window: float | None = None
    hop: float | None = None


class Opened(NamedTuple):
    frontend: Frontend
    encoder: Encoder
    signature: str | None
    """All that decides the features. None for a function, whose results cannot be cached."""


def _check(name: str, value: Any, low: float, high: float, unit: str) -> None:
    if value is not None and not (isinstance(value, numbers.Real) and low <= float(value) <= high):
        raise ValueError(
            f"{name}= (--{name.replace('_', '-')}) must be from {low:,.7g} to {high:,.7g} {unit}, "
            f"not {value!r}."
        )


def _model_file(encoder: Any) -> Path:
    if encoder == "birdnet":
        return birdnet.fetched()
    is_path = isinstance(encoder, str | os.PathLike)
    if not is_path or Path(encoder).suffix.lower() not in (".onnx", ".tflite"):
        raise ValueError(
            "encoder= (--encoder) must be spectrogram, birdnet, an .onnx file, BirdNET's .tflite "
            f"file, or in Python a function; not {str(encoder)!r}."
        )
    if not Path(encoder).is_file():
        raise ValueError(
            f"{encoder}: the encoder's file is not there. Give its path as encoder= (--encoder)."
        )
    return Path(encoder).absolute()


def _birdnet(path: Path, request: Request) -> tuple[Encoder, int, float]:
    window = request.window or _WINDOW
    _check("window", window, birdnet.COLUMN_SECONDS, _LONGEST_WINDOW, "seconds for BirdNET")
    if request.sample_rate not in (None, birdnet.SAMPLE_RATE):
        raise ValueError("BirdNET hears at 48,000 Hz. Leave out sample_rate= (--sample-rate).")
    encoder = birdnet.BirdNet(path, window)
    warnings.warn(birdnet.LICENCE, stacklevel=2)
    return encoder, birdnet.SAMPLE_RATE, window


def _onnx(path: Path, request: Request, usual_rate: int) -> tuple[Encoder, int, float]:
    model = OnnxModel(path)
    rate = request.sample_rate or model.sample_rate
    if rate is None:
        rate = (
            round(model.length / request.window) if model.length and request.window else usual_rate
        )
        warnings.warn(
            f"{path.name} does not state its sample rate, and is given sound at {rate:,} Hz. If it "
            "was made for another, set sample_rate= (--sample-rate).",
            stacklevel=2,
        )
    window = request.window or (model.length / rate if model.length else _WINDOW)
    if model.length and round(window * rate) > model.length:
        raise ValueError(
            f"{path}: it takes {model.length / rate:g} seconds at {rate:,} Hz. Set window= "
            "(--window) to no more than that."
        )
    return OnWaveforms(model, rate, window, is_thread_safe=True), rate, window


def _probe(encoder: Encoder, rate: int, window: float) -> np.ndarray:
    """The features of a sweep in noise. The noise is a fast sweep, as a seed's draws may change."""
    steps = np.arange(round(max(window, _PROBE_SECONDS) * rate), dtype=float)
    phase = steps % (window * rate) / (window * rate)
    sweep = np.sin(np.pi * phase) * np.sin(np.pi * window * rate * (0.1 + 0.2 * phase) * phase)
    samples = 0.3 * sweep + 0.01 * np.sin(steps**2)
    return np.asarray(encoder(Piece(samples.astype(np.float32), np.zeros(1)))[0], np.float32)


def open_encoder(request: Request, usual_rate: int) -> Opened:
    """`usual_rate` is that of the recordings, for an encoder that takes any."""
    _check("sample_rate", request.sample_rate, _LOWEST_RATE, _HIGHEST_RATE, "Hz")
    _check("window", request.window, _SHORTEST_WINDOW, _LONGEST_WINDOW, "seconds")
    name = "spectrogram" if request.encoder is None else request.encoder
    rate, window = int(request.sample_rate or usual_rate), request.window or _WINDOW
    checksum = ""
    encoder: Encoder
    if callable(name):
        encoder = OnWaveforms(name, rate, window, is_thread_safe=False)
    elif name == "spectrogram":
        encoder = Spectrogram(rate, window)
    else:
        path = _model_file(name)
        if path.suffix.lower() == ".onnx":
            encoder, rate, window = _onnx(path, request, usual_rate)
        else:
            encoder, rate, window = _birdnet(path, request)
        name = name if name == "birdnet" else str(path)
        with path.open("rb") as file:
            checksum = hashlib.file_digest(file, "sha256").hexdigest()
    _check("hop", request.hop, window / _MOST_OVERLAPPING, window, "seconds at this window")
    settings = int(rate), float(window), float(request.hop or window / 2)
    probe = _probe(encoder, rate, window)
    # An ONNX model may keep its weights in a second file, and only the probe shows a change there.
    weights = checksum and (checksum, hashlib.sha256(probe.tobytes()).hexdigest())
    signature = None if callable(name) else repr((encoder.version, weights, settings))
    return Opened(Frontend(name, *settings, probe), encoder, signature)
