"""The tables that predictions are written to."""

import csv
import functools
import io
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from mimljax.bags import Bags
from mimljax.bags.evidence import imputed_fractions
from mimljax.io.cells import escape
from mimljax.io.tables.table import numbered
from mimljax.model.predictions import Predictions, detected_columns
from mimljax.review.answer_rows import refuse_overwriting
from mimljax.storage import StrPath, atomic_write

Table = dict[str, np.ndarray]
"""Columns by name: text in object arrays, and numbers in the others."""

_ROWS_AT_ONCE = 2**14


def text_column(values: Iterable[Any]) -> np.ndarray:
    return np.array([str(value) for value in values], object)


def with_carried(table: Table, columns: Iterable[tuple[str, np.ndarray]]) -> Table:
    """A column whose name is taken gets the prefix `input_`."""
    for name, values in columns:
        while name in table:
            name = f"input_{name}"
        table[name] = values
    return table


def _class_columns(classes: Sequence[Any], probabilities: np.ndarray) -> Table:
    return {f"p_{name}": column for name, column in zip(classes, probabilities.T, strict=True)}


def instance_scores(predictions: Predictions) -> Table:
    """What the model says of each instance, bag after bag."""
    labels, probability = predictions.instance_labels()
    blank = np.full(len(labels), np.nan)
    table = {
        "label": text_column(labels),
        "probability": probability,
        "novelty": blank if predictions.novelty is None else predictions.novelty,
        **_class_columns(predictions.classes, predictions.probabilities),
        "unfamiliarity": blank if predictions.unfamiliarity is None else predictions.unfamiliarity,
    }
    for name, values in predictions.outputs.items():
        if values.ndim == 1:
            table[name] = values
        else:
            for column in detected_columns(predictions):
                table[f"{name}_{predictions.classes[column]}"] = values[:, column]
    return table


def instance_table(predictions: Predictions, groups: np.ndarray | None = None) -> Table:
    """A row for each instance, in the order of the file that they were read from."""
    bags = predictions.bags
    owner = bags.bag_of_instance
    table = {
        "bag": text_column(bags.ids)[owner],
        "instance": np.arange(len(owner)) - bags.offsets[owner],
        **instance_scores(predictions),
    }
    if predictions.folds is not None:
        table["fold"] = predictions.folds[owner] + 1
    if groups is not None:
        table["novel_group"] = text_column(group + 1 if group >= 0 else "" for group in groups)
    order = slice(None) if bags.source_rows is None else np.argsort(bags.source_rows)
    table = with_carried(table, bags.columns.items())
    return {name: column[order] for name, column in table.items()}


def bag_table(predictions: Predictions) -> Table:
    bags = predictions.bags
    names = text_column(predictions.classes)
    table = {
        "bag": text_column(bags.ids),
        "instances": bags.sizes,
        "labels": text_column(";".join(names[row]) for row in predictions.bag_labels),
        **_class_columns(predictions.classes, predictions.bag_probabilities),
    }
    if predictions.log_likelihoods is not None:
        given = text_column(bags.class_names)
        table["given_labels"] = text_column(";".join(given[row]) for row in bags.require_labels())
        if bags.unknown.any():
            table["unknown_labels"] = text_column(";".join(given[row]) for row in bags.unknown)
        table["log_likelihood"] = predictions.log_likelihoods
    if predictions.folds is not None:
        table["fold"] = predictions.folds + 1
    imputed = imputed_fractions(bags)
    if imputed.any():
        table["imputed"] = imputed
    if not predictions.has_verdict.all():  # Empty labels alone would say that nothing was found.
        reasons = np.where(bags.sizes == 0, "empty", "no valid number").astype(object)
        if bags.sound is not None:
            faults = {name: one.fault for name, one in bags.sound.recordings.items()}
            reasons[:] = [faults.get(name) or "empty" for name in bags.ids]
        table["no_verdict"] = text_column(np.where(predictions.has_verdict, "", reasons))
    return table


def everyday_table(bags: Bags) -> Table:
    """Labelled bags as the table that `read_bags` reads."""
    owner = bags.bag_of_instance
    names = text_column(bags.class_names)
    table = {
        "bag": text_column(bags.ids)[owner],
        "labels": text_column(";".join(names[row]) for row in bags.require_labels())[owner],
    }
    if bags.truth is not None:
        table["instance_label"] = text_column("" if name is None else name for name in bags.truth)
    features = bags.feature_names or numbered(bags.instances.shape[1])
    return with_carried(table, zip(features, bags.instances.T, strict=True))


def text_cells(column: np.ndarray, in_full: bool = False) -> list[str]:
    if column.dtype == object:
        return [escape(text) for text in column]
    if column.dtype.kind in "iu":
        return [str(value) for value in column.tolist()]
    if in_full:
        return [np.format_float_positional(value, trim="0") for value in column]
    return ["" if value != value else f"{value:.7g}" for value in column.tolist()]


def write_table(
    file: IO[bytes],
    table: Table,
    path: Path,
    *,
    delimiter: str | None = None,
    in_full: bool = False,
) -> None:
    """CSV, or TSV if the path says so. Text is escaped, so that no spreadsheet runs it.

    `in_full` gives floats all their digits and a decimal point, by which readers tell their type.
    """
    text = io.TextIOWrapper(file, "utf-8", newline="")
    rows = csv.writer(text, delimiter=delimiter or ("\t" if path.suffix.lower() == ".tsv" else ","))
    try:
        rows.writerow(map(escape, table))
        for start in range(0, len(next(iter(table.values()))), _ROWS_AT_ONCE):
            columns = (
                text_cells(column[start : start + _ROWS_AT_ONCE], in_full)
                for column in table.values()
            )
            rows.writerows(zip(*columns, strict=True))
    finally:
        text.detach()


def writer(table: Table, path: Path, **options: Any) -> Callable[[IO[bytes]], None]:
    return functools.partial(write_table, table=table, path=path, **options)


def as_frame(table: Table, path: StrPath | None, **options: Any) -> pd.DataFrame:
    """The table as a DataFrame. It is also written to `path`, unless that is None."""
    if path is not None:
        check_table_names(Path(path))
        refuse_overwriting(Path(path), table.keys())
        with atomic_write(path) as file:
            write_table(file, table, Path(path), **options)
    return pd.DataFrame(
        {name: pd.Series(column, dtype=column.dtype) for name, column in table.items()}
    )


def check_table_names(*paths: Path | None) -> None:
    for path in filter(None, paths):
        if path.suffix.lower() in (".xlsx", ".xls", ".parquet", ".html", ".json"):
            raise ValueError(f"{path}: tables are written as text. End the name with .csv or .tsv.")
