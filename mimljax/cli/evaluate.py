"""The work of `evaluate`."""

import dataclasses
import json
from pathlib import Path

import numpy as np

from mimljax import MILBoostClassifier, MIMLClassifier
from mimljax.bags import Bags
from mimljax.cli import terminal
from mimljax.cli.inputs import about, read_data, require_labels
from mimljax.cli.options import Model, ReadFlags, TrainFlags
from mimljax.cli.outputs import write_all
from mimljax.cli.summaries import show_scores
from mimljax.estimators import evaluation
from mimljax.io.cells import name_key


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


def run(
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
        require_labels(bags, data)
        kind = MILBoostClassifier if training.model == Model.milboost else MIMLClassifier
        estimator = kind(**training.settings(bags))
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
