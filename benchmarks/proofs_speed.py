"""How long `python -m proofs` takes, from a cold start. The target is a minute on two cores."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.commands import ROOT, unpack
from benchmarks.timing import machine, print_table


def run(checkout):
    """The seconds, and the report's last line."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "proofs"], cwd=checkout, capture_output=True, text=True, check=True
    )
    return time.perf_counter() - start, done.stdout.splitlines()[-1]


def rows(checkouts, repeats):
    """The checkouts take turns, so that a slow spell of the machine hits both."""
    rounds = [[run(checkout) for checkout in checkouts.values()] for _ in range(repeats)]
    yield "Revision", "Checks", "Median, s", "Range, s"
    for name, runs in zip(checkouts, zip(*rounds, strict=True), strict=True):
        times = [seconds for seconds, _ in runs]
        spread = f"{min(times):.0f} to {max(times):.0f}"
        yield name, runs[0][1], f"{statistics.median(times):.0f}", spread


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="REVISION", help="a git revision to compare with")
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of")
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        checkouts = {"This one": ROOT}
        if options.against:
            checkouts[options.against] = unpack(options.against, Path(scratch) / "earlier")
        print_table(rows(checkouts, options.repeats))
