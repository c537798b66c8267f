"""The two passes of a recursion over instances, in bounded memory."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

Running = tuple[Array, Any]
"""A table over subsets, and what rounding has lost from it if that is tracked."""
Step = Callable[[Running, Any], Running]

_MOST_STORED_ENTRIES = 2**25


def sweep(step: Step, start: Running, rows: Any) -> Running:
    return lax.scan(lambda running, row: (step(running, row), None), start, rows)[0]


def _sweep_and_store(step: Step, start: Running, rows: Any) -> tuple[Running, Array]:
    return lax.scan(lambda running, row: (step(running, row), running[0]), start, rows)


def there_and_back(
    rows: Any,
    start: Running,
    there: Step,
    turn: Callable[[Running], Running],
    back: Step,
    read: Callable[[Array, Array, Any], Array],
) -> tuple[Running, Running, Array]:
    """Pass one table along the rows, and another back, and `read` both around each row.

    Returns the first table at the far end, the second as `turn` made it there, and the readings.
    Where the first pass is too large to store, sqrt(n) of its tables are kept and the rest are
    computed again.
    """

    def sweep_back(running: Running, rows: Any, stored: Array) -> tuple[Running, Array]:
        def step(running: Running, inputs: tuple[Any, Array]) -> tuple[Running, Array]:
            row, table = inputs
            return back(running, row), read(table, running[0], row)

        return lax.scan(step, running, (rows, stored), reverse=True)

    n = len(jax.tree.leaves(rows)[0])
    if n * start[0].size <= _MOST_STORED_ENTRIES or n < 4:
        end, stored = _sweep_and_store(there, start, rows)
        turned = turn(end)
        return end, turned, sweep_back(turned, rows, stored)[1]

    length = math.isqrt(n)
    whole = n - n % length
    stretches = jax.tree.map(lambda part: part[:whole].reshape(-1, length, *part.shape[1:]), rows)
    rest = jax.tree.map(lambda part: part[whole:], rows)

    def redo(running: Running, inputs: tuple[Any, Running]) -> tuple[Running, Array]:
        stretch, kept = inputs
        return sweep_back(running, stretch, _sweep_and_store(there, kept, stretch)[1])

    last, kept = lax.scan(lambda at, stretch: (sweep(there, at, stretch), at), start, stretches)
    end, stored = _sweep_and_store(there, last, rest)
    turned = turn(end)
    running, last_readings = sweep_back(turned, rest, stored)
    readings = lax.scan(redo, running, (stretches, kept), reverse=True)[1]
    return (
        end,
        turned,
        jnp.concatenate([readings.reshape(whole, *readings.shape[2:]), last_readings]),
    )
