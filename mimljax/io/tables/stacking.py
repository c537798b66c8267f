"""The tables of a folder, one below the other."""

import re
from pathlib import Path

import pandas as pd

from mimljax.io.cells import as_text
from mimljax.io.tables.table import Table
from mimljax.io.text import COMPRESSIONS

FILE_NAME = "table_name"
"""The column that says which file a row came from, without the file's suffixes."""
# What Raven, BirdNET, evsonganaly and mimljax add to the name of a recording.
_TOOL_SUFFIX = re.compile(
    r"(\.(Table\.[0-9]+|mimljax))?\.selections$|\.BirdNET\.(embeddings|selection\.table|results)$"
    r"|(\.cbin)?\.not$",
    re.IGNORECASE,
)


def is_from_birdnet(file: Path) -> bool:
    return file.name.lower().endswith(".birdnet.embeddings.txt")


def bag_name(file: Path, folder: Path) -> str:
    """The file's path from the folder, without its suffixes."""
    relative = file.relative_to(folder)
    if relative.suffix.lower() in COMPRESSIONS:
        relative = relative.with_suffix("")
    return as_text(_TOOL_SUFFIX.sub("", relative.with_suffix("").as_posix()))


def placed(chunk: pd.DataFrame, file: object) -> pd.DataFrame:
    """The rows with their file beside each line number, as messages will give them."""
    return chunk.set_axis([f"{line} of {file}" for line in chunk.index])


def from_rows(name: str, header: list[str], rows: list[list[object]]) -> Table:
    frame = pd.DataFrame(rows, range(1, len(rows) + 1), range(len(header)), dtype=object)
    return Table(name, header, [frame], unit="row")
