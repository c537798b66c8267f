"""The built-in encoder's speed, and the commands' time and memory on one hour and on ten."""

import os
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import soundfile
import soxr

import mimljax
from benchmarks import commands
from benchmarks.timing import machine, print_table
from mimljax.audio import made_up

RATE, HOUR = 32_000, 3600
CLIPS_IN_AN_HOUR = HOUR // made_up.SECONDS


def clips(count, rng):
    for _ in range(count):
        samples, events = made_up.recording(rng.integers(4), rng)
        labels = ";".join(sorted({event.label for event in events} - {made_up.UNNAMED}))
        yield soxr.resample(samples, made_up.SAMPLE_RATE, RATE), labels


def write_hours(folder, hours, suffix=".wav"):
    folder.mkdir()
    for hour in range(hours):
        with soundfile.SoundFile(folder / f"{hour}{suffix}", "w", RATE, 1) as file:
            for samples, _ in clips(CLIPS_IN_AN_HOUR, np.random.default_rng(hour)):
                file.write(samples)
    return folder


def write_clips(folder, hours):
    folder.mkdir()
    sheet = {}
    for samples, labels in clips(hours * CLIPS_IN_AN_HOUR, np.random.default_rng(100)):
        name = f"{len(sheet)}.wav"
        soundfile.write(folder / name, samples, RATE)
        sheet[name] = labels
    table = pd.DataFrame(sheet.items(), columns=["filename", "labels"])
    table.to_csv(folder / "labels.csv", index=False)
    return folder


def reading(folder):
    """An hour's seconds over those that `read_bags` takes: with an empty cache, and again."""
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, XDG_CACHE_HOME=cache):
        for _ in range(2):
            start = time.perf_counter()
            mimljax.read_bags(folder)
            yield f"{HOUR / (time.perf_counter() - start):,.0f}"


def command_rows(scratch):
    yield "Command", "One hour: s", "GB", "Ten hours: s", "GB", "Ratio of times"
    short = [write_clips(scratch / f"clips{hours}", hours) for hours in (1, 10)]
    long = [write_hours(scratch / f"long{hours}", hours) for hours in (1, 10)]
    predict = ["predict", scratch / "clips1.mimljax"]
    outputs = ["-o", scratch / "windows.csv", "--events", scratch / "events.txt"]
    review = ["--review", scratch / "review.html"]
    for title, calls in {
        "`fit`, files of 8 s": [["fit", one, "-o", one.with_suffix(".mimljax")] for one in short],
        "`predict --events`, files of an hour": [[*predict, one, *outputs] for one in long],
        "With `--review`": [[*predict, one, *outputs, *review] for one in long],
    }.items():
        one, ten = map(commands.run_cold, calls)
        cells = (f"{value:.2f}" for value in (*one, *ten, ten.seconds / one.seconds))
        yield title, *cells


def reading_rows(scratch):
    yield "An hour at 32 kHz", "Times real time", "From the cache"
    yield "450 WAV files", *reading(scratch / "clips1")
    yield "One WAV file", *reading(scratch / "long1")
    for name in ("FLAC", "Ogg", "MP3"):
        yield f"One {name} file", *reading(write_hours(scratch / name, 1, f".{name.lower()}"))


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    with tempfile.TemporaryDirectory() as folder:
        print_table(command_rows(Path(folder)))
        print_table(reading_rows(Path(folder)))
    print(f"\n{machine()}")
