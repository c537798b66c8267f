"""The carried columns that say when an instance was recorded, and in which file."""

import re
from collections.abc import Iterable

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.words import name_key

TIME = r"(window|segment|event)?({})(time)?([(\[]?(s|secs?|seconds|ms)[)\]]?)?"
START = TIME.format("start|begin|onset")
FILE = r"(begin|audio|sound)?(path|filepath)", r"(begin|audio|sound)?(file|filename)"


def named(names: Iterable[str], pattern: str) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, name_key(name))]


def file_column(bags: Bags) -> np.ndarray | None:
    if bags.sound is not None:
        return bags.columns.get("file")
    names = [name for pattern in FILE for name in named(bags.columns, pattern)]
    return bags.columns.get(names[0] if names else bags.member_column or "")


def files_of(bags: Bags) -> np.ndarray:
    """Each instance's file: the one that it carries, or else its bag's id."""
    ids, files = np.array(list(bags.ids), object)[bags.bag_of_instance], file_column(bags)
    return ids if files is None else np.where(files == "", ids, files)


def rows_by_file(files: np.ndarray) -> dict[str, np.ndarray]:
    names, numbers = np.unique(files, return_inverse=True)
    rows = np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])
    return dict(zip(names, rows, strict=False))


def has_times(bags: Bags) -> bool:
    return bool(named(bags.columns, START))


def time_order(bags: Bags) -> np.ndarray:
    """The rows, bag after bag: by file and start if the bags carry starts, or else as they are."""
    if not has_times(bags):
        return np.arange(len(bags.instances))
    from mimljax.io.tables.times import times_or_numbers  # Only here, as it loads pandas.

    starts = times_or_numbers(bags.columns[named(bags.columns, START)[0]])
    files = file_column(bags)
    keys = [starts] if files is None else [starts, files.astype(str)]
    return np.lexsort([*keys, bags.bag_of_instance])
