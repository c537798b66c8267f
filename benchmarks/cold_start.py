"""What a user waits for: whole commands, with an empty and then a filled compilation cache."""

import argparse
import compileall
import statistics
import tempfile
from pathlib import Path

from benchmarks.commands import ROOT, run, unpack
from benchmarks.data import has_data, path
from benchmarks.timing import machine, print_table

FIXED = ["--penalty", "0.001", "--novel-weight", "0.9"]


def commands(folder):
    """In order: `predict` reads the model that the `fit` before it wrote."""
    if has_data():
        song, model = path("miml/hja_birdsong").resolve(), folder / "model"
        fit = ["fit", song, "-o", model]
        yield "`inspect`", ["inspect", song]
        yield "`fit`, linear, fixed settings", [*fit, "--model", "linear", *FIXED]
        yield "`fit`, kernel, all but the scaling fixed", [*fit, "--width", "1", *FIXED]
        yield "`fit`", fit
        table = folder / "table.csv"
        yield "`predict --use-labels`", ["predict", model, song, "--use-labels", "-o", table]
    yield "`demo`", ["demo", "-o", folder / "demo.png"]


def rows(scratch, revision, repeats):
    """The checkouts take turns, so that a slow spell of the machine hits both."""
    checkouts = [ROOT, *([unpack(revision, scratch / "earlier")] if revision else [])]
    for checkout in checkouts:
        compileall.compile_dir(checkout / "mimljax", quiet=1)
    yield "Command", "Warm, s", "Cold, s", *([f"Cold at {revision}, s", "Ratio"] * bool(revision))
    outputs = [Path(tempfile.mkdtemp(dir=scratch)) for _ in checkouts]
    for cases in zip(*map(commands, outputs), strict=True):
        (name, arguments), times, again = cases[0], [[] for _ in checkouts], []
        for _ in range(repeats):
            caches = [tempfile.mkdtemp(dir=scratch) for _ in checkouts]
            for own, case, cache, checkout in zip(times, cases, caches, checkouts, strict=True):
                own.append(run(case[1], cache, checkout).seconds)
            again.append(run(arguments, caches[0], ROOT).seconds)
        warm, *cold = map(statistics.median, [again, *times])
        ratio = [f"{cold[0] / cold[1]:.2f}"] if revision else []
        yield name, *(f"{each:.1f}" for each in (warm, *cold)), *ratio


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="REVISION", help="a git revision to compare with")
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of")
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        print_table(rows(Path(scratch), options.against, options.repeats))
