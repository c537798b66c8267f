"""Snapshots on disk, so that a run that is killed and resumed ends where it would have."""

import os
import time
import zlib
from typing import Any

import jax
import numpy as np

from mimljax import storage
from mimljax.bags import mapped
from mimljax.pytrees import as_bytes, decode, encode
from mimljax.training.data import Epoch
from mimljax.training.loop import Snapshot
from mimljax.training.sharding import ShardedBags
from mimljax.training.solvers.base import STEPS_TO_CONVERGE


def _checksum(checksum: int, sharded: ShardedBags, settings: Any = None) -> int:
    bags = sharded.bags
    for _, rows in mapped.stretches(bags.instances):
        checksum = zlib.crc32(np.ascontiguousarray(rows).data, checksum)
    imperfect = sharded.source.unknown, sharded.source.known
    for leaf in jax.tree.leaves((bags.offsets, bags.labels, imperfect, sharded.weights, settings)):
        raw = leaf.encode() if isinstance(leaf, str) else as_bytes(leaf).data
        checksum = zlib.crc32(raw, checksum)
    return checksum


def _migrate(saved: dict[str, Any], tests_gradient: bool) -> dict[str, Any]:
    """From the first layout, which had no validation, and one more counter in its state."""
    *state, settled_steps, _ = saved["state"]
    if tests_gradient:  # It did not look at the gradient, so its verdict needs another step.
        settled_steps = as_bytes(np.minimum(settled_steps.view(np.int32), STEPS_TO_CONVERGE - 1))
    new = {"gradient": None, "validation_history": np.zeros(0), "best": None}
    return saved | new | {"state": [*state, settled_steps]}


def check_interval(seconds: float) -> None:
    if not seconds >= 0:
        raise ValueError(f"checkpoint_every must be at least 0 seconds, not {seconds!r}.")


def read(path: storage.StrPath) -> dict[str, Any]:
    try:
        saved: dict[str, Any] = storage.read(path)["checkpoint"]
    except (KeyError, ValueError):
        raise ValueError(
            f"{path}: this file is not a checkpoint that this mimljax can read, and "
            "training would overwrite it. Choose another name."
        ) from None
    return saved


def stored(snapshot: Snapshot) -> dict[str, Any]:
    return {
        "state": encode(snapshot.state),
        "history": snapshot.history,
        "runs_done": snapshot.epoch.runs_done,
        "loss_so_far": snapshot.epoch.loss,
        "gradient": encode(snapshot.epoch.gradient),
        "validation_history": snapshot.validation_history,
        "best": encode(snapshot.best),
    }


def restored(saved: dict[str, Any], fresh: Snapshot) -> Snapshot:
    like = fresh.state
    if [raw.size for raw in saved["state"]] != [raw.size for raw in encode(like) or ()]:
        raise ValueError(
            "This checkpoint is from a run on other devices. Resume it on those, or choose "
            "another name."
        )
    state, gradient = decode(saved["state"], like), decode(saved["gradient"], like.params)
    epoch = Epoch(saved["runs_done"], saved["loss_so_far"], gradient)
    best = decode(saved["best"], (like.params, like.network_state))
    return Snapshot(state, epoch, saved["history"], saved["validation_history"], best)


class Checkpoints:
    """Only the first process writes. All of them read."""

    def __init__(
        self,
        path: storage.StrPath,
        seconds: float,
        fresh: Snapshot,
        settings: Any,
        training: ShardedBags,
        validation: ShardedBags | None,
    ) -> None:
        check_interval(seconds)
        self._path, self._seconds, self._fresh, self._sharded = path, seconds, fresh, training
        # Saved checksums fix this order. The 0 stands where the first layout had its counter.
        checksum = _checksum(0, training, (fresh.state, np.int32(0), settings))
        checksum = checksum if validation is None else _checksum(checksum, validation)
        self._checksums = np.ravel(training.all_gather(np.array([checksum], np.uint32))).tolist()
        self._written = time.monotonic()

    def resume(self, *, tests_gradient: bool) -> Snapshot:
        """The saved snapshot if there is one, and otherwise the fresh one."""
        snapshot = self._read(tests_gradient) if os.path.exists(self._path) else self._fresh
        if not self._sharded.agrees(f"{len(snapshot.history)} {snapshot.epoch.runs_done}"):
            raise ValueError(
                f"{self._path}: the processes do not see the same checkpoint. Keep it on a file "
                "system that they share."
            )
        self.write(snapshot)  # A path that cannot be written fails now, not after hours.
        return snapshot

    def _read(self, tests_gradient: bool) -> Snapshot:
        saved = read(self._path)
        if is_ours := "estimator" not in saved and saved["checksum"] == self._checksums:
            saved = saved if "best" in saved else _migrate(saved, tests_gradient)
        sizes = [as_bytes(leaf).size for leaf in jax.tree.leaves(self._fresh.state)]
        if not is_ours or [raw.size for raw in saved["state"]] != sizes:
            raise ValueError(
                f"{self._path}: this checkpoint is from a run with other bags, starting "
                "parameters or settings. Repeat that call to resume it, or choose another name."
            )
        return restored(saved, self._fresh)

    def write(self, snapshot: Snapshot) -> None:
        if self._sharded.is_first_process:
            saved = {"checksum": self._checksums} | stored(snapshot)
            storage.write(self._path, {"checkpoint": saved})
        self._written = time.monotonic()

    def write_if_due(self, snapshot: Snapshot) -> None:
        if time.monotonic() - self._written >= self._seconds:
            self.write(snapshot)
