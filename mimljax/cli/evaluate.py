"""The work of `evaluate`."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import mimljax
from mimljax.bags.groups import group_columns
from mimljax.cli import terminal
from mimljax.cli.inputs import about, read_for_training
from mimljax.cli.options import ReadFlags, RunFlags, TrainFlags
from mimljax.cli.outputs import Writer, check_outputs, write_all
from mimljax.cli.summaries import show_score_table
from mimljax.estimators.evaluation import cross_validate
from mimljax.io.labels.joining import read_split
from mimljax.learning.recipe import as_dict
from mimljax.results import tables
from mimljax.results.scores import Score, score_table


def _as_json(scores: dict[str, Score]) -> dict[str, object]:
    return {name: score.value for name, score in scores.items()} | {
        "trivial_guess": {name: score.trivial for name, score in scores.items()},
        "deviation_over_folds": {
            name: None if math.isnan(score.spread) else score.spread
            for name, score in scores.items()
        },
    }


def run(
    data: Path,
    training: TrainFlags,
    running: RunFlags,
    reading: ReadFlags,
    folds: int | None,
    split: str | None,
    group: str | None,
    answers: Sequence[Path],
    as_json: bool,
    output: Path | None,
    bag_output: Path | None,
    report: Path | None,
) -> None:
    tables.check_table_names(output, bag_output)
    if split is not None and folds is not None:
        raise ValueError("--split sets its own folds. Leave out --folds.")
    with terminal.notices() as notices:
        outputs = [output, bag_output, report]
        options = running.arguments()
        read_options = reading.options()
        split_file = Path(split) if split and Path(split).is_file() else None
        check_outputs(outputs, [split_file])
        if split and not split_file:
            read_options = read_options.but(keep=(*read_options.keep, split))
        bags, groups = read_for_training(
            data, read_options, outputs, group, answers, training.positive_label
        )
        given = read_split(split_file, bags.ids, str(data), read_options) if split_file else split
        recipe = training.recipe(bags)
        estimator = getattr(mimljax, recipe.estimator)(**as_dict(recipe.arguments))
        with about(data), terminal.progress_bar("Compiling") as progress:
            predictions, estimators = cross_validate(
                estimator,
                bags,
                folds,
                split=given,
                groups=groups,
                seed=training.seed,
                likelihoods=bool(bag_output or report),
                progress=progress,
                **options,
            )
        models = [fitted.model_ for fitted in estimators]
        columns = () if split else group_columns(bags, groups)
        wanted = (output, tables.instance_table), (bag_output, tables.bag_table)
        writers: dict[Path, Writer] = {
            path: tables.writer(table(predictions), path) for path, table in wanted if path
        }
        if report is not None:
            from mimljax.cli import reports

            how = f"{len(models)} folds" if len(models) > 1 else "a test set"
            if split or columns:
                how += f" split by {split or ' and '.join(columns)}"
            caveat = f"Each bag is predicted by a model that did not see it, in {how}."
            title = f"Cross-validation on {data.name}"
            writers[report] = reports.writer(predictions, models, title, caveat, notices)
        write_all(writers)
    if as_json:
        facts: dict[str, object] = {
            "bags": len(predictions.bags),
            "folds": len(models),
            "model": training.model.value,
            "grouped_by": list(columns),
        }
        if split:
            facts |= {"split": split, "notices": notices}
        print(json.dumps(facts | _as_json(score_table(predictions)), indent=2))
    else:
        if split:
            scored = f"{len(predictions.bags):,} of {len(bags):,} bags"
            terminal.say(f"The split {split!r} holds out {scored}.")
        show_score_table(predictions)
