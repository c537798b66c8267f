"""The two passes of a recursion over instances, in bounded memory."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Message = tuple[Array, Any]
"""A table over subsets, and what rounding has lost from it if that is tracked."""
Step = Callable[[Message, Array], Message]

_MOST_STORED_ENTRIES = 2**25


def scan_rows(
    step: Callable[[Any, Array, Any], tuple[Any, Any]],
    start: Any,
    rows: Array,
    others: Any = None,
    *,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """`lax.scan` of `step(carry, row, other)`, with each row fetched one turn early.

    XLA's CPU backend would otherwise fuse the fetch into the step, and not vectorise the result.
    """

    def turn(carry: tuple[Any, Array, Array], other: Any) -> tuple[Any, Any]:
        state, row, position = carry
        state, output = step(state, row, other)
        position = position - 1 if reverse else position + 1
        row = lax.dynamic_index_in_dim(rows, position, 1, False, allow_negative_indices=False)
        return (state, row, position), output

    first = rows.shape[1] - 1 if reverse else 0
    carry: Any = start, rows[:, first], np.int32(first)
    (end, _, _), outputs = lax.scan(turn, carry, others, rows.shape[1], reverse)
    return end, outputs


def last_message(step: Step, start: Message, rows: Array) -> Message:
    return scan_rows(lambda message, row, _: (step(message, row), None), start, rows)[0]


def all_messages(
    step: Step, start: Message, rows: Array, *, reverse: bool = False
) -> tuple[Message, Array]:
    """The last message, and the table that reached each row."""
    return scan_rows(lambda at, row, _: (step(at, row), at[0]), start, rows, reverse=reverse)


def forward_backward(
    rows: Array,
    start: Message,
    forward: Step,
    turn: Callable[[Message], Message],
    backward: Step,
    combine: Callable[[Array, Array, Array], Array],
) -> tuple[Message, Message, Array]:
    """Pass one table along the rows, and another back, and `combine` the two around each row.

    Returns the forward message at the far end, the backward one as `turn` made it there, and the
    combinations. Where the forward pass is too large to store, sqrt(n) of its tables are kept
    and the rest are computed again.
    """

    def back_along(message: Message, rows: Array, stored: Array) -> tuple[Message, Array]:
        def step(message: Message, row: Array, table: Array) -> tuple[Message, Array]:
            return backward(message, row), combine(table, message[0], row)

        return scan_rows(step, message, rows, stored, reverse=True)

    n = rows.shape[1]
    if n * start[0].size <= _MOST_STORED_ENTRIES or n < 4:
        end, stored = all_messages(forward, start, rows)
        turned = turn(end)
        return end, turned, back_along(turned, rows, stored)[1]

    length = math.isqrt(n)
    whole = (n - 1) // length * length
    chunks = rows[:, :whole].reshape(len(rows), -1, length, rows.shape[2]).swapaxes(0, 1)
    rest = rows[:, whole:]

    def again(message: Message, inputs: tuple[Array, Message]) -> tuple[Message, Array]:
        chunk, kept = inputs
        return back_along(message, chunk, all_messages(forward, kept, chunk)[1])

    last, kept = lax.scan(lambda at, some: (last_message(forward, at, some), at), start, chunks)
    end, stored = all_messages(forward, last, rest)
    turned = turn(end)
    message, tail = back_along(turned, rest, stored)
    head = lax.scan(again, message, (chunks, kept), reverse=True)[1]
    return end, turned, jnp.concatenate([head.reshape(whole, *head.shape[2:]), tail])
