"""A file of numbers for each bag, as slide pipelines and embedding scripts write them."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mimljax.bags import NOVEL, Bags, disk, memory
from mimljax.bags.checks import distinct, real_arrays
from mimljax.io.cells import as_text, texts
from mimljax.io.common import FILES_PER_REPORT, DataError, Options, Reading, notice
from mimljax.io.formats import hdf5, layouts, tensors
from mimljax.io.formats.arrays import read_first_array, read_npy, read_npy_header, read_npy_rows
from mimljax.io.formats.layouts import Companions
from mimljax.io.formats.tiles import Tiles
from mimljax.io.labels.joining import join_labels
from mimljax.io.tables.selection import select_columns


def _is_npy(file: Path) -> bool:
    return file.suffix.lower() == ".npy"


def _container(file: Path) -> Any:
    """The module that reads a file of named arrays."""
    return tensors if file.suffix.lower() in tensors.SUFFIXES else hdf5


def _stamp(file: Path) -> tuple[int, int]:
    return file.stat().st_size, file.stat().st_mtime_ns


def _rows(
    file: Path, stamp: tuple[int, int], variable: str | None, rows: slice | np.ndarray
) -> np.ndarray:
    if _stamp(file) != stamp:
        raise DataError(f"{file}: it has changed since its folder was read. Read the folder again.")
    if _is_npy(file):
        return read_npy_rows(file, rows)
    return _container(file).read_features(file, variable, rows)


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
            arrays[number] = _container(file).read_features(file, options.variable, slice(None))
        if options.progress and (number + 1) % FILES_PER_REPORT == 0:
            options.progress((number + 1) / len(files))
    bags = Bags.from_list(arrays, ids=ids)
    arrays.clear()  # The bags hold a copy. Free these before the conversion below makes another.
    if not all(map(_is_npy, files)) and bags.instances.dtype == np.float16:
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


def _metadata(file: Path, variable: str | None) -> tuple[np.ndarray, Tiles | None]:
    """A placeholder for the file's features, and the places that the file gives its tiles."""
    if _is_npy(file):
        return read_npy_header(file), None
    features, tiles = _container(file).read_metadata(file, variable)
    if not features.size:
        return features, None
    if features.ndim != 2:
        raise DataError(
            f"{file}: its features have shape {features.shape}. Give a row for each tile, not one "
            "vector for the slide."
        )
    if tiles is not None and not tiles.fit(len(features)):
        raise DataError(
            f"{file}: 'coords' has shape {tiles.coords.shape} for {len(features)} rows of "
            "features. Give a row for each."
        )
    return features, tiles


def _tiles_in(file: Path) -> Tiles | None:
    if file.suffix.lower() in layouts.HDF5_SUFFIXES:
        return hdf5.read_tiles(file)
    return Tiles(read_first_array(file), are_centres=layouts.is_index(file))


def _completed(own: Tiles | None, count: int, others: list[Path]) -> Tiles | None:
    """The tiles, with the places or the size that only other files give, if those agree."""
    for file in others:
        if not count or (own is not None and own.size is not None):
            break
        tiles = _tiles_in(file)
        if tiles is None:
            continue
        if own is None and not tiles.fit(count):
            notice(f"{file}: it is not used, as it has no place for each of {count:,} instances.")
        elif own is None or (tiles.size and np.array_equal(own.coords, tiles.coords)):
            own = tiles
    return own


def read_files(
    files: list[Path], ids: Sequence[str], options: Options, companions: Companions | None = None
) -> Reading:
    placeholders = []
    coordinate_frames = []
    for file in files:
        placeholder, tiles = _metadata(file, options.variable)
        placeholders.append(placeholder)
        row_count = len(placeholder) if placeholder.ndim else 0
        if companions is not None:
            tiles = _completed(tiles, row_count, companions.with_coordinates(file))
        coordinate_frames.append(pd.DataFrame(tiles.columns() if tiles else {}, range(row_count)))
    kinds = dict.fromkeys(file.suffix.lower() for file in files)
    how = {"format": f"a file for each bag: {', '.join(kinds)}"}
    is_on_disk = _stays_on_disk(placeholders, options)
    if is_on_disk:
        bags = _on_disk(files, placeholders, ids, options.variable)
        how["features"] = f"left on disk ({bags.instances.nbytes / 1e6:,.0f} MB)"
    else:
        bags = _loaded(files, placeholders, ids, options)
    columns = {name: texts(values) for name, values in pd.concat(coordinate_frames).items()}
    bags = dataclasses.replace(bags, columns=columns)
    return Reading(bags, how, tuple(files), is_on_disk=is_on_disk)


def _with_truth(reading: Reading, files: list[Path], companions: Companions) -> Reading:
    """torchmil's labels of instances are numbers, with 0 for no class and -1 for unknown."""
    found = list(map(companions.with_instance_labels, files))
    if not any(found):
        return reading
    truth = np.full(len(reading.bags.instances), None, object)
    for file, names in zip(found, reading.bags.split(truth), strict=True):
        numbers = np.full(len(names), -1) if file is None else read_npy(file).ravel()
        if len(numbers) == len(names):
            names[:] = texts(pd.Series(numbers))
        else:
            notice(
                f"{file}: it is not used, as it has no label for each of {len(names):,} instances."
            )
    truth[truth == "0"] = NOVEL
    truth[(truth == "-1") | (truth == "")] = None
    bags = dataclasses.replace(reading.bags, truth=truth)
    read = [file for file in found if file is not None]
    return reading.including(read[0].parent, "truth", bags, read)


def _label_folder(files: list[Path], sizes: np.ndarray, companions: Companions) -> Path | None:
    """torchmil's labels of bags. Other programs keep those of instances under the same name."""
    folder = companions.label_folder(files)
    labels = zip(map(companions.with_label, files), sizes, strict=True)
    fits = [read_npy_header(file).size == size for file, size in labels if file and size > 1]
    if fits and all(fits):
        notice(f"{folder}: it is not read, as it seems to hold a label for each instance.")
        return None
    return folder


def read_slide(path: Path, options: Options) -> Reading:
    reading = read_files([path], [as_text(path.stem)], options, Companions(path.parent))
    return select_columns(reading, str(path), options)


def read_folder(folder: Path, options: Options) -> Reading:
    """A bag for each file, with labels from `labels_file`, or else those that lie with them."""
    companions = Companions(folder)
    by_id = layouts.array_files(folder, companions)
    files = list(by_id.values())
    reading = read_files(files, list(by_id), options, companions)
    if not options.labels_files:
        label_folder = _label_folder(files, reading.bags.sizes, companions)
        options = layouts.with_own_labels(folder, options, label_folder)
    reading = _with_truth(reading, files, companions)
    reading = select_columns(reading, str(folder), options)
    return join_labels(reading, str(folder), options) if options.labels_files else reading
