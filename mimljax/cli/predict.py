"""The work of `predict`. Without a report, groups or questions, it does not import scikit-learn."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.cli import terminal, viewers
from mimljax.cli.inputs import about, read_data, require_labels
from mimljax.cli.options import DecisionFlags, ReadFlags
from mimljax.cli.outputs import Writer, check_output_folder, write_all
from mimljax.io.cells import as_text
from mimljax.model import files
from mimljax.model.fitted import Model
from mimljax.model.predictions import Predictions
from mimljax.model.unfamiliarity import NEEDS_REFITTING
from mimljax.results import tables
from mimljax.results.folders import made_folders
from mimljax.review.answer_rows import refuse_overwriting
from mimljax.review.answers import with_answers

if TYPE_CHECKING:
    from mimljax.review.candidates import Candidates


def _group_count(text: str | None, model: Model) -> int | None:
    if text is not None and not model.has_novel_class:
        raise ValueError(
            "--novel-groups needs a model with a novel class. Train one with --bag-model label_set."
        )
    if text is None or text == "auto":
        return None
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"--novel-groups must be 'auto' or a number of at least 1, not {text!r}.")
    return int(text)


def _classifier(path: Path) -> Model:
    with files.opened(path) as record:
        if files.holds_model(record):
            return files.from_record(record)
        kind = record["estimator"]
    raise ValueError(
        f"{path}: this is a {kind}. Give a model from `mimljax fit`; "
        "one from `mimljax discover` is for `mimljax detect`."
    )


def _positive_label(model: Model, bags: Bags) -> str | None:
    negative = model.negative_class
    name = None if negative is None else as_text(model.task.classes[1 - negative])
    return name if name in bags.class_names else None


def _note_forgotten_answers(predictions: Predictions, bags: Bags) -> None:
    """Warn of a model's classes that its training data lacks: they must have come from answers."""
    if bags.labels is None or predictions.trained_on is None or not predictions.trained_on.any():
        return
    lacking = [name for name in predictions.classes if name not in bags.class_names]
    if lacking:
        warnings.warn(
            f"These bags' labels never name the classes {some_of(lacking)}, which so count as "
            "absent from them. If the model learned those from answers, add --answers here too.",
            stacklevel=1,
        )


def _review(
    predictions: Predictions,
    candidates: "Candidates",
    flags: DecisionFlags,
    path: Path,
    beside: Path,
) -> Writer:
    from mimljax.review import exhibits, page, question_table

    asked = question_table.questions_for(predictions, candidates, flags.questions or 100)
    table = question_table.question_table(predictions.bags, candidates, asked)
    if not page.is_page(path):
        return _table_writer(table, path)
    places = exhibits.Places(flags.recordings, beside, flags.times)
    content = page.render(predictions, asked, table, path, places)
    return lambda file: file.write(content)


def _table_writer(table: tables.Table, path: Path) -> Writer:
    refuse_overwriting(path, table.keys())
    return tables.writer(table, path)


def _check_outputs(output: Path, bag_output: Path | None, flags: DecisionFlags) -> None:
    flags.check()
    tables.check_table_names(output, bag_output, flags.events)
    if flags.review is not None:
        from mimljax.review import page

        if page.is_page(flags.review):
            page.check_count(flags.questions or 0)
        else:
            tables.check_table_names(flags.review)


def run(
    model_file: Path,
    data: Path,
    output: Path,
    reading: ReadFlags,
    bag_output: Path | None,
    use_labels: bool,
    answers: Sequence[Path],
    flags: DecisionFlags,
    report: Path | None,
) -> None:
    _check_outputs(output, bag_output, flags)
    needs_groups = bool(flags.novel_groups or flags.review or report)
    if needs_groups:  # This loads scikit-learn.
        from mimljax.review.candidates import candidates_of
    with terminal.notices() as notices:
        model = _classifier(model_file)
        options = reading.options()
        count = _group_count(flags.novel_groups, model)
        options = options.but(
            features=options.features or tuple(model.columns.names or ()),
            classes=tuple(map(as_text, model.task.classes)),
            keep=options.keep + viewers.columns(flags),
            feature_count=model.columns.count,
            frontend=model.columns.frontend,
        )
        folders = viewers.folders(flags)
        for folder in folders:
            check_output_folder(folder, (), ())
        events_file = None if flags.events in folders else flags.events
        outputs = [output, bag_output, flags.review, events_file, report]
        read = read_data(data, options, outputs, [model_file, *answers])
        bags = read.bags
        if answers and bags.labels is None:  # So that the answers do not take its classes for new.
            bags = bags.with_labels(
                np.full((len(bags), len(options.classes)), np.nan), options.classes
            )
        positive = _positive_label(model, bags)
        bags = with_answers(
            bags, *answers, positive_label=positive, missing=options.missing, add_recordings=False
        )
        if use_labels:
            require_labels(bags, data)
        folder = data if data.is_dir() else data.parent
        with about(data), terminal.progress_bar("Predicting") as progress:
            plan = viewers.plan(bags, flags, folder, [*filter(None, outputs), *read.files])
            predictions = model.predict(
                bags,
                use_labels=use_labels,
                likelihoods=bool(bag_output or report),
                progress=progress,
            )
            candidates = candidates_of(predictions, count) if needs_groups else None
        if predictions.unfamiliarity is None:
            warnings.warn(f"{model_file}: {NEEDS_REFITTING}", stacklevel=1)
        if use_labels or bag_output or flags.review or report:
            _note_forgotten_answers(predictions, model.in_own_classes(bags))
        groups = candidates.groups if candidates and flags.novel_groups else None
        column = np.concatenate(groups.groups) if groups else None
        writers = {output: _table_writer(tables.instance_table(predictions, column), output)}
        if bag_output is not None:
            writers[bag_output] = _table_writer(tables.bag_table(predictions), bag_output)
        if flags.review and candidates:
            writers[flags.review] = _review(predictions, candidates, flags, flags.review, folder)
        in_folders = plan.writers(predictions)
        if events_file is not None:
            writers[events_file] = in_folders.pop(events_file)
        if report is not None:
            from mimljax.cli import reports

            how = "given their bag labels" if use_labels else "from their features alone"
            caveat = f"Instances are labelled {how}, by {model_file.name}."
            writers[report] = reports.writer(
                predictions, [model], f"Predictions for {data.name}", caveat, notices, candidates
            )
        with made_folders(in_folders):
            write_all(writers, in_folders.items())
        for folder in folders:
            terminal.say(f"Wrote {folder}")
    if options.truth_file is not None:
        from mimljax.cli.summaries import show_score_table

        show_score_table(predictions, timed_only=True)
