"""Instances that stay in their files, and are read when they are needed."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from mimljax.bags import memory

# Rows are read one by one if their span is over this many times their number. Otherwise the whole
# span is read, and the rest dropped.
_SPARSE = 16

Reader = Callable[[slice | np.ndarray], np.ndarray]
"""Some rows of one file, as a slice or as rising numbers."""


def _columns(columns: Any, rows: np.ndarray) -> np.ndarray:
    return rows[:, columns]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DiskArray(np.lib.mixins.NDArrayOperatorsMixin):
    """The rows of several files as one read-only array. Indexing reads just the rows asked for.

    Anything else that NumPy can do with an array works too, but loads it whole.
    """

    readers: Sequence[Reader]
    starts: np.ndarray
    """`[files + 1]`: the number of each file's first row."""
    empty: np.ndarray
    """An array of no rows, with the type and the feature shape of the files."""
    rows: np.ndarray | None = None
    """Those of the files' rows that this array holds, if not all."""
    steps: tuple[Callable[[np.ndarray], np.ndarray], ...] = ()

    @functools.cached_property
    def _like(self) -> np.ndarray:
        return self._converted(self.empty)

    def _converted(self, values: np.ndarray) -> np.ndarray:
        for step in self.steps:
            values = step(values)
        return values

    def __len__(self) -> int:
        return int(self.starts[-1]) if self.rows is None else len(self.rows)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self._like.shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return self._like.dtype

    @property
    def ndim(self) -> int:
        return self._like.ndim

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"DiskArray(shape={self.shape}, dtype={self.dtype}, files={len(self.readers)})"

    def select(self, rows: np.ndarray) -> Self:
        return dataclasses.replace(self, rows=rows if self.rows is None else self.rows[rows])

    def map(self, step: Callable[[np.ndarray], np.ndarray]) -> Self:
        """`step` is applied to rows as they are read."""
        return dataclasses.replace(self, steps=(*self.steps, step))

    def _piece(self, file: int, rows: np.ndarray) -> np.ndarray:
        span = int(rows[-1] - rows[0]) + 1
        if _SPARSE * len(rows) < span:
            values = self.readers[file](rows)
        else:
            values = self.readers[file](slice(int(rows[0]), int(rows[0]) + span))
            values = values if span == len(rows) else values[rows - rows[0]]
        return self._converted(values.astype(self.empty.dtype, copy=False))

    def _read(self, numbers: np.ndarray) -> np.ndarray:
        rows = numbers if self.rows is None else self.rows[numbers]
        rows, places = np.unique(rows, return_inverse=True)
        files = np.searchsorted(self.starts, rows, "right") - 1
        row_bytes = math.prod(self.empty.shape[1:]) * self.empty.itemsize
        chunk_length = max(memory.bytes_for(memory.CHUNK) // max(row_bytes, 1), 1)
        chunks = (rows - self.starts[files]) // chunk_length
        cuts = np.flatnonzero(np.diff(files, prepend=-1) | np.diff(chunks, prepend=-1))
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for first, end in itertools.pairwise([*cuts, len(rows)]):
            file = files[first]
            values[first:end] = self._piece(file, rows[first:end] - self.starts[file])
        is_in_order = np.array_equal(places, np.arange(len(places)))
        return values if is_in_order else values[places]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._read(np.arange(*index.indices(len(self))))
        if isinstance(index, tuple):
            if len(index) != 2 or not isinstance(index[0], slice) or index[0] != slice(None):
                return np.asarray(self)[index]
            chosen = self.map(functools.partial(_columns, index[1]))
            return chosen if chosen.ndim > 1 else np.asarray(chosen)
        numbers = np.asarray(index)
        if numbers.dtype.kind not in "iu" or not ((numbers >= 0) & (numbers < len(self))).all():
            numbers = np.arange(len(self))[index]
        return self._read(numbers.ravel()).reshape(*numbers.shape, *self.shape[1:])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, /, *given: Any, **options: Any) -> Any:
        if any(isinstance(operand, DiskArray) for operand in options.get("out", ())):
            raise ValueError("These features are on disk, and read-only. Use on_disk=False.")
        loaded = (
            np.asarray(operand) if isinstance(operand, DiskArray) else operand for operand in given
        )
        return getattr(ufunc, method)(*loaded, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)
