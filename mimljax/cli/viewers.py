"""What `predict` writes for Raven and for QuPath. It is planned first, so a slip fails early."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mimljax.bags import Bags
from mimljax.cli.options import DecisionFlags
from mimljax.cli.outputs import Writer, refuse_replacing
from mimljax.io.cells import is_number
from mimljax.model.predictions import Predictions
from mimljax.results import events, geojson, tables


def folders(flags: DecisionFlags) -> list[Path]:
    """Those that get a file for each recording or slide."""
    of_events = flags.events if flags.events and events.is_folder(flags.events) else None
    return [folder for folder in (of_events, flags.geojson) if folder is not None]


def columns(flags: DecisionFlags) -> tuple[str, ...]:
    """Those that the flags name in place of a number, which must be carried along."""
    lengths = flags.tile_size, flags.coordinate_scale
    return tuple(name for name in lengths if name and not is_number(name))


class Plan(NamedTuple):
    events_file: Path | None
    timeline: events.Timeline | None
    slides: geojson.Slides | None

    def writers(self, predictions: Predictions) -> dict[Path, Writer]:
        writers = {} if self.slides is None else geojson.writers(predictions, self.slides)
        if self.timeline is None or self.events_file is None:
            return writers
        table, files = events.selections(predictions, self.timeline)
        if self.timeline.tables is not None:
            return writers | events.table_for_each(table, files, self.timeline.tables)
        writers[self.events_file] = tables.writer(table, self.events_file, **events.AS_RAVEN_READS)
        return writers


def plan(bags: Bags, flags: DecisionFlags, beside: Path, taken: Iterable[Path]) -> Plan:
    """`beside` is the data's folder. `taken` are the inputs and the other outputs."""
    timeline = None
    slides = None
    paths: list[Path] = []
    if flags.events is not None:
        gap = flags.event_gap or 0
        timeline = events.timeline(bags, flags.times, gap, flags.recordings, beside, flags.events)
        paths += timeline.tables or []
    if flags.geojson is not None:
        slides = geojson.slides_of(bags, flags.geojson, flags.tile_size, flags.coordinate_scale)
        paths += slides.rows
    refuse_replacing(paths, taken)
    return Plan(flags.events, timeline, slides)
