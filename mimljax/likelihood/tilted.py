"""The recursion of `log_space` on plain probabilities, with a certificate against underflow.

Let t_c = min(1, sum_i q_ic). Dividing q_ic by t_c where it *first* covers label c divides the
cover by prod_c t_c, and keeps every table entry at or below 1. An underflow then changes the
result by less than tiny / min_c t_c, where tiny is the smallest normal number, so a result far
above that is unharmed.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from mimljax.likelihood import logmath

Table = Float[Array, "subsets bags"]

# A plain step can lose 2^-24 of an entry: at most 6e-5 over a bag of this size.
_LONGEST_UNCOMPENSATED = 1024
# Constant index tables run faster, but larger ones would swell the compiled program.
_LARGEST_CONSTANT_TABLE = 2**15


class Cover(NamedTuple):
    log_cover: Float[Array, " bags"]
    posterior: Float[Array, "slots n bags"] | None
    certified: Bool[Array, " bags"]


class _Row(NamedTuple):
    """One array for each label: XLA's CPU backend does not vectorise slices of a shared one."""

    q: list[Array]
    first: list[Array]


def _subsets(table: Table) -> Array | np.ndarray:
    arange = np.arange if len(table) <= _LARGEST_CONSTANT_TABLE else jnp.arange
    return arange(len(table), dtype=np.int32)


def _change(table: Table, row: _Row, backwards: bool) -> Table:
    """What one instance adds to the table. Near 1, `stay` itself would lose a rare label."""
    subsets = _subsets(table)
    leave = arrive = jnp.zeros((), table.dtype)
    for c, (q, first) in enumerate(zip(row.q, row.first, strict=True)):
        holds = ((subsets >> c) & 1).astype(table.dtype)[:, None]
        toggled = table.at[subsets ^ (1 << c)].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )
        leave += holds * q
        arrive += (holds if backwards else 1 - holds) * first * toggled
    return arrive - leave * table


def _sweep(
    start: Table,
    rows: _Row,
    read: Callable[..., Array],
    *extras: Array,
    backwards: bool,
) -> tuple[Table, Array]:
    """Pass the table through every instance, and `read` it just before each."""

    def step(
        running: tuple[Table, Table | None], inputs: tuple[_Row, tuple[Array, ...]]
    ) -> tuple[tuple[Table, Table | None], Array]:
        (table, lost), (row, extra) = running, inputs
        change = _change(table, row, backwards)
        if lost is None:
            return (table + change, None), read(table, *extra)
        return logmath.compensated_add(table, lost, change), read(table, *extra)

    lost = jnp.zeros_like(start) if len(rows.q[0]) > _LONGEST_UNCOMPENSATED else None
    (end, _), readings = lax.scan(step, (start, lost), (rows, extras), reverse=backwards)
    return end, readings


def _others_cover(before: Table, after: Table) -> Float[Array, "sums bags"]:
    """Sums of before x after: over all subsets, those that lack each label, and taking each."""
    k, bags = len(before).bit_length() - 1, before.shape[1]
    bits = np.append(0, 1 << np.arange(k)).astype(np.int32)
    lacks = (_subsets(before) & bits[:, None] == 0).astype(before.dtype)
    staying = jnp.dot(lacks, before * after, precision="highest")
    taking = [
        (before.reshape(-1, 2, bags << c)[:, 1] * after.reshape(-1, 2, bags << c)[:, 0])
        .reshape(-1, bags)
        .sum(0, keepdims=True)
        for c in range(k)
    ]
    return jnp.concatenate([staying, *taking])


def smallest_certified(n: int, k: int, dtype: np.dtype) -> float:
    """Every operation of the recursion may underflow, and together they stay below rounding."""
    operations = 4 * n * (k + 1) * 2**k
    limits = jnp.finfo(dtype)
    return operations * float(limits.tiny) / float(limits.eps)


def cover(
    q: Float[Array, "slots n bags"], needed: Int[Array, " bags"], with_posterior: bool
) -> Cover:
    k, n = len(q) - 1, q.shape[1]
    is_needed = (needed >> jnp.arange(k, dtype=needed.dtype)[:, None]) & 1 == 1
    tilt = jnp.where(is_needed, jnp.clip(q[1:].sum(1), jnp.finfo(q.dtype).tiny, 1), 1)
    first = q[1:] / tilt[:, None]
    rows = _Row(list(q[1:]), list(first))

    subsets = jnp.arange(2**k, dtype=needed.dtype)[:, None]
    end = (subsets == jnp.zeros_like(needed)).astype(q.dtype)
    start, after = _sweep(end, rows, lambda table: table, backwards=True)
    tilted_cover = jnp.take_along_axis(start, needed[None], 0)[0]
    log_cover = jnp.log(tilted_cover) + jnp.log(tilt).sum(0)
    certified = tilted_cover * tilt.min(0) > smallest_certified(n, k, q.dtype)
    if not with_posterior:
        return Cover(log_cover, None, certified)

    start = (subsets == needed).astype(q.dtype)
    sums = _sweep(start, rows, _others_cover, after, backwards=False)[1].swapaxes(0, 1)
    joint = q * sums[: k + 1] + jnp.pad(first * sums[k + 1 :], ((1, 0), (0, 0), (0, 0)))
    return Cover(log_cover, joint / logmath.leading_sum(joint), certified)
