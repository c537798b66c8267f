"""The public data sets, which live in the folder that MIMLJAX_DATA names."""

import os
import sys
from pathlib import Path

import numpy as np

import mimljax
from mimljax.bags.screening import in_classes

SEEDS = (0, 1, 2)
FOLDS = 10
SIX_SPECIES = (1, 3, 4, 6, 9, 12)
"""Of HJA, counted from 1: those that the targets for a hidden species are set on."""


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


def without(bags: mimljax.Bags, name: str | None) -> mimljax.Bags:
    """The same instances, with one class left out of the labels."""
    return in_classes(bags, tuple(own for own in bags.class_names if own != name))


def summary(runs: list[dict[str, float]], *names: str) -> str:
    """Table cells with the mean and deviation of each score over the seeds."""
    columns = ([run[name] for run in runs if name in run] for name in names)
    return " | ".join(
        f"{np.mean(values):.3f} ± {np.std(values):.3f}" if values else "-" for values in columns
    )
