"""Instances that stay on disk, in a memory-mapped array."""

import functools
import math
import mmap
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from mimljax.bags import disk

_BYTES_AT_ONCE = 2**25
# Touching one bag can map megabytes around it.
_BAGS_AT_ONCE = 32


def _map_under(array: Any) -> mmap.mmap | None:
    owner: Any = array
    while isinstance(owner, np.ndarray) and not isinstance(owner.base, mmap.mmap):
        owner = owner.base
    # A copy-on-write map would lose its changes.
    is_shared = getattr(owner, "mode", "c") != "c"
    return owner.base if is_shared and hasattr(mmap, "MADV_DONTNEED") else None


def _release(array: np.ndarray) -> None:
    """Unmap the pages read so far, which would otherwise count as this process's memory."""
    if (pages := _map_under(array)) is not None:
        pages.madvise(mmap.MADV_DONTNEED)


def take(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`, for `[bags, n]` rows."""
    if _map_under(array) is None:
        return np.asarray(array[rows])
    taken = np.empty((*rows.shape, *array.shape[1:]), array.dtype)
    for start in range(0, len(rows), _BAGS_AT_ONCE):
        some = slice(start, start + _BAGS_AT_ONCE)
        np.take(np.asarray(array), rows[some], 0, taken[some], "clip")  # Others copy twice.
        _release(array)
    return taken


def stretches(
    array: np.ndarray, *, width: int = 0, at_once: int = _BYTES_AT_ONCE
) -> Iterator[tuple[int, np.ndarray]]:
    """Every row once, in stretches that fit in memory, each with the number of its first row.

    `width` is that of the float32 rows that will be made from them.
    """
    row_bytes = max(math.prod(array.shape[1:]) * array.dtype.itemsize, 4 * width, 1)
    rows = 1 << (max(at_once // row_bytes, 1).bit_length() - 1)
    for start in range(0, len(array), rows):
        yield start, np.asarray(array[start : start + rows])
        _release(array)


def _copied(array: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
    values = np.array(array[rows])
    _release(array)
    return values


def left_on_disk(array: np.ndarray) -> Any:
    """A large map as a `DiskArray`, so that choosing some of its bags does not load them."""
    if _map_under(array) is None or array.nbytes <= disk.MOST_BYTES_LOADED:
        return array
    reader = functools.partial(_copied, array)
    return disk.DiskArray([reader], np.array([0, len(array)]), np.array(array[:0]))


def joined(parts: Iterable[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    """The float32 rows of the parts, and then zeros."""
    size = math.prod(shape)
    spacious = np.zeros(size + 16, np.float32)  # JAX on a CPU shares what is aligned to 64 bytes.
    rows, start = spacious[-spacious.ctypes.data % 64 // 4 :][:size].reshape(shape), 0
    for part in parts:
        rows[start : (start := start + len(part))] = part
    return rows


def spooled(parts: Iterable[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    """The float32 rows of the parts in a temporary file, which goes when the array does."""
    folder, needed = tempfile.gettempdir(), 4 * math.prod(shape)
    if (free := shutil.disk_usage(folder).free) < needed:
        raise ValueError(
            f"Training from disk needs {needed / 1e9:,.1f} GB in {folder}, which has "
            f"{free / 1e9:,.1f} GB free. Set TMPDIR to a folder with more room."
        )
    with tempfile.TemporaryFile() as file:
        file.writelines(np.ascontiguousarray(part, np.float32).data for part in parts)
        file.flush()
        return np.memmap(file, np.float32, "r", shape=shape)


class Numbered(Sequence[str]):
    """The ids "0", "1" and so on, without a string in memory for each of millions of bags."""

    def __init__(self, count: int) -> None:
        self._numbers = range(count)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        found = self._numbers[index]
        return tuple(map(str, found)) if isinstance(found, range) else str(found)
