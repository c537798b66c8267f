"""Opening a file as a table, by its name."""

from collections.abc import Callable
from pathlib import Path

from mimljax.io.common import Options
from mimljax.io.delimited import Delimited
from mimljax.io.frames import parquet_table, workbook_table
from mimljax.io.names import natural_order
from mimljax.io.table import Table
from mimljax.io.text import COMPRESSIONS

TABLES: dict[str, Callable[[Path, Options], Table]] = {
    "csv": lambda path, options: Delimited(path, options).table(),
    "headerless": lambda path, options: Delimited(path, options).table(),
    "xlsx": workbook_table,
    "parquet": parquet_table,
}
TABLE_SUFFIXES = {".csv": "csv", ".tsv": "csv", ".xlsx": "xlsx", ".xlsm": "xlsx"}
TABLE_SUFFIXES |= {".parquet": "parquet", ".pq": "parquet"}


def suffix_of(path: Path) -> str:
    """In lower case, and without that of a compression."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def visible_files(folder: Path, *suffixes: str) -> list[Path]:
    files = (file for file in folder.iterdir() if not file.name.startswith((".", "~$")))
    wanted = (file for file in files if suffix_of(file) in suffixes)
    return sorted(wanted, key=lambda file: natural_order(file.name))
