"""The commands and their flags. The work is imported on use, so that --help is quick."""

import gc
import io
import os
import re
import signal
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

import mimljax
from mimljax import __version__
from mimljax.cli import compilation_cache, terminal
from mimljax.cli.options import (
    DecisionFlags,
    PhotoFlags,
    ReadFlags,
    RunFlags,
    TrainFlags,
    with_flags,
)

app = typer.Typer(
    help="Label the instances of bags, and find the novel ones, from labels on whole bags.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Data = Annotated[
    Path,
    typer.Argument(
        help="A table, ARFF, .mat, .npz, C4.5 or sparse file, or a folder of features or of sound."
    ),
]
Report = Annotated[Path | None, typer.Option(help="Also write a self-contained HTML report.")]
Clusters = Annotated[int, typer.Option("-k", "--clusters", help="The number of classes.", min=1)]
Photos = Annotated[Path, typer.Argument(help="A folder of photos, which may have subfolders.")]
Results = Annotated[
    Path, typer.Option("--output", "-o", help="The folder to write the results in.")
]
Seed = Annotated[int, typer.Option(help="The random seed.", min=0, max=2**32 - 1)]
Group = Annotated[
    str | None,
    typer.Option(
        help="A column whose bags are held out together, or none. "
        "By default, any that names the patient, case, subject or site."
    ),
]
Answers = Annotated[
    list[Path] | None,
    typer.Option(help="A table from `predict --review`, filled in. Repeat it for each round."),
]
BagTable = Annotated[Path | None, typer.Option(help="Also write a table with a row for each bag.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mimljax {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture to write.")] = Path(
        "mimljax-demo.png"
    ),
    table: Annotated[
        Path | None,
        typer.Option(help="Also write the training bags as a table, to try the other commands on."),
    ] = None,
    survey: Annotated[
        Path | None,
        typer.Option(help="Also write them with made-up sites and times, as the tutorial needs."),
    ] = None,
    sound: Annotated[
        Path | None,
        typer.Option(help="Only write made-up recordings and their labels, in this folder."),
    ] = None,
    seed: Seed = 0,
) -> None:
    """Learn handwritten digits from bags of ten, and find the two that were never labelled."""
    from mimljax.cli import demo

    if sound is None:
        demo.run(output, table, survey, seed)
    elif table or survey:
        raise ValueError("--sound writes only recordings. Give --table or --survey on its own.")
    else:
        demo.write_sound(sound, seed)


@app.command()
@with_flags
def inspect(data: Data, reading: ReadFlags, as_json: AsJson = False) -> None:
    """Say what was read and how, and the problems that training would meet."""
    from mimljax.cli import inspection

    inspection.run(data, reading, as_json)


@app.command()
@with_flags
def fit(
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    training: TrainFlags,
    running: RunFlags,
    reading: ReadFlags,
    group: Group = None,
    answers: Answers = None,
    report: Report = None,
) -> None:
    """Train a model on labelled bags."""
    from mimljax.cli import fit

    fit.run(data, output, training, running, reading, group, answers or [], report)


@app.command()
@with_flags
def predict(
    model: Annotated[Path, typer.Argument(help="A file written by `mimljax fit`.")],
    data: Data,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="The table to write, with a row for each instance."),
    ],
    reading: ReadFlags,
    deciding: DecisionFlags,
    bags: BagTable = None,
    use_labels: Annotated[
        bool, typer.Option("--use-labels", help="Label the instances given their bag's labels.")
    ] = False,
    answers: Answers = None,
    report: Report = None,
) -> None:
    """Give every instance a label and a novelty score."""
    from mimljax.cli import predict

    predict.run(model, data, output, reading, bags, use_labels, answers or [], deciding, report)


@app.command()
@with_flags
def evaluate(
    data: Data,
    training: TrainFlags,
    running: RunFlags,
    reading: ReadFlags,
    folds: Annotated[int | None, typer.Option(help="The number of folds, if not 5.", min=2)] = None,
    split: Annotated[
        str | None,
        typer.Option(help="A column, or a table, that says train, validation or test, or a fold."),
    ] = None,
    group: Group = None,
    answers: Answers = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write the held-out predictions for each instance."),
    ] = None,
    bags: BagTable = None,
    as_json: AsJson = False,
    report: Report = None,
) -> None:
    """Cross-validate, keeping a patient's or a site's bags together; or score a given split."""
    from mimljax.cli import evaluate

    evaluate.run(
        data,
        training,
        running,
        reading,
        folds,
        split,
        group,
        answers or [],
        as_json,
        output,
        bags,
        report,
    )


@app.command()
@with_flags
def cluster(
    data: Data,
    n_clusters: Clusters,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The table to write, with a row for each bag.")
    ],
    reading: ReadFlags,
    method: Annotated[
        Literal["bmcl", "sd", "bamic", "m3ic"], typer.Option(help="The method.")
    ] = "bmcl",
    distance: Annotated[
        Literal["average", "minimal", "maximal"] | None,
        typer.Option(help="BAMIC's Hausdorff distance."),
    ] = None,
    save: Annotated[
        Path | None, typer.Option(help="Also write the model, for mimljax.load.")
    ] = None,
    impute: Annotated[
        bool, typer.Option("--impute", help="Fill missing features with their median.")
    ] = False,
    seed: Seed = 0,
) -> None:
    """Cluster the bags of a data file. Its labels, if any, are used for scoring only."""
    from mimljax.cli import clustering

    if distance is not None and method != "bamic":
        raise ValueError("--distance applies to --method bamic only. Leave it out.")
    options = {} if distance is None else {"distance": distance}
    model = getattr(mimljax, method.upper())(
        n_clusters, impute=impute, random_state=seed, **options
    )
    clustering.run(model, data, output, save, reading)


@app.command()
@with_flags
def discover(
    folder: Photos,
    n_clusters: Clusters,
    output: Results,
    flags: PhotoFlags,
    features: Annotated[
        Literal["dinov2", "classic"], typer.Option(help="classic needs no download.")
    ] = "dinov2",
    method: Annotated[
        Literal["bmcl", "sd", "bamic", "m3ic", "unsl"],
        typer.Option(help="Only bmcl learns detectors."),
    ] = "bmcl",
    scorer: Annotated[
        Literal["linear", "boosted"], typer.Option(help="bMCL's detectors.")
    ] = "linear",
    negatives: Annotated[
        Path | None, typer.Option(help="A folder of photos that show none of the classes.")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Find the classes of object in a folder of photos, with a box in each photo."""
    from mimljax.cli import photos
    from mimljax.vision import ObjectDiscovery

    model = ObjectDiscovery(
        n_clusters, method=method, features=features, scorer=scorer, random_state=seed
    )
    photos.discover(model, folder, output, negatives, flags)


@app.command()
@with_flags
def detect(
    model: Annotated[
        Path, typer.Argument(help="What `mimljax discover` wrote: its model or folder.")
    ],
    folder: Photos,
    output: Results,
    flags: PhotoFlags,
    threshold: Annotated[
        float, typer.Option(help="The lowest score to report. A typical object has 1.", min=0)
    ] = 0.7,
) -> None:
    """Find the discovered classes in other photos: none, one or several boxes in each."""
    from mimljax.cli import photos

    photos.detect(model, folder, output, threshold, flags)


def _describe(error: Exception) -> str | None:
    """What to tell the user, or None for a fault of ours, which needs its traceback."""
    if isinstance(error, RuntimeError):  # JAX has one class for all the errors of a device.
        if not re.search("RESOURCE_EXHAUSTED|Out of memory", str(error)):
            return None
        return (
            "The device has run out of memory. Close other programs that use it, train from disk "
            "with --on-disk, or set JAX_PLATFORMS=cpu to use the host's memory in place of a GPU's."
        )
    if isinstance(error, MemoryError):
        return "There is not enough memory. Use fewer instances, or a larger machine."
    if isinstance(error, OSError) and error.filename:
        cure = (
            "Check the name."
            if isinstance(error, FileNotFoundError)
            else "Check the path, its permissions and the free space."
        )
        return f"{error.filename}: {error.strerror}. {cure}"
    is_expected = isinstance(error, ValueError | OSError | FloatingPointError | ModuleNotFoundError)
    return str(error) if is_expected else None


def run(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the terminal's code page.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="mimljax")
    except Exception as error:
        message = _describe(error)
        if message is None:
            raise
        terminal.say(f"Error: {message}")
        sys.exit(1)


def main() -> None:
    compilation_cache.enable()
    # Collect garbage seldom: JAX and scikit-learn make a million long-lived objects, and scanning
    # them at the default rate takes seconds.
    gc.set_threshold(200_000)
    # SIGTERM raises SystemExit, so that unfinished files are removed on the way out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        run()
    except SystemExit as ended:
        if ended.code not in (128 + signal.SIGINT, 128 + signal.SIGTERM):
            raise
        # XLA may still be running a step, and would crash if Python freed that step's code.
        sys.stdout.flush()
        os._exit(int(ended.code))
    finally:
        compilation_cache.trim()
        gc.freeze()  # Python would otherwise scan all those objects again at exit.
