"""Hashes of the training bags, by which a model knows them when it is scored on them."""

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.rows import as_rows

MOST_KEPT = 4096
_ODD = np.uint64(0x9E3779B97F4A7C15)


def _mixed(words: np.ndarray) -> np.ndarray:
    for _ in range(2):
        words = (words ^ (words >> np.uint64(32))) * _ODD
    return words


def fingerprints(bags: Bags) -> np.ndarray:
    """64 bits for each bag, from its features in float32. Its id and its rows' order do not count.

    Model files hold these, so the function must never change.
    """
    factors = _mixed(np.arange(1, bags.instances.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)

    def of_rows(rows: np.ndarray) -> np.ndarray:
        bits = (rows.astype(np.float32) + np.float32(0)).view(np.uint32)  # -0.0 becomes 0.0.
        return _mixed(bits @ factors + _ODD)

    totals = np.pad(as_rows(bags.instances).apply(of_rows).cumsum(), (1, 0))
    return np.diff(totals[bags.offsets])


def sample_of(hashes: np.ndarray) -> np.ndarray:
    """The lowest hashes are a random sample of the bags, and keep the model file bounded."""
    return np.unique(hashes)[:MOST_KEPT]
