"""The features of many recordings, computed on all the cores."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from mimljax.audio import cache
from mimljax.audio.cache import Cache, Encoded
from mimljax.audio.decoding import Stream
from mimljax.audio.encoders import Opened
from mimljax.audio.windows import pieces

_SECONDS_BETWEEN_REPORTS = 0.2


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Extraction:
    """Each file is decoded in order by one thread, and all their pieces share the encoders.

    So one long file fills the cores as many short ones do.
    """

    def __init__(self, opened: Opened, n_files: int) -> None:
        self._opened = opened
        self._n_encoders = _cores() if opened.encoder.is_thread_safe else 1
        self._n_unfinished = n_files
        self._lock = threading.Lock()
        self.cache = Cache(opened.signature)
        self.decoders = ThreadPoolExecutor(self._n_encoders)
        self.encoders = ThreadPoolExecutor(self._n_encoders)
        self.seconds_done = 0.0

    def _finished(self, part: Future[np.ndarray]) -> np.ndarray:
        features = part.result()
        with self._lock:
            self.seconds_done += len(features) * self._opened.frontend.hop
        return features

    def _parts(self, stream: Stream) -> Iterator[np.ndarray]:
        frontend, encoder, _ = self._opened
        waiting: deque[Future[np.ndarray]] = deque()
        for piece in pieces(stream, frontend, encoder.margin):
            waiting.append(self.encoders.submit(encoder, piece))
            # The files share the encoders' queue, which bounds the samples that are in memory.
            while len(waiting) > max(self._n_encoders // self._n_unfinished, 1):
                yield self._finished(waiting.popleft())
        yield from map(self._finished, waiting)

    def _computed(self, path: Path, entry: Path) -> Encoded:
        frontend = self._opened.frontend
        stream = Stream(path, frontend.sample_rate)
        is_finite = cache.write_features(entry, self._parts(stream), len(frontend.probe))
        if stream.is_silent or not stream.duration:
            fault = stream.fault or "it is empty or silent, or its channels cancel"
        elif not is_finite:
            fault = "the encoder gives it features that are NaN or infinite"
        else:
            return cache.complete(entry, stream.duration, stream.fault)
        entry.unlink(missing_ok=True)
        return Encoded(None, stream.duration, fault)

    def encoded(self, path: Path) -> Encoded:
        try:
            entry = self.cache.entry_of(path)
        except OSError as error:
            result = Encoded(None, 0, error.strerror)
        else:
            recalled = cache.recall(entry)
            result = recalled or self._computed(path, entry)
            with self._lock:
                self.seconds_done += result.duration if recalled else 0
        with self._lock:
            self._n_unfinished -= 1
        return result


def extract(
    paths: Sequence[Path], opened: Opened, seconds: float, progress: Callable[[float], None] | None
) -> list[Encoded]:
    """`seconds` is the length of all the sound. A stop loses only the files that are under way."""
    work = _Extraction(opened, len(paths))
    # Each thread has a core, and BLAS's own threads would only take it from the others.
    with threadpool_limits(1 if opened.encoder.is_thread_safe else None, "blas"):
        try:
            results = [work.decoders.submit(work.encoded, path) for path in paths]
            for result in results:
                while not result.done():
                    if progress is not None:
                        progress(min(work.seconds_done / max(seconds, 1), 1))
                    wait([result], _SECONDS_BETWEEN_REPORTS)
                result.result()
        finally:
            work.decoders.shutdown(wait=False, cancel_futures=True)
            work.encoders.shutdown(cancel_futures=True)  # A decoder stops at its next piece.
            work.decoders.shutdown()
    work.cache.trim()
    return [result.result() for result in results]
