"""Opening a file as a table, by its name, and finding the files of a folder."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mimljax.io.common import DataError, Options, explained
from mimljax.io.labels.names import natural_order
from mimljax.io.tables.delimited import Delimited
from mimljax.io.tables.frames import parquet_table, workbook_table
from mimljax.io.tables.table import Table
from mimljax.io.text import COMPRESSIONS

TABLES: dict[str, Callable[[Path, Options], Table]] = {
    "csv": lambda path, options: Delimited(path, options).table(),
    "headerless": lambda path, options: Delimited(path, options).table(),
    "xlsx": workbook_table,
    "parquet": parquet_table,
}
TABLE_SUFFIXES = {
    ".csv": "csv",
    ".tsv": "csv",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".parquet": "parquet",
    ".pq": "parquet",
}


def suffix_of(path: Path) -> str:
    """The suffix that tells a file's format, in lower case: `.csv` for `a.CSV.gz`."""
    if path.suffix.lower() in COMPRESSIONS:
        path = path.with_suffix("")
    return path.suffix.lower()


def open_table(path: Path, options: Options) -> Table:
    kind = TABLE_SUFFIXES.get(suffix_of(path), "csv")
    return TABLES[kind](path, options)


def is_own_output(header: Sequence[str]) -> bool:
    """Whether this is the header of a table that `predict`, `evaluate` or `cluster` wrote."""
    if header[:1] == [""]:  # pandas adds a nameless index to a table that it saves again.
        header = header[1:]
    header = list(header)
    has_probabilities = len(header) > 3 and header[3].startswith("p_")
    matches = {
        "instances": header[:5] == ["bag", "instance", "label", "probability", "novelty"],
        "bags": header[:3] == ["bag", "instances", "labels"] and has_probabilities,
        "questions": header[:4] == ["bag", "instance", "novel_group", "why"],
        "events": header[:1] == ["Selection"] and header[-3:] == ["Bag", "Class", "Probability"],
        "clusters": header == ["bag", "cluster"],
    }
    return any(matches.values())


def holds_own_output(path: Path) -> bool:
    """Whether the file is a table that mimljax wrote.

    A file that cannot be opened counts as not, so that its reader gets to report the error.
    """
    if TABLE_SUFFIXES.get(suffix_of(path)) not in ("csv", "xlsx"):
        return False
    try:
        with warnings.catch_warnings(action="ignore"), explained(path):
            return is_own_output(open_table(path, Options(bag_column="bag")).header)
    except DataError:
        return False


def _entries(folder: Path) -> list[Path]:
    visible = (path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
    return sorted(visible, key=lambda path: natural_order(path.name))


def visible_files(folder: Path, *suffixes: str) -> list[Path]:
    return [file for file in _entries(folder) if suffix_of(file) in suffixes]


def files_below(folder: Path, seen: set[Path] | None = None) -> Iterator[Path]:
    """The visible files of a folder, and then of its subfolders, each visited once."""
    seen = set() if seen is None else seen
    seen.add(folder.resolve())
    entries = _entries(folder)
    yield from (path for path in entries if not path.is_dir())
    # Links come last, so that a folder with a link beside it is listed under its real name.
    for path in sorted(filter(Path.is_dir, entries), key=Path.is_symlink):
        if path.resolve() not in seen:
            yield from files_below(path, seen)
