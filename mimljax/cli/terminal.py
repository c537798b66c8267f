"""Results go to standard output; progress, notices and errors go to standard error."""

import contextlib
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from mimljax.cli import compilation_cache

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SAID_IN_A_LOG = 10


def printable(text: str) -> str:
    """The text made safe to print, since a name from a file could hold terminal control codes."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def show(rows: Mapping[str, Any]) -> None:
    """Print names and values in two columns."""
    width = max(map(len, rows), default=0)
    for name, value in rows.items():
        print(
            printable(f"{name:<{width}}  {f'{value:.3f}' if isinstance(value, float) else value}")
        )


@contextlib.contextmanager
def progress_bar(activity: str) -> Iterator[Callable[..., None]]:
    """A bar in a terminal, and a few plain lines in a log."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(activity, total=None)
        logged = 0

        def report(done: float, doing: str = activity) -> None:
            nonlocal logged
            bar.update(task, total=1, completed=done, description=doing)
            if not console.is_terminal and int(done * _SAID_IN_A_LOG) > logged:
                logged = int(done * _SAID_IN_A_LOG)
                say(f"{done:4.0%} {doing}")

        yield report


@contextlib.contextmanager
def notices() -> Iterator[list[str]]:
    """Print each distinct warning once, without Python's file and line, and collect them."""
    seen: list[str] = []
    said: set[str] = set()

    def print_once(message: Warning | str, *_: Any, **__: Any) -> None:
        text = compilation_cache.heal(str(message))
        if text not in said:
            said.add(text)
            say(f"Note: {text}")
            if text == str(message):  # Notes on the compilation cache are kept out of reports.
                seen.append(text)

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = print_once
        yield seen
