"""A whole `discover` against the backbone's forward passes, and bMCL's growth with the photos."""

import tempfile
import time
from pathlib import Path

import jax
import numpy as np

from benchmarks.commands import run
from benchmarks.photos import PhotoSet
from benchmarks.size import apart
from benchmarks.timing import machine, median_seconds, print_table
from mimljax.vision import ObjectDiscovery
from mimljax.vision.photos import read_photo
from mimljax.vision.tokens import Dinov2


def against_the_backbone():
    yield "Run on iCoseg", "Seconds", "Times the forward passes"
    data, network = PhotoSet.named("icoseg"), Dinov2(None)
    picture = read_photo(data.images / next(iter(data.truth)))[0]
    forward = (
        len(data.truth)
        * median_seconds([lambda: jax.block_until_ready(network.encode(picture))])[0]
    )
    yield "The forward passes alone", f"{forward:.0f}", "1"
    with tempfile.TemporaryDirectory() as folder:
        command = ["discover", str(data.images), "-k", "5", "-o", f"{folder}/out"]
        for name in ("The whole command, nothing cached", "Again, from the cache"):
            took = run(command, folder).seconds
            yield name, f"{took:.0f}", f"{took / forward:.2f}"


class Replayed(ObjectDiscovery):
    """Hands out the features of real photos in turn, so that thousands need no forward passes."""

    def _extractor(self):
        photos = PhotoSet.named("icoseg").discover(0)[1].album.photos
        scenes = iter([dict(np.load(photo.record)) for photo in photos] * 100)

        def replay(picture):
            return dict(next(scenes))

        replay.signature = "replayed"
        return replay


def after_the_backbone(count):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "photos").mkdir()
        for number in range(count):
            Path(folder, "photos", str(number)).write_bytes(b"P6 1 1 255 " + number.to_bytes(3))
        model, marks = Replayed(5, cache=Path(folder, "cache")), []
        model.discover(
            Path(folder, "photos"), progress=lambda *_: marks.append(time.perf_counter())
        )
        return time.perf_counter() - marks[-1]


def growth():
    yield "Photos", "Seconds after the features", "Peak memory, GB"
    for count in (1000, 5000):
        yield count, *apart(after_the_backbone, count)


if __name__ == "__main__":
    print(machine())
    print_table(against_the_backbone())
    print_table(growth())
