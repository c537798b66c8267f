"""Ragged bags as one flat array with offsets, and the padded shapes cut from it."""

from mimljax.bags.batching import Batch, Block, Packed
from mimljax.bags.known import NOVEL
from mimljax.bags.ragged import Bags

__all__ = ["NOVEL", "Bags", "Batch", "Block", "Packed"]
