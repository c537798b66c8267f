"""A table for each bag, such as a CSV file for each slide or BirdNET's text for each recording."""

import dataclasses
import itertools
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.words import split_part
from mimljax.io.cells import texts
from mimljax.io.common import (
    FILES_PER_REPORT,
    DataError,
    Options,
    Reading,
    as_names,
    explained,
    notice,
    option,
)
from mimljax.io.formats import layouts
from mimljax.io.formats.tiles import coordinate_names
from mimljax.io.labels.joining import join_labels
from mimljax.io.tables.assembly import read_table
from mimljax.io.tables.roles import Header
from mimljax.io.tables.rows import refuse_units
from mimljax.io.tables.sources import (
    TABLE_SUFFIXES,
    is_own_output,
    open_table,
    suffix_of,
)
from mimljax.io.tables.stacking import FILE_NAME, bag_name, is_from_birdnet, placed
from mimljax.io.tables.table import BAG_NAMES, Table, numbered

_MOST_COLUMNS_OF_POINTS = 5  # x, y, z, a label and the file's name.
# BirdNET-Analyzer 2 writes a file for each window, with the times in its name.
_WINDOW = re.compile(r"(?P<bag>.+)_(?P<start>[0-9]+\.[0-9]+)_(?P<end>[0-9]+\.[0-9]+)")


def _open(file: Path, options: Options) -> Table:
    delimiter = "\t" if is_from_birdnet(file) else options.delimiter
    with explained(file):
        return open_table(file, options.but(is_of_one_bag=True, delimiter=delimiter, progress=None))


def _own_ids(table: Table, options: Options) -> list[int]:
    """The column in which a bag's table repeats its id, in a list of at most one."""
    header = Header(table.name, table.header)
    return (header.matching_any(as_names(options.bag_column)) or header.conventional(BAG_NAMES))[:1]


def are_bags(files: list[Path], options: Options) -> bool:
    """Whether the files are tables of one bag each, and not a training set and a test set."""
    if not files or any(suffix_of(file) not in (*TABLE_SUFFIXES, ".txt") for file in files):
        return False
    if any(split_part(file.stem) for file in files):
        return False
    own_ids = []
    for file in (files[0], files[-1]):
        with warnings.catch_warnings(action="ignore"):
            table = _open(file, options)
        own_ids += [set(texts(table.whole()[column])) for column in _own_ids(table, options)]
    is_repeated = len(own_ids) == 2 and own_ids[0] == own_ids[1]
    return all(len(ids) < 2 for ids in own_ids) and not is_repeated


def is_one_bag(file: Path, options: Options) -> bool:
    """Whether a lone table is BirdNET's, or has just the columns that a model asks for."""
    if is_from_birdnet(file):
        return True
    is_text = suffix_of(file) in (".csv", ".tsv", ".txt")
    if options.feature_count is None or options.bag_column or options.format or not is_text:
        return False
    with warnings.catch_warnings(action="ignore"):
        names = set(_open(file, options).header) - {""}
    count = options.feature_count
    return bool(names) and names in (
        set(options.features),
        set(numbered(count)),
        set(map(str, range(count))),
    )


def _constants(file: Path, folder: Path, table: Table) -> dict[str, str]:
    """What the file's name says of all its rows."""
    name = bag_name(file, folder)
    window = _WINDOW.fullmatch(name) if is_from_birdnet(file) and len(table.header) == 1 else None
    if window is None:
        return {FILE_NAME: name}
    table.header = ["embedding"]
    return {"start": window["start"], "end": window["end"], FILE_NAME: window["bag"]}


def _stacked(folder: Path, files: list[Path], options: Options, ids: dict[str, Path]) -> Table:
    """The files' rows, read as they are needed. `ids` gets each bag, also those with no rows."""
    whole = Table(str(folder), [], delimiter=",")

    def chunks() -> Iterator[pd.DataFrame]:
        for number, file in enumerate(files, 1):
            table = _open(file, options)
            if is_own_output(table.header):
                continue
            constants = _constants(file, folder, table)
            earlier = ids.setdefault(constants[FILE_NAME], file)
            if earlier != file and len(constants) == 1:
                raise DataError(
                    f"{folder}: {earlier.name!r} and {file.name!r} are one bag. Remove one."
                )
            header = [*table.header, *constants]
            table.numeric = whole.numeric
            for chunk in table.chunks:
                if not whole.header:
                    refuse_units(table, chunk, None)
                    whole.header, whole.delimiter, whole.files = header, table.delimiter, (file,)
                if header != whole.header:
                    raise _other_columns(file, table.header, whole)
                added = dict(enumerate(constants.values(), len(table.header)))
                chunk = pd.concat([chunk, pd.DataFrame(added, chunk.index, dtype="string")], axis=1)
                yield placed(chunk, file.relative_to(folder))
            if options.progress and number % FILES_PER_REPORT == 0:
                options.progress(number / len(files))

    stream = chunks()
    first = next(stream, None)
    if first is None:
        raise DataError(f"{folder}: its tables have no rows. Give a row for each instance.")
    whole.chunks = itertools.chain([first], stream)
    return whole


def _other_columns(file: Path, header: list[str], whole: Table) -> DataError:
    return DataError(
        f"{file}: its columns are {some_of(header)}, but those of {whole.files[0].name} are "
        f"{some_of(whole.header[:-1])}. Give every bag's table the same columns. If one holds "
        f"labels, name it with {option('labels_file')}."
    )


def _coordinates(table: Table, options: Options) -> tuple[str, ...]:
    """A tile's x and y are no features. In a cloud of points, they are all that there is."""
    names = coordinate_names(table.header)
    if options.features or len(table.header) <= _MOST_COLUMNS_OF_POINTS or not names:
        return ()
    notice(
        f"{table.name}: {some_of(names)} say where an instance is, so they are carried along and "
        f"are not features. To overrule that, set {option('features')}."
    )
    return tuple(names)


def _without_indices(folder: Path, files: list[Path], options: Options) -> list[Path]:
    """DSMIL keeps the bags in subfolders, and beside those, tables that list them."""
    nested = [file for file in files if file.parent != folder]
    if 2 * len(nested) <= len(files):
        return files
    header = _open(nested[0], options).header
    beside = [file for file in files if file.parent == folder]
    others = [file for file in beside if _open(file, options).header not in (header, [])]
    if others:
        notice(
            f"{folder}: {some_of(file.name for file in others)} have other columns than the tables "
            f"in its subfolders, and are no bags. Name a table of labels with "
            f"{option('labels_file')}."
        )
    return [file for file in files if file not in others]


def _with_empty_bags(bags: Bags, ids: list[str]) -> Bags:
    """A file with no rows is an empty bag, and so gets no verdict."""
    is_filled = np.isin(ids, bags.ids)
    sizes = np.zeros(len(ids), int)
    sizes[is_filled] = bags.sizes
    changes = {"offsets": np.r_[0, sizes.cumsum()], "ids": tuple(ids)}
    if bags.labels is None:
        return dataclasses.replace(bags, **changes)
    rows = np.maximum(is_filled.cumsum() - 1, 0)
    unknown = bags.unknown[rows] | ~is_filled[:, None]
    return dataclasses.replace(bags, labels=bags.labels[rows], unknown=unknown, **changes)


def read_bag_tables(source: Path, files: list[Path], options: Options) -> Reading:
    """With labels from `labels_file`, a table named labels, or a column of each bag's table."""
    folder = source if source.is_dir() else source.parent
    if source.is_dir() and not options.labels_files:
        options = options.but(labels_files=layouts.tables_named_labels(folder))
    files = _without_indices(folder, files, options)
    ids: dict[str, Path] = {}
    table = _stacked(folder, files, options, ids)
    carried = _coordinates(table, options)
    carried += tuple(table.header[column] for column in _own_ids(table, options))
    reading = read_table(
        table, options.but(bag_column=FILE_NAME, id_prefixes=(), keep=options.keep + carried)
    )
    bags = reading.bags
    firsts = bags.instances[bags.offsets[:-1]]
    if table.header[0] == "f1" and len(bags) > 2 and not np.ptp(np.nan_to_num(firsts), 0).any():
        raise DataError(
            f"{folder}: every table starts with the same numbers. If they are a header, put a "
            "letter before each; if they are data, add a header."
        )
    how = reading.how | {"format": "a table for each bag", "bag": "the file's name"}
    reading = reading._replace(bags=_with_empty_bags(bags, list(ids)), how=how, files=tuple(files))
    return join_labels(reading, str(source), options) if options.labels_files else reading
