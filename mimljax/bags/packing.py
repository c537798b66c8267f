"""Which padded shape each bag goes in, and the batches or the one pytree that follow from it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mimljax.bags.batching import Block, Packed, Source, even_batches, pad_rows
from mimljax.bags.lanes import deal, plan_grid
from mimljax.bags.layout import Demand, Layout, plan


class Placement(NamedTuple):
    layout: Layout
    planned_for: Demand
    members: list[np.ndarray]
    """The bags of each of the layout's shapes."""


def place(needed: Demand, whole: Demand | None) -> Placement:
    """A fold takes the layout of the `whole` if it can, since those shapes are compiled already."""
    layout = plan(needed)
    if whole is not None:
        shared = plan(whole)
        if shared.can_replace(layout, needed):
            return Placement(shared, whole, shared.members(needed))
    return Placement(layout, needed, layout.members(needed))


def batch_blocks(
    source: Source, placement: Placement, batch_size: int | None, seed: int | None
) -> Iterator[Block]:
    rng = None if seed is None else np.random.default_rng(seed)
    limit = batch_size or 2**31
    batches = [
        (chosen, shape._replace(bags=min(shape.bags, limit)))
        for shape, members in zip(placement.layout.shapes, placement.members, strict=True)
        for chosen in even_batches(members, limit, rng)
    ]
    for number in range(len(batches)) if rng is None else rng.permutation(len(batches)):
        yield source.block(*batches[number])


def packed(instances: np.ndarray, source: Source, placement: Placement, may_miss: bool) -> Packed:
    layout, demand, members = placement
    blocks = tuple(map(source.block, members, layout.shapes))
    grid = None if may_miss or source.known is not None else plan_grid(layout, demand)
    lanes = None if grid is None else deal(grid, blocks, layout.rows)
    return Packed(pad_rows(instances, layout.rows), blocks, lanes)
