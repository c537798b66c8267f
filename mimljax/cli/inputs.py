"""The data file of a command: reading it, and naming it in errors."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from mimljax.bags import Bags
from mimljax.bags.groups import NO_GROUPS
from mimljax.cli import terminal
from mimljax.cli.outputs import check_outputs
from mimljax.io.common import DataError, Options, Reading, option
from mimljax.io.read import read
from mimljax.review.answers import with_answers


def read_data(
    data: Path, options: Options, outputs: Sequence[Path | None] = (), others: Sequence[Path] = ()
) -> Reading:
    """Outputs are checked before reading, and again once all the input files are known."""
    check_outputs(outputs, [data, *options.tables, *others])
    with terminal.progress_bar(f"Reading {terminal.printable(data.name)}") as progress:
        reading = read(data, dataclasses.replace(options, progress=progress))
    check_outputs(outputs, reading.files)
    return reading


@contextlib.contextmanager
def about(data: Path) -> Iterator[None]:
    """Add the file's name to the library's errors, which name only the bag."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{data}: {error}") from error


def require_labels(bags: Bags, data: Path) -> None:
    if bags.labels is None:
        raise DataError(
            f"{data}: it has no labels, or only missing ones. Add a column 'labels' with each "
            f"bag's classes joined by ';', or point to them with {option('labels')} or "
            f"{option('labels_file')}, which may be a folder of Raven tables or Audacity tracks."
        )


def read_for_training(
    data: Path,
    options: Options,
    outputs: Sequence[Path | None],
    group: str | None,
    answers: Sequence[Path],
    positive_label: str | None,
) -> tuple[Bags, str | None]:
    """Labelled bags, and the argument `groups` for them."""
    if group is not None and group.lower() == NO_GROUPS:
        group = NO_GROUPS
    elif group is not None:
        options = options.but(keep=(*options.keep, group))
    bags = read_data(data, options, outputs, answers).bags
    bags = with_answers(bags, *answers, positive_label=positive_label, missing=options.missing)
    require_labels(bags, data)
    return bags, group
