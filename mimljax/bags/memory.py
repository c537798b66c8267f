"""The one memory budget, and the fraction of it that each use may take.

Some results depend on these: they decide when data is sampled, and how large the sample is.
"""

WORKING_BYTES = 2**29

LOADED = 1
"""Features that are larger than this are left on disk."""
SOUND = 1 / 4
"""The same for the features of sound, which are read from a local cache."""
CONTEXTS = 1
"""An array with an entry for each instance and context."""
INPUTS = 1 / 2
"""A scorer's inputs. With more, the search takes a sample, and training reads from disk."""
CANDIDATES = 1 / 8
"""The novel instances that are read from disk to be grouped."""
CHUNK = 1 / 16
"""The rows that one pass over the features holds at a time."""
WINDOW = 1 / 16
"""The inputs of a single layer that a device is sent at a time."""
CENTRES = 1 / 32
"""The training instances that k-means summarises."""
PASS = 1 / 32
"""What a device is sent at a time, when every step reads all the bags."""
MINIBATCHES = 1 / 64
"""The minibatches that a device is sent at a time."""

CACHE_ENTRIES = 2**18
"""For speed, not memory: arithmetic on up to this many values stays in the processor's cache."""


def bytes_for(use: float) -> int:
    return int(WORKING_BYTES * use)


def floats_for(use: float) -> int:
    """How many float32 values the use may hold."""
    return bytes_for(use) // 4
