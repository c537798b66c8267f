"""The data file of a command: reading it, and naming it in errors."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mimljax.bags import Bags
from mimljax.cli import terminal
from mimljax.cli.outputs import check_outputs
from mimljax.io.answers import with_answers
from mimljax.io.common import DataError, Options, Reading, option
from mimljax.io.read import read
from mimljax.io.roles import Header


def read_data(
    data: Path, options: Options, outputs: Sequence[Path | None] = (), others: Sequence[Path] = ()
) -> Reading:
    """Outputs are checked before reading, and again once all the input files are known."""
    check_outputs(outputs, [data, options.labels_file, *others])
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


def require_labels(bags: Bags, data: Path) -> None:
    if bags.labels is None:
        raise DataError(
            f"{data}: it has no labels, or only missing ones. Add a column 'labels' with each "
            f"bag's classes joined by ';', or point to them with {option('labels')} or "
            f"{option('labels_file')}."
        )


def _group_of_each_bag(bags: Bags, column: str) -> np.ndarray:
    if len(found := Header("--group", list(bags.columns)).matching(column)) != 1:
        raise ValueError(
            f"there is no column {column!r} to group by. Groups need a table with that column."
        )
    groups = []
    for name, values in zip(bags.ids, bags.split([*bags.columns.values()][found[0]]), strict=True):
        if len(values) and (len(set(values)) != 1 or not values[0]):
            raise ValueError(
                f"bag {name!r} has {sorted(set(values))[:5]} in the column {column!r}. "
                "Give each bag exactly one value."
            )
        groups.append(values[0] if len(values) else "")
    # An empty bag has no row to carry its group. Nothing is learned from it, so any will do.
    return np.array([group or max(groups) for group in groups])


def read_for_training(
    data: Path,
    options: Options,
    outputs: Sequence[Path | None],
    group: str | None,
    answers: Sequence[Path],
    positive_label: str | None,
) -> tuple[Bags, np.ndarray | None]:
    """Labelled bags, and each one's group."""
    options = options.but(keep=options.keep + ((group,) if group else ()))
    bags = read_data(data, options, outputs, answers).bags
    bags = with_answers(bags, *answers, positive_label=positive_label)
    require_labels(bags, data)
    with about(data):
        return bags, _group_of_each_bag(bags, group) if group else None
