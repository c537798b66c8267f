"""NumPy's .npz and .npy files."""

from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np

from mimljax import storage
from mimljax.io.common import DataError, Options, Reading, explained, open_archive
from mimljax.io.formats.variables.assembly import read_variables
from mimljax.io.formats.variables.contents import (
    BAG_OF_ROW,
    CLASS_NAMES,
    FEATURES,
    LABELS,
    Variables,
)

_RESERVED = {*LABELS, *CLASS_NAMES, "ids", "feature_names"}
_FLAT_LAYOUT = {"offsets", *BAG_OF_ROW, *FEATURES}


def _placeholder(file: IO[bytes], size: int) -> np.ndarray:
    shape, dtype = storage.read_header(file, size)
    return np.broadcast_to(np.zeros((), dtype), shape)


def _array(
    file: IO[bytes], size: int, place: str, read: Callable[..., np.ndarray] = storage.read_array
) -> np.ndarray:
    try:
        with file:
            return read(file, size)
    except ValueError as error:
        raise DataError(
            f"{place} is not read: {error}. Save plain arrays: one for each bag, or instances, bag "
            "(an id for each row) and labels."
        ) from None


def read_npz(path: Path, options: Options) -> Reading:
    arrays = {}
    with open_archive(path) as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            arrays[name] = _array(archive.open(member), member.file_size, f"{path}: {name!r}")
    variables = Variables(path, options, arrays, cells={}, instances_in_rows=True)
    variables.set_aside_splits()
    others = [
        name for name in arrays if name.lower() not in _RESERVED and name not in options.labels
    ]
    has_array_for_each_bag = (
        not options.variable
        and not _FLAT_LAYOUT & {name.lower() for name in others}
        and len(others) > 1
        and all(arrays[name].ndim == 2 for name in others)
    )
    if has_array_for_each_bag:
        variables.cells["(one array for each bag)"] = [arrays.pop(name) for name in others]
        arrays.setdefault("ids", np.array(others))
    return read_variables(variables, "npz")


def read_npy(path: Path) -> np.ndarray:
    return _array(path.open("rb"), path.stat().st_size, f"{path}: it")


def read_npy_header(path: Path) -> np.ndarray:
    """A placeholder that has the shape and type of the file's array, and takes no memory."""
    return _array(path.open("rb"), path.stat().st_size, f"{path}: it", _placeholder)


def read_first_array(path: Path) -> np.ndarray:
    """The array of a .npy file, or the first of an .npz."""
    if path.suffix.lower() == ".npy":
        return read_npy(path)
    with explained(path), open_archive(path) as archive:
        member = archive.infolist()[0]
        return _array(archive.open(member), member.file_size, f"{path}: it")


def read_npy_rows(path: Path, rows: slice | np.ndarray) -> np.ndarray:
    with explained(path):
        return np.asarray(np.load(path, mmap_mode="r")[rows])
