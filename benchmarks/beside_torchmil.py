"""torchmil's gated attention and max pooling against `MIMLClassifier`, on the same folds.

The peer needs an environment of its own, with CPU torch and `pip install torchmil`.
"""

import argparse
import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold

from benchmarks import patches
from benchmarks.data import has_data, read
from benchmarks.exchange import Fold, Part, write_folds
from benchmarks.timing import print_table

OURS = {
    "linear contexts": {"scorer": "linear", "contexts": 5},
    "linear contexts, fixed penalty": {"scorer": "linear", "contexts": 5, "penalty": 0.03},
    "linear noisy_or": {"scorer": "linear", "bag_model": "noisy_or"},
    "linear attention": {"scorer": "linear", "bag_model": "attention"},
    "default": {},
    "generalised_mean": {"scorer": "rbf", "bag_model": "generalised_mean"},
}
THEIRS = ("gated attention", "max of embeddings", "max of scores")
SLOW = ("generalised_mean", "max of scores")
"""Each takes minutes on the patches, so there it runs only if named, or with --slow."""
FOLDS = 5
ROOT = Path(__file__).parents[1]


def classic(file: str):
    bags = read(file)
    rows, labels = bags.split(np.arange(len(bags.instances))), bags.labels[:, 0]
    splits = StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(labels, labels)
    return bags.instances.astype(np.float32), [
        Fold(*(Part.of([rows[bag] for bag in part], labels[part]) for part in split))
        for split in splits
    ]


def from_patches(make_folds):
    embedded = patches.load()
    return embedded.instances, make_folds(embedded)


DATA = {
    "musk1": lambda: classic("mil/musk1.csv"),
    "elephant": lambda: classic("mil/elephant.csv"),
    "photos": lambda: from_patches(patches.photo_folds),
    "slides": lambda: from_patches(patches.slide_folds),
    "large_slides": lambda: patches.large_slides(patches.load()),
}


def to_run(named, models, skips_slow: bool) -> list[str]:
    if named is not None:
        return named
    return [name for name in models if not (skips_slow and name in SLOW)]


def run_models(instances, folds, options, results: Path) -> dict[str, list[dict]]:
    """Each model's results by fold. A peer's model that is not run is read from an earlier run."""
    side = ROOT / "benchmarks" / "torchmil_side.py"
    recipe = hashlib.sha256(side.read_bytes()).hexdigest()[:8]
    digests, found = [fold.digest(instances) for fold in folds], {}
    skips_slow = folds[0].truth is not None and not options.slow
    theirs = to_run(options.theirs, THEIRS, skips_slow) if options.peer else []
    ours = to_run(options.ours, OURS, skips_slow)
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch) / "folds.npz"
        write_folds(source, instances, folds)
        for name in (*THEIRS, *ours):
            if name in THEIRS:
                folder, worker = results, [options.peer, "-m", "benchmarks.torchmil_side", name]
            else:
                folder = Path(scratch)
                worker = [sys.executable, "-m", "benchmarks.mimljax_side", json.dumps(OURS[name])]
            files = [folder / f"{name}-{recipe}-{digest}.npz" for digest in digests]
            if name in (*ours, *theirs):
                jobs = [["--fold", str(number), file] for number, file in enumerate(files)]
                for group in jobs if options.fresh else [[word for job in jobs for word in job]]:
                    subprocess.run([*worker, source, *group], cwd=ROOT, check=True)
            if all(file.exists() for file in files):
                is_saved = name not in (*ours, *theirs)
                found[name] = [dict(np.load(file), is_saved=is_saved) for file in files]
    return found


def label(name: str) -> str:
    return f"torchmil, {name}" if name in THEIRS else f"Ours, {name}"


def spread(values, sign: str = "") -> str:
    return f"{np.mean(values):{sign}.3f} ± {np.std(values):.3f}"


def paired(values: dict[str, np.ndarray], name: str) -> str:
    """The difference from the peer's best model, with its standard error."""
    rivals = [values[rival] for rival in THEIRS if rival in values]
    if name in THEIRS or not rivals:
        return "-"
    gaps = values[name] - max(rivals, key=np.mean)
    error = f" ± {gaps.std(ddof=1) / len(gaps) ** 0.5:.3f}" if len(gaps) > 1 else ""
    return f"{gaps.mean():+.3f}{error}"


def pooled_precision(fold: Fold, scores: np.ndarray) -> float:
    return average_precision_score(fold.truth, scores)


def precision_within_bags(fold: Fold, scores: np.ndarray) -> float:
    pairs = zip(fold.test.split(fold.truth), fold.test.split(scores), strict=True)
    return np.mean([average_precision_score(truth, own) for truth, own in pairs if truth.any()])


def bag_rows(folds, results):
    aucs = {
        name: np.array(
            [
                roc_auc_score(fold.test.labels, run["bag_scores"])
                for fold, run in zip(folds, runs, strict=True)
            ]
        )
        for name, runs in results.items()
    }
    yield "Model", "Bag AUC", "Less the peer's best", "By fold"
    for name, own in aucs.items():
        yield label(name), spread(own), paired(aucs, name), " ".join(f"{auc:.3f}" for auc in own)


def instance_rows(folds, results, title: str, precision):
    """A model with several instance scores gets its best on the test bags, which helps the peer."""
    best, chosen = {}, {}
    for name, runs in results.items():
        table = np.array(
            [
                [precision(fold, scores) for scores in run["instance_scores"]]
                for fold, run in zip(folds, runs, strict=True)
            ]
        )
        column = table.mean(0).argmax()
        best[name], chosen[name] = table[:, column], runs[0]["score_names"][column]
    yield "Model", "Instance score", title, "Less the peer's best", "By fold"
    for name, own in best.items():
        by_fold = " ".join(f"{value:.3f}" for value in own)
        yield label(name), chosen[name], spread(own), paired(best, name), by_fold


def mean_seconds(runs, key: str, first: bool | None = None) -> float:
    values = [run[key] for run in runs if key in run and first in (None, bool(run["first"]))]
    return float(np.mean(values)) if values else np.nan


def time_rows(results):
    """torch compiles nothing, so our first fit is set against the mean of all the peer's fits."""
    yield (
        "Model", "Import, s", "First fit, s", "Of it compiling, s", "Later fit, s",
        "One training run, s", "First fit over gated attention's mean fit",
    )  # fmt: skip
    rival = mean_seconds(results.get(THEIRS[0], []), "seconds")
    for name, runs in results.items():
        first = mean_seconds(runs, "seconds", first=True)
        cells = (
            mean_seconds(runs, "import_seconds"),
            first,
            mean_seconds(runs, "compile_seconds", first=True),
            mean_seconds(runs, "seconds", first=False),
            mean_seconds(runs, "single_seconds"),
            first / rival if name in OURS else np.nan,
        )
        yield label(name), *("-" if np.isnan(cell) else f"{cell:.2f}" for cell in cells)


def report(folds, results, show_settings: bool) -> None:
    print("; ".join(dict.fromkeys(str(runs[0]["versions"]) for runs in results.values())))
    print_table(bag_rows(folds, results))
    if folds[0].truth is not None:
        print_table(instance_rows(folds, results, "AP, all test patches", pooled_precision))
        print_table(instance_rows(folds, results, "AP within positive bags", precision_within_bags))
    print_table(time_rows(results))
    if show_settings:
        rows = [
            (label(name), number, f"{run['seconds']:.2f}", run["settings"])
            for name, runs in results.items()
            for number, run in enumerate(runs)
        ]
        print_table([("Model", "Fold", "Fit, s", "Chosen"), *rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peer",
        metavar="PYTHON",
        # Not resolved: a virtual environment's interpreter is a link to another.
        type=lambda given: Path(given).absolute(),
        help="the path of torchmil's interpreter; without it, its saved results are shown",
    )
    parser.add_argument("--data", nargs="+", choices=DATA, default=list(DATA))
    parser.add_argument("--ours", nargs="*", choices=OURS, help="with no names, none is run")
    parser.add_argument("--theirs", nargs="+", choices=THEIRS)
    parser.add_argument("--slow", action="store_true", help="run the slow models on patches too")
    parser.add_argument(
        "--folds", type=int, choices=range(1, FOLDS + 1), default=FOLDS, help="run the first few"
    )
    parser.add_argument("--fresh", action="store_true", help="a new process for every fit")
    parser.add_argument("--settings", action="store_true", help="show what each fit chose")
    options = parser.parse_args()
    if not has_data():
        return
    saved = patches.CACHE.parent.absolute() / "torchmil"
    saved.mkdir(parents=True, exist_ok=True)
    print("± is the deviation over folds, and for a difference its standard error.")
    for data in options.data:
        instances, folds = DATA[data]()
        folds = folds[: options.folds]
        print(f"\n### {data}, {len(folds)} of {FOLDS} folds\n", flush=True)
        results = run_models(instances, folds, options, saved)
        if earlier := [name for name, runs in results.items() if runs[0]["is_saved"]]:
            print(f"From an earlier run of torchmil: {', '.join(earlier)}.")
        if not any(name in results for name in THEIRS):
            print("Skipped torchmil: give its interpreter with --peer.")
        if results:
            report(folds, results, options.settings)


if __name__ == "__main__":
    main()
