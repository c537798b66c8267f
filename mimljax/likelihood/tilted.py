"""The recursion of `log_space` on plain probabilities, with a certificate against underflow.

Let t_c = min(1, sum_i q_ic). Dividing q_ic by t_c where it *first* covers label c divides the
cover by prod_c t_c, and keeps every table entry at or below 1. An underflow then changes the
result by less than tiny / min_c t_c, where tiny is the smallest normal number, so a result far
above that is unharmed.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from mimljax.likelihood import logmath, pieces, sweeps
from mimljax.likelihood.slots import Cover
from mimljax.likelihood.sweeps import Running

Table = Float[Array, "subsets bags"]

# A plain step can lose 2^-24 of an entry: at most 6e-5 over a bag of this size.
_LONGEST_UNCOMPENSATED = 1024
# Constant index tables run faster, but larger ones would swell the compiled program.
_LARGEST_CONSTANT_TABLE = 2**15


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
        toggled = table.at[subsets ^ (1 << c)].get(**logmath.IN_BOUNDS)
        leave += holds * q
        arrive += (holds if backwards else 1 - holds) * first * toggled
    return arrive - leave * table


def _advance(running: Running, row: _Row, backwards: bool) -> Running:
    table, lost = running
    change = _change(table, row, backwards)
    return (table + change, None) if lost is None else logmath.compensated_add(table, lost, change)


def _others_cover(before: Table, after: Table, _: _Row) -> Float[Array, "sums bags"]:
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
    q: Float[Array, "slots n bags"], count: Int[Array, " bags"], with_posterior: bool
) -> Cover:
    k, (n, bags) = len(q) - 1, q.shape[1:]
    is_used = jnp.arange(k, dtype=count.dtype)[:, None] < count[None]
    tilt = jnp.where(is_used, jnp.clip(q[1:].sum(1), jnp.finfo(q.dtype).tiny, 1), 1)
    first, n_pieces = q[1:] / tilt[:, None], pieces.how_many(n, k)
    rows = _Row(list(pieces.split(q[1:], n_pieces)), list(pieces.split(first, n_pieces)))

    def certain(subset: Array) -> Table:
        subsets = jnp.arange(2**k, dtype=subset.dtype)[:, None]
        return (subsets == jnp.tile(subset, n_pieces)[None]).astype(q.dtype)

    def running(table: Table) -> Running:
        return table, jnp.zeros_like(table) if n > _LONGEST_UNCOMPENSATED else None

    def turn(end: Running) -> Running:
        if n_pieces == 1:
            return running(certain(jnp.zeros_like(count)))
        leaves, untouched = (table.reshape(-1, n_pieces, bags) for table in (end[0], start[0]))
        return running(pieces.others_cover(leaves, untouched, tilt).reshape(end[0].shape))

    start, posterior = running(certain((1 << count) - 1)), None
    there, back = (functools.partial(_advance, backwards=way) for way in (False, True))
    if with_posterior:
        end, after, sums = sweeps.there_and_back(rows, start, there, turn, back, _others_cover)
        sums = sums.swapaxes(0, 1).reshape(2 * k + 1, len(sums) * n_pieces, bags)[:, :n]
        joint = q * sums[: k + 1] + jnp.pad(first * sums[k + 1 :], ((1, 0), (0, 0), (0, 0)))
        posterior = joint / logmath.leading_sum(joint)[None]
    else:
        end = sweeps.sweep(there, start, rows)
        after = turn(end)
    tilted_cover = end[0][0] if n_pieces == 1 else (end[0] * after[0]).sum(0)[:bags]
    certified = tilted_cover * tilt.min(0) > smallest_certified(n, k, q.dtype)
    return Cover(jnp.log(tilted_cover) + jnp.log(tilt).sum(0), posterior, certified)
