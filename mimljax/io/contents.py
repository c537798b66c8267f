"""What a folder holds: sound, a file for each bag, or one file of data."""

import warnings
from pathlib import Path

from mimljax.bags.checks import some_of
from mimljax.io.common import DataError, Options, explained
from mimljax.io.formats import bag_tables, birdsong, layouts, recordings, tensors
from mimljax.io.labels import tracks
from mimljax.io.tables.sources import (
    TABLE_SUFFIXES,
    files_below,
    holds_own_output,
    open_table,
    suffix_of,
    visible_files,
)
from mimljax.io.tables.stacking import is_from_birdnet

SUFFIXES = TABLE_SUFFIXES | {
    ".arff": "arff",
    ".mat": "mat",
    ".npz": "npz",
    **dict.fromkeys(layouts.HDF5_SUFFIXES, "h5"),
    **dict.fromkeys(tensors.SUFFIXES, "pt"),
}
_MOST_TABLES_OPENED = 10


def data_in(folder: Path, options: Options) -> Path | list[Path]:
    """The folder itself if it has arrays, or else its one data file, or its tables of one bag."""
    if visible_files(folder, *layouts.ARRAY_SUFFIXES):
        return folder
    text_files = visible_files(folder, ".txt")
    birdsong_files = [file for file in text_files if file.name.endswith(birdsong.FEATURES_SUFFIX)]
    if len(birdsong_files) == 1:
        return birdsong_files[0]
    below = [
        file for file in files_below(folder) if not layouts.is_among(file, options.tables, folder)
    ]
    if any(suffix_of(file) in layouts.ARRAY_SUFFIXES for file in below):
        return folder
    embeddings = list(filter(is_from_birdnet, below))
    if embeddings:
        return embeddings
    data = [file for file in below if suffix_of(file) in (*SUFFIXES, ".data", ".txt")]
    # Tables that mimljax wrote are not data. Telling them apart means opening each one, so in a
    # folder with many files that is left to their reader.
    if len(data) <= _MOST_TABLES_OPENED:
        data = [file for file in data if not holds_own_output(file)]
    data = [
        file for file in data if not layouts.is_named_labels(file) and not layouts.is_index(file)
    ] or data
    data = [file for file in data if suffix_of(file) != ".txt"] or data
    saved = [file for file in data if suffix_of(file) in tensors.SUFFIXES]
    if len(saved) > 1 or (saved and len(saved) == len(data)):
        return folder
    data = [file for file in data if file not in saved]  # A lone one beside data is a network.
    if len(data) == 1:
        return data[0]
    if not bag_tables.are_bags(data, options):
        held = some_of(file.relative_to(folder).as_posix() for file in data)
        raise DataError(
            f"{folder}: this folder holds {held or 'no data file'}. Give one file, or a folder "
            "with a sound file, an .h5, .pt or .npy file, or a table of numbers for each bag."
        )
    return data


def holds_sound(source: Path, options: Options) -> bool:
    """A folder may hold features beside their recordings. Unless sound is asked for, they count."""
    if not source.is_dir():
        return recordings.is_sound(source)
    if not any(map(recordings.is_sound, files_below(source))):
        return False
    if options.for_sound or options.frontend:
        return True
    try:
        with warnings.catch_warnings(action="ignore"), explained(source):
            data = data_in(source, options)
            if isinstance(data, list):  # Other tables beside recordings are their annotations.
                return not is_from_birdnet(data[0])
            if suffix_of(data) in TABLE_SUFFIXES:
                open_table(data, options)  # This fails without a column of bags.
    except DataError:
        return True
    return layouts.is_named_labels(data) or suffix_of(data) == ".txt" or tracks.is_track(data)
