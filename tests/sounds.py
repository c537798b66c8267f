"""Sound files for tests, with every sound at a time that the test knows."""

import numpy as np
import soundfile

RATE = 8000
LINEAR = {"scorer": "linear", "penalty": 0.02, "novel_weight": 1, "size_neutral": False}


def noise(seconds, rate=RATE, seed=0):
    return np.random.default_rng(seed).normal(0, 0.01, round(seconds * rate))


def with_beeps(samples, beeps, rate=RATE):
    """Each beep is its onset, its offset and its frequency."""
    samples = samples.copy()
    for onset, offset, hertz in beeps:
        steps = np.arange(round(onset * rate), round(offset * rate))
        samples[steps] += (
            0.3 * np.hanning(len(steps)) ** 0.25 * np.sin(2 * np.pi * hertz * steps / rate)
        )
    return samples


def write(path, samples, rate=RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        soundfile.write(file, samples, rate, **{"format": path.suffix[1:].upper()} | options)
    return path


def noisy_folder(folder, **seconds):
    for seed, (name, length) in enumerate(seconds.items()):
        write(folder / f"{name}.wav", noise(length, seed=seed))
    return folder


def times_of(bags):
    return np.column_stack([bags.columns[name].astype(float) for name in ("start", "end")])
