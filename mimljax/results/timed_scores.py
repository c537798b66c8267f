"""The scores of windows and events against timed annotations."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from mimljax import metrics
from mimljax.bags.evidence import is_measured
from mimljax.io.chronology import files_of
from mimljax.io.labels.timed import class_columns, is_annotated, overlaps
from mimljax.model.predictions import Predictions, detected_columns
from mimljax.results.events import found_events, instance_places


class _Truth(NamedTuple):
    """Of the model's classes, in the files of these bags that were annotated."""

    events: pd.DataFrame
    """`files`, `starts`, `ends` and `column`, as `found_events` has them."""
    windows: np.ndarray
    """Boolean `[instances, C]`."""
    is_scored: np.ndarray
    places: pd.DataFrame


def _truth(predictions: Predictions) -> _Truth | None:
    bags = predictions.bags
    events = bags.true_events
    if events is None:
        return None
    columns, files = class_columns(events, predictions.classes), files_of(bags)
    is_scored = is_annotated(bags, events)
    table = pd.DataFrame(
        {"files": events.files, "starts": events.onsets, "ends": events.offsets, "column": columns}
    )
    is_wanted = table.column.isin(detected_columns(predictions))
    table = table[is_wanted & table.files.isin(set(files[is_scored]))]
    if table.empty:
        return None
    met = overlaps(bags, events)
    counts = met.is_inside & is_wanted.to_numpy()[met.events]
    windows = np.zeros(predictions.probabilities.shape, bool)
    windows[met.rows[counts], columns[met.events[counts]]] = True
    return _Truth(table, windows, is_scored, instance_places(bags))


def _scores(truth: _Truth, probabilities: np.ndarray, found: pd.DataFrame) -> dict[str, float]:
    """`probabilities` has NaN for a window that is not to be scored."""
    fields = ["files", "starts", "ends", "column"]
    found = found[found.files.isin(set(truth.places.files[truth.is_scored]))]
    of_events = metrics.event_scores(truth.events[fields].to_numpy(), found[fields].to_numpy())
    rows = truth.is_scored & ~np.isnan(probabilities).any(1)
    precisions = [
        average_precision_score(true, probability)
        for true, probability in zip(truth.windows[rows].T, probabilities[rows].T, strict=True)
        if true.any()
    ]
    of_windows = {"window_ap": float(np.mean(precisions))} if precisions else {}
    return of_windows | {f"event_{name}": value for name, value in of_events.items()}


def timed_scores(predictions: Predictions) -> dict[str, float]:
    truth = _truth(predictions)
    if truth is None:
        return {}
    return _scores(truth, predictions.probabilities, found_events(predictions, truth.places))


def trivial_timed_scores(predictions: Predictions) -> dict[str, float]:
    """Each file is one event, of the class that most files have; and all windows score alike."""
    truth = _truth(predictions)
    if truth is None:
        return {}
    commonest = truth.events.groupby("column").files.nunique().idxmax()
    files = truth.places.groupby("files", as_index=False).agg({"starts": "min", "ends": "max"})
    constant = np.where(is_measured(predictions.bags), 0, np.nan)[:, None] * truth.windows
    return _scores(truth, constant, files.assign(column=commonest))
