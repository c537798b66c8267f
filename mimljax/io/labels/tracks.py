"""The formats of timed annotations that are no tables. crowsetta reads them."""

import importlib
from pathlib import Path
from typing import Any

from mimljax.bags.checks import some_of
from mimljax.io.common import DataError, Options, option
from mimljax.io.tables.headers import TRACK_HEADER
from mimljax.io.tables.stacking import from_rows
from mimljax.io.tables.table import Table

_FORMATS = {".textgrid": "textgrid", ".not.mat": "notmat"}


def is_track(path: Path) -> bool:
    return path.name.lower().endswith(tuple(_FORMATS))


def _tier(path: Path, grid: Any, options: Options) -> str:
    """Praat keeps several tiers in a file, which `labels` chooses among as it does columns."""
    names = [tier.name for tier in grid.tiers if hasattr(tier, "intervals")]
    chosen = [name for name in names if name in options.labels] or names
    if len(chosen) != 1:
        raise DataError(
            f"{path}: its tiers of intervals are {some_of(names) or 'none'}. Choose one with "
            f"{option(options.labels_option)}."
        )
    return chosen[0]


def track_table(path: Path, options: Options) -> Table:
    try:
        crowsetta = importlib.import_module("crowsetta")
    except ModuleNotFoundError:
        raise DataError(f"{path}: reading it needs crowsetta: pip install crowsetta.") from None
    (kind,) = (kind for suffix, kind in _FORMATS.items() if path.name.lower().endswith(suffix))
    track = crowsetta.formats.by_name(kind).from_file(path)
    header = list(TRACK_HEADER)
    if kind == "textgrid":
        tier = _tier(path, track, options)
        rows = [[part.xmin, part.xmax, part.text] for part in track[tier].intervals]
        header[-1] = tier if tier in options.labels else header[-1]
    else:
        rows = list(map(list, zip(track.onsets, track.offsets, track.labels, strict=True)))
    return from_rows(str(path), header, rows)
