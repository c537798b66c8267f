"""NumPy files: one .npz, or a folder with a .npy for each bag."""

import dataclasses
import zipfile
from pathlib import Path

import numpy as np

from mimljax import storage
from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.io.cells import as_text
from mimljax.io.common import DataError, Options, Reading, option, refuse_expansion
from mimljax.io.joining import join_labels
from mimljax.io.names import natural_order
from mimljax.io.selection import select_columns
from mimljax.io.variables import Variables

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
_RESERVED = {
    "labels",
    "label",
    "y",
    "targets",
    "target",
    "bag_labels",
    "class_names",
    "classes",
    "ids",
    "feature_names",
}
_FLAT_LAYOUT = {"offsets", "bag", "bags", "bag_id", "bag_ids", "instances", "features", "x", "data"}


def read_npz(path: Path, options: Options) -> Reading:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        refuse_expansion(
            path, sum(member.file_size for member in archive.infolist()), "unpacking it"
        )
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            try:
                with archive.open(member) as file:
                    arrays[name] = storage.read_array(file, member.file_size)
            except ValueError as error:
                raise DataError(
                    f"{path}: the array {name!r} is not read: {error}. Save plain arrays, such as "
                    "instances, bag (an id for each row) and labels."
                ) from None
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


def _bag_in(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file:
            return storage.read_array(file, path.stat().st_size)
    except ValueError as error:
        raise DataError(
            f"{path}: it is not read: {error}. Save each bag with numpy.save, as a plain array."
        ) from None


def visible_files(folder: Path, *suffixes: str) -> list[Path]:
    files = (
        file
        for file in folder.iterdir()
        if file.name.lower().endswith(suffixes) and not file.name.startswith((".", "~$"))
    )
    return sorted(files, key=lambda file: natural_order(file.name))


def read_npy_folder(folder: Path, options: Options) -> Reading:
    files = visible_files(folder, ".npy")
    bags = Bags.from_list(map(_bag_in, files), ids=(as_text(file.stem) for file in files))
    reading = Reading(bags, {"format": "a .npy file for each bag"}, tuple(files))
    tables = (
        [options.labels_file] if options.labels_file else visible_files(folder, *_TABLE_SUFFIXES)
    )
    tables = [table for table in tables if table.stem.lower() == "labels"] or tables
    if len(tables) > 1:
        raise DataError(
            f"{folder}: the labels could be in {some_of(table.name for table in tables)}. "
            f"Choose one with {option('labels_file')}."
        )
    options = dataclasses.replace(options, labels_file=tables[0] if tables else None)
    reading = select_columns(reading, str(folder), options)
    return join_labels(reading, str(folder), tables[0], options, ".npy") if tables else reading
