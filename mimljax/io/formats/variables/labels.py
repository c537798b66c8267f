"""Which variables hold the labels of the bags and of their instances, and what they say."""

import dataclasses
import re

import numpy as np
import pandas as pd

from mimljax.bags import NOVEL, Bags
from mimljax.bags.checks import some_of
from mimljax.bags.labels import Labels, parse
from mimljax.io import gaps
from mimljax.io.cells import as_text
from mimljax.io.common import Options, notice, option
from mimljax.io.formats.variables.contents import (
    BAG_OF_ROW,
    CLASS_NAMES,
    LABELS,
    Variables,
    is_binary,
    is_one_hot,
    short_name,
    without_nan,
)
from mimljax.io.labels.labelling import row_labels, united
from mimljax.io.labels.names import labelled
from mimljax.io.tables.table import Table


def _is_ternary(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" and bool(np.isin(without_nan(array), (-1, 0, 1)).all())


def _are_other_splits(first: str, second: str) -> bool:
    """Whether two names are of different splits, as train_bags and test_target are."""
    first_splits = set(re.findall("train|test|valid", first.lower()))
    second_splits = set(re.findall("train|test|valid", second.lower()))
    return bool(first_splits and second_splits and first_splits != second_splits)


def _with_gaps(array: np.ndarray, options: Options) -> np.ndarray:
    """The array with NaN for the numbers that the user says are missing."""
    return gaps.with_nan_for(gaps.numbers_among(options.missing), array)


def convert_label_lists(variables: Variables, bags: Bags, bags_name: str) -> None:
    """Turn cell arrays of class numbers into arrays of lists, which `label_variable` considers."""
    has_label_array = any(short_name(name) in LABELS for name in variables.arrays)
    if has_label_array and not variables.options.labels:
        return
    for name in variables.label_lists():
        if name == bags_name:
            continue
        lists = [cell.ravel().astype(int).tolist() for cell in variables.cells.pop(name)]
        has_repeats = any(len(set(numbers)) < len(numbers) for numbers in lists)
        if has_repeats and list(map(len, lists)) == bags.sizes.tolist():
            notice(
                f"{variables.path}: {name!r} labels each instance, so a bag gets all those above 0."
            )
            lists = [sorted({number for number in numbers if number > 0}) for numbers in lists]
        classes = variables.class_names()
        if all(1 <= number <= len(classes) for numbers in lists for number in numbers):
            lists = [[classes[number - 1] for number in numbers] for numbers in lists]
        variables.arrays[name] = pd.Series(lists, dtype=object).to_numpy()


def label_variable(variables: Variables, bags: Bags, bags_name: str) -> str | None:
    """The name of the array that holds the labels, or None if the file has none."""
    arrays = variables.arrays
    counts = {len(bags)}
    if bags.source_rows is not None:  # With a bag id on each row, labels may be on each row too.
        counts.add(len(bags.instances))
    fitting = [
        name
        for name, array in arrays.items()
        if 1 <= array.ndim <= 2
        and counts & set(array.shape)
        and name != bags_name
        and short_name(name) not in (*BAG_OF_ROW, *CLASS_NAMES, "ids", "mask", "offsets")
        and (array.size in counts or _is_ternary(_with_gaps(array, variables.options)))
    ]
    if variables.options.labels:
        return variables.choose(fitting, variables.options.labels[0], "the labels", "labels")
    if not fitting:
        if variables.array_named(*LABELS) is None:
            return None
        raise variables.error(
            f"its labels do not fit its {min(counts)} bags. "
            "Give one label for each bag, or a 0/1 or -1/+1 matrix with a row for each."
        )
    # The labels of train_bags are likely train_labels, and those of data.bags are data.labels.
    prefix = bags_name[: max(bags_name.rfind("_"), bags_name.rfind(".")) + 1]
    siblings = [name for name in fitting if name.startswith(prefix)]
    likely = [name for name in siblings if name.removeprefix(prefix).lower() in LABELS]
    likely = likely or [name for name in siblings if arrays[name].dtype == object]
    if not likely and len(fitting) == 1:
        name = fitting[0]
        if not is_binary(arrays[name]) or _are_other_splits(bags_name, name):
            raise variables.error(
                f"it is not clear that {name!r} holds labels. If it does, name it with "
                f"{option('labels')}."
            )
    return variables.choose(likely or fitting, None, "the labels", "labels")


def _by_class_name(variables: Variables, labels: np.ndarray) -> np.ndarray:
    """Numbers that count the file's class names, from 0 or from 1, become those names."""
    classes = variables.class_names()
    model_classes = variables.options.classes
    # A model that has none of these names was trained on the numbers, so they must stay.
    suits_model = not model_classes or set(classes) & set(model_classes)
    if len(classes) < 2 or not suits_model or labels.dtype.kind not in "iuf":
        return labels
    numbers = set(without_nan(labels).tolist())
    starts = [start for start in (0, 1) if numbers <= set(range(start, start + len(classes)))]
    if len(starts) != 1 or set(classes) & set(map(as_text, numbers)):
        return labels
    name_of = dict(enumerate(classes, starts[0]))
    return np.array([name_of.get(number) for number in labels.tolist()], object)


def _from_vector(variables: Variables, bags: Bags, name: str) -> Labels | None:
    """Labels from an array with one entry for each bag, or for each instance."""
    vector = variables.arrays[name].ravel()
    table = Table(str(variables.path), [name], implied=Options())
    owners = np.arange(len(bags)) if len(vector) == len(bags) else bags.bag_of_instance
    frame = pd.DataFrame({0: _by_class_name(variables, vector)})
    return row_labels(table, frame, owners, variables.options)


def _from_matrix(variables: Variables, name: str, classes_in_columns: bool) -> Labels:
    """Labels from a matrix with a flag for each class."""
    matrix = variables.arrays[name]
    is_square = matrix.shape[0] == matrix.shape[1]
    if is_square and not variables.options.label_orientation and not variables.instances_in_rows:
        raise variables.error(
            f"{name!r} is square, so the bags could be its rows or its columns. "
            f"Say which with {option('label_orientation')}."
        )
    flags = _with_gaps(matrix if classes_in_columns else matrix.T, variables.options)
    # An unknown label is often 0 in a -1/+1 matrix, and -1 in a 0/1 matrix. The two look alike.
    if not is_binary(flags):
        raise variables.error(
            f"{name!r} holds -1, 0 and 1. Say which of -1 and 0 means unknown with "
            f"{option('missing')}."
        )
    return parse(flags, variables.class_names() or map(str, range(1, flags.shape[1] + 1)))


def with_labels(variables: Variables, bags: Bags, name: str) -> Bags:
    """The bags with the labels in the array `name`."""
    array = variables.arrays[name]
    orientation = variables.options.label_orientation
    instance_count = bags.offsets[-1]
    is_vector = array.size == max(array.shape) and array.size in (len(bags), instance_count)
    row_count: int | None
    if is_vector:
        row_count = array.size
    elif orientation == "columns":
        row_count = None
    else:
        row_count = len(array)
    # If each bag has one instance, both counts fit. The labels then follow 'ids', if there is one.
    follows_ids = row_count == len(bags) and variables.array_named("ids") is not None
    follows_rows = bags.source_rows is not None and row_count == instance_count and not follows_ids
    if is_vector:
        labels = _from_vector(variables, bags, name)
    else:
        classes_in_columns = follows_rows or orientation == "rows" or row_count == len(bags)
        labels = _from_matrix(variables, name, classes_in_columns)
    if labels is not None:
        if follows_rows:
            labels = united(labels.of(bags.source_rows), bags.bag_of_instance)
        given = variables.class_names()
        if given and set(given).isdisjoint(labels.classes):
            notice(
                f"{variables.path}: reading the classes as {some_of(labels.classes)}, and not as "
                f"{some_of(given)}. To use those names, save them in {name!r} in place of numbers."
            )
        bags.check_one_each(labels.matrix, "labels")
    return labelled(bags, labels, variables.options.missing)


def with_truth(variables: Variables, bags: Bags, bags_name: str) -> Bags:
    """The bags with instance labels, if a cell array has a one-hot matrix for each bag.

    A column after those of the classes marks novel instances. A row with no 1 is unknown.
    """
    choices = np.array([*bags.class_names, NOVEL, None], object)
    for name, cells in variables.cells.items():
        filled = [cell for cell in cells if cell.size]
        fits_classes = {cell.shape[1] - len(bags.class_names) for cell in filled} <= {0, 1}
        fits_bags = list(map(len, cells)) == bags.sizes.tolist()
        if name != bags_name and fits_classes and fits_bags and is_one_hot(cells):
            columns = [np.where((cell == 1).any(1), (cell == 1).argmax(1), -1) for cell in filled]
            return dataclasses.replace(bags, truth=choices[np.concatenate(columns)])
    return bags
