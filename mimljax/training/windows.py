"""A layer's inputs as runs of consecutive rows, each with the whole bags that lie in it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from mimljax.bags import Packed, memory
from mimljax.bags.batching import pad_rows
from mimljax.bags.layout import plan, round_up
from mimljax.bags.rows import Rows
from mimljax.training.sharding import ShardedBags
from mimljax.training.streaming import Stream

# A window starts at a multiple of this many rows. JAX on a CPU then takes a map without a copy.
_ALIGNED = 16


class Window(NamedTuple):
    start: int
    pieces: list[Packed]
    """Its bags, without their instances. Their row numbers count from `start`."""


def _cuts(offsets: np.ndarray, length: int) -> list[int]:
    """The first bag of each window, and then the number of bags."""
    cuts = [0]
    while cuts[-1] < len(offsets) - 1:
        start = offsets[cuts[-1]] // _ALIGNED * _ALIGNED
        cuts.append(int(np.searchsorted(offsets, start + length, "right")) - 1)
    return cuts


def _on_disk(bags: ShardedBags, length: int) -> list[Window]:
    """A piece for each of the layout's shapes that a window needs, so that they share programs."""
    source, layout = bags.source, plan(bags.demand)
    cuts = _cuts(source.offsets, length)
    starts = source.offsets[cuts[:-1]] // _ALIGNED * _ALIGNED
    windows = [Window(int(start), []) for start in starts]
    for shape, members in zip(layout.shapes, layout.members(bags.demand), strict=True):
        by_window = np.split(members, np.searchsorted(members, cuts[1:-1]))
        shape = shape._replace(bags=round_up(max(map(len, by_window))))
        for window, chosen in zip(windows, by_window, strict=True):
            if len(chosen):
                block = source.block(chosen, shape)
                rows = ((block.rows - window.start) * block.mask).astype(np.int32)
                window.pieces.append(Packed(None, (block._replace(rows=rows),)))
    return windows


class Windows:
    """Rows in memory are one window. It may have spare rows, as `Bags.packed` gives it."""

    def __init__(self, bags: ShardedBags, rows: Rows) -> None:
        self._rows, self.row_count, self.width = rows, len(rows), rows.shape[1]
        self.is_whole = not rows.is_on_disk
        if rows.is_on_disk:
            fitting = memory.bytes_for(memory.WINDOW) // rows.row_bytes
            longest = int(bags.demand.sizes.max())
            self._length = round_up(max(min(fitting, len(rows)), longest + _ALIGNED), _ALIGNED, 8)
            self._on_host = _on_disk(bags, self._length)
        else:
            self._on_host = [Window(0, [bags.on_one_device._replace(instances=None)])]
        self._pieces = jax.device_put([window.pieces for window in self._on_host])
        self._stream: Stream[Array] = Stream(len(self._on_host))

    def _send(self, number: int) -> Array:
        start = self._on_host[number].start
        rows = self._rows.take(slice(start, start + self._length))
        return jax.device_put(rows if len(rows) == self._length else pad_rows(rows, self._length))

    def __iter__(self) -> Iterator[tuple[Window, Array]]:
        sent = [self._rows.array] if self.is_whole else self._stream.parts(self._send)
        for window, pieces, rows in zip(self._on_host, self._pieces, sent, strict=True):
            yield Window(window.start, pieces), rows

    def weighted(self, weights: np.ndarray) -> list[list[Any]]:
        """For each window and piece: its blocks' weights, and their fraction of all the weight."""

        def of(piece: Packed) -> tuple[list[np.ndarray], np.float32]:
            by_block = [block.weights for block in piece.reweighted(weights).blocks]
            total = sum(part.sum(dtype=float) for part in by_block)
            return by_block, np.float32(total / (weights.sum(dtype=float) or 1))

        return jax.device_put([list(map(of, window.pieces)) for window in self._on_host])
