"""Output files: checked before the work starts, and written all or none."""

import itertools
import os
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from mimljax.cli.terminal import say
from mimljax.results.folders import Writer as Writer
from mimljax.review.answer_rows import refuse_overwriting
from mimljax.storage import Drafts


def _is_same(first: Path, second: Path) -> bool:
    return (
        first.samefile(second)
        if first.exists() and second.exists()
        else first.resolve() == second.resolve()
    )


def _check_writable(output: Path, folder: Path) -> None:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(
            f"{output}: cannot write in its folder ({error.strerror}). "
            "Create the folder, or choose another."
        ) from None


def _check_unlocked(output: Path) -> None:
    """On Windows, a table that is open in a spreadsheet cannot be replaced."""
    try:
        output.open("r+b").close()
    except OSError as error:
        raise ValueError(
            f"{output}: this file cannot be replaced ({error.strerror}). Close any program that "
            "has it open, or choose another name."
        ) from None


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    taken = [(path, "an input") for path in inputs if path is not None]
    for output in filter(None, outputs):
        for path, use in taken:
            if _is_same(output, path):
                raise ValueError(
                    f"{output}: this is also {use}, and would be overwritten. Choose another name."
                )
        taken.append((output, "another output"))
        if output.is_dir():
            raise ValueError(f"{output}: this is a folder. Give the name of a file in it.")
        if output.exists() and not os.access(output, os.W_OK):
            raise ValueError(f"{output}: this file is read-only. Choose another name.")
        if output.is_file():
            _check_unlocked(output)
        if output.is_file() or not output.exists():
            _check_writable(output, output.resolve().parent)
        refuse_overwriting(output)


def refuse_replacing(outputs: Iterable[Path], others: Iterable[Path]) -> None:
    """For a folder's many outputs, which `check_outputs` would compare pair by pair."""
    taken = set(map(Path.resolve, others))
    for output in outputs:
        if output.resolve() in taken:
            raise ValueError(
                f"{output}: this is also an input or another output, and would be overwritten. "
                "Choose another folder."
            )


def check_output_folder(
    folder: Path, outputs: Iterable[Path], inputs: Collection[Path | None]
) -> None:
    """Like `check_outputs`, for files in a folder that is made only once there is a result."""
    if any(path is not None and _is_same(folder, path) for path in inputs):
        raise ValueError(f"{folder}: this is also an input. Choose another folder for the results.")
    existing = next(
        path for path in (folder.absolute(), *folder.absolute().parents) if path.exists()
    )
    if not existing.is_dir():
        raise ValueError(f"{existing}: this is a file. Give a folder for the results.")
    if folder.exists():
        check_outputs(outputs, inputs)
    else:
        _check_writable(folder, existing)


def write_all(writers: Mapping[Path, Writer], more: Iterable[tuple[Path, Writer]] = ()) -> None:
    """Every file is replaced, or none is. `more` are made one at a time, and not announced."""
    with Drafts() as drafts:
        for path, write in itertools.chain(writers.items(), more):
            with drafts.open(path) as file:
                write(file)
        for path in writers:  # Someone may have saved answers there while the command ran.
            refuse_overwriting(path)
    for path in writers:
        say(f"Wrote {path}")
