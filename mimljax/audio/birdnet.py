"""BirdNET 2.4 as an encoder, with windows that may be shorter than its 3 seconds.

Before it pools over time, the network has a column of features for each half second. A column
depends on where in the 3 seconds it lies, so passes overlap, and a window is the mean of the
columns of every pass that covers it.
"""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from mimljax.audio.decoding import from_extra
from mimljax.audio.windows import Piece

SAMPLE_RATE = 48_000
COLUMN_SECONDS = 0.5
LICENCE = "BirdNET's weights are licensed CC BY-NC-SA 4.0, which rules out commercial use."
_PASS_SECONDS = 3
_COLUMNS = 6
_SECONDS_BETWEEN_PASSES = 0.75
_LAST_MAP = "model/POST_ACT_1/Relu"


def fetched() -> Path:
    """The model's file, which its makers' package downloads once."""
    package = from_extra("birdnet")
    from_extra("ai_edge_litert")
    try:
        return Path(package.load("acoustic", "2.4", "tf", library="litert").model_path)
    except Exception as error:  # It lets through the errors of requests, zipfile and its own.
        raise ValueError(
            f"BirdNET could not be downloaded ({type(error).__name__}). Check the network, or give "
            "the .tflite file of BirdNET 2.4 as encoder= (--encoder)."
        ) from error


class BirdNet:
    version = "birdnet 1"
    is_thread_safe = True
    margin = _PASS_SECONDS - _SECONDS_BETWEEN_PASSES

    def __init__(self, path: Path, window: float) -> None:
        self._path = path
        self._window = window
        self._threads = threading.local()
        try:
            tensors = self._interpreter().get_tensor_details()
        except (ValueError, RuntimeError):
            tensors = []
        maps = [tensor["index"] for tensor in tensors if tensor["name"].startswith(_LAST_MAP)]
        if len(maps) != 1:
            raise ValueError(
                f"{path}: this is not BirdNET 2.4's audio model, the one .tflite file that is "
                "read. Give that, or any other model as an .onnx file."
            )
        self._map = maps[0]

    def _interpreter(self) -> Any:
        """One for each thread, since it holds the tensors of a pass."""
        if not hasattr(self._threads, "interpreter"):
            litert = from_extra("ai_edge_litert.interpreter")
            self._threads.interpreter = litert.Interpreter(
                model_content=self._path.read_bytes(),
                num_threads=1,
                experimental_preserve_all_tensors=True,
                # With the default resolver, keeping the tensors brings a warning.
                experimental_op_resolver_type=litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            )
            self._threads.interpreter.allocate_tensors()
        return self._threads.interpreter

    def _columns(self, samples: np.ndarray, start: float) -> np.ndarray:
        """`[_COLUMNS, features]` for the pass that starts at this second, which may be negative."""
        first, waveform = round(start * SAMPLE_RATE), np.zeros(_PASS_SECONDS * SAMPLE_RATE, "f4")
        inside = samples[max(first, 0) : first + len(waveform)]
        waveform[max(-first, 0) :][: len(inside)] = inside
        interpreter = self._interpreter()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], waveform[None])
        interpreter.invoke()
        return interpreter.get_tensor(self._map).reshape(_COLUMNS, -1)

    def __call__(self, piece: Piece) -> np.ndarray:
        samples, starts = piece
        if self._window == _PASS_SECONDS:
            return np.sqrt([self._columns(samples, start).mean(0) for start in starts])
        step = _SECONDS_BETWEEN_PASSES
        last = min(starts[-1] + self._window, len(samples) / SAMPLE_RATE - 2 * step)
        passes = np.arange(
            max(starts[0] - self.margin, -step), max(last, starts[-1] - step, 0), step
        )
        columns = np.concatenate([self._columns(samples, start) for start in passes])
        begins = np.add.outer(passes, COLUMN_SECONDS * np.arange(_COLUMNS)).ravel()
        ends = np.minimum.outer(starts + self._window, begins + COLUMN_SECONDS)
        shared = np.maximum(ends - np.maximum.outer(starts, begins), 0)
        return np.sqrt(shared @ columns / shared.sum(1, keepdims=True))
