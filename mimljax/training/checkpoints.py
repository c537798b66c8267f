"""A fit's progress on disk, so that one that is killed and resumed ends where it would have."""

import os
import time
from typing import Any

import numpy as np

from mimljax import storage
from mimljax.pytrees import as_bytes, decode, encode
from mimljax.training.data import Epoch
from mimljax.training.loop import Snapshot
from mimljax.training.sharding import ShardedBags
from mimljax.training.solvers.base import STEPS_TO_CONVERGE, Solver
from mimljax.training.solvers.first_order import FirstOrder


def check_interval(seconds: float) -> None:
    if not seconds >= 0:
        raise ValueError(f"checkpoint_every must be at least 0 seconds, not {seconds!r}.")


def _from_version_4(saved: dict[str, Any]) -> dict[str, Any]:
    """`mimljax.fit` and the classifier each had a layout of their own."""
    parts = dict(saved)
    checksum = parts.pop("checksum")
    if not parts.pop("estimator", False):
        return {"checksum": checksum, "run": parts}
    if "settings" in parts:
        *values, tilt, sharpness = parts["settings"]
        settings = dict(zip(("penalty", "width", "scaling", "novel_weight"), values, strict=True))
        if sharpness is not None:
            settings["sharpness"] = sharpness
        parts["settings"] = settings | {"contexts": False if tilt is None else tilt}
    return {"checksum": [checksum]} | parts


def _run_from_version_1(run: dict[str, Any], solver: Solver) -> dict[str, Any]:
    """It had no validation, and one more counter in its state."""
    *state, settled_steps, _ = run["state"]
    if isinstance(solver, FirstOrder):
        # Its test of convergence ignored the gradient, so that verdict needs another step.
        settled_steps = as_bytes(np.minimum(settled_steps.view(np.int32), STEPS_TO_CONVERGE - 1))
    added = {"gradient": None, "validation_history": np.zeros(0), "best": None}
    return run | added | {"state": [*state, settled_steps]}


def _first_fold(run: dict[str, Any]) -> dict[str, Any]:
    """A single layer's last run may have been saved with a copy for each fold of the search."""
    folds = run["history"].shape[1]
    state = [raw[: raw.size // folds] for raw in run["state"]]
    return run | {"state": state, "history": run["history"][:, 0]}


def read(path: storage.StrPath) -> dict[str, Any]:
    """In the layout of today."""
    try:
        content = storage.read(path)
        saved: dict[str, Any] = content["checkpoint"]
        return saved if content["version"] > 4 else _from_version_4(saved)
    except (KeyError, ValueError):
        raise ValueError(
            f"{path}: this file is not a checkpoint that this mimljax can read, and "
            "training would overwrite it. Choose another name."
        ) from None


class Checkpoint:
    """The state of a run, and whatever its caller worked out before the run began.

    `checksums` tell one fit from another. There is one for each process, and only one process
    `writes`.
    """

    def __init__(
        self, path: storage.StrPath, seconds: float, checksums: list[int], writes: bool = True
    ) -> None:
        check_interval(seconds)
        self._path, self._seconds, self._writes = path, seconds, writes
        self.saved: dict[str, Any] = {"checksum": checksums}
        if os.path.exists(path):
            self.saved = read(path)
        if self.saved["checksum"] != checksums:
            raise ValueError(
                f"{path}: this checkpoint is from a run with other bags, starting parameters or "
                "settings. Repeat that call to resume it, or choose another name."
            )
        self.keep()  # A path that cannot be written fails now, not after hours.

    def keep(self, **parts: Any) -> None:
        self.saved |= parts
        if self._writes:
            storage.write(self._path, {"checkpoint": self.saved})
        self._written = time.monotonic()

    def keep_run(self, snapshot: Snapshot) -> None:
        run = {
            "state": encode(snapshot.state),
            "history": snapshot.history,
            "runs_done": snapshot.epoch.runs_done,
            "loss_so_far": snapshot.epoch.loss,
            "gradient": encode(snapshot.epoch.gradient),
            "validation_history": snapshot.validation_history,
            "best": encode(snapshot.best),
        }
        self.keep(run=run)

    def keep_if_due(self, snapshot: Snapshot) -> None:
        if time.monotonic() - self._written >= self._seconds:
            self.keep_run(snapshot)

    def _restored(self, fresh: Snapshot, solver: Solver) -> Snapshot:
        run, like = self.saved["run"], fresh.state
        if "best" not in run:
            run = _run_from_version_1(run, solver)
        if run["history"].ndim > fresh.history.ndim:
            run = _first_fold(run)
        if [raw.size for raw in run["state"]] != [raw.size for raw in encode(like) or ()]:
            raise ValueError(
                f"{self._path}: this checkpoint is from a run on other devices. Resume it on "
                "those, or choose another name."
            )
        epoch = Epoch(run["runs_done"], run["loss_so_far"], decode(run["gradient"], like.params))
        best = decode(run["best"], (like.params, like.network_state))
        state = decode(run["state"], like)
        return Snapshot(state, epoch, run["history"], run["validation_history"], best)

    def resume(self, fresh: Snapshot, solver: Solver, bags: ShardedBags) -> Snapshot:
        """The saved run if there is one, and otherwise the fresh one."""
        snapshot = self._restored(fresh, solver) if "run" in self.saved else fresh
        if not bags.agrees(f"{len(snapshot.history)} {snapshot.epoch.runs_done}"):
            raise ValueError(
                f"{self._path}: the processes do not see the same checkpoint. Keep it on a file "
                "system that they share."
            )
        return snapshot
