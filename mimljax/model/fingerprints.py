"""Hashes of the training bags, by which a model knows them when it is scored on them."""

import functools

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.rows import as_rows

MOST_KEPT = 4096
_ODD = np.uint64(0x9E3779B97F4A7C15)


def _mixed(words: np.ndarray) -> np.ndarray:
    for _ in range(2):
        words = (words ^ (words >> np.uint64(32))) * _ODD
    return words


@functools.lru_cache(1)
def _factors(width: int) -> np.ndarray:
    return _mixed(np.arange(1, width + 1, dtype=np.uint64)) | np.uint64(1)


def row_hashes(rows: np.ndarray) -> np.ndarray:
    """From the features in float32."""
    with np.errstate(over="ignore", invalid="ignore"):  # A caller may yet refuse such values.
        bits = np.add(rows, 0, dtype=np.float32, casting="unsafe")  # -0.0 becomes 0.0.
    words = bits.view(np.uint32).astype(np.uint64)
    return np.asarray(np.einsum("rf,f->r", words, _factors(rows.shape[1])))


def bag_hashes(of_rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    totals = np.pad(_mixed(of_rows + _ODD).cumsum(), (1, 0))
    return np.diff(totals[offsets])


def fingerprints(bags: Bags) -> np.ndarray:
    """64 bits for each bag. Its id and its rows' order do not count.

    Model files hold these, so the function must never change.
    """
    of_rows = np.zeros(len(bags.instances), np.uint64)
    for place, rows in as_rows(bags.instances).small_chunks():
        of_rows[place] = row_hashes(rows)
    return bag_hashes(of_rows, bags.offsets)


def sample_of(hashes: np.ndarray) -> np.ndarray:
    """The lowest hashes are a random sample of the bags, and keep the model file bounded."""
    return np.unique(hashes)[:MOST_KEPT]
