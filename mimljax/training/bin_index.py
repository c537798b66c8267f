"""Which rows are in each bin of each feature: listed once, for every round's histograms."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from mimljax.bags.batching import AnyArray
from mimljax.bags.layout import round_up
from mimljax.scorers.histograms import Offered
from mimljax.scorers.trees import N_BINS

_ROWS_IN_A_CHUNK = 8
_CHUNKS_IN_A_TILE = 8
_ENTRIES_AT_ONCE = 2**15
# A bin with this fraction of the rows, as zero has in sparse data, is found by subtraction.
_COMMON = 0.25


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, joined."""
    starts = starts.ravel()
    lengths = lengths.ravel()
    joined: np.ndarray = np.arange(lengths.sum()) + (starts + lengths - lengths.cumsum()).repeat(
        lengths
    )
    return joined


def _capacity(tiles: int, features: int, rows: int) -> int:
    """At least `tiles`, rounded up so that similar data gets the same shape and compiles once."""
    most_chunks = rows // _ROWS_IN_A_CHUNK + min(N_BINS, rows)
    if_dense = features * -(-most_chunks // _CHUNKS_IN_A_TILE)
    return if_dense if 3 * tiles > if_dense else round_up(tiles, 64, 4)


class BinIndex(NamedTuple):
    """The rows in each bin. A chunk holds rows of one bin, and a tile chunks of one feature."""

    members: AnyArray
    """`[tiles, chunks in a tile * rows in a chunk]`. Spare places hold the number of rows."""
    chunk_bins: AnyArray
    """`[tiles, chunks in a tile]`"""
    first_tiles: AnyArray
    """`[features + 1]`. From the last of these on, the tiles are spare. At least one is."""
    common_bins: AnyArray
    """`[features]`: the bin whose rows are not listed, or `N_BINS` if all are."""

    @classmethod
    def of(cls, bins: np.ndarray, real_rows: int) -> Self:
        """From `[features, rows]` bins. The rows after the real ones never have any weight."""
        real = bins[:, :real_rows]
        counts = np.array([np.bincount(column, minlength=N_BINS) for column in real])
        common = np.where(counts.max(1) >= _COMMON * real_rows, counts.argmax(1), N_BINS)
        listed = np.where(np.arange(N_BINS) == common[:, None], 0, counts)
        chunks = -(-listed // _ROWS_IN_A_CHUNK)
        first_tiles = np.append(0, np.cumsum(-(-chunks.sum(1) // _CHUNKS_IN_A_TILE)))
        first_chunks = _CHUNKS_IN_A_TILE * first_tiles[:-1, None] + chunks.cumsum(1) - chunks
        tiles = _capacity(first_tiles[-1], *bins.shape) + 1
        chunk_bins = np.zeros(tiles * _CHUNKS_IN_A_TILE, np.uint8)
        chunk_bins[_ranges(first_chunks, chunks)] = (np.arange(chunks.size) % N_BINS).repeat(
            chunks.ravel()
        )
        members = np.full(len(chunk_bins) * _ROWS_IN_A_CHUNK, bins.shape[1], np.int32)
        step = max(_ENTRIES_AT_ONCE // real_rows, 1)
        for some in (slice(start, start + step) for start in range(0, len(bins), step)):
            in_order = real[some].argsort(kind="stable").ravel()
            rows = in_order[_ranges(counts[some].cumsum() - counts[some].ravel(), listed[some])]
            members[_ranges(_ROWS_IN_A_CHUNK * first_chunks[some], listed[some])] = rows
        return cls(
            members.reshape(tiles, -1),
            chunk_bins.reshape(tiles, -1),
            first_tiles.astype(np.int32),
            common.astype(np.int32),
        )

    def capacity_for(self, features: int, rows: int) -> int:
        """Enough tiles for any choice of this many features."""
        return _capacity(np.sort(np.diff(self.first_tiles))[-features:].sum(), features, rows)


def offer(bins: Array, index: BinIndex, features: Array, capacity: int | None) -> Offered:
    """The part of the index for these features, in `capacity` tiles, or else as many as it has."""
    first_tiles = index.first_tiles
    places = jnp.arange(capacity or len(index.chunk_bins), dtype="i4")
    ends = jnp.cumsum(first_tiles[features + 1] - first_tiles[features], dtype=jnp.int32)
    owners = jnp.searchsorted(ends[:-1], places, "right").astype(jnp.int32)
    tiles = places + (first_tiles[features + 1] - ends)[owners]
    tiles = jnp.where(places < ends[-1], tiles, first_tiles[-1])
    cells = index.chunk_bins[tiles].astype(jnp.int32) * len(features) + owners[:, None]
    members = index.members.at[tiles].get(mode="promise_in_bounds").reshape(-1, _ROWS_IN_A_CHUNK)
    return Offered(features, bins, members, cells.ravel(), index.common_bins[features])
