"""Snapshots on disk, so that a run that is killed and resumed ends where it would have."""

import os
import time
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mimljax import storage
from mimljax.bags import mapped
from mimljax.training.devices import Spread
from mimljax.training.passes import Snapshot


def _is_key(leaf: Any) -> bool:
    return bool(jnp.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key))


def _numbers(leaf: Any) -> np.ndarray:
    return np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)


def _as_bytes(leaf: Any) -> np.ndarray:
    """The .npy format knows neither random keys nor bfloat16."""
    return _numbers(leaf).ravel().view(np.uint8)


def _from_bytes(raw: np.ndarray, like: Any) -> Any:
    numbers = raw.view(_numbers(like).dtype).reshape(_numbers(like).shape)
    if _is_key(like):
        return jax.random.wrap_key_data(jnp.asarray(numbers), impl=jax.random.key_impl(like))
    return numbers


def _checksum(spread: Spread, settings: Any) -> list[int]:
    """One for each process, of its bags and of the settings."""
    bags, checksum = spread.bags, 0
    for _, rows in mapped.stretches(bags.instances):
        checksum = zlib.crc32(np.ascontiguousarray(rows).data, checksum)
    for leaf in jax.tree.leaves((bags.offsets, bags.labels, spread.weights, settings)):
        checksum = zlib.crc32(
            leaf.encode() if isinstance(leaf, str) else _as_bytes(leaf).data, checksum
        )
    return [int(own[0]) for own in spread.gather(np.array([checksum], np.uint32))]


class Checkpoints:
    """Only the first process writes. All of them read."""

    def __init__(
        self, path: storage.StrPath, seconds: float, spread: Spread, settings: Any
    ) -> None:
        if not seconds >= 0:
            raise ValueError(f"checkpoint_every must be at least 0 seconds, not {seconds!r}.")
        self._path, self._seconds, self._spread = path, seconds, spread
        self._checksum, self._written = _checksum(spread, settings), time.monotonic()

    def resume(self, fresh: Snapshot) -> Snapshot:
        """The saved snapshot if there is one, and otherwise `fresh`."""
        snapshot = self._read(fresh) if os.path.exists(self._path) else fresh
        if not self._spread.agrees(f"{len(snapshot.history)} {snapshot.runs_done}"):
            raise ValueError(
                f"{self._path}: the processes do not see the same checkpoint. Keep it on a file "
                "system that they share."
            )
        self.write(snapshot)  # A path that cannot be written fails now, not after hours.
        return snapshot

    def _read(self, fresh: Snapshot) -> Snapshot:
        try:
            saved = storage.read(self._path)["checkpoint"]
        except (KeyError, ValueError):
            raise ValueError(
                f"{self._path}: this file is not a checkpoint that this mimljax can read, and "
                "training would overwrite it. Choose another name."
            ) from None
        leaves, structure = jax.tree.flatten(fresh.state)
        sizes = [[len(raw) for raw in state] for state in (saved["state"], map(_as_bytes, leaves))]
        if saved.pop("checksum") != self._checksum or sizes[0] != sizes[1]:
            raise ValueError(
                f"{self._path}: this checkpoint is from a run with other bags, starting "
                "parameters or settings. Repeat that call to resume it, or choose another name."
            )
        state = jax.tree.unflatten(structure, map(_from_bytes, saved["state"], leaves))
        return Snapshot(**saved | {"state": state})

    def write(self, snapshot: Snapshot) -> None:
        if self._spread.is_first_process:
            state = [_as_bytes(leaf) for leaf in jax.tree.leaves(snapshot.state)]
            saved = snapshot._asdict() | {"state": state, "checksum": self._checksum}
            storage.write(self._path, {"checkpoint": saved})
        self._written = time.monotonic()

    def write_if_due(self, snapshot: Snapshot) -> None:
        if time.monotonic() - self._written >= self._seconds:
            self.write(snapshot)
