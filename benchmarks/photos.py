"""The photo sets, and runs of discovery on them. Truth is used for scoring only."""

import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.data import path
from mimljax.results.objects import read_truth
from mimljax.vision import ObjectDiscovery
from mimljax.vision.album import Album

SEEDS = range(5)


class PhotoSet(NamedTuple):
    name: str
    images: Path
    truth: dict

    @classmethod
    def at(cls, folder: Path):
        """A folder with `images/` and `truth.csv`."""
        files = Album(folder / "images", None).files
        return cls(folder.name, folder / "images", read_truth(folder / "truth.csv", files))

    @classmethod
    def named(cls, name: str):
        return cls.at(path(f"photos/{name}"))

    @property
    def classes(self) -> list[str]:
        return sorted({own.name for own in self.truth.values()})

    def part(self, names, folder: Path):
        """Some of the photos, linked into a new folder."""
        folder.mkdir()
        for name in names:
            (folder / name).symlink_to(self.images / name)
        return PhotoSet(self.name, folder, {name: self.truth[name] for name in names})

    def discover(self, seed, negatives=None, **settings):
        model = ObjectDiscovery(len(self.classes), random_state=seed, **settings)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "UnSL matches")
            return model, model.discover(self.images, negatives=negatives)

    def runs(self, seeds=SEEDS, **settings):
        """The scores and the time of each seed's run."""
        results = []
        for seed in seeds:
            start = time.perf_counter()
            scores = self.discover(seed, **settings)[1].scores(self.truth)
            results.append(scores | {"seconds": time.perf_counter() - start})
        return results


def percent(runs, name) -> str:
    values = [100 * run[name] for run in runs if name in run]
    return f"{np.mean(values):.1f} ± {np.std(values):.1f}" if values else "-"
