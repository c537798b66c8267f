"""A file for each bag, as slide pipelines and embedding scripts write them."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mimljax.bags import Bags, disk, memory
from mimljax.bags.checks import distinct, real_arrays, some_of
from mimljax.bags.words import name_key
from mimljax.io.cells import as_text, texts
from mimljax.io.common import DataError, Options, Reading, notice, option
from mimljax.io.formats import hdf5
from mimljax.io.formats.arrays import read_npy, read_npy_header, read_npy_rows
from mimljax.io.labels.joining import join_labels
from mimljax.io.tables.selection import select_columns
from mimljax.io.tables.sources import (
    TABLE_SUFFIXES,
    files_below,
    holds_own_output,
    suffix_of,
    visible_files,
)

SUFFIXES = (".npy", ".h5", ".hdf5")
_UNREAD_SUFFIXES = (".npz", ".mat", ".pt", ".pth", ".pkl")
# Slide pipelines keep other arrays beside the features, in files with the same names.
_NOT_FEATURES = re.compile(r"coords?|coordinates|(inst|patch)?labels?|patches|masks?|adj")
_FILES_PER_REPORT = 16


def _is_npy(file: Path) -> bool:
    return file.suffix.lower() == ".npy"


def _stamp(file: Path) -> tuple[int, int]:
    return file.stat().st_size, file.stat().st_mtime_ns


def _rows(
    file: Path, stamp: tuple[int, int], variable: str | None, rows: slice | np.ndarray
) -> np.ndarray:
    if _stamp(file) != stamp:
        raise DataError(f"{file}: it has changed since its folder was read. Read the folder again.")
    return read_npy_rows(file, rows) if _is_npy(file) else hdf5.read_features(file, variable, rows)


def _on_disk(
    files: list[Path], placeholders: list[np.ndarray], ids: Sequence[str], variable: str | None
) -> Bags:
    offsets = np.cumsum([0, *map(len, real_arrays(placeholders, ids))])
    # No rows, but the width and the type that all the files have in common.
    empty = np.concatenate([placeholder[:0] for placeholder in placeholders if len(placeholder)])
    if empty.dtype == np.float16:  # Sums over instances would overflow in float16.
        empty = empty.astype(np.float32)
    readers = [functools.partial(_rows, file.absolute(), _stamp(file), variable) for file in files]
    instances: Any = disk.DiskArray(readers, offsets, empty)
    return Bags(instances, offsets, ids=distinct(ids, len(ids), "bag ids"))


def _loaded(
    files: list[Path], placeholders: list[np.ndarray], ids: Sequence[str], options: Options
) -> Bags:
    arrays = list(placeholders)
    for number, file in enumerate(files):
        if _is_npy(file):
            arrays[number] = read_npy(file)
        elif placeholders[number].size:
            arrays[number] = hdf5.read_features(file, options.variable, slice(None))
        if options.progress and (number + 1) % _FILES_PER_REPORT == 0:
            options.progress((number + 1) / len(files))
    bags = Bags.from_list(arrays, ids=ids)
    arrays.clear()  # The bags hold a copy. Free these before the conversion below makes another.
    has_h5 = not all(map(_is_npy, files))
    if has_h5 and bags.instances.dtype == np.float16:
        # Sums over instances would overflow in float16.
        return dataclasses.replace(bags, instances=bags.instances.astype(np.float32))
    return bags


def _stays_on_disk(placeholders: list[np.ndarray], options: Options) -> bool:
    # Types narrower than float32 count as float32, which they become for arithmetic.
    size = sum(placeholder.size * max(placeholder.itemsize, 4) for placeholder in placeholders)
    if not size or any(placeholder.dtype.kind not in "biufc" for placeholder in placeholders):
        return False
    if options.on_disk is None:
        return size > memory.bytes_for(memory.LOADED)
    return options.on_disk


def read_files(files: list[Path], ids: Sequence[str], options: Options) -> Reading:
    placeholders = []
    coordinate_frames = []
    for file in files:
        coordinates: dict[str, np.ndarray] = {}
        if _is_npy(file):
            placeholder = read_npy_header(file)
        else:
            placeholder, coordinates = hdf5.read_metadata(file, options.variable)
        placeholders.append(placeholder)
        row_count = len(placeholder) if placeholder.ndim else 0
        coordinate_frames.append(pd.DataFrame(coordinates, range(row_count)))
    kinds = dict.fromkeys("a .npy" if _is_npy(file) else "an .h5" for file in files)
    how = {"format": f"{' or '.join(kinds)} file for each bag"}
    is_on_disk = _stays_on_disk(placeholders, options)
    if is_on_disk:
        bags = _on_disk(files, placeholders, ids, options.variable)
        how["features"] = f"left on disk ({bags.instances.nbytes / 1e6:,.0f} MB)"
    else:
        bags = _loaded(files, placeholders, ids, options)
    columns = {name: texts(values) for name, values in pd.concat(coordinate_frames).items()}
    bags = dataclasses.replace(bags, columns=columns)
    return Reading(bags, how, tuple(files), is_on_disk=is_on_disk)


def read_slide(path: Path, options: Options) -> Reading:
    reading = read_files([path], [as_text(path.stem)], options)
    return select_columns(reading, str(path), options)


def _bag_files(folder: Path) -> dict[str, Path]:
    """Each bag's file, by its id: the file's path from the folder, without its suffix."""
    files: dict[str, Path] = {}
    others = []
    skipped = []
    for file in files_below(folder):
        relative = file.relative_to(folder)
        name = as_text(relative.with_suffix("").as_posix())
        if suffix_of(file) not in SUFFIXES:
            if suffix_of(file) in _UNREAD_SUFFIXES:
                others.append(relative)
        elif any(_NOT_FEATURES.fullmatch(name_key(part)) for part in relative.parent.parts):
            skipped.append(relative.parent.as_posix())
        elif name not in files:
            files[name] = file
        else:
            # Of two files for one bag, a .npy is preferred, and otherwise the earlier one.
            if _is_npy(file) and not _is_npy(files[name]):
                ignored = files[name]
                files[name] = file
            else:
                ignored = file
            notice(f"{folder}: reading {files[name].name!r}, and not {ignored.name!r}.")
    subfolders = some_of(dict.fromkeys(skipped))
    if subfolders:
        notice(
            f"{folder}: the subfolders {subfolders} are not read: their names say that they "
            "hold no features. To read one, give that folder."
        )
    stems = {file.stem for file in files.values()}
    unread = some_of(file.as_posix() for file in others if file.stem not in stems)
    if unread:
        notice(f"{folder}: {unread} are not read. Save each bag as an .h5 or .npy file.")
    return files


def _label_table_in(folder: Path) -> Path | None:
    """The folder's table of labels. One that mimljax wrote holds predictions, and is ignored."""
    tables = [file for file in visible_files(folder, *TABLE_SUFFIXES) if not holds_own_output(file)]
    tables = [table for table in tables if table.name.lower().startswith("labels.")] or tables
    if len(tables) > 1:
        raise DataError(
            f"{folder}: the labels could be in {some_of(table.name for table in tables)}. "
            f"Choose one with {option('labels_file')}."
        )
    return tables[0] if tables else None


def read_folder(folder: Path, options: Options) -> Reading:
    """A bag for each file, with labels from `labels_file`, or else from a table in the folder."""
    files = _bag_files(folder)
    if not files:
        raise DataError(f"{folder}: it holds no file of features. Give the folder that does.")
    table = options.labels_file or _label_table_in(folder)
    options = options.but(labels_file=table)
    reading = read_files(list(files.values()), list(files), options)
    reading = select_columns(reading, str(folder), options)
    return reading if table is None else join_labels(reading, str(folder), table, options)
