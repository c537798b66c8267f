"""The text formats of the classic benchmarks: C4.5, and sparse `instance:bag:label`."""

import itertools
import re
from pathlib import Path

import numpy as np
import pandas as pd

from mimljax.io.cells import as_number, as_numbers
from mimljax.io.common import DataError, Options, Reading, refuse_dense_size
from mimljax.io.tables.assembly import read_table
from mimljax.io.tables.table import Table, chunked, numbered
from mimljax.io.text import Text

_SPARSE_ROW = re.compile(r"[^\s:,;]+:([^\s:,;]+):([^\s:,;]+)((?:\s++[0-9]{1,18}:[^\s:,]++)*+)")
_SIZES = re.compile(r"([0-9]{1,18})\s+([0-9]{1,18})")


def looks_sparse(text: Text) -> bool:
    starts = (_SPARSE_ROW.match(line) for _, line in itertools.islice(text.content("#"), 2))
    return any(start and start[3] for start in starts)


def read_sparse(path: Path, options: Options) -> Reading:
    text = Text(path, options)
    declared = None  # The numbers of rows and features, if the first line gives them.
    bag_and_label: dict[int, tuple[str, str]] = {}  # By line.
    entries: list[tuple[np.ndarray, np.ndarray]] = []
    for number, line in text.content("#"):
        is_first = not entries and declared is None
        sizes = _SIZES.fullmatch(line) if is_first else None
        if sizes:
            declared = (int(sizes[1]), int(sizes[2]))
            refuse_dense_size(path, declared)
            continue
        row = _SPARSE_ROW.fullmatch(line)
        words = row[3].replace(":", " ").split() if row else []
        indices = np.array(words[::2], np.int64)
        values = as_numbers(words[1::2], ".")
        if row is None or isinstance(values, int):
            raise DataError(
                f"{path}, line {number}: cannot read it. "
                "Write instance:bag:label, then index:value pairs such as 3:1.5."
            )
        if len(np.unique(indices)) < len(indices):
            raise DataError(f"{path}, line {number}: a feature is given twice. Keep one value.")
        bag_and_label[number] = (row[1], row[2])
        entries.append((indices, values))
    used = np.concatenate([np.zeros(0, int), *(indices for indices, _ in entries)])
    if not len(used):
        raise DataError(f"{path}: it holds no feature values. Add index:value pairs to its rows.")
    base = min(int(used.min()), 1)  # Features count from 1, unless the file has an index 0.
    found = (len(entries), int(used.max()) + 1 - base)
    if declared is not None and (declared[0] != found[0] or declared[1] < found[1]):
        raise DataError(
            f"{path}: its first line declares {declared[0]} rows and {declared[1]} features, but "
            f"it has {found[0]} rows and reaches {found[1]} features. "
            "It may be cut short; mend the line or the file."
        )
    refuse_dense_size(path, declared or found)
    dense = np.zeros(declared or found)
    for features, (indices, values) in zip(dense, entries, strict=True):
        features[indices - base] = values
    parts = [
        pd.DataFrame.from_dict(bag_and_label, "index"),
        pd.DataFrame(dense, list(bag_and_label), copy=False),
    ]
    chunk = pd.concat(parts, axis=1, ignore_index=True)
    header = ["bag", "label", *numbered(dense.shape[1])]
    how = {"format": "sparse", "encoding": text.encoding}
    return read_table(Table(str(path), header, [chunk], how, implied=Options()), options)


def looks_c45(text: Text) -> bool:
    """Whether the first rows each have a named bag, a named instance, values and a full stop."""
    rows = [line.split(",") for _, line in itertools.islice(text.content("|"), 5)]
    return bool(rows) and all(
        len(row) > 3
        and row[-1].endswith(".")
        and all(as_number(name, ".") is None for name in row[:2])
        for row in rows
    )


def read_c45(path: Path, options: Options) -> Reading:
    """Read a C4.5 file, whose first attribute is the bag and whose last value is the class.

    Other attributes that are not continuous, such as the instance's name, are carried along.
    """
    text = Text(path, options)
    names = path.with_suffix(".names")
    _, first_row = next(text.content("|"), (0, ""))
    width = first_row.count(",") + 1
    if names.exists():
        declared = [line.split(":", 1) for _, line in Text(names).content("|") if ":" in line]
    elif looks_c45(text):
        declared = [
            ["bag", ""],
            ["instance", ""],
            *([name, "continuous"] for name in numbered(width - 3)),
        ]
    else:
        raise DataError(f"{path}: it needs {names.name} beside it, to say which columns are ids.")
    if len(declared) < 2:
        raise DataError(f"{names}: it declares no features. Write `name: continuous.` for each.")
    header = [name.strip() for name, _ in declared]
    discrete = [name.strip() for name, kind in declared if not re.match(r"(?i)\s*continuous", kind)]
    if width != len(header) or header[-1] not in discrete:
        header.append("(class)")  # Usually the class is not declared among the attributes.
    kept = tuple(name for name in discrete if name not in (header[0], header[-1]))
    rows = ((number, line.removesuffix(".").split(",")) for number, line in text.content("|"))
    how = {"format": "C4.5", "encoding": text.encoding}
    table = Table(str(path), header, chunked(str(path), rows, len(header)), how)
    table.implied = Options(bag_column=header[0], keep=kept, decimal=".")
    table.guesses_bag = header[0] not in discrete
    reading = read_table(table, options.but(labels=options.labels or (header[-1],)))
    return reading._replace(files=(names,) if names.exists() else ())
