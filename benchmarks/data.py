"""The public data sets, which live in the folder that MIMLJAX_DATA names."""

import os
import sys
from pathlib import Path

import numpy as np

import mimljax

SEEDS = (0, 1, 2)
FOLDS = 10


def has_data() -> bool:
    if "MIMLJAX_DATA" not in os.environ:
        print("Skipped: set MIMLJAX_DATA to the data folder that docs/benchmarks.md describes.")
    return "MIMLJAX_DATA" in os.environ


def path(name: str) -> Path:
    if not has_data():
        sys.exit(0)
    return Path(os.environ["MIMLJAX_DATA"]) / name


def read(name: str, **options) -> mimljax.Bags:
    return mimljax.read_bags(path(name), **options)


def summary(runs: list[dict[str, float]], *names: str) -> str:
    """Table cells with the mean and deviation of each score over the seeds."""
    columns = ([run[name] for run in runs if name in run] for name in names)
    return " | ".join(
        f"{np.mean(values):.3f} ± {np.std(values):.3f}" if values else "-" for values in columns
    )
