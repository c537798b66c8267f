"""The whole `mimljax fit` command, with no flags and an empty cache, against the release."""

import argparse
import compileall
import statistics
import tempfile
from pathlib import Path

import mimljax
from benchmarks.commands import ROOT, run_cold, unpack
from benchmarks.data import has_data, path
from benchmarks.larger_than_memory import write_slides
from benchmarks.timing import machine, print_table

NIPS4B = "sound/nips4b/birdnet", "sound/nips4b/labels.csv"
DATA = {
    "hja": lambda _: [path("miml/hja_birdsong").resolve()],
    "nips4b": lambda _: [path(NIPS4B[0]).resolve(), "--labels-file", path(NIPS4B[1]).resolve()],
    "120_slides": lambda folder: [write_slides(folder, 0.55, 1, tiles=(1500, 1501), features=768)],
    "8_gb": lambda folder: [write_slides(folder, 8, 1)],
}
PUBLIC = "hja", "nips4b"


def cold_fit(arguments, checkout, scratch):
    return run_cold(["fit", *arguments, "-o", scratch / "model"], checkout)


def loss_gap(data, earlier, scratch):
    """Our last model's loss, less the earlier revision's when it is told the same settings."""
    ours = mimljax.load(scratch / "model")
    if ours.settings_["scorer"] != "linear" or ours.model_.bag_model.name != "noisy_or":
        return "-"
    flags = "--model", "linear", "--bag-model", "noisy_or", "--penalty", ours.settings_["penalty"]
    cold_fit([*data, *flags], earlier, scratch)
    return f"{ours.history_[-1] - mimljax.load(scratch / 'model').history_[-1]:.0e}"


def rows(names, revision, repeats, scratch):
    """The checkouts take turns, so that a slow spell of the machine hits both."""
    checkouts = unpack(revision, scratch / "earlier"), ROOT
    for checkout in checkouts:
        compileall.compile_dir(checkout / "mimljax", quiet=1)
    yield "Data", f"At {revision}, s", "Now, s", "Ratio", "Peak memory, GB", "Difference in loss"
    for name in names:
        if name in PUBLIC and not has_data():
            continue
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            data = DATA[name](Path(folder) / name)
            turns = [[cold_fit(data, one, scratch) for one in checkouts] for _ in range(repeats)]
            gap = loss_gap(data, checkouts[0], scratch)
        before, now = (
            statistics.median(cost.seconds for cost in side) for side in zip(*turns, strict=True)
        )
        peak = max(ours.gigabytes for _, ours in turns)
        yield name, f"{before:.1f}", f"{now:.1f}", f"{now / before:.2f}", f"{peak:.2f}", gap


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=DATA, default=list(DATA))
    parser.add_argument("--against", metavar="REVISION", default="87946d5", help="of git")
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of")
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        print_table(rows(options.data, options.against, options.repeats, Path(scratch)))
