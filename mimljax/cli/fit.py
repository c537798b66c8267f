"""The work of `fit`. Only a report and MIL-Boost import scikit-learn."""

from pathlib import Path

import mimljax
from mimljax.cli import terminal
from mimljax.cli.inputs import about, read_data, require_labels
from mimljax.cli.options import Model, ReadFlags, TrainFlags
from mimljax.cli.outputs import Writer, write_all
from mimljax.estimators.annotation import annotate
from mimljax.estimators.labels import targets
from mimljax.estimators.miml_learner import MIMLLearner


def run(
    data: Path, output: Path, training: TrainFlags, reading: ReadFlags, report: Path | None
) -> None:
    with terminal.notices() as notices:
        bags = read_data(data, reading.options(), [output, report]).bags
        require_labels(bags, data)
        kind = mimljax.MILBoostClassifier if training.model == Model.milboost else MIMLLearner
        model = kind(**training.settings(bags))
        with about(data), terminal.progress_bar("Compiling") as progress:
            model.fit(bags, targets(bags), progress=progress)
        writers: dict[Path, Writer] = {output: model.save}
        if report is not None:
            from mimljax.cli import reports

            caveat = (
                "These are the bags that the model was trained on, so the scores flatter it; "
                "`mimljax evaluate` gives fair ones."
            )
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
    summary |= {
        name.replace("_", " "): f"{value:.3g}" if isinstance(value, float) else value
        for name, value in settings.items()
    }
    terminal.show(
        summary
        | (
            {"converged": "yes" if model.converged_ else "no"}
            if hasattr(model, "converged_")
            else {}
        )
    )
