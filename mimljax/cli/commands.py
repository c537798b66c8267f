"""The work of `fit` and `evaluate`."""

import dataclasses
import json
from collections import Counter
from pathlib import Path

import numpy as np

from mimljax.bags import Bags
from mimljax.cli import terminal
from mimljax.cli.inputs import about, read_data, require_labels
from mimljax.cli.options import ReadFlags, TrainFlags
from mimljax.cli.outputs import Writer, write_all
from mimljax.estimators import evaluation
from mimljax.estimators.annotation import annotate
from mimljax.estimators.classifier import BagClassifier
from mimljax.io.cells import name_key
from mimljax.metrics import SCORE_NAMES


def _estimator(bags: Bags, data: Path, training: TrainFlags) -> BagClassifier:
    require_labels(bags, data)
    return training.estimator(
        is_binary=len(bags.class_names) == (1 if evaluation.targets(bags) is None else 2)
    )


def show_scores(scores: dict[str, float]) -> None:
    terminal.show({SCORE_NAMES[name]: value for name, value in scores.items()})


def show_sizes(clusters: list[int], unit: str) -> None:
    sizes = sorted(Counter(clusters).items())
    terminal.show({f"Class {number}": f"{size} {unit}" for number, size in sizes if number >= 0})


def fit(
    data: Path, output: Path, training: TrainFlags, reading: ReadFlags, report: Path | None
) -> None:
    with terminal.notices() as notices:
        bags = read_data(data, reading.options(), [output, report]).bags
        model = _estimator(bags, data, training)
        with about(data), terminal.progress_bar("Compiling") as progress:
            model.fit(bags, evaluation.targets(bags), progress=progress)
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


def _group_of_each_bag(bags: Bags, column: str) -> np.ndarray:
    found = [values for name, values in bags.columns.items() if name_key(name) == name_key(column)]
    if not found:
        raise ValueError(
            f"there is no column {column!r} to group by. Groups need a table with that column."
        )
    groups = []
    for name, values in zip(bags.ids, bags.split(found[0]), strict=True):
        if len(set(values)) != 1 or not values[0]:
            raise ValueError(
                f"bag {name!r} has {sorted(set(values))[:5]} in the column {column!r}. "
                "Give each bag exactly one value."
            )
        groups.append(values[0])
    return np.array(groups)


def evaluate(
    data: Path,
    training: TrainFlags,
    reading: ReadFlags,
    folds: int,
    group: str | None,
    as_json: bool,
    report: Path | None,
) -> None:
    with terminal.notices() as notices:
        options = reading.options()
        options = dataclasses.replace(options, keep=options.keep + ((group,) if group else ()))
        bags = read_data(data, options, [report]).bags
        estimator = _estimator(bags, data, training)
        with about(data), terminal.progress_bar("Compiling") as progress:
            groups = _group_of_each_bag(bags, group) if group else None
            predictions, models = evaluation.cross_validate(
                estimator,
                bags,
                folds,
                groups=groups,
                seed=training.seed,
                likelihoods=report is not None,
                progress=progress,
            )
        if report is not None:
            from mimljax.cli import reports

            split = f"{folds} folds" + (f" split by {group}" if group else "")
            caveat = f"Each bag is predicted by a model that did not see it, in {split}."
            title = f"Cross-validation on {data.name}"
            write_all({report: reports.writer(predictions, models, title, caveat, notices)})
    scores = evaluation.scores(predictions)
    if as_json:
        print(
            json.dumps(
                {"bags": len(bags), "folds": folds, "model": training.model.value} | scores,
                indent=2,
            )
        )
    else:
        show_scores(scores)
