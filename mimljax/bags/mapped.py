"""Instances that stay on disk, in a memory-mapped array."""

import mmap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

_BYTES_AT_ONCE = 2**25
# Touching one bag can map megabytes around it.
_BAGS_AT_ONCE = 32


def _map_under(array: np.ndarray) -> mmap.mmap | None:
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
        return np.asarray(array)[rows]
    taken = np.empty((*rows.shape, *array.shape[1:]), array.dtype)
    for start in range(0, len(rows), _BAGS_AT_ONCE):
        some = slice(start, start + _BAGS_AT_ONCE)
        taken[some] = np.asarray(array)[rows[some]]
        _release(array)
    return taken


def stretches(array: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Every row once, in stretches that fit in memory, each with the number of its first row."""
    rows = max(_BYTES_AT_ONCE // max(array[:1].nbytes, 1), 1)
    for start in range(0, len(array), rows):
        yield start, np.asarray(array[start : start + rows])
        _release(array)


class Numbered(Sequence[str]):
    """The ids "0", "1" and so on, without a string in memory for each of millions of bags."""

    def __init__(self, count: int) -> None:
        self._numbers = range(count)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        found = self._numbers[index]
        return tuple(map(str, found)) if isinstance(found, range) else str(found)
