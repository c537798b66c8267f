"""Sound files: a bag for each recording, and an instance for each of its windows."""

import dataclasses
import os
import statistics
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from mimljax.audio import decoding
from mimljax.audio.cache import Encoded
from mimljax.audio.decoding import Header
from mimljax.audio.encoders import Opened, Request, open_encoder
from mimljax.audio.extraction import extract
from mimljax.audio.windows import window_times
from mimljax.bags import Bags, memory
from mimljax.bags.checks import some_of
from mimljax.bags.sound import Recording, Sound
from mimljax.io.cells import as_text, texts
from mimljax.io.common import DataError, Options, Reading, notice, option
from mimljax.io.formats import folders, layouts
from mimljax.io.labels.event_table import read_events
from mimljax.io.labels.joining import join_labels
from mimljax.io.tables.sources import files_below

SUFFIXES = (*decoding.SUFFIXES, *decoding.UNREAD_SUFFIXES)
# A recording is named if its rate is below this fraction of the model's. 44.1 kHz passes for 48.
_NARROWER = 0.9


def is_sound(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def _named_files(source: Path) -> dict[str, Path]:
    """Each recording by its path from the folder, made valid UTF-8 for the tables."""
    files = list(filter(is_sound, files_below(source))) if source.is_dir() else [source]
    folder = source if source.is_dir() else source.parent
    names = (os.fsencode(file.relative_to(folder).as_posix()) for file in files)
    named = {
        as_text(name.decode(errors="backslashreplace")): file.absolute()
        for name, file in zip(names, files, strict=True)
    }
    if len(named) < len(files):
        twins = some_of(file.name for file in files if file.absolute() not in named.values())
        raise DataError(
            f"{source}: {twins} differ from another name in spelling alone. Rename them."
        )
    return named


def _request(source: str, options: Options) -> Request:
    """What the options ask for, and otherwise what the model was trained with."""
    request = Request(options.encoder, options.sample_rate, options.window, options.hop)
    trained = options.frontend
    if trained is None:
        if options.classes:
            raise DataError(
                f"{source}: this is sound, and the model was trained on features from files. "
                "Give such features, or train a model on recordings."
            )
        return request
    if trained.encoder is None and request.encoder is None:
        raise DataError(
            "The model's encoder was a function, and a file holds no code. In Python, give it "
            "again: read_bags(folder, like=model, encoder=function)."
        )
    given = {name: value for name, value in request._asdict().items() if value is not None}
    return Request(trained.encoder, trained.sample_rate, trained.window, trained.hop)._replace(
        **given
    )


def _note_faults(source: str, encoded: Mapping[str, Encoded]) -> None:
    by_fault: dict[tuple[bool, str], list[str]] = {}
    for name, (features, duration, fault) in encoded.items():
        if fault is not None:
            shown = name if features is None else f"{name} (to {duration:.1f} s)"
            by_fault.setdefault((features is None, fault), []).append(shown)
    for (is_empty, fault), names in by_fault.items():
        outcome = "no window comes from" if is_empty else "only the start is read of"
        notice(f"{source}: {outcome} {some_of(names)}: {fault}.")


def _opened(source: str, headers: Mapping[str, Header], options: Options) -> Opened:
    usual_rate = statistics.median_low(header.sample_rate for header in headers.values())
    opened = open_encoder(_request(source, options), usual_rate)
    frontend = opened.frontend
    difference = options.frontend and frontend.difference_from(options.frontend)
    if difference:
        raise DataError(f"{difference} Leave out the options for sound, or give the model's own.")
    # Another encoder's rate is its own, and says nothing of what the training recordings held.
    narrower = [
        name
        for name, header in headers.items()
        if header.sample_rate < _NARROWER * frontend.sample_rate
    ]
    if narrower and frontend.is_built_in:
        lowest = min(headers[name].sample_rate for name in narrower)
        notice(
            f"{source}: the rate is {frontend.sample_rate:,} Hz, but as low as {lowest:,} in "
            f"{some_of(narrower)}, where higher calls cannot be heard. If the rate could give away "
            f"a recording's labels, train with {option('sample_rate')} set to {lowest}."
        )
    return opened


def encoded_bags(source: str, files: Mapping[str, Path], options: Options) -> Reading:
    """A recording that is broken or silent is an empty bag, and so gets no verdict."""
    found = {name: decoding.header_of(path) for name, path in files.items()}
    headers = {name: header for name, header in found.items() if header is not None}
    if not headers:
        raise DataError(
            f"{source}: no sound can be read from {some_of(files)}. Give whole WAV, FLAC, Ogg or "
            "MP3 files."
        )
    opened = _opened(source, headers, options)
    frontend = opened.frontend
    seconds = sum(header.duration for header in headers.values())
    results = extract(list(files.values()), opened, seconds, options.progress)
    encoded = dict(zip(files, results, strict=True))
    heard = {name: one for name, one in encoded.items() if one.features is not None}
    if not heard:
        name, first = next(iter(encoded.items()))
        raise DataError(f"{source}: no recording gives a window. Of {name!r}, {first.fault}.")
    _note_faults(source, encoded)

    features = [one.features for one in results if one.features is not None]
    is_large = sum(file.stat().st_size for file in features) > memory.bytes_for(memory.SOUND)
    on_disk = is_large if options.on_disk is None else options.on_disk
    reading = folders.read_files(features, list(heard), Options(on_disk=on_disk))
    sizes = np.zeros(len(files), int)
    sizes[[name in heard for name in files]] = reading.bags.sizes
    times = np.concatenate([window_times(one.duration, frontend) for one in heard.values()])
    columns = {
        "start": texts(pd.Series(times[:, 0])),
        "end": texts(pd.Series(times[:, 1])),
        "file": np.array(list(files), object).repeat(sizes),
    }
    recordings = {name: Recording(path, *encoded[name][1:]) for name, path in files.items()}
    bags = Bags(
        reading.bags.instances,
        np.r_[0, sizes.cumsum()],
        ids=tuple(files),
        columns=columns,
        sound=Sound(frontend, recordings),
    )
    minutes = sum(one.duration for one in results) / 60
    how = {"format": f"sound, {minutes:,.1f} minutes", **frontend.described()}
    return reading._replace(bags=bags, how=reading.how | how, files=tuple(files.values()))


def _check_tables_first(source: str, files: Mapping[str, Path], options: Options) -> None:
    """Match them to stand-ins, so that a slip in one is found before hours of work."""
    names = np.array(list(files), object)
    stand_ins = dataclasses.replace(
        Bags.from_arrays(np.zeros((len(files), 1)), np.ones(len(files), int)),
        ids=tuple(files),
        columns=dict.fromkeys(["start", "end", "file"], names),
    )
    with warnings.catch_warnings(action="ignore"):
        for table in filter(None, (options.truth_file, options.known_file)):
            read_events(table, stand_ins, source, options)
        if options.labels_files:
            join_labels(Reading(stand_ins, {}), source, options)


def read_recordings(source: Path, options: Options) -> Reading:
    """With labels from `labels_file`, or else from a table named labels in the folder."""
    if options.features and not options.classes:
        raise DataError(f"{source}: sound has no columns for {option('features')}. Leave it out.")
    files = _named_files(source)
    if not options.labels_files and source.is_dir():
        named = layouts.tables_named_labels(source)
        options = options.but(labels_files=named if len(named) == 1 else ())
    _check_tables_first(str(source), files, options)
    reading = encoded_bags(str(source), files, options)
    return join_labels(reading, str(source), options) if options.labels_files else reading
