"""Where a recording's windows lie, and the pieces of it that are encoded at a time."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from mimljax.bags.sound import Frontend

# The built-in encoder finds the background in each piece, so models depend on these two.
_PIECE_SECONDS = 30
_PIECE_WINDOWS = 600
# In hops. A shorter rest at the end of a recording gets no window of its own.
_LEAST_REST = 0.1


class Piece(NamedTuple):
    samples: np.ndarray
    starts: np.ndarray
    """Of its windows, in seconds from its first sample. The last may run past the samples."""


def window_count(duration: float, frontend: Frontend) -> int:
    hops = (duration - frontend.window) / frontend.hop
    return 1 + max(math.ceil(hops - _LEAST_REST), 0) if duration else 0


def window_times(duration: float, frontend: Frontend) -> np.ndarray:
    """`[windows, 2]`: each one's start and end. The last ends with the recording."""
    starts = frontend.hop * np.arange(window_count(duration, frontend))
    return np.column_stack([starts, np.minimum(starts + frontend.window, duration)]).round(6)


def pieces(blocks: Iterable[np.ndarray], frontend: Frontend, margin: float) -> Iterator[Piece]:
    """Every window once, with `margin` seconds on each side where the recording has them."""
    _, rate, window, hop, _ = frontend
    length = max(round(min(_PIECE_SECONDS, _PIECE_WINDOWS * window) / hop), 1)
    held: list[np.ndarray] = []
    held_from = held_to = first = 0

    def start_of(number: int) -> int:
        return max(round((number * hop - margin) * rate), 0)

    def end_of(number: float) -> int:
        return round((number * hop + window + margin) * rate)

    def piece(samples: np.ndarray, count: int) -> Piece:
        starts = hop * np.arange(first, first + count) - held_from / rate
        return Piece(samples[: end_of(first + count - 1) - held_from], starts)

    for block in blocks:
        held.append(block)
        held_to += len(block)
        # Half a piece must follow, so that the last is never too short to show its background.
        while held_to >= end_of(first + 1.5 * length):
            samples = np.concatenate(held)
            yield piece(samples, length)
            first += length
            held = [samples[start_of(first) - held_from :]]
            held_from = start_of(first)
    if held_to:
        yield piece(np.concatenate(held), window_count(held_to / rate, frontend) - first)
