"""A file for each bag, as slide pipelines and embedding scripts write them."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.io import hdf5
from mimljax.io.arrays import read_npy
from mimljax.io.cells import as_text, texts
from mimljax.io.common import DataError, Options, Reading, notice, option
from mimljax.io.joining import join_labels
from mimljax.io.selection import select_columns
from mimljax.io.sources import TABLE_SUFFIXES, visible_files

SUFFIXES = (".npy", ".h5", ".hdf5")
_FILES_PER_REPORT = 16


def _read_files(files: list[Path], options: Options) -> Reading:
    arrays, coords, is_npy = [], [], files[0].suffix.lower() == ".npy"
    for done, file in enumerate(files, 1):
        features, own = (read_npy(file), {}) if is_npy else hdf5.read_tiles(file, options.variable)
        arrays.append(features)
        coords.append(pd.DataFrame(own, range(len(features) if features.ndim else 0)))
        if options.progress and done % _FILES_PER_REPORT == 0:
            options.progress(done / len(files))
    bags = Bags.from_list(arrays, ids=(as_text(file.stem) for file in files))
    arrays.clear()
    if not is_npy and bags.instances.dtype == np.float16:  # Its sums would overflow.
        bags = dataclasses.replace(bags, instances=bags.instances.astype(np.float32))
    columns = {name: texts(values) for name, values in pd.concat(coords).items()}
    how = {"format": f"{'a .npy' if is_npy else 'an .h5'} file for each bag"}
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
