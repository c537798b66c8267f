"""PyTorch's .pt files, as CLAM and Slideflow write them. torch is imported only for these."""

import importlib
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from mimljax.bags.checks import some_of
from mimljax.io.common import DataError, explained, open_archive, option, refuse_expansion
from mimljax.io.formats.tiles import FEATURE_NAMES, Tiles, batch_axis

SUFFIXES = (".pt", ".pth")
_OLDEST_TORCH = "2.6"  # Before it, a file could run code in spite of weights_only.


def _torch(path: Path) -> Any:
    cure = f'pip install "torch>={_OLDEST_TORCH}". Its CPU build will do.'
    try:
        torch = importlib.import_module("torch")
    except ModuleNotFoundError:
        raise DataError(f"{path}: a .pt file needs PyTorch: {cure}") from None
    if torch.__version__ < _OLDEST_TORCH:
        raise DataError(f"{path}: PyTorch {torch.__version__} cannot load it safely. Run {cure}")
    return torch


def _tensors(path: Path, variable: str | None) -> tuple[Any, Any]:
    """The features and the coordinates, or None for those. They are mapped, and not yet read."""
    torch = _torch(path)
    is_archive = zipfile.is_zipfile(path)
    if is_archive:
        open_archive(path).close()
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=is_archive)
    except pickle.UnpicklingError:
        raise DataError(
            f"{path}: it is damaged, or holds more than tensors, and loading that could run code. "
            "Save one tensor, or a dict of tensors; convert arrays with torch.from_numpy."
        ) from None
    if not isinstance(content, dict):
        content = {variable or FEATURE_NAMES[0]: content}
    tensors = {name: value for name, value in content.items() if torch.is_tensor(value)}
    for tensor in tensors.values():
        refuse_expansion(path, tensor.nbytes, "its values")
    for name in [variable] if variable else FEATURE_NAMES:
        if name in tensors:
            return tensors[name][batch_axis(tensors[name].shape)], tensors.get("coords")
    raise DataError(
        f"{path}: {variable or 'features'!r} is not among its tensors ({some_of(tensors)}). Give "
        f"files of extracted features, or name the tensor with {option('variable')}."
    )


def _array(tensor: Any) -> np.ndarray:
    """A copy, so that the file need not stay mapped. NumPy has no bfloat16."""
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return np.array((tensor.float() if is_narrow else tensor).detach().numpy())


def read_features(path: Path, variable: str | None, rows: slice | np.ndarray) -> np.ndarray:
    with explained(path):
        return _array(_tensors(path, variable)[0][rows])


def read_metadata(path: Path, variable: str | None) -> tuple[np.ndarray, Tiles | None]:
    """A placeholder with the shape and type of one slide's features, and where its tiles are."""
    with explained(path):
        features, coords = _tensors(path, variable)
        zero = _array(features.new_zeros(()))
        tiles = None if coords is None else Tiles(_array(coords[batch_axis(coords.shape)]))
    return np.broadcast_to(zero, features.shape), tiles
