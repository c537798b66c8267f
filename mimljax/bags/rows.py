"""Features in memory, in a memory map or in files, behind one interface.

Code that reads `Bags.instances` through `as_rows` never loads more than it asks for.
"""

import abc
import dataclasses
import functools
import math
import mmap
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from mimljax.bags import memory
from mimljax.bags.disk import DiskArray

RowFunction = Callable[[np.ndarray], np.ndarray]
"""It treats each row apart, so it may be given any of them at a time."""
Item = TypeVar("Item")
Seed = int | np.random.Generator

# Touching one place in a map can bring in megabytes around it.
_READS_BETWEEN_RELEASES = 32


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The items, each made in a thread while the one before it is used. None may be None."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def draw(candidates: np.ndarray | int, count: int, seed: Seed) -> np.ndarray:
    """Up to `count` of these row numbers, or of this many rows, at random and in rising order."""
    return np.sort(np.random.default_rng(seed).permutation(candidates)[:count])


@dataclasses.dataclass(frozen=True, eq=False)
class Rows(abc.ABC):
    array: Any
    """`[rows, features...]`, as `Bags.instances` holds them."""
    is_on_disk: bool = False

    def __len__(self) -> int:
        return len(self.array)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def row_bytes(self) -> int:
        return int(math.prod(self.shape[1:]) * self.array.dtype.itemsize)

    @abc.abstractmethod
    def take(self, rows: np.ndarray | slice) -> np.ndarray:
        """These rows, in memory. The row numbers may have any shape."""

    def select(self, rows: np.ndarray) -> "Rows":
        """These rows. What is on disk stays there."""
        return InMemory(self.array[rows])

    def map(self, function: RowFunction) -> "Rows":
        """The function's results. What is on disk stays there, and is converted as it is read."""
        return as_rows(function(self.array))

    def chunks(self, *, width: int = 0, most_bytes: int = 0) -> Iterator[tuple[slice, np.ndarray]]:
        """Every row once, a chunk at a time, each with its place among all the rows.

        `width` is that of the float32 rows that the caller will make from a chunk, if it is wider.
        """
        most_bytes = most_bytes or memory.bytes_for(memory.CHUNK)
        fitting = max(most_bytes // max(self.row_bytes, 4 * width, 1), 1)
        length = 1 << (fitting.bit_length() - 1)  # A power of two fills a compiled shape.
        for start in range(0, len(self), length):
            place = slice(start, min(start + length, len(self)))
            yield place, self.take(place)

    def small_chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """So few rows at a time that their float64 copies stay in the processor's cache."""
        for outer, chunk in self.chunks():
            for inner, few in InMemory(chunk).chunks(most_bytes=memory.CACHE_ENTRIES):
                yield slice(outer.start + inner.start, outer.start + inner.stop), few

    def apply(self, function: RowFunction) -> np.ndarray:
        """The function's results in memory, for results that are much narrower than the rows."""
        parts = [function(chunk) for _, chunk in self.chunks()]
        return np.concatenate(parts or [function(self.take(slice(0)))])

    def sample(self, count: int, seed: Seed, among: np.ndarray | None = None) -> np.ndarray:
        """Up to `count` random rows, of all or `among` these row numbers."""
        return self.take(draw(len(self) if among is None else among, count, seed))

    def affordable(self) -> np.ndarray:
        """All the rows if they are in memory, and otherwise one chunk's worth of random ones."""
        if not self.is_on_disk:
            return np.asarray(self.array)
        return self.sample(max(memory.bytes_for(memory.CHUNK) // max(self.row_bytes, 1), 1), 0)


class InMemory(Rows):
    """A NumPy array, or a JAX array on its device."""

    def take(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.asarray(self.array)[rows]


class InFiles(Rows):
    """A `DiskArray`."""

    def take(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.asarray(self.array[rows])

    def chunks(self, *, width: int = 0, most_bytes: int = 0) -> Iterator[tuple[slice, np.ndarray]]:
        most_bytes = most_bytes or memory.bytes_for(memory.CHUNK) // 2  # Two are held at a time.
        return read_ahead(super().chunks(width=width, most_bytes=most_bytes))

    def select(self, rows: np.ndarray) -> Rows:
        return as_rows(self.array.select(rows))

    def map(self, function: RowFunction) -> Rows:
        return as_rows(self.array.map(function))


def _pages_under(array: Any) -> mmap.mmap | None:
    """The map that holds the array, if its pages can be dropped and read again."""
    owner = array
    while isinstance(owner, np.ndarray) and not isinstance(owner.base, mmap.mmap):
        owner = owner.base
    is_shared = getattr(owner, "mode", "c") != "c"  # A copy-on-write map would lose its changes.
    return owner.base if is_shared and hasattr(mmap, "MADV_DONTNEED") else None


class Mapped(Rows):
    """A memory-mapped array."""

    def _release(self) -> None:
        """Unmap the pages read so far, which would otherwise count as this process's memory."""
        pages = _pages_under(self.array)
        if pages is not None:
            pages.madvise(mmap.MADV_DONTNEED)

    def take(self, rows: np.ndarray | slice) -> np.ndarray:
        if isinstance(rows, slice):
            self._release()  # The result is a view, so these are the pages of the slice before it.
            return np.asarray(self.array[rows])
        taken = np.empty((*rows.shape, *self.shape[1:]), self.array.dtype)
        for start in range(0, len(rows), _READS_BETWEEN_RELEASES):
            some = slice(start, start + _READS_BETWEEN_RELEASES)
            # In any mode but "clip", NumPy copies the rows twice.
            np.take(np.asarray(self.array), rows[some], axis=0, out=taken[some], mode="clip")
            self._release()
        return taken

    def chunks(self, *, width: int = 0, most_bytes: int = 0) -> Iterator[tuple[slice, np.ndarray]]:
        yield from super().chunks(width=width, most_bytes=most_bytes)
        self._release()

    def _as_file(self) -> Rows:
        reader = functools.partial(Mapped.take, self)
        return as_rows(DiskArray([reader], np.array([0, len(self)]), np.array(self.array[:0])))

    def select(self, rows: np.ndarray) -> Rows:
        return self._as_file().select(rows) if self.is_on_disk else super().select(rows)

    def map(self, function: RowFunction) -> Rows:
        return self._as_file().map(function) if self.is_on_disk else super().map(function)


def as_rows(array: Any) -> Rows:
    """A map counts as on disk only if it is too large to load."""
    if isinstance(array, DiskArray):
        return InFiles(array, is_on_disk=True)
    if _pages_under(array) is not None:
        return Mapped(array, is_on_disk=array.nbytes > memory.bytes_for(memory.LOADED))
    return InMemory(array)


def spooled(chunks: Iterable[np.ndarray], shape: tuple[int, int]) -> Rows:
    """The chunks as float32 in a temporary file, which goes when the result does."""
    folder, needed = tempfile.gettempdir(), 4 * math.prod(shape)
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise ValueError(
            f"Training from disk needs {needed / 1e9:,.1f} GB in {folder}, which has "
            f"{free / 1e9:,.1f} GB free. Set TMPDIR to a folder with more room."
        )
    with tempfile.TemporaryFile() as file, ThreadPoolExecutor(1) as thread:
        # Each chunk is made while the one before it is written. With `read_ahead`, the chunks'
        # progress callback would run in another thread.
        writing = None
        for chunk in chunks:
            if writing is not None:
                writing.result()
            writing = thread.submit(file.write, np.ascontiguousarray(chunk, np.float32).data)
        if writing is not None:
            writing.result()
        file.flush()
        return Mapped(np.memmap(file, np.float32, "r", shape=shape), is_on_disk=True)


def joined(chunks: Iterable[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    """The chunks as float32, and then zeros. JAX on a CPU takes the result without a copy."""
    alignment, size = 64, math.prod(shape)
    buffer = np.zeros(size + alignment // 4, np.float32)
    first = -buffer.ctypes.data % alignment // 4
    rows = buffer[first : first + size].reshape(shape)
    start = 0
    for chunk in chunks:
        rows[start : start + len(chunk)] = chunk
        start += len(chunk)
    return rows
