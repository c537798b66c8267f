"""Whatever holds labels as one table: a file, or a folder with a file for each bag."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from mimljax import storage
from mimljax.bags.checks import some_of
from mimljax.bags.words import name_key
from mimljax.io.cells import as_text, texts
from mimljax.io.chronology import FILE, START, named
from mimljax.io.common import DataError, Options, explained, notice
from mimljax.io.labels import tracks
from mimljax.io.labels.lists import lists_as_rows
from mimljax.io.labels.matching import match_starts
from mimljax.io.tables.headers import TRACK_HEADER
from mimljax.io.tables.roles import Header
from mimljax.io.tables.rows import data_rows
from mimljax.io.tables.sources import (
    TABLE_SUFFIXES,
    files_below,
    is_own_output,
    open_table,
    suffix_of,
)
from mimljax.io.tables.stacking import FILE_NAME, bag_name, from_rows, is_from_birdnet, placed
from mimljax.io.tables.table import BAG_NAMES, Table

_SUFFIXES = (*TABLE_SUFFIXES, ".txt", ".npy")
_NAMES_RECORDING = "|".join([*FILE, *BAG_NAMES])


def _array_table(path: Path) -> Table:
    """One bag's label as torchmil saves it: a number, or a flag for each class."""
    with path.open("rb") as file:
        values = storage.read_array(file, path.stat().st_size).ravel().tolist()
    table = from_rows(str(path), ["label"], [[values[0] if len(values) == 1 else values]])
    return dataclasses.replace(table, implied=Options())


def _file_table(path: Path, options: Options) -> Table:
    with explained(path):
        if suffix_of(path) == ".npy":
            return _array_table(path)
        if tracks.is_track(path):
            return tracks.track_table(path, options)
        table = open_table(path, options)
        frame = table.whole()
    if table.header == TRACK_HEADER:  # Audacity gives a label's frequencies a line of their own.
        table.chunks = [frame[texts(frame[0]) != "\\"]]
    return table


def _is_timed(table: Table) -> bool:
    return bool(named(table.header, START))


def _as_bags_spell(names: np.ndarray, ids: Sequence[str]) -> np.ndarray:
    """One file's rows may say a.wav, and another's only a. Both must come to one bag."""
    codes, distinct = pd.factorize(names)
    found = match_starts(list(distinct), ids)
    return np.where(found < 0, distinct, np.array(list(ids), object)[found])[codes]


def _stacked(name: str, tables: dict[Path, Table], folder: Path, ids: Sequence[str]) -> Table:
    """Columns are aligned by name. A file with no rows gets one that is empty but for its name."""
    header: dict[str, str] = {}
    frames = []
    parts = {}
    for file, table in tables.items():
        Header(table.name, table.header)  # This refuses a name that is used twice.
        keys = list(map(name_key, table.header))
        rows = data_rows(table, 0, may_be_empty=True)
        frame = pd.concat([table.whole()[:0], *rows]).astype(object).set_axis(keys, axis=1)
        frame = frame.loc[:, ~frame.columns.duplicated()]
        if len(frame):
            parts[table.name] = set(keys)
            header = dict(zip(keys, table.header, strict=True)) | header
        else:
            frame = pd.DataFrame(index=[1])
        frame = frame.assign(**{FILE_NAME: bag_name(file, folder)})
        frames.append(placed(frame, file.relative_to(folder)) if len(tables) > 1 else frame)
    if not parts:
        raise DataError(f"{name}: none of its tables has a row. Add the labels.")
    header[FILE_NAME] = FILE_NAME
    whole = pd.concat(frames).reindex(columns=list(header)).astype(object)
    by_name = _as_bags_spell(texts(whole[FILE_NAME]), ids)
    for key in named(header, _NAMES_RECORDING):
        given = texts(whole[key])
        whole[key] = np.where(given == "", by_name, _as_bags_spell(given, ids))
    return dataclasses.replace(
        next(iter(tables.values())),
        name=name,
        header=list(header.values()),
        chunks=[whole.set_axis(range(len(header)), axis=1)],
        files=tuple(tables),
        parts=parts,
    )


def _may_hold_labels(file: Path, options: Options) -> bool:
    if not (suffix_of(file) in _SUFFIXES or tracks.is_track(file)) or is_from_birdnet(file):
        return False
    return options.source is None or not file.samefile(options.source)


def _folder_table(folder: Path, ids: Sequence[str], options: Options) -> Table:
    """Timed annotations if the folder has any, since a sheet or a note may lie beside them."""
    files = [file for file in files_below(folder) if _may_hold_labels(file, options)]
    files = [file for file in files if suffix_of(file) != ".npy"] or files
    tables = {file: _file_table(file, options) for file in files}
    by_people = {file: table for file, table in tables.items() if not is_own_output(table.header)}
    chosen = by_people or tables
    chosen = {file: table for file, table in chosen.items() if _is_timed(table)} or chosen
    if not chosen:
        raise DataError(
            f"{folder}: it holds no table of labels. Give one table, or a folder with a Raven "
            "table, an Audacity track or a .npy file for each bag."
        )
    unread = some_of(file.relative_to(folder).as_posix() for file in files if file not in chosen)
    if unread:
        notice(f"{folder}: {unread} are not read: they hold no timed events, or a model's guesses.")
    return _stacked(str(folder), chosen, folder, ids)


def open_labels(path: Path, ids: Sequence[str], options: Options) -> Table:
    """The labels at `path`, for bags with these ids. The table's rows are all in memory."""
    if path.is_dir():
        table = _folder_table(path, ids, options)
    else:
        table = _file_table(path, options)
        if not len(table.whole()):
            fault = "is empty" if table.header == TRACK_HEADER else "has a header but no rows"
            raise DataError(f"{path}: it {fault}. Add the labels.")
        if _is_timed(table) and not named(table.header, _NAMES_RECORDING):
            table = _stacked(str(path), {path: table}, path.parent, ids)
        table = lists_as_rows(table, ids, options)
    if is_own_output([name for name in table.header if name != FILE_NAME]):
        notice(f"{path}: mimljax wrote this, so its labels are a model's guesses.")
    return dataclasses.replace(table, name=as_text(path), files=(path, *table.files))
