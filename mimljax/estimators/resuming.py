"""How an estimator's last run is carried out: on which devices, and with what checkpoint."""

import os
import time
import zlib
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from mimljax import storage
from mimljax.bags import Bags
from mimljax.bags.known import known_columns
from mimljax.model.fingerprints import fingerprints
from mimljax.training import checkpoints
from mimljax.training.loop import Snapshot
from mimljax.training.sharding import check_mesh


class Run(NamedTuple):
    mesh: Mesh | None = None
    checkpoint: storage.StrPath | None = None
    checkpoint_every: float = 60.0

    def check(self) -> None:
        checkpoints.check_interval(self.checkpoint_every)
        check_mesh(self.mesh)
        if self.mesh is not None and self.mesh.is_multi_process:
            raise ValueError(
                "The estimators take a mesh of this process's devices only. For several "
                "processes, use mimljax.fit."
            )


def _checksum(bags: Bags, others: Any) -> int:
    """Of what the user gave. What was computed from it may differ in rounding on another day."""
    arrays = fingerprints(bags), bags.offsets, bags.labels, bags.unknown, known_columns(bags)
    checksum = 0
    for leaf in jax.tree.leaves((arrays, others)):
        raw = leaf.tobytes() if isinstance(leaf, np.ndarray) else repr(leaf).encode()
        checksum = zlib.crc32(raw, checksum)
    return checksum


class Checkpoint:
    """The settings that were chosen, the layers' inputs, and how far the last run has got."""

    def __init__(self, path: storage.StrPath, seconds: float, bags: Bags, others: Any) -> None:
        self._path, self._seconds = path, seconds
        checksum = _checksum(bags, others)
        self.saved: dict[str, Any] = {"estimator": True, "checksum": checksum}
        if os.path.exists(path):
            self.saved = checkpoints.read(path)
            if "estimator" not in self.saved or self.saved["checksum"] != checksum:
                raise ValueError(
                    f"{path}: this checkpoint is from a fit with other bags or settings. Repeat "
                    "that fit to resume it, or choose another name."
                )
        self.keep()  # A path that cannot be written fails now, not after hours.

    def keep(self, **parts: Any) -> None:
        self.saved |= parts
        storage.write(self._path, {"checkpoint": self.saved})
        self._written = time.monotonic()

    def resume(self, fresh: Snapshot) -> Snapshot:
        return checkpoints.restored(self.saved["run"], fresh) if "run" in self.saved else fresh

    def watch(self, snapshot: Snapshot, is_last: bool) -> None:
        if is_last or time.monotonic() - self._written >= self._seconds:
            self.keep(run=checkpoints.stored(snapshot))
