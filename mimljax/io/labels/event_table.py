"""A table of timed events, such as Raven's or DCASE's, matched to the files of some bags."""

import dataclasses
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.sound import Events
from mimljax.io.cells import texts
from mimljax.io.chronology import START, files_of, named
from mimljax.io.common import DataError, Options, explained, notice, option
from mimljax.io.labels.label_table import LabelTable, label_table
from mimljax.io.labels.labelling import bag_labels
from mimljax.io.labels.matching import id_test, note_unused, paired
from mimljax.io.labels.sources import open_labels
from mimljax.io.spans import file_offset_column, read_spans, time_columns
from mimljax.io.tables.rows import id_cells
from mimljax.io.tables.table import Table


def _spans(table: Table, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    columns = time_columns(table.header, None)
    if columns is None:
        raise DataError(
            f"{table.name}: timed events need a start and an end, and its columns are "
            f"{some_of(table.header)}. Name the two onset and offset, or start and end."
        )

    def error_at(row: int, cell: str, fault: str) -> DataError:
        message = f"it has {cell!r} {fault}. Give seconds, as in 12.5 or 1:02.5."
        return table.error(frame.index[row], message)

    def cells_of(name: str) -> np.ndarray:
        return texts(frame[table.header.index(name)])

    return read_spans(columns, file_offset_column(table.header), cells_of, error_at)


def _is_unnamed(table: Table, found: LabelTable) -> np.ndarray:
    """Rows that mark a sound and give it no label, as Raven's selections do until one is typed."""
    starts = [table.header.index(name) for name in named(table.header, START)]
    if len(found.labels) != 1 or not starts:
        return np.zeros(len(found.frame), bool)
    return (texts(found.frame[found.labels[0]]) == "") & (texts(found.frame[starts[0]]) != "")


def _files(table: Table, found: LabelTable, names: list[str], source: str) -> np.ndarray:
    """Each row's file as the bags name it, or None."""
    codes, listed = pd.factorize(texts(id_cells(table, found.frame, found.bag, found.prefixes)))
    rows = paired(names, list(listed), source, table.name)
    if (rows < 0).all():
        raise DataError(
            f"{table.name}: its recordings {some_of(listed)} do not each name one of {source}, "
            f"which has {some_of(names)}. Write the same names, with their folders."
        )
    note_unused(rows, list(listed), source, table.name)
    files = np.full(len(listed), None, object)
    files[rows[rows >= 0]] = np.array(names, object)[rows >= 0]
    return files[codes]


def _events(table: Table, bags: Bags, names: list[str], source: str, options: Options) -> Events:
    of_files = dataclasses.replace(bags, ids=names, columns={})
    with warnings.catch_warnings(action="ignore"):  # Its notices are about the labels of bags.
        found = label_table(table, of_files, options)
    if len(found.labels) != 1 and not options.labels:
        raise DataError(
            f"{table.name}: the events' labels could be in "
            f"{some_of(table.header[column] for column in found.labels)}. Choose one with "
            f"{option('truth_column')}."
        )
    frame = found.frame
    files = _files(table, found, names, source)
    presence = None if found.presence is None else frame[found.presence]
    each_row = np.arange(len(frame))
    labels = bag_labels(table, frame[found.labels], each_row, list(files), options, presence)
    if labels is None or not labels.matrix.any():
        raise DataError(f"{table.name}: none of its events has a label. Add them.")
    is_used = pd.notna(files)
    doubted = set(files[(labels.unknown.any(1) | _is_unnamed(table, found)) & is_used])
    if doubted == set(files[is_used]):
        raise DataError(
            f"{table.name}: every recording has an event with no label, or an unknown one. Name "
            "each, or call it other."
        )
    if doubted:
        notice(
            f"{table.name}: {some_of(sorted(doubted))} have events of an unknown class, so their "
            "times are not used. Name each, or call it other."
        )
    is_used &= np.array([file not in doubted for file in files])
    rows, columns = np.nonzero(labels.matrix & is_used[:, None])
    onsets, offsets = _spans(table, frame.iloc[rows])
    classes = np.array(labels.classes, object)[columns]
    events = pd.DataFrame({"file": files[rows], "on": onsets, "off": offsets, "label": classes})
    events = events.drop_duplicates()  # Raven lists a selection once for each view.
    fields = (events[name].to_numpy(kind) for name, kind in zip(events, "OddO", strict=True))
    return Events._make([*fields, frozenset(files[is_used])])


def read_events(
    path: Path, bags: Bags, source: str, options: Options
) -> tuple[Events, tuple[Path, ...]]:
    """The events of a table or of a folder of them, and the files that were read."""
    names = list(dict.fromkeys(files_of(bags)))
    options = Options(
        bag_column=options.bag_column,
        id_prefixes=options.id_prefixes,
        labels=tuple(options.truth_column.split(",")) if options.truth_column else (),
        label_separator=options.label_separator,
        encoding=options.encoding,
        verbatim_labels=options.verbatim_labels,
        negative_label=options.negative_label,
        missing=options.missing,
        presence_column=options.presence_column,
        classes=options.classes or tuple(map(str, bags.class_names)),
        union_labels=True,
        has_events=True,
        names_a_bag=id_test(names),
        source=options.source,
        labels_option="truth_column",
    )
    table = open_labels(path, names, options)
    with explained(path):
        return _events(table, bags, names, source, options), table.files
