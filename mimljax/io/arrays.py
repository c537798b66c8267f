"""NumPy files: one .npz, or a folder with a .npy for each bag."""

from pathlib import Path
from typing import IO

import numpy as np

from mimljax import storage
from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.io.cells import as_text
from mimljax.io.common import DataError, Options, Reading, open_archive, option
from mimljax.io.joining import join_labels
from mimljax.io.selection import select_columns
from mimljax.io.sources import TABLE_SUFFIXES, visible_files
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


def read_npy_folder(folder: Path, options: Options) -> Reading:
    files = visible_files(folder, ".npy")
    arrays = (_array(file.open("rb"), file.stat().st_size, f"{file}: it") for file in files)
    bags = Bags.from_list(arrays, ids=(as_text(file.stem) for file in files))
    reading = Reading(bags, {"format": "a .npy file for each bag"}, tuple(files))
    tables = (
        [options.labels_file] if options.labels_file else visible_files(folder, *TABLE_SUFFIXES)
    )
    tables = [table for table in tables if table.stem.lower() == "labels"] or tables
    if len(tables) > 1:
        raise DataError(
            f"{folder}: the labels could be in {some_of(table.name for table in tables)}. "
            f"Choose one with {option('labels_file')}."
        )
    options = options.but(labels_file=tables[0] if tables else None)
    reading = select_columns(reading, str(folder), options)
    return join_labels(reading, str(folder), tables[0], options, ".npy") if tables else reading
