"""The work of `fit`. Only a report imports scikit-learn."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mimljax.bags import Bags
from mimljax.cli import terminal
from mimljax.cli.inputs import about, read_for_training
from mimljax.cli.options import ReadFlags, RunFlags, TrainFlags
from mimljax.cli.outputs import Writer, write_all
from mimljax.learning.learn import learn
from mimljax.learning.recipe import Run
from mimljax.model import files
from mimljax.model.fitted import Model


def _summary(model: Model, bags: Bags) -> dict[str, Any]:
    arguments = model.origin.arguments
    report = model.origin.report
    settings = dict(report.get("settings", {"rounds": len(report["history"])}))
    if settings.get("contexts") is False:
        settings["contexts"] = "none"
    if "size_neutral" in settings:
        settings["size_neutral"] = "yes" if settings["size_neutral"] else "no"
    given = {name: arguments[name] for name in ("miss_rate", "false_alarm_rate") if arguments[name]}
    settings |= {name: value for name, value in given.items() if name not in settings}
    summary: dict[str, Any] = {
        "bags": len(bags),
        "instances": len(bags.instances),
        "classes": len(model.task.classes),
        "bag model": model.bag_model.name,
    }
    frontend = model.columns.frontend
    if frontend is not None:
        summary |= frontend.described()
    for name, value in settings.items():
        summary[name.replace("_", " ")] = f"{value:.3g}" if isinstance(value, float) else value
    if "converged" in report:
        summary["converged"] = "yes" if report["converged"] else "no"
    if model.thresholds is not None:
        for name, value in zip(model.task.classes, model.thresholds.values, strict=True):
            summary[f"threshold of {name}"] = f"{value:.6g}"
    return summary


def run(
    data: Path,
    output: Path,
    training: TrainFlags,
    running: RunFlags,
    reading: ReadFlags,
    group: str | None,
    answers: Sequence[Path],
    report: Path | None,
) -> None:
    with terminal.notices() as notices:
        outputs = [output, report, running.checkpoint]
        options = running.arguments()
        bags, groups = read_for_training(
            data, reading.options(), outputs, group, answers, training.positive_label
        )
        recipe = training.recipe(bags)
        with about(data), terminal.progress_bar("Compiling") as progress:
            model = learn(bags, recipe, groups=groups, run=Run(**options), progress=progress)
        writers: dict[Path, Writer] = {output: functools.partial(files.save, model)}
        if report is not None:
            from mimljax.cli import reports

            caveat = "Instances are labelled from their features alone."
            title = f"Training on {data.name}"
            writers[report] = reports.writer(model.predict(bags), [model], title, caveat, notices)
        write_all(writers)
    terminal.show(_summary(model, bags))
