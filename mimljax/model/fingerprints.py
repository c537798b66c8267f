"""Hashes of the training bags, by which a model knows them when it is scored on them."""

from collections.abc import Callable

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.rows import as_rows

MOST_KEPT = 4096
_ODD = np.uint64(0x9E3779B97F4A7C15)


def _mixed(words: np.ndarray) -> np.ndarray:
    for _ in range(2):
        words = (words ^ (words >> np.uint64(32))) * _ODD
    return words


def fingerprints(bags: Bags, look: Callable[[np.ndarray], None] = lambda rows: None) -> np.ndarray:
    """64 bits for each bag, from its features in float32. Its id and its rows' order do not count.

    Model files hold these, so the function must never change. `look` is shown every row on the way.
    """
    factors = _mixed(np.arange(1, bags.instances.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    of_rows = np.zeros(len(bags.instances), np.uint64)
    for place, rows in as_rows(bags.instances).small_chunks():
        look(rows)
        with np.errstate(over="ignore", invalid="ignore"):  # A caller may yet refuse such values.
            bits = np.add(rows, 0, dtype=np.float32, casting="unsafe")  # -0.0 becomes 0.0.
        of_rows[place] = np.einsum("rf,f->r", bits.view(np.uint32).astype(np.uint64), factors)
    totals = np.pad(_mixed(of_rows + _ODD).cumsum(), (1, 0))
    return np.diff(totals[bags.offsets])


def sample_of(hashes: np.ndarray) -> np.ndarray:
    """The lowest hashes are a random sample of the bags, and keep the model file bounded."""
    return np.unique(hashes)[:MOST_KEPT]
