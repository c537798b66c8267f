"""Pairs of a true event and a found one, for `metrics.event_scores`."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from mimljax.bags.checks import some_of
from mimljax.bags.words import plain_label
from mimljax.io.cells import texts
from mimljax.io.labels.matching import match_ids

_DCASE = ["filename", "onset", "offset", "event_label"]
_OURS = ["Begin Path", "File Offset (s)", "Begin Time (s)", "End Time (s)", "Class"]
_ROUNDING = 1e-9


def _in_dcase_columns(events: Any, name: str) -> pd.DataFrame:
    frame = events if hasattr(events, "columns") else pd.DataFrame(list(events))
    if set(_OURS) <= set(frame.columns):
        files, onsets, begins, ends, labels = (frame[column] for column in _OURS)
        return pd.concat([files, onsets, onsets + ends - begins, labels], axis=1, keys=_DCASE)
    if set(_DCASE) <= set(frame.columns) or frame.empty:
        return frame.reindex(columns=_DCASE)
    if list(frame.columns) == list(range(len(_DCASE))):
        return frame.set_axis(_DCASE, axis=1)
    raise ValueError(
        f"{name} has the columns {some_of(frame.columns)}. Give {some_of(_DCASE)}, or what "
        "event_table returns."
    )


def as_events(events: Any, name: str) -> pd.DataFrame:
    """In DCASE's columns, with text for the files and the labels."""
    frame = _in_dcase_columns(events, name)
    labels = [plain_label(text) for text in texts(frame.event_label)]
    frame = frame.assign(filename=texts(frame.filename), event_label=np.array(labels, object))
    frame = frame[frame.event_label != ""].astype({"onset": float, "offset": float})
    wrong = frame[~(frame.onset <= frame.offset)]
    if len(wrong):
        file, onset, offset, _ = wrong.iloc[0]
        raise ValueError(
            f"{name} has an event from {onset:g} to {offset:g} s in {file!r}. Give each an onset, "
            "and an offset that is no earlier."
        )
    return frame


def _most_pairs(true: pd.DataFrame, found: pd.DataFrame, collar: float | None) -> int:
    """For the events of one file and class."""
    onsets, offsets = found.onset.to_numpy(), found.offset.to_numpy()
    partners = []
    for onset, offset in zip(true.onset, true.offset, strict=True):
        if collar is not None:
            fits = np.abs(onsets - onset) <= collar
            fits &= np.abs(offsets - offset) <= max(collar, (offset - onset) / 2)
        else:  # Events that only touch do not overlap, unless the true one is an instant.
            least = _ROUNDING if offset > onset else -_ROUNDING
            fits = np.minimum(offsets, offset) - np.maximum(onsets, onset) > least
        partners.append(np.flatnonzero(fits))
    columns, ends = np.concatenate(partners), np.cumsum([0, *map(len, partners)])
    graph = csr_array((np.ones(len(columns)), columns, ends), (len(true), len(found)))
    return int((maximum_bipartite_matching(graph) >= 0).sum())


def count_hits(true: pd.DataFrame, found: pd.DataFrame, collar: float | None) -> int:
    if true.empty or found.empty:
        return 0
    true_files, found_files = list(true.filename.unique()), list(found.filename.unique())
    matches = zip(found_files, match_ids(found_files, true_files), strict=True)
    file_of = {file: true_files[match] for file, match in matches if match >= 0}
    true_parts = dict(iter(true.groupby(["filename", "event_label"])))
    return sum(
        _most_pairs(true_parts[file_of[file], label], part, collar)
        for (file, label), part in found.groupby(["filename", "event_label"])
        if (file_of.get(file), label) in true_parts
    )
