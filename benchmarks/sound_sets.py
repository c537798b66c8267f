"""The sets of recordings, read as users read them."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import mimljax
from benchmarks import data

# The column of each set's sheet that splits it, and the values that are tested on in turn.
SPLITS = {
    "nips4b": ("fold", "01"),
    "spoken_digits": ("split", ["test"]),
    "song": ("split", ["test"]),
}


def read(name: str, folder: Path | None = None, **options) -> mimljax.Bags:
    folder = folder or data.path(f"sound/{name}")
    tables = {"labels_file": folder / "labels.csv", "truth_file": folder / "truth.csv"}
    with warnings.catch_warnings(action="ignore"):
        return mimljax.read_bags(folder / "audio", keep=SPLITS[name][0], **tables, **options)


def splits(name: str, bags: mimljax.Bags) -> Iterator[tuple[mimljax.Bags, mimljax.Bags]]:
    column, tested = SPLITS[name]
    values = np.array([cells[0] for cells in bags.split(bags.columns[column])])
    for value in tested:
        yield bags[values != value], bags[values == value]


def true_events(bags):
    events = pd.DataFrame(zip(*bags.true_events[:4], strict=True))
    events.columns = ["filename", "onset", "offset", "event_label"]
    return events[events.filename.isin(bags.ids)]
