"""Encoders that take each window's waveform: an ONNX model, or a user's function."""

import re
from pathlib import Path

import numpy as np

from mimljax.audio.decoding import from_extra
from mimljax.audio.windows import Piece
from mimljax.bags.sound import EncoderFunction

_WINDOWS_AT_ONCE = 32
# In order of preference. A model with none of these names gives its first output.
_EMBEDDING_NAMES = ("embeddings?", ".*embed.*", ".*(feature|hidden).*")
_PERCH_SAMPLES, _PERCH_RATE = 160_000, 32_000


class OnWaveforms:
    version = "waveforms 1"
    margin = 0.0

    def __init__(
        self, function: EncoderFunction, sample_rate: int, window: float, is_thread_safe: bool
    ) -> None:
        self._function = function
        self._rate = sample_rate
        self._length = max(round(window * sample_rate), 1)
        self.is_thread_safe = is_thread_safe

    def _encoded(self, samples: np.ndarray, starts: np.ndarray) -> np.ndarray:
        waveforms = np.zeros((len(starts), self._length), np.float32)
        for waveform, start in zip(waveforms, starts, strict=True):
            inside = samples[max(round(start * self._rate), 0) :][: self._length]
            waveform[: len(inside)] = inside
        features = np.asarray(self._function(waveforms, self._rate), np.float32)
        if features.ndim != 2 or len(features) != len(starts) or not features.size:
            raise ValueError(
                f"The encoder turned waveforms of shape {waveforms.shape} into shape "
                f"{features.shape}. It must return a row of features for each waveform."
            )
        return features

    def __call__(self, piece: Piece) -> np.ndarray:
        batches = np.split(
            piece.starts, range(_WINDOWS_AT_ONCE, len(piece.starts), _WINDOWS_AT_ONCE)
        )
        return np.concatenate([self._encoded(piece.samples, starts) for starts in batches])


class OnnxModel:
    """An `EncoderFunction`, with what the file says of its input."""

    def __init__(self, path: Path) -> None:
        runtime = from_extra("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # The pieces already fill the cores.
        options.log_severity_level = 4  # Its errors are raised too.
        try:
            self._session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # The runtime's errors share no class.
            raise ValueError(
                f"{path}: it cannot be loaded as an ONNX model ({error}). Export it again."
            ) from None
        self._path = path
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or inputs[0].type != "tensor(float)" or not inputs[0].shape:
            raise self._not_for_waveforms()
        self._input = inputs[0]
        names = [output.name for output in self._session.get_outputs()]
        matches = (n for key in _EMBEDDING_NAMES for n in names if re.fullmatch(key, n, re.I))
        self._output = next(matches, names[0])

        *leading, length = (size if isinstance(size, int) else None for size in self._input.shape)
        if any(size not in (None, 1) for size in leading[1:]):
            raise self._not_for_waveforms()
        self._leading = [size or 1 for size in leading]
        self.length: int | None = length
        """The number of samples that it takes, if that is fixed."""
        stated = self._session.get_modelmeta().custom_metadata_map.get("sample_rate", "")
        self.sample_rate = int(stated) if stated.isdecimal() else None
        if length == _PERCH_SAMPLES and "spatial_embedding" in names:
            self.sample_rate = _PERCH_RATE

    def _not_for_waveforms(self) -> ValueError:
        taken = ", ".join(f"{one.type} {one.shape}" for one in self._session.get_inputs())
        return ValueError(
            f"{self._path}: it takes {taken}. Give a model that takes only a waveform, as float32 "
            "[batch, samples]; or in Python, wrap it in a function."
        )

    def _embedding(self, waveform: np.ndarray) -> np.ndarray:
        """A window that is shorter than the input is repeated, so that it alone is heard."""
        filled = np.resize(waveform, self.length or len(waveform))
        batch = np.tile(filled, (*self._leading, 1))
        try:
            (output,) = self._session.run([self._output], {self._input.name: batch})
        except Exception as error:
            raise ValueError(
                f"{self._path}: it fails on {len(filled):,} samples ({error}). Set window= "
                "(--window) and sample_rate= (--sample-rate) to what the model takes."
            ) from None
        return output.reshape(-1, output.shape[-1]).mean(0)  # Over time, if it has that axis.

    def __call__(self, waveforms: np.ndarray, sample_rate: int) -> np.ndarray:
        return np.array(list(map(self._embedding, waveforms)))
