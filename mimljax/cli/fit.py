"""The work of `fit`. Only a report and MIL-Boost import scikit-learn."""

from collections.abc import Sequence
from pathlib import Path

import mimljax
from mimljax.cli import terminal
from mimljax.cli.inputs import about, read_for_training
from mimljax.cli.options import Model, ReadFlags, RunFlags, TrainFlags
from mimljax.cli.outputs import Writer, write_all
from mimljax.estimators.annotation import annotate
from mimljax.estimators.miml_learner import MIMLLearner
from mimljax.model.task import targets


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
        outputs, options = [output, report, running.checkpoint], running.arguments()
        bags, groups = read_for_training(
            data, reading.options(), outputs, group, answers, training.positive_label
        )
        kind = mimljax.MILBoostClassifier if training.model == Model.milboost else MIMLLearner
        model = kind(**training.settings(bags))
        with about(data), terminal.progress_bar("Compiling") as progress:
            model.fit(bags, targets(bags), groups=groups, progress=progress, **options)
        writers: dict[Path, Writer] = {output: model.save}
        if report is not None:
            from mimljax.cli import reports

            caveat = "Instances are labelled from their features alone."
            title = f"Training on {data.name}"
            writers[report] = reports.writer(annotate(model, bags), [model], title, caveat, notices)
        write_all(writers)
    summary = {
        "bags": len(bags),
        "instances": len(bags.instances),
        "classes": len(model.classes_),
        "bag model": model.bag_model,
    }
    settings = getattr(model, "settings_", None) or {"rounds": len(model.history_)}
    if settings.get("contexts") is False:
        settings = settings | {"contexts": "none"}
    if model.miss_rate:
        settings = settings | {"miss_rate": model.miss_rate}
    if model.thresholds_ is not None:
        settings = settings | {"false_alarm_rate": model.false_alarm_rate}
    summary |= {
        name.replace("_", " "): f"{value:.3g}" if isinstance(value, float) else value
        for name, value in settings.items()
    }
    if hasattr(model, "converged_"):
        summary["converged"] = "yes" if model.converged_ else "no"
    if model.thresholds_ is not None:
        pairs = zip(model.classes_, model.thresholds_, strict=True)
        summary |= {f"threshold of {name}": f"{value:.6g}" for name, value in pairs}
    terminal.show(summary)
