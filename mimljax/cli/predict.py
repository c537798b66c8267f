"""The work of `predict`. Without a report or groups, it does not import scikit-learn."""

import functools
from pathlib import Path

import numpy as np

from mimljax.cli import terminal
from mimljax.cli.inputs import about, read_data, require_labels
from mimljax.cli.options import ReadFlags
from mimljax.cli.outputs import Writer, check_table_names, write_all
from mimljax.estimators.annotation import annotate
from mimljax.estimators.predictor import SavedClassifier
from mimljax.io import results
from mimljax.io.cells import as_text
from mimljax.io.models import load_to_predict
from mimljax.io.names import in_spelling_of


def _group_count(text: str | None, model: SavedClassifier) -> int | None:
    if text is not None and not model.has_novel_class:
        raise ValueError(
            "--novel-groups needs a model with a novel class. Train one with --bag-model label_set."
        )
    if text is None or text == "auto":
        return None
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"--novel-groups must be 'auto' or a number of at least 1, not {text!r}.")
    return int(text)


def run(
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
    if novel_groups or report:
        from mimljax.cli import reports
    with terminal.notices() as notices:
        model, options = load_to_predict(model_file), reading.options()
        if not isinstance(model, SavedClassifier):
            raise ValueError(
                f"{model_file}: this is a {type(model).__name__}. Give a model from `mimljax fit`; "
                "one from `mimljax discover` is for `mimljax detect`."
            )
        count = _group_count(novel_groups, model)
        options = options.but(
            features=options.features or model.feature_names,
            classes=tuple(map(as_text, model.classes_.tolist())),
        )
        bags = read_data(data, options, [output, bag_output, report], model_file).bags
        bags = in_spelling_of(bags, model.classes_.tolist())
        if use_labels:
            require_labels(bags, data)
        with about(data), terminal.progress_bar("Predicting"):
            predictions = annotate(
                model, bags, use_labels=use_labels, likelihoods=bool(bag_output or report)
            )
            groups = reports.novel_groups(predictions, count) if novel_groups else None
        group_column = np.concatenate(groups.groups) if groups else None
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
            writers[report] = reports.writer(
                predictions, [model], f"Predictions for {data.name}", caveat, notices, groups
            )
        write_all(writers)
