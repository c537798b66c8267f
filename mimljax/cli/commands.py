"""The work of `fit`, `predict` and `evaluate`."""

import contextlib
import dataclasses
import functools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mimljax.bags import Bags
from mimljax.cli import terminal
from mimljax.cli.options import ReadFlags, TrainFlags
from mimljax.cli.outputs import Writer, check_outputs, check_table_names, write_all
from mimljax.estimators import evaluation
from mimljax.estimators.classifier import BagClassifier
from mimljax.estimators.evaluation import Predictions
from mimljax.estimators.novel_groups import NovelGroups, group_novel
from mimljax.io import results
from mimljax.io.cells import name_key
from mimljax.io.common import DataError, Options, Reading, option
from mimljax.io.models import load
from mimljax.io.names import in_spelling_of
from mimljax.io.read import read
from mimljax.metrics import SCORE_NAMES


def read_data(
    data: Path, options: Options, outputs: Sequence[Path | None] = (), model: Path | None = None
) -> Reading:
    """Outputs are checked before reading, and again once all the input files are known."""
    check_outputs(outputs, [data, options.labels_file, model])
    with terminal.progress_bar(f"Reading {terminal.printable(data.name)}") as progress:
        reading = read(data, dataclasses.replace(options, progress=progress))
    check_outputs(outputs, reading.files)
    return reading


@contextlib.contextmanager
def about(data: Path) -> Iterator[None]:
    """The library's errors name the bag, but it does not know the file."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{data}: {error}") from error


def _require_labels(bags: Bags, data: Path) -> None:
    if bags.labels is None:
        raise DataError(
            f"{data}: it has no labels. Add a column 'labels' with each bag's classes joined by "
            f"';', or point to them with {option('labels')} or {option('labels_file')}."
        )


def _estimator(bags: Bags, data: Path, training: TrainFlags) -> BagClassifier:
    _require_labels(bags, data)
    return training.estimator(
        is_binary=len(bags.class_names) == (1 if evaluation.targets(bags) is None else 2)
    )


def _groups(predictions: Predictions, count: int | None = None) -> NovelGroups | None:
    if predictions.novelty is None:
        return None
    return group_novel(predictions.bags, predictions.novelty, n_groups=count)


def _report(
    predictions: Predictions,
    models: Sequence[BagClassifier],
    groups: NovelGroups | None,
    title: str,
    caveat: str,
    notices: Sequence[str],
) -> Writer:
    from mimljax.report.page import render

    page = render(
        predictions,
        [model.history_ for model in models],
        groups,
        title=title,
        caveat=caveat,
        notices=notices,
    )
    return lambda file: file.write(page.encode(errors="replace"))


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
            predictions = evaluation.annotate(model, bags)
            caveat = (
                "These are the bags that the model was trained on, so the scores flatter it; "
                "`mimljax evaluate` gives fair ones."
            )
            writers[report] = _report(
                predictions,
                [model],
                _groups(predictions),
                f"Training on {data.name}",
                caveat,
                notices,
            )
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


def _group_count(text: str | None, model: BagClassifier) -> int | None:
    if text is not None and not hasattr(model, "novelty_scores"):
        raise ValueError(
            "--novel-groups needs a model with a novel class. Train one with --bag-model label_set."
        )
    if text is None or text == "auto":
        return None
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"--novel-groups must be 'auto' or a number of at least 1, not {text!r}.")
    return int(text)


def predict(
    model_file: Path,
    data: Path,
    output: Path,
    reading: ReadFlags,
    bag_output: Path | None,
    use_labels: bool,
    novel_groups: str | None,
    report: Path | None,
) -> None:
    check_table_names(output, bag_output)
    with terminal.notices() as notices:
        model, options = load(model_file), reading.options()
        if not isinstance(model, BagClassifier):
            raise ValueError(
                f"{model_file}: this is a {type(model).__name__}. Give a model from `mimljax fit`; "
                "one from `mimljax discover` is for `mimljax detect`."
            )
        count = _group_count(novel_groups, model)
        names = tuple(getattr(model, "feature_names_in_", ()))
        options = dataclasses.replace(options, features=options.features or names)
        bags = read_data(data, options, [output, bag_output, report], model_file).bags
        bags = in_spelling_of(bags, model.classes_.tolist())
        if use_labels:
            _require_labels(bags, data)
        with about(data), terminal.progress_bar("Predicting"):
            predictions = evaluation.annotate(
                model, bags, use_labels=use_labels, likelihoods=bool(bag_output or report)
            )
            groups = _groups(predictions, count) if novel_groups or report else None
        group_column = np.concatenate(groups.groups) if groups and novel_groups else None
        tables = {output: results.instance_table(predictions, group_column)}
        if bag_output is not None:
            tables[bag_output] = results.bag_table(predictions)
        writers: dict[Path, Writer] = {
            path: functools.partial(results.write_table, table=table, path=path)
            for path, table in tables.items()
        }
        if report is not None:
            how = "given their bag labels" if use_labels else "from their features alone"
            caveat = f"Instances are labelled {how}, by {model_file.name}."
            writers[report] = _report(
                predictions, [model], groups, f"Predictions for {data.name}", caveat, notices
            )
        write_all(writers)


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
            split = f"{folds} folds" + (f" split by {group}" if group else "")
            caveat = f"Each bag is predicted by a model that did not see it, in {split}."
            write_all(
                {
                    report: _report(
                        predictions,
                        models,
                        _groups(predictions),
                        f"Cross-validation on {data.name}",
                        caveat,
                        notices,
                    )
                }
            )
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
