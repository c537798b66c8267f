"""MATLAB files: cell arrays of bags, however deep in structs, and PRTools data sets."""

import io
import math
import struct
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import scipy  # It loads `io` and `sparse` on first use.

from mimljax.io import common
from mimljax.io.common import DataError, Options, Reading
from mimljax.io.formats import hdf5
from mimljax.io.formats.variables import Variables

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
_DATA_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL, _STRUCT, _OBJECT, _SPARSE, _FUNCTION, _OPAQUE = 1, 2, 3, 5, 16, 17
_ELEMENT_TYPES = {*_DATA_TYPES, _MATRIX, _COMPRESSED}
_COMPLEX = 0x800


class _Skeleton:
    """Walks a version 5 file's elements. SciPy trusts their types and sizes, and can crash."""

    def __init__(self, path: Path, order: str) -> None:
        self._path, self._order, self._unpacked = path, order, 0

    def _elements(self, data: memoryview) -> list[tuple[int, memoryview]]:
        found, position = [], 0
        while position < len(data):
            kind, size = struct.unpack_from(self._order + "II", data, position)
            start, padded = position + 8, size if kind == _COMPRESSED else size + -size % 8
            if kind >> 16:  # A small element lives inside its tag.
                kind, size, start, padded = kind & 0xFFFF, kind >> 16, position + 4, 4
            if size > min(padded, len(data) - start) or kind not in _ELEMENT_TYPES:
                raise ValueError("an element is malformed")
            found.append((kind, data[start : start + size]))
            position = start + padded
        return found

    def _inflate(self, packed: memoryview) -> memoryview:
        inflater, blocks, pending = zlib.decompressobj(), [], bytes(packed)
        while block := inflater.decompress(pending, 2**26):
            self._unpacked += len(block)
            common.refuse_expansion(self._path, self._unpacked, "unpacking it")
            blocks.append(block)
            pending = inflater.unconsumed_tail
        return memoryview(b"".join(blocks))

    def check(self, data: memoryview, depth: int = 0) -> None:
        if depth > common.MAX_NESTING + 1:
            raise ValueError(f"it nests deeper than {common.MAX_NESTING} levels. Flatten it.")
        for kind, content in self._elements(data):
            if kind == _COMPRESSED:
                self.check(self._inflate(content), depth)
            elif kind == _MATRIX and len(content):
                self._check_matrix(content)
                self.check(content, depth + 1)

    def _check_matrix(self, content: memoryview) -> None:
        parts = self._elements(content)
        flags = struct.unpack_from(self._order + "I", parts[0][1])[0]
        if (kind := flags & 0xFF) != _OPAQUE:
            count = math.prod(np.frombuffer(parts[1][1], self._order + "u4").tolist())
            if kind != _SPARSE and count > len(content):
                raise ValueError(f"a matrix declares {count:,} values that are not there")
        if kind not in (_CELL, _STRUCT, _OBJECT, _FUNCTION, _OPAQUE):
            expected = (6 if kind == _SPARSE else 4) + bool(flags & _COMPLEX)
            if len(parts) != expected or any(part not in _DATA_TYPES for part, _ in parts):
                raise ValueError("a matrix is malformed")


def _load(path: Path) -> dict[str, Any]:
    if hdf5.is_hdf5(path):
        return hdf5.matlab_variables(path)
    content = path.read_bytes()
    if (order := {b"IM": "<", b"MI": ">"}.get(content[126:_HEADER_BYTES])) is None:
        raise DataError(f"{path}: it is not of MATLAB 5 or later. Save it with save(..., '-v7').")
    _Skeleton(path, order).check(memoryview(content)[_HEADER_BYTES:])
    with warnings.catch_warnings(action="ignore"):
        loaded = scipy.io.loadmat(io.BytesIO(content))
    return {name: value for name, value in loaded.items() if not name.startswith("__")}


def _is_names(cell: np.ndarray) -> bool:
    """A label set: nothing, a name, or a cell array of names."""
    return all(np.asarray(part).dtype.kind == "U" for part in cell.flat)


def _gather_prtools(found: Variables, name: str, record: Any) -> None:
    classes, numbers, ids = record["lablist"], record["nlab"].ravel().astype(int), record["ident"]
    if "milbag" not in (ids.dtype.names or ()):
        raise found.error(f"the PRTools data set {name!r} has no 'milbag'. Add it with genmil.")
    if numbers.min() < 1:
        raise found.error(f"the PRTools data set {name!r} has unlabelled rows. Label them all.")
    classes = classes.flat[0] if classes.dtype == object else classes
    found.arrays[f"{name}.data"] = record["data"]
    found.arrays[f"{name}.milbag"] = ids.flat[0]["milbag"]
    found.arrays[f"{name}.labels"] = classes.ravel()[numbers - 1]


def _gather_cells(found: Variables, name: str, value: np.ndarray) -> None:
    """A cell array with several columns, such as {bag, label}, is one variable for each."""
    lines = value.T if len(value) >= value.shape[1] else value
    for number, line in enumerate(lines, 1):
        own = name if len(lines) == 1 else f"{name}{{{number}}}"
        key = f"{name}.labels" if number == 2 else own
        cells = [_dense(found.path, cell) for cell in line]
        if all(cell.size == 1 and cell.dtype.kind in "biufU" for cell in cells):
            found.arrays[key] = np.array([cell.item() for cell in cells])
        elif any(cell.size for cell in cells) and all(map(_is_names, cells)):
            sets = ([str(text) for part in cell.flat for text in np.ravel(part)] for cell in cells)
            found.arrays[key] = np.array(list(map(found.options.label_separator.join, sets)))
        elif all(cell.dtype.kind in "biuf" and cell.ndim == 2 for cell in cells):
            found.cells[own] = cells
        elif len(cells) == 1:
            _gather(found, own, cells[0])


def _dense(path: Path, value: Any) -> np.ndarray:
    if scipy.sparse.issparse(value):
        common.refuse_dense_size(path, value.shape)
        columns = value.tocsc()
        columns.check_format()
        return np.asarray(columns.toarray())
    return np.asarray(value)


def _gather(found: Variables, name: str, value: Any) -> None:
    value = _dense(found.path, value)
    fields = value.dtype.names
    if not value.size:
        return
    if fields and {"data", "nlab", "lablist", "ident"} <= set(fields):
        _gather_prtools(found, name, value.flat[0])
    elif fields:
        for field in fields:
            _gather(
                found, f"{name}.{field}", value[field].flat[0] if value.size == 1 else value[field]
            )
    elif value.dtype == object:
        _gather_cells(found, name, value.reshape(len(value), -1))
    else:
        found.arrays[name] = value


def read_matlab(path: Path, options: Options) -> Reading:
    found, loaded = Variables(path, options, {}, {}), _load(path)
    opaque = scipy.io.matlab.MatlabOpaque | None
    plain = [name for name in loaded if not isinstance(loaded[name], opaque)]
    for name in plain:
        _gather(found, name, loaded[name])
    if len(plain) < len(loaded) and not found.cells and not found.arrays:
        raise found.error(
            "it holds a MATLAB class object, which only MATLAB can decode. There, convert it with "
            "struct(...) or to a cell array of bags, and save that."
        )
    found.set_aside_splits()
    return found.read("MATLAB")
