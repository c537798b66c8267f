"""HDF5: the feature files of slide pipelines, and MATLAB's version 7.3."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy

from mimljax.bags.checks import some_of
from mimljax.io.common import MAX_NESTING, DataError, explained, option, refuse_expansion
from mimljax.io.formats.tiles import ATTRIBUTES, FEATURE_NAMES, Tiles, batch_axis

is_hdf5 = h5py.is_hdf5
_NUMERIC = {
    "double",
    "single",
    "logical",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
}
# Each array counts as this much besides its values, so that a file cannot get round the size limit
# with a vast number of references to one tiny cell.
_BYTES_OF_AN_ARRAY = 2**10


class _File:
    """An open HDF5 file. It follows no link to other files, and limits how much is unpacked."""

    def __init__(self, path: Path, root: Any) -> None:
        self.path = path
        self.root = root
        self._unpacked = 0

    def members(self, group: Any) -> dict[str, Any]:
        links = {name: group.get(name, getlink=True) for name in group}
        return {name: group[name] for name in links if isinstance(links[name], h5py.HardLink)}

    def checked(self, dataset: Any) -> Any:
        if dataset.is_virtual or dataset.external:
            raise DataError(f"{self.path}: {dataset.name!r} lies in other files. Copy it in.")
        self._unpacked += _BYTES_OF_AN_ARRAY + dataset.dtype.itemsize * math.prod(dataset.shape)
        refuse_expansion(self.path, self._unpacked, "unpacking it")
        return dataset

    def array(self, dataset: Any) -> np.ndarray:
        return np.asarray(self.checked(dataset)[()])

    def _struct(self, group: Any, depth: int) -> np.ndarray:
        members = self.members(group)
        fields = {name: self.matlab(node, depth) for name, node in members.items()}
        # In an array of structs, each field is a bare array of references.
        is_array = members and all("MATLAB_class" not in node.attrs for node in members.values())
        shape = np.shape(next(iter(fields.values()))) if is_array else (1, 1)
        struct = np.empty(shape, [(name, object) for name in fields])
        for name, value in fields.items():
            if is_array:
                struct[name] = value
            else:
                struct[name][0, 0] = value
        return struct

    def _sparse(self, group: Any) -> Any:
        parts = {name: self.array(node).ravel() for name, node in self.members(group).items()}
        shape = int(group.attrs["MATLAB_sparse"]), len(parts["jc"]) - 1
        entries = parts.get("data", np.zeros(0)), parts.get("ir", np.zeros(0, int)), parts["jc"]
        return scipy.sparse.csc_array(entries, shape)

    def matlab(self, node: Any, depth: int = 0) -> Any:
        """A node's value as `scipy.io.loadmat` would give it, or None for an object of a class."""
        if depth > MAX_NESTING:
            raise DataError(f"{self.path}: it nests deeper than {MAX_NESTING} levels. Flatten it.")
        kind = np.asarray(node.attrs.get("MATLAB_class", "double")).astype(str).item()
        if kind not in {*_NUMERIC, "char", "cell", "struct", "canonical empty"}:
            return None
        if isinstance(node, h5py.Group):
            is_sparse = "MATLAB_sparse" in node.attrs
            return self._sparse(node) if is_sparse else self._struct(node, depth + 1)
        if node.attrs.get("MATLAB_empty"):
            return np.zeros((0, 0), "U1" if kind == "char" else float)
        values = self.array(node).T  # MATLAB stores column after column.
        if kind == "char":
            return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in values])
        if h5py.check_ref_dtype(node.dtype) is None:
            return values
        cells = np.empty(values.shape, object)
        for index, reference in np.ndenumerate(values):
            cells[index] = self.matlab(self.root[reference], depth + 1)
        return cells


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[_File]:
    with explained(path), h5py.File(path, "r") as root:
        yield _File(path, root)


def matlab_variables(path: Path) -> dict[str, Any]:
    with _opened(path) as file:
        nodes = {name: node for name, node in file.members(file.root).items() if name[0] != "#"}
        if not all("MATLAB_class" in node.attrs for node in nodes.values()):
            raise DataError(f"{path}: it is HDF5, but not MATLAB's. Save it with save(..., '-v7').")
        return {name: file.matlab(node) for name, node in nodes.items()}


def _features(file: _File, variable: str | None) -> Any:
    members = file.members(file.root)
    arrays = {name: node for name, node in members.items() if isinstance(node, h5py.Dataset)}
    for name in [variable] if variable else FEATURE_NAMES:
        if name in arrays:
            return file.checked(arrays[name])
    raise DataError(
        f"{file.path}: {variable or 'features'!r} is not among its arrays ({some_of(arrays)}). "
        f"Give files of extracted features, or name the array with {option('variable')}."
    )


def read_features(path: Path, variable: str | None, rows: slice | np.ndarray) -> np.ndarray:
    with _opened(path) as file:
        features = _features(file, variable)
        return np.asarray(features[(*batch_axis(features.shape), rows)])


def _tiles(file: _File) -> Tiles | None:
    """CLAM and TRIDENT describe the tiles in attributes of `coords`, and STAMP in the file's."""
    node = file.members(file.root).get("coords")
    if not isinstance(node, h5py.Dataset):
        return None
    coords = file.array(node)
    names = [name for name in ATTRIBUTES if name in node.attrs or name in file.root.attrs]
    attributes = {name: node.attrs.get(name, file.root.attrs.get(name)) for name in names}
    return Tiles.described(coords[batch_axis(coords.shape)], attributes)


def read_tiles(path: Path) -> Tiles | None:
    with _opened(path) as file:
        return _tiles(file)


def read_metadata(path: Path, variable: str | None) -> tuple[np.ndarray, Tiles | None]:
    """A placeholder with the shape and type of one slide's features, and where its tiles are."""
    with _opened(path) as file:
        node = _features(file, variable)
        features = np.broadcast_to(np.zeros((), node.dtype), node.shape)[batch_axis(node.shape)]
        return features, _tiles(file)
