"""How long work tells its caller where it has got to."""

from collections.abc import Callable

Progress = Callable[[float, str], None]
"""Called with the fraction of the work that is done, roughly, and what is under way."""


def ignore_progress(done: float, activity: str) -> None:
    return


def between(progress: Progress, start: float, end: float) -> Progress:
    """For a stage that takes the whole work from the fraction `start` to `end`."""
    return lambda done, activity: progress(start + (end - start) * done, activity)
