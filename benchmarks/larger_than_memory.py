"""The commands on a folder of .h5 slides: time and peak memory, and a fit that is killed."""

import argparse
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from benchmarks.commands import run_cold, started
from benchmarks.timing import machine, print_table

SHARE, SHIFT = 0.02, 0.25
KILLED_AT = "Training (step"


def write_slides(folder, gigabytes, seed, tiles=(1000, 3000), features=1024):
    """In every other slide, one tile in fifty is shifted by a quarter of a deviation throughout."""
    rng, labels, size = np.random.default_rng(seed), {}, 0
    folder.mkdir()
    while size < gigabytes * 1e9:
        count, is_positive = rng.integers(*tiles), len(labels) % 2
        values = rng.standard_normal((count, features), np.float32)
        values[: is_positive * int(SHARE * count)] += SHIFT
        with h5py.File(folder / f"{(name := f'slide{len(labels):04}')}.h5", "w") as file:
            file["features"] = values
            file["coords"] = 256 * np.column_stack(np.divmod(np.arange(count), 50))
        labels[name], size = ["normal", "tumour"][is_positive], size + values.nbytes
    pd.Series(labels, name="labels").rename_axis("bag").to_csv(folder / "labels.csv")
    return folder


def measured(*arguments):
    cost = run_cold(arguments)
    return f"{cost.seconds:.0f}", f"{cost.gigabytes:.2f}"


def kill_in_training(*arguments):
    with tempfile.TemporaryDirectory() as cache, started(arguments, cache) as process:
        if not any(KILLED_AT in line for line in process.stderr):
            sys.exit("The fit ended before it could be killed.")
        process.kill()


def accuracy(table):
    bags = pd.read_csv(table)
    return f"{(bags.labels == bags.given_labels).mean():.0%} of new slides right"


def rows(root, gigabytes, evaluates):
    yield "Command", "Features, GB", "Seconds", "Peak memory, GB", "Result"
    small = write_slides(root / "small", gigabytes / 10, 0)
    large = write_slides(root / "large", gigabytes, 1)
    for folder, other, size in [(small, large, gigabytes / 10), (large, small, gigabytes)]:
        model, table = folder.with_suffix(".mimljax"), root / "bags.csv"
        yield "`fit`", f"{size:g}", *measured("fit", folder, "-o", model), ""
        cost = measured("predict", model, other, "-o", root / "tiles.csv", "--bags", table)
        yield "`predict`", f"{1.1 * gigabytes - size:g}", *cost, accuracy(table)
    resuming = "fit", large, "-o", root / "resumed", "--checkpoint", root / "checkpoint"
    kill_in_training(*resuming, "--checkpoint-every", 0)
    cost = measured(*resuming)
    is_same = (root / "resumed").read_bytes() == model.read_bytes()
    yield "`fit`, resumed", f"{gigabytes:g}", *cost, "The same file" if is_same else "Another file"
    if evaluates:
        cost = measured("evaluate", large, "--folds", 2, "--bags", table)
        yield "`evaluate --folds 2`", f"{gigabytes:g}", *cost, accuracy(table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=8, help="It needs twice this on disk.")
    parser.add_argument("--no-evaluate", action="store_true")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        print_table(rows(Path(root), flags.gigabytes, not flags.no_evaluate))
    print(f"\n{machine()}")
