"""Output files: checked before the work starts, and written all or none."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import IO

from mimljax.cli.terminal import say
from mimljax.io.answers import refuse_overwriting
from mimljax.storage import atomic_write

Writer = Callable[[IO[bytes]], object]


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
        if output.is_file() or not output.exists():
            _check_writable(output, output.resolve().parent)
        refuse_overwriting(output)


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


def write_all(writers: Mapping[Path, Writer]) -> None:
    """No file replaces an earlier one until every one has been written out."""
    with contextlib.ExitStack() as stack:
        for path, write in writers.items():
            file = stack.enter_context(atomic_write(path))
            write(file)
            file.flush()
    for path in writers:
        say(f"Wrote {path}")
