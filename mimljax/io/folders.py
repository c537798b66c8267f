"""A file for each bag, as slide pipelines and embedding scripts write them."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mimljax.bags import Bags, disk
from mimljax.bags.checks import distinct, real_arrays, some_of
from mimljax.io import hdf5
from mimljax.io.arrays import read_npy, read_npy_outline, read_npy_rows
from mimljax.io.cells import as_text, texts
from mimljax.io.common import DataError, Options, Reading, notice, option
from mimljax.io.joining import join_labels
from mimljax.io.selection import select_columns
from mimljax.io.sources import TABLE_SUFFIXES, visible_files

SUFFIXES = (".npy", ".h5", ".hdf5")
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
    files: list[Path], outlines: list[np.ndarray], ids: Sequence[str], variable: str | None
) -> Bags:
    offsets = np.cumsum([0, *map(len, real_arrays(outlines, ids))])
    empty = np.concatenate([outline[:0] for outline in outlines if len(outline)])
    if empty.dtype == np.float16:  # Its sums would overflow.
        empty = empty.astype(np.float32)
    readers = [functools.partial(_rows, file.absolute(), _stamp(file), variable) for file in files]
    instances: Any = disk.DiskArray(readers, offsets, empty)
    return Bags(instances, offsets, ids=distinct(ids, len(ids), "bag ids"))


def _loaded(
    files: list[Path], outlines: list[np.ndarray], ids: Sequence[str], options: Options
) -> Bags:
    arrays, is_npy = list(outlines), _is_npy(files[0])
    for number, file in enumerate(files):
        if is_npy:
            arrays[number] = read_npy(file)
        elif outlines[number].size:
            arrays[number] = hdf5.read_features(file, options.variable, slice(None))
        if options.progress and (number + 1) % _FILES_PER_REPORT == 0:
            options.progress((number + 1) / len(files))
    bags = Bags.from_list(arrays, ids=ids)
    arrays.clear()
    if not is_npy and bags.instances.dtype == np.float16:  # Its sums would overflow.
        return dataclasses.replace(bags, instances=bags.instances.astype(np.float32))
    return bags


def _read_files(files: list[Path], options: Options) -> Reading:
    outlines, coords, is_npy = [], [], _is_npy(files[0])
    for file in files:
        outline, own = (
            (read_npy_outline(file), {}) if is_npy else hdf5.read_outline(file, options.variable)
        )
        outlines.append(outline)
        coords.append(pd.DataFrame(own, range(len(outline) if outline.ndim else 0)))
    ids = [as_text(file.stem) for file in files]
    size = sum(outline.size * max(outline.itemsize, 4) for outline in outlines)
    stays = size > disk.MOST_BYTES_LOADED if options.on_disk is None else options.on_disk
    how = {"format": f"{'a .npy' if is_npy else 'an .h5'} file for each bag"}
    if stays and size and all(outline.dtype.kind in "biufc" for outline in outlines):
        bags = _on_disk(files, outlines, ids, options.variable)
        how["features"] = f"left on disk ({bags.instances.nbytes / 1e6:,.0f} MB)"
    else:
        bags = _loaded(files, outlines, ids, options)
    columns = {name: texts(values) for name, values in pd.concat(coords).items()}
    return Reading(dataclasses.replace(bags, columns=columns), how, tuple(files))


def read_slide(path: Path, options: Options) -> Reading:
    return select_columns(_read_files([path], options), str(path), options)


def read_folder(folder: Path, options: Options) -> Reading:
    """Its labels are in `labels_file`, or else in the folder's own table."""
    files = visible_files(folder, ".npy") or visible_files(folder, *SUFFIXES)
    if others := some_of(
        file.name for file in visible_files(folder, *SUFFIXES) if file not in files
    ):
        notice(f"{folder}: reading its .npy files, and not {others}.")
    tables = (
        [options.labels_file] if options.labels_file else visible_files(folder, *TABLE_SUFFIXES)
    )
    tables = [table for table in tables if table.name.lower().startswith("labels.")] or tables
    if len(tables) > 1:
        raise DataError(
            f"{folder}: the labels could be in {some_of(table.name for table in tables)}. "
            f"Choose one with {option('labels_file')}."
        )
    options = options.but(labels_file=tables[0] if tables else None)
    reading = select_columns(_read_files(files, options), str(folder), options)
    return join_labels(reading, str(folder), tables[0], options) if tables else reading
