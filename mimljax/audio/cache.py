"""The features of each recording as a .npy file, kept for the next run."""

import atexit
import contextlib
import hashlib
import json
import os
import shutil
import tempfile
import time
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mimljax import storage

_SECONDS_KEPT = 30 * 24 * 3600


class Encoded(NamedTuple):
    features: Path | None
    """None for a recording that gives no window."""
    duration: float
    fault: str | None


def _scratch_folder() -> Path:
    """It lasts as long as the process, since bags on disk read from it."""
    folder = tempfile.mkdtemp(prefix="mimljax-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _lasting_folder() -> Path:
    try:
        folder = storage.user_cache() / "sound"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError) as error:
        warnings.warn(
            f"Features will not be kept for the next run ({error}). Set XDG_CACHE_HOME to a folder "
            "that can be written.",
            stacklevel=2,
        )
        return _scratch_folder()
    return folder


def _mark_used(path: Path) -> None:
    """By its time of access. Another run that reads from the file watches its time of change."""
    os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))


class Cache:
    def __init__(self, signature: str | None) -> None:
        self._signature = signature
        self._folder = _scratch_folder() if signature is None else _lasting_folder()

    def entry_of(self, recording: Path) -> Path:
        """Where its features belong. A file that is changed or replaced gets another entry."""
        status = recording.stat()
        stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        identity = ascii((self._signature, str(recording.resolve()), stamp))
        return self._folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.npy"

    def trim(self) -> None:
        """Remove what no run has used for a month."""
        for path in self._folder.iterdir():
            with contextlib.suppress(OSError):
                if path.stat().st_atime < time.time() - _SECONDS_KEPT:
                    path.unlink()


def recall(entry: Path) -> Encoded | None:
    """None unless the entry is whole."""
    try:
        size, duration, fault = json.loads(entry.with_suffix(".json").read_bytes())
        if entry.stat().st_size != size:
            return None
        _mark_used(entry)
        _mark_used(entry.with_suffix(".json"))
    except (OSError, ValueError):
        return None
    return Encoded(entry, duration, fault)


def write_features(entry: Path, parts: Iterable[np.ndarray], width: int) -> bool:
    """Write the parts as they come, and return whether all their values are finite."""
    header = {"descr": "<f4", "fortran_order": False}
    with storage.atomic_write(entry) as file:
        np.lib.format.write_array_header_1_0(file, header | {"shape": (0, width)})
        count, is_finite = 0, True
        for part in parts:
            file.write(np.ascontiguousarray(part, "<f4").data)
            count += len(part)
            is_finite &= bool(np.isfinite(part).all())
        file.seek(0)  # NumPy leaves room in the header for any number of rows.
        np.lib.format.write_array_header_1_0(file, header | {"shape": (count, width)})
    return is_finite


def complete(entry: Path, duration: float, fault: str | None) -> Encoded:
    """From now on `recall` finds the entry."""
    entry.with_suffix(".json").write_text(json.dumps([entry.stat().st_size, duration, fault]))
    return Encoded(entry, duration, fault)
