"""Tables 1 and 2 of the supplement to Zhu et al. (2012): five methods on the same photos."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.photos import PhotoSet, percent
from benchmarks.timing import machine, print_table

METHODS = {"bmcl": "bMCL", "sd": "SD", "m3ic": "M3IC", "bamic": "BAMIC", "unsl": "UnSL"}
SCORES = {"clustering_accuracy": "Accuracy", "nmi": "NMI", "purity": "Purity"}
PAPER = {
    "SIVAL1": ((95.3, 78.7, 39.3, 37.7, 25.3), (89.9, 72.7, 11.4, 12.4, 10.8)),
    "SIVAL2": ((84.0, 65.7, 38.7, 33.3, 34.0), (73.2, 57.3, 10.1, 5.8, 19.1)),
    "SIVAL3": ((74.7, 62.7, 37.0, 38.7, 26.0), (64.9, 42.4, 8.7, 11.3, 6.1)),
    "SIVAL4": ((94.0, 86.0, 33.0, 37.7, 26.3), (87.2, 75.4, 7.4, 13.3, 10.6)),
    "SIVAL5": ((75.3, 70.3, 35.3, 36.7, 23.3), (61.4, 52.3, 8.3, 9.1, 11.1)),
    "CC": ((73.9, 63.5, 38.2, 46.1, 53.3), (77.3, 59.7, 15.8, 23.0, 59.7)),
    "3D1": ((81.1, 64.0, 46.0, 43.2, 34.7), (69.7, 52.3, 20.3, 15.4, 23.6)),
    "3D2": ((78.4, 76.6, 52.3, 51.4, 35.0), (87.9, 75.8, 22.4, 25.9, 29.4)),
}
"""Accuracy and NMI, in the order of METHODS."""


def timed_runs(data, **settings):
    """A first run fills the cache of features and compiles, and is not counted."""
    data.discover(0, **settings)
    return data.runs(**settings)


def results(data, kinds):
    unsl = timed_runs(data, method="unsl")
    return {
        kind: [
            unsl if name == "unsl" else timed_runs(data, method=name, features=kind)
            for name in METHODS
        ]
        for kind in kinds
    }


def table(title, cell, everything, paper_column=None):
    yield title, *METHODS.values()
    for name, by_features in everything.items():
        for features, methods in by_features.items():
            yield f"{name}, {features}", *map(cell, methods)
        group = "CC" if name == "icoseg" else name.upper()
        if group in PAPER and paper_column in (0, 1):
            yield f"The paper's {group}", *PAPER[group][paper_column]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folders",
        nargs="*",
        type=Path,
        help=f"each with images/ and truth.csv; one named as a group ({', '.join(PAPER)}) "
        "gets the paper's row. By default icoseg and sival.",
    )
    parser.add_argument("--features", nargs="+", default=["dinov2", "classic"])
    chosen = parser.parse_args()
    sets = list(map(PhotoSet.at, chosen.folders)) or map(PhotoSet.named, ["icoseg", "sival"])
    everything = {data.name: results(data, chosen.features) for data in sets}
    print(machine())
    for column, (score, title) in enumerate(SCORES.items()):
        print_table(
            table(title, lambda runs, score=score: percent(runs, score), everything, column)
        )
    print_table(
        table(
            "Seconds", lambda runs: f"{np.mean([run['seconds'] for run in runs]):.1f}", everything
        )
    )


if __name__ == "__main__":
    main()
