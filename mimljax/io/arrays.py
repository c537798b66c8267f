"""NumPy's .npz and .npy files."""

from pathlib import Path
from typing import IO

import numpy as np

from mimljax import storage
from mimljax.io.common import DataError, Options, Reading, open_archive
from mimljax.io.variables import BAG_OF_ROW, CLASS_NAMES, FEATURES, LABELS, Variables

_RESERVED = {*LABELS, *CLASS_NAMES, "ids", "feature_names"}
_FLAT_LAYOUT = {"offsets", *BAG_OF_ROW, *FEATURES}


def _array(file: IO[bytes], size: int, place: str) -> np.ndarray:
    try:
        with file:
            return storage.read_array(file, size)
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
    found = Variables(path, options, arrays, {}, instances_in_rows=True)
    found.set_aside_splits()
    own = [name for name in arrays if name.lower() not in _RESERVED and name not in options.labels]
    if (
        not options.variable
        and not _FLAT_LAYOUT & {name.lower() for name in own}
        and len(own) > 1
        and all(arrays[name].ndim == 2 for name in own)
    ):
        found.cells["(one array for each bag)"] = [arrays.pop(name) for name in own]
        arrays.setdefault("ids", np.array(own))
    return found.read("npz")


def read_npy(path: Path) -> np.ndarray:
    return _array(path.open("rb"), path.stat().st_size, f"{path}: it")
