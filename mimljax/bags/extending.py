"""More bags after some others, without loading what is on disk."""

import dataclasses
from typing import Any

import numpy as np

from mimljax.bags.disk import DiskArray
from mimljax.bags.ragged import Bags
from mimljax.bags.rows import as_rows


def _instances(first: Any, second: np.ndarray) -> Any:
    rows = as_rows(first)
    if not rows.is_on_disk:
        return np.concatenate([first, second])
    starts = np.array([0, len(first), len(first) + len(second)])
    return DiskArray([rows.take, as_rows(second).take], starts, second[:0])


def with_unlabelled(bags: Bags, added: Bags) -> Bags:
    """Every class is unknown in the `added` bags, and a column that they lack is empty."""

    def extended(values: np.ndarray | None, filler: Any) -> Any:
        more = np.full(len(added.instances), filler, object)
        return None if values is None else np.concatenate([values, more])

    def with_rows(flags: np.ndarray, value: bool) -> np.ndarray:
        return np.pad(flags, ((0, len(added)), (0, 0)), constant_values=value)

    return dataclasses.replace(
        bags,
        instances=_instances(bags.instances, added.instances),
        offsets=np.r_[bags.offsets, bags.offsets[-1] + added.offsets[1:]],
        ids=(*bags.ids, *added.ids),
        labels=None if bags.labels is None else with_rows(bags.labels, False),
        unknown=None if bags.labels is None else with_rows(bags.unknown, True),
        truth=extended(bags.truth, None),
        known=extended(bags.known, None),
        columns={
            name: extended(values, added.columns.get(name, ""))
            for name, values in bags.columns.items()
        },
        source_rows=None,
        _drawn_from=None,
    )
