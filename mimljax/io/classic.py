"""The text formats of the classic benchmarks: C4.5, and sparse `instance:bag:label`."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mimljax.io import sheets, text
from mimljax.io.cells import as_number, as_numbers
from mimljax.io.common import DataError, Options, Reading, refuse_dense_size
from mimljax.io.sheets import Chunk, Row, Sheet
from mimljax.io.table import read_table

_SPARSE_START = re.compile(r"([^\s:,;]+):([^\s:,;]+):([^\s:,;]+)")
_SPARSE_ENTRY = re.compile(r"([0-9]{1,18}):([^\s:]+)")
_SIZES = re.compile(r"([0-9]{1,18})\s+([0-9]{1,18})")


def _content(
    path: Path, encoding: str, comment: str, options: Options | None = None
) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.lines(path, encoding, options), 1):
        if content := line.partition(comment)[0].strip():
            yield number, content


def looks_sparse(path: Path, options: Options) -> bool:
    head = itertools.islice(_content(path, text.detect_encoding(path, options), "#"), 2)
    return any(
        _SPARSE_START.fullmatch(words[0])
        and all(map(_SPARSE_ENTRY.fullmatch, words[1:3]))
        and len(words) > 1
        for words in (line.split(maxsplit=3) for _, line in head)
    )


def _sparse_row(path: Path, number: int, line: str) -> tuple[re.Match[str], np.ndarray, np.ndarray]:
    first, *words = line.split()
    start, entries = (
        _SPARSE_START.fullmatch(first),
        [_SPARSE_ENTRY.fullmatch(word) for word in words],
    )
    if start is None or None in entries:
        bad = first if start is None else words[entries.index(None)]
        raise DataError(
            f"{path}, line {number}: cannot read {bad[:60]!r}. "
            "Write instance:bag:label, then index:value pairs."
        )
    indices = np.array([int(entry[1]) for entry in entries if entry], np.int64)
    values = as_numbers([entry[2] for entry in entries if entry], ".")
    if isinstance(values, int) or "," in line:
        raise DataError(
            f"{path}, line {number}: a value is not a plain number. Write it like 1.5 or 2e-3."
        )
    if len(np.unique(indices)) < len(indices):
        raise DataError(
            f"{path}, line {number}: a feature is given twice. Keep one value for each index."
        )
    return start, indices, values


def read_sparse(path: Path, options: Options) -> Reading:
    encoding = text.detect_encoding(path, options)
    lines: list[int] = []
    declared, starts, entries = None, [], []
    for number, line in _content(path, encoding, "#", options):
        if not lines and declared is None and (sizes := _SIZES.fullmatch(line)):
            declared = int(sizes[1]), int(sizes[2])
            refuse_dense_size(path, declared)
            continue
        start, indices, values = _sparse_row(path, number, line)
        lines.append(number)
        starts.append((start[2], start[3]))
        entries.append((indices, values))
    used = np.concatenate([np.zeros(0, int), *(indices for indices, _ in entries)])
    if not len(used):
        raise DataError(
            f"{path}: it holds no feature values. Write instance:bag:label, then index:value pairs."
        )
    base = min(int(used.min()), 1)
    found = len(lines), int(used.max()) + 1 - base
    if declared is not None and (declared[0] != found[0] or declared[1] < found[1]):
        raise DataError(
            f"{path}: its first line declares {declared[0]} rows and {declared[1]} features, but "
            f"it has {found[0]} rows and reaches {found[1]} features. "
            "It may be cut short; mend the line or the file."
        )
    refuse_dense_size(path, declared or found)
    dense = np.zeros(declared or found)
    for row, (indices, values) in zip(dense, entries, strict=True):
        row[indices - base] = values
    chunk = Chunk(np.array(lines), [*zip(*starts, strict=True), *dense.T])
    header = ["bag", "label", *sheets.numbered(dense.shape[1])]
    return read_table(
        Sheet(
            str(path),
            header,
            iter([chunk]),
            {"format": "sparse", "encoding": encoding},
            implied=Options(),
        ),
        options,
    )


def _c45_attributes(path: Path) -> dict[str, bool]:
    """Each attribute's name, and whether it is continuous."""
    attributes = {}
    for number, line in _content(path, text.detect_encoding(path, Options()), "|"):
        name, colon, kind = line.partition(":")
        if colon and name.strip() in attributes:
            raise DataError(
                f"{path}, line {number}: {name.strip()!r} is declared twice. Rename one."
            )
        if colon:
            attributes[name.strip()] = kind.strip().lower().startswith("continuous")
    return attributes


def looks_c45(path: Path, options: Options) -> bool:
    """Without a .names file: a named bag, a named instance, numbers, and a full stop."""
    head = list(itertools.islice(_content(path, text.detect_encoding(path, options), "|"), 5))
    rows = [line.split(",") for _, line in head]
    return bool(rows) and all(
        len(row) > 3
        and row[-1].endswith(".")
        and as_number(row[0], ".") is None
        and as_number(row[1], ".") is None
        for row in rows
    )


def read_c45(path: Path, options: Options) -> Reading:
    """The first attribute is the bag, and the class comes last. A second id is not a feature."""
    encoding, names = text.detect_encoding(path, options), path.with_suffix(".names")
    rows: Iterator[Row] = (
        (number, line.removesuffix(".").split(","))
        for number, line in _content(path, encoding, "|", options)
    )
    first = list(itertools.islice(rows, 1))
    if names.exists():
        attributes = _c45_attributes(names)
    elif first and looks_c45(path, options):
        attributes = {"bag": False, "instance": False} | dict.fromkeys(
            sheets.numbered(len(first[0][1]) - 3), True
        )
    else:
        raise DataError(
            f"{path}: C4.5 data needs {names.name} beside it, to say which columns are ids."
        )
    if len(attributes) < 2:
        raise DataError(
            f"{names}: it declares no features. Write a line `name: continuous.` for each."
        )
    header = list(attributes)
    if not (first and len(first[0][1]) == len(header) and not attributes[header[-1]]):
        header.append("(class)")  # Usually the class is not declared among the attributes.
    implied = Options(
        bag_column=header[0], keep=tuple(name for name in header[1:-1] if not attributes[name])
    )
    chunks = sheets.chunked(str(path), itertools.chain(first, rows), len(header))
    sheet = Sheet(
        str(path), header, chunks, {"format": "C4.5", "encoding": encoding}, implied=implied
    )
    reading = read_table(
        sheet, dataclasses.replace(options, labels=options.labels or (header[-1],), decimal=".")
    )
    return reading._replace(files=(names,) if names.exists() else ())
