"""Time and peak memory of `read_bags` on everyday CSV tables, beside `pandas.read_csv`."""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import machine
from mimljax import read_bags

LABEL_SETS = ["", "jay", "wren", "jay;wren", "owl;thrush;wren"]
MEAN_BAG_SIZE = 20
ROWS_AT_ONCE = 4096


def write_table(path, size, features):
    """About `size` bytes, with each bag's rows scattered, so that the reader has to sort them."""
    rng = np.random.default_rng(0)
    # The reader remembers no numbers, so one block of them, repeated, costs it as much as new ones.
    block = rng.normal(size=(ROWS_AT_ONCE, features))
    numbers = [",".join(f"{value:.6f}" for value in row) for row in block]
    bags = max(int(size / len(numbers[0]) / MEAN_BAG_SIZE), 1)
    with path.open("w") as file:
        written = file.write(",".join(["bag", "labels", *(f"f{i}" for i in range(features))]))
        while written < size:
            written += file.write(
                "".join(
                    f"\nrec{bag},{LABEL_SETS[bag % len(LABEL_SETS)]},{row}"
                    for bag, row in zip(rng.integers(bags, size=len(numbers)), numbers, strict=True)
                )
            )


def peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(reader, path):
    """Seconds, the rise in peak memory, and the feature array's bytes."""
    imported, start = peak_bytes(), time.perf_counter()
    result = reader(path)
    seconds, peak = time.perf_counter() - start, peak_bytes() - imported
    return seconds, peak, result.instances.nbytes if reader is read_bags else 0


def measure_in_subprocess(reader, path):
    """A process's peak never falls, so each reading needs a fresh one."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(measure, reader, path).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1.0, help="size of each table")
    parser.add_argument("--features", type=int, nargs="+", default=[38, 1024], help="their widths")
    parser.add_argument("--repeats", type=int, default=3, help="the median is reported")
    arguments = parser.parse_args()
    print(f"{machine()}; pandas {pd.__version__}; {arguments.gigabytes} GB\n")
    print("| Features | Array, GB | Seconds | pandas, seconds | Ratio | Peak memory / array |")
    print("| --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for features in arguments.features:
            write_table(path, arguments.gigabytes * 1e9, features)
            runs = [
                [measure_in_subprocess(reader, path) for reader in (read_bags, pd.read_csv)]
                for _ in range(arguments.repeats)
            ]
            (seconds, peak, array), (baseline, _, _) = np.median(runs, 0)
            print(
                f"| {features:,} | {array / 1e9:.2f} | {seconds:.1f} | {baseline:.1f} "
                f"| {seconds / baseline:.2f} | {peak / array:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
