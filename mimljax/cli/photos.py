"""The work of `discover` and `detect`."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

from mimljax.cli import terminal
from mimljax.cli.inputs import about
from mimljax.cli.options import PhotoFlags
from mimljax.cli.outputs import Writer, check_output_folder, write_all
from mimljax.cli.summaries import show_scores, show_sizes
from mimljax.loading import load
from mimljax.metrics import SCORE_NAMES
from mimljax.report import gallery
from mimljax.results.objects import object_table, read_truth
from mimljax.results.tables import write_table
from mimljax.storage import legal_name
from mimljax.vision.album import Album
from mimljax.vision.findings import Findings
from mimljax.vision.objects import ObjectDiscovery, require_detectors
from mimljax.vision.photos import OWN_OUTPUT

MODEL_FILE = "model.mimljax"
_MAPS = "co-saliency"


def _maps(
    model: ObjectDiscovery, findings: Findings, folder: Path
) -> Iterator[tuple[Path, Writer]]:
    with terminal.progress_bar("Drawing co-saliency") as progress:
        for done, (name, picture) in enumerate(model.co_saliency(findings)):
            progress(done / len(findings.album.photos))
            path = folder.joinpath(*map(legal_name, f"{name}.png".split("/")))
            path.parent.mkdir(parents=True, exist_ok=True)
            yield path, functools.partial(picture.save, format="PNG", compress_level=1)


def _run(
    model: ObjectDiscovery,
    find: Callable[..., Findings],
    folder: Path,
    output: Path,
    flags: PhotoFlags,
    title: str,
    extra: dict[Path, Writer],
) -> None:
    table, page = (output / name for name in OWN_OUTPUT)
    check_output_folder(output, [table, page, *extra], [folder, flags.truth])
    model.set_params(weights=flags.weights, cache=flags.cache)
    with terminal.notices() as notices:
        truth = flags.truth and read_truth(flags.truth, Album(folder, None, [output]).files)
        with terminal.progress_bar("Starting") as progress:
            findings = find(folder, leave_out=[output], progress=progress)
    for name, reason in findings.album.skipped.items():
        terminal.say(f"Skipped {name}: {reason}.")
    scores = findings.scores(truth) if truth else {}
    named = {SCORE_NAMES[name]: value for name, value in scores.items()}
    text = gallery.render(findings, f"{title} {folder.resolve().name}", named, notices)
    output.mkdir(parents=True, exist_ok=True)
    writers: dict[Path, Writer] = {
        table: functools.partial(write_table, table=object_table(findings), path=table),
        page: lambda file: file.write(text.encode(errors="replace")),
    }
    has_maps = model.method == "bmcl" and flags.co_saliency
    write_all(writers | extra, _maps(model, findings, output / _MAPS) if has_maps else ())
    if has_maps:
        terminal.say(f"Wrote {output / _MAPS}")
    show_sizes([found.cluster for found in findings.objects], "objects")
    show_scores(scores)


def discover(
    model: ObjectDiscovery, folder: Path, output: Path, negatives: Path | None, flags: PhotoFlags
) -> None:
    check_output_folder(output, [], [negatives])
    find = functools.partial(model.discover, negatives=negatives)
    _run(model, find, folder, output, flags, "Classes in", {output / MODEL_FILE: model.save})


def detect(
    model_file: Path, folder: Path, output: Path, threshold: float, flags: PhotoFlags
) -> None:
    model_file = model_file / MODEL_FILE if model_file.is_dir() else model_file
    model = load(model_file)
    if not isinstance(model, ObjectDiscovery):
        raise ValueError(
            f"{model_file}: this model is not for photos. Give one from `mimljax discover`."
        )
    if (output / MODEL_FILE).exists():
        raise ValueError(
            f"{output}: it holds the results of `mimljax discover`, which would be overwritten. "
            "Choose another folder."
        )
    find = functools.partial(model.detect, threshold=threshold)
    with about(model_file):
        require_detectors(model)
    _run(model, find, folder, output, flags, "Detections in", {})
