"""Parts of the data on their way to the device, and their results on the way back."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import jax
import numpy as np

from mimljax.bags.rows import read_ahead

Part = TypeVar("Part")
# Of an accelerator's free memory. The rest is for the arithmetic.
_KEPT_FRACTION = 0.5


def spare_device_bytes() -> int:
    """A CPU reports none: its memory is the host's, which has a budget of its own."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return int(_KEPT_FRACTION * (stats.get("bytes_limit", 0) - stats.get("bytes_in_use", 0)))


class Stream(Generic[Part]):
    """The first parts stay on the device, as far as they fit. The rest are sent a turn early."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._kept: list[Part] = []
        self._spare_bytes = spare_device_bytes()

    def parts(self, send: Callable[[int], Part]) -> Iterator[Part]:
        """`send` is not stored: a cycle with its owner would keep a temporary file alive."""
        kept = list(self._kept)
        yield from kept
        for part in read_ahead(map(send, range(len(kept), self._count))):
            self._spare_bytes -= sum(leaf.nbytes for leaf in jax.tree.leaves(part))
            if self._spare_bytes >= 0:
                self._kept.append(part)
            yield part


def summed(results: Iterable[Any]) -> Any:
    """On the host, in float64. Each is fetched once the next keeps the device busy."""
    total = None
    for result, _ in itertools.pairwise(itertools.chain(results, [None])):
        fetched = jax.tree.map(lambda leaf: np.asarray(leaf, float), result)
        total = fetched if total is None else jax.tree.map(np.add, total, fetched)
    return total
