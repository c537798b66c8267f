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

from mimljax.io.common import (
    MAX_NESTING,
    DataError,
    Options,
    Reading,
    refuse_dense_size,
    refuse_expansion,
)
from mimljax.io.formats import hdf5
from mimljax.io.formats.variables.assembly import read_variables
from mimljax.io.formats.variables.contents import Variables

_HEADER_BYTES = 128
_BYTE_ORDERS = {b"IM": "<", b"MI": ">"}  # By the last two bytes of the header.

# The types of a version 5 file's elements.
_MATRIX = 14
_COMPRESSED = 15
_DATA_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_ELEMENT_TYPES = {*_DATA_TYPES, _MATRIX, _COMPRESSED}

# The classes of a matrix, which are the low byte of its flags.
_CELL = 1
_STRUCT = 2
_OBJECT = 3
_SPARSE = 5
_FUNCTION = 16
_OPAQUE = 17
_COMPLEX_FLAG = 0x800


class _Skeleton:
    """Checks the types and sizes of a version 5 file's elements, as wrong ones can crash SciPy."""

    def __init__(self, path: Path, order: str) -> None:
        self._path = path
        self._order = order
        self._unpacked = 0

    def _elements(self, data: memoryview) -> list[tuple[int, memoryview]]:
        """The type and the content of each element."""
        elements = []
        position = 0
        while position < len(data):
            kind, size = struct.unpack_from(self._order + "II", data, position)
            if kind >> 16:
                # A small element packs its size and type into four bytes, and its data into four.
                size = kind >> 16
                kind &= 0xFFFF
                start = position + 4
                padded_size = 4
            else:
                start = position + 8
                padding = 0 if kind == _COMPRESSED else -size % 8
                padded_size = size + padding
            if size > min(padded_size, len(data) - start) or kind not in _ELEMENT_TYPES:
                raise ValueError("an element is malformed")
            elements.append((kind, data[start : start + size]))
            position = start + padded_size
        return elements

    def _inflate(self, packed: memoryview) -> memoryview:
        inflater = zlib.decompressobj()
        blocks = []
        pending = bytes(packed)
        while block := inflater.decompress(pending, 2**26):
            self._unpacked += len(block)
            refuse_expansion(self._path, self._unpacked, "unpacking it")
            blocks.append(block)
            pending = inflater.unconsumed_tail
        return memoryview(b"".join(blocks))

    def check(self, data: memoryview, depth: int = 0) -> None:
        if depth > MAX_NESTING + 1:
            raise ValueError(f"it nests deeper than {MAX_NESTING} levels. Flatten it.")
        for kind, content in self._elements(data):
            if kind == _COMPRESSED:
                self.check(self._inflate(content), depth)
            elif kind == _MATRIX and len(content):
                self._check_matrix(content)
                self.check(content, depth + 1)

    def _check_matrix(self, content: memoryview) -> None:
        parts = self._elements(content)
        flags = struct.unpack_from(self._order + "I", parts[0][1])[0]
        kind = flags & 0xFF
        if kind != _OPAQUE:
            count = math.prod(np.frombuffer(parts[1][1], self._order + "u4").tolist())
            if kind != _SPARSE and count > len(content):
                raise ValueError(f"a matrix declares {count:,} values that are not there")
        if kind not in (_CELL, _STRUCT, _OBJECT, _FUNCTION, _OPAQUE):
            # The flags, shape, name and values. A sparse matrix adds two arrays of indices.
            expected = 6 if kind == _SPARSE else 4
            if flags & _COMPLEX_FLAG:
                expected += 1
            if len(parts) != expected or any(part not in _DATA_TYPES for part, _ in parts):
                raise ValueError("a matrix is malformed")


def _load(path: Path) -> dict[str, Any]:
    if hdf5.is_hdf5(path):
        return hdf5.matlab_variables(path)
    content = path.read_bytes()
    order = _BYTE_ORDERS.get(content[_HEADER_BYTES - 2 : _HEADER_BYTES])
    if order is None:
        raise DataError(f"{path}: it is not of MATLAB 5 or later. Save it with save(..., '-v7').")
    _Skeleton(path, order).check(memoryview(content)[_HEADER_BYTES:])
    with warnings.catch_warnings(action="ignore"):
        loaded = scipy.io.loadmat(io.BytesIO(content))
    return {name: value for name, value in loaded.items() if not name.startswith("__")}


def _is_names(cell: np.ndarray) -> bool:
    """Whether a cell could be a label set: nothing, a name, or a cell array of names."""
    return all(np.asarray(part).dtype.kind == "U" for part in cell.flat)


def _gather_prtools(found: Variables, name: str, record: Any) -> None:
    classes = record["lablist"]
    numbers = record["nlab"].ravel().astype(int)
    ids = record["ident"]
    if "milbag" not in (ids.dtype.names or ()):
        raise found.error(f"the PRTools data set {name!r} has no 'milbag'. Add it with genmil.")
    if numbers.min() < 1:
        raise found.error(f"the PRTools data set {name!r} has unlabelled rows. Label them all.")
    if classes.dtype == object:
        classes = classes.flat[0]
    found.arrays[f"{name}.data"] = record["data"]
    found.arrays[f"{name}.milbag"] = ids.flat[0]["milbag"]
    found.arrays[f"{name}.labels"] = classes.ravel()[numbers - 1]


def _gather_cells(found: Variables, name: str, value: np.ndarray) -> None:
    """A cell array with several columns, such as {bag, label}, is one variable for each."""
    lines = value.T if len(value) >= value.shape[1] else value
    for number, line in enumerate(lines, 1):
        line_name = name if len(lines) == 1 else f"{name}{{{number}}}"
        # A second column with a value for each bag is taken for the labels.
        array_name = f"{name}.labels" if number == 2 else line_name
        cells = [_dense(found.path, cell) for cell in line]
        if all(cell.size == 1 and cell.dtype.kind in "biufU" for cell in cells):
            found.arrays[array_name] = np.array([cell.item() for cell in cells])
        elif any(cell.size for cell in cells) and all(map(_is_names, cells)):
            sets = ([str(text) for part in cell.flat for text in np.ravel(part)] for cell in cells)
            found.arrays[array_name] = np.array(list(map(found.options.label_separator.join, sets)))
        elif all(cell.dtype.kind in "biuf" and cell.ndim == 2 for cell in cells):
            found.cells[line_name] = cells
        elif len(cells) == 1:
            _gather(found, line_name, cells[0])


def _dense(path: Path, value: Any) -> np.ndarray:
    if scipy.sparse.issparse(value):
        refuse_dense_size(path, value.shape)
        columns = value.tocsc()
        columns.check_format()
        return np.asarray(columns.toarray())
    return np.asarray(value)


def _gather(found: Variables, name: str, value: Any) -> None:
    """Add a value to `found`. Each field of a struct becomes a variable named `struct.field`."""
    value = _dense(found.path, value)
    fields = value.dtype.names
    if not value.size:
        return
    if fields and {"data", "nlab", "lablist", "ident"} <= set(fields):
        _gather_prtools(found, name, value.flat[0])
    elif fields:
        for field in fields:
            content = value[field].flat[0] if value.size == 1 else value[field]
            _gather(found, f"{name}.{field}", content)
    elif value.dtype == object:
        _gather_cells(found, name, value.reshape(len(value), -1))
    else:
        found.arrays[name] = value


def read_matlab(path: Path, options: Options) -> Reading:
    loaded = _load(path)
    found = Variables(path, options, arrays={}, cells={})
    # An object of a class is loaded as a MatlabOpaque, or from version 7.3 as None.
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
    return read_variables(found, "MATLAB")
