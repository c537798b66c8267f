"""Made-up songs of short syllables with hardly a gap, after the manner of a Bengalese finch."""

from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

RATE, SECONDS, SYLLABLES = 32_000, 1.5, "abcdefghi"


def syllable(shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A stack of harmonics under one formant. `shape` holds six numbers from 0 to 1."""
    length, pitch, slope, bend, formant, roughness = shape + rng.normal(0, 0.03, 6)
    done = np.linspace(0, 1, round((0.04 + 0.08 * length) * RATE))
    hertz = 700 * 4 ** (
        pitch + 0.5 * (slope - 0.5) * done + 0.3 * (bend - 0.5) * np.sin(np.pi * done)
    )
    hertz *= 1 + 0.25 * max(roughness - 0.4, 0) * rng.normal(size=len(done))
    harmonics = np.arange(1, 12)[:, None] * hertz
    weights = np.exp(-(np.log(harmonics / (2000 * 3**formant)) ** 2)) * (harmonics < RATE / 2)
    tone = (weights * np.sin(2 * np.pi * harmonics.cumsum(1) / RATE)).sum(0)
    return 0.1 * rng.lognormal(0, 0.3) * np.sin(np.pi * done).clip(0) ** 0.5 * tone / tone.std()


def write(folder: Path, count: int = 240, seed: int = 0) -> None:
    """In the layout of the public sets. A syllable mostly repeats, or leads to the next."""
    rng = np.random.default_rng(seed)
    shapes = rng.random((len(SYLLABLES), 6))
    (folder / "audio").mkdir()
    sheet, truth = [], []
    for number in range(count):
        name, samples = f"song{number}.wav", rng.normal(0, 0.003, int(SECONDS * RATE))
        first, kind, sung = rng.integers(RATE // 10), rng.integers(len(shapes)), set()
        while first + len(sound := syllable(shapes[kind], rng)) < len(samples):
            samples[first : first + len(sound)] += sound
            truth.append((name, first / RATE, (first + len(sound)) / RATE, SYLLABLES[kind]))
            sung.add(SYLLABLES[kind])
            first += len(sound) + round(rng.uniform(0.01, 0.05) * RATE)
            kind = (kind + rng.choice([0, 1, 3], p=[0.55, 0.35, 0.1])) % len(shapes)
        soundfile.write(folder / "audio" / name, samples.clip(-1, 1), RATE)
        sheet.append((name, ";".join(sorted(sung)), "test" if number % 3 == 0 else "train"))
    for rows, columns, table in (
        (sheet, ["filename", "labels", "split"], "labels.csv"),
        (truth, ["filename", "onset", "offset", "event_label"], "truth.csv"),
    ):
        pd.DataFrame(rows, columns=columns).to_csv(folder / table, index=False)
