"""Folders laid out like the HJA bird-song data: features, labels, truth and names in four files."""

import dataclasses
import re
from pathlib import Path

import numpy as np

from mimljax.bags.checks import some_of
from mimljax.bags.screening import renamed
from mimljax.bags.words import plain_label
from mimljax.io.cells import as_text
from mimljax.io.common import DataError, Options, Reading, notice
from mimljax.io.labels.joining import join_labels
from mimljax.io.labels.names import true_names
from mimljax.io.tables.assembly import read_table
from mimljax.io.tables.delimited import Delimited
from mimljax.io.tables.table import trimmed
from mimljax.io.text import Text

FEATURES_SUFFIX = "features.txt"
_UNLABELLED = "-1"


def sibling(features: Path, part: str) -> Path:
    return features.with_name(features.name.removesuffix(FEATURES_SUFFIX) + part + ".txt")


def _with_truth(reading: Reading, path: Path, options: Options) -> Reading:
    bags = reading.bags
    rows = [(line, trimmed(row)) for line, row in Delimited(path, Options()).rows()]
    # Any rows above the first that starts with a bag's id are a header.
    while rows and as_text(rows[0][1][0]) not in bags.ids:
        rows.pop(0)
    if len(rows) != len(bags.instances):
        raise DataError(
            f"{path}: it has {len(rows)} rows for {len(bags.instances)} instances. Give a row for "
            "each instance, in the order of the features."
        )
    truth = []
    for row, bag in zip(np.asarray(bags.source_rows), bags.bag_of_instance, strict=True):
        line, cells = rows[row]
        if len(cells) > 2 or as_text(cells[0]) != bags.ids[bag]:
            raise DataError(
                f"{path}, line {line}: expected bag {bags.ids[bag]!r} and one label, to match the "
                "features. Give both files their rows in the same order."
            )
        label = plain_label(as_text(cells[1])) if len(cells) == 2 else ""
        truth.append("" if label == _UNLABELLED else label)
    bags = dataclasses.replace(bags, truth=true_names(truth, bags.class_names, options.missing))
    return reading.including(path, "truth", bags, [path])


def _with_names(reading: Reading, path: Path) -> Reading:
    entries = (re.fullmatch(r"([^\s,;]+)[\s,;]+(.+)", as_text(line)) for line in Text(path).lines())
    name_of = {entry[1]: entry[2] for entry in entries if entry}
    bags = reading.bags
    nameless = [number for number in bags.class_names if number not in name_of]
    if nameless:
        notice(f"{path}: it does not name the classes {some_of(nameless)}. Add a line for each.")
    classes = tuple(name_of.get(number, number) for number in bags.class_names)
    if len(set(classes)) < len(classes):
        raise DataError(f"{path}: two classes have the same name. Make each one distinct.")
    bags = renamed(bags, lambda number: name_of.get(number, number))
    return reading.including(path, "class names", bags, [path])


def read_birdsong(features: Path, options: Options) -> Reading:
    labels = options.labels_files or (sibling(features, "bag_labels"),)
    options = options.but(labels_files=labels)
    reading = read_table(Delimited(features, options).table(), options)
    if labels[0].exists():
        reading = join_labels(reading, str(features), options)
    truth = sibling(features, "instance_labels")
    if truth.exists():
        reading = _with_truth(reading, truth, options)
    names = sibling(features, "class_names")
    if names.exists():
        reading = _with_names(reading, names)
    return reading
