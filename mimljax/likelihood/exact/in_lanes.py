"""The recursion over subsets, for many short bags that lie end to end in `Lanes`.

With T a set of the bag's labels, and q_i as in `slots`,

    before_i(T) = p(the instances before i take exactly T)
    after_i(T)  = p(the instances after i take all the labels outside T)

and slot j's posterior is proportional to q_ij sum_T before_i(T) after_i(T + j). A table starts
afresh at each bag's edge. No term is negative, so plain probabilities are right unless they
underflow. If one bag's cover is so small that they may have, all the bags are solved in logs.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from mimljax.bags.lanes import Lanes
from mimljax.likelihood import logmath
from mimljax.likelihood.branching import any_across_vmap, quick_only
from mimljax.likelihood.exact import subsets
from mimljax.likelihood.members import Members

BySlot = Float[Array, "slots n lanes"]
Columns = Float[Array, "rows columns"]
_Cover = Callable[[Array, Array, Lanes, Array], tuple[Array, Array]]


def _at(values: Array, index: Any) -> Array:
    return values.at[index].get(**logmath.IN_BOUNDS)


class _Terms(NamedTuple):
    """Entry e of a result is the sum over t of `weights[weight[t]] * table[subset[t, e]]`."""

    weight: np.ndarray
    subset: np.ndarray
    """-1 leaves the term out."""

    def plainly(self, weights: Array, table: Array) -> Array:
        if len(self.weight) > logmath.LONGEST_UNROLLED:
            return (weights[self.weight, None] * _at(table, self.subset)).sum(0)
        terms = [
            weights[row, None] * subsets.take(table, subset.clip(0)) * _counts(subset, table.dtype)
            for row, subset in zip(self.weight.tolist(), self.subset, strict=True)
        ]
        return functools.reduce(jnp.add, terms)

    def in_logs(self, weights: Array, table: Array) -> Array:
        terms = _at(weights, self.weight)[:, None] + _at(table, self.subset.clip(0))
        return logmath.logsumexp(jnp.where(self.subset[..., None] < 0, -jnp.inf, terms), 0)


def _counts(subset: np.ndarray, dtype: Any) -> Any:
    return 1 if subset.min() >= 0 else (subset[:, None] >= 0).astype(dtype)


def _terms(k: int) -> tuple[_Terms, _Terms, _Terms]:
    """Of a step forwards, of a step back, and of the sum over T that joins the two."""
    sets, slots = np.arange(2**k, dtype=np.int32), np.arange(k + 1, dtype=np.int32)
    bits = (1 << slots[:, None]) >> 1
    again = np.where(sets & bits == bits, sets, -1)
    first = np.where(sets & bits == bits, sets ^ bits, -1)[1:]
    forward = _Terms(np.append(slots, slots[1:]), np.vstack([again, first]))
    return forward, _Terms(slots, sets | bits), _Terms(sets, (sets | bits).T)


def _tables(step: Callable[[Array, Array], Array], start: Array, rows: Array, way: int) -> Array:
    """The table that reaches each row, going forwards (`way` is 1) or back (-1).

    Each step writes straight into the result, and its inputs are fetched one turn early. XLA's CPU
    backend would otherwise share so small a step among threads, or not vectorise it.
    """
    n, options = len(rows), {"axis": 0, "allow_negative_indices": False}
    fetch = functools.partial(lax.dynamic_index_in_dim, keepdims=False, **options)

    def turn(_: Array, carry: Any) -> Any:
        tables, table, row, position = carry
        position += way
        tables = lax.dynamic_update_index_in_dim(tables, step(table, row), position, **options)
        return tables, fetch(tables, position), fetch(rows, position), position

    first = np.int32(0 if way > 0 else n - 1)
    return lax.fori_loop(1, n, turn, (lax.broadcast(start, (n,)), start, rows[first], first))[0]


def _others(q: BySlot, lanes: Lanes, are_logs: bool) -> BySlot:
    """That the bag's other instances cover it, if the one at this place takes each slot."""
    forward, backward, joining = _terms(lanes.max_labels)
    total, dtype = _Terms.in_logs if are_logs else _Terms.plainly, q.dtype
    one, zero = (0, -np.inf) if are_logs else (1, 0)

    def certain(subset: Array) -> Array:
        sets = joining.weight[:, None].astype(dtype)
        return jnp.where(sets == subset, one, zero).astype(dtype)

    def onwards(before: Array, row: Array) -> Array:
        return jnp.where(row[-2:-1] < 0, total(forward, row, before), certain(row[-2:-1]))

    def back(after: Array, row: Array) -> Array:
        return jnp.where(row[-1:] < 0, total(backward, row, after), certain(row[-1:]))

    restarts = lanes.restarts.astype(dtype)
    rows = jnp.concatenate([q.swapaxes(0, 1), restarts], 1)
    before = _tables(onwards, certain(restarts[-1, :1]), rows, 1)
    after = _tables(back, certain(restarts[0, 1:]), rows, -1)
    if are_logs or len(joining.weight) > logmath.LONGEST_UNROLLED:
        # These hold all their terms at once, so they take a row at a time.
        return lax.map(lambda pair: total(joining, *pair), (before, after)).swapaxes(0, 1)
    return jax.vmap(functools.partial(total, joining), out_axes=1)(before, after)


def _plainly(q: BySlot, lanes: Lanes) -> tuple[Array, BySlot]:
    """At each place, the log cover of its bag and the posterior of its instance."""
    joint = q * _others(q, lanes, are_logs=False)
    cover = logmath.leading_sum(joint)
    return jnp.log(cover), joint / jnp.where(cover == 0, 1, cover)[None]


def _in_logs(by_slot: BySlot, lanes: Lanes) -> tuple[Array, BySlot]:
    log_q = logmath.log_softmax(by_slot, 0)
    joint = log_q + _others(log_q, lanes, are_logs=True)
    return logmath.logsumexp(joint, 0), logmath.softmax(joint, 0)


def _solve(log_p: Columns, members: Members, lanes: Lanes, cover: _Cover) -> tuple[Array, Columns]:
    """Each bag's log-likelihood, and each row's posterior."""
    index = lanes.rows[None] * log_p.shape[1] + jnp.maximum(lanes.columns, 0)
    by_slot = jnp.where(lanes.columns < 0, -jnp.inf, _at(log_p.ravel(), index))
    peak = lax.stop_gradient(functools.reduce(jnp.maximum, jnp.unstack(by_slot)))
    weights = jnp.exp(by_slot - jnp.where(peak == -jnp.inf, 0, peak)[None])
    total = jnp.maximum(logmath.leading_sum(weights), 0.5)  # Below 1 only if all are -inf.
    # A bag that was emptied for its weight of 0 is still in its lane, and is ignored.
    has_rows = jnp.concatenate([mask[:, 0] for mask in members.masks])
    counts = _at(jnp.pad(has_rows, (0, 1)), lanes.bags)
    log_cover, posterior = cover(weights / total[None], by_slot, lanes, counts)

    by_place = peak + jnp.log(total) + jnp.where(lanes.is_first, log_cover, 0)
    by_row = by_place.ravel().at[lanes.place_of_row].get(mode="fill", fill_value=-np.inf)
    values = members.sums(by_row[:, None])[:, 0]
    posterior = jnp.where(counts[None], posterior, 0).reshape(len(posterior), -1)
    by_row = posterior.T.at[lanes.place_of_row].get(mode="clip")
    numbers = np.arange(log_p.shape[1], dtype=np.int32)[None]
    placed = [
        jnp.where(lanes.columns_of_row[:, slot, None] == numbers, by_row[:, slot, None], 0)
        for slot in range(len(posterior))
    ]
    return values, functools.reduce(jnp.add, placed)


def _quickly(q: BySlot, by_slot: BySlot, lanes: Lanes, counts: Array) -> tuple[Array, BySlot]:
    limits, (slots, n, _) = jnp.finfo(q.dtype), q.shape
    least_safe = math.log(2 * n * slots * 2**slots * float(limits.tiny) / float(limits.eps))
    log_cover, posterior = plain = _plainly(q, lanes)
    may_underflow = counts & (log_cover < least_safe)
    if quick_only.value:
        return jnp.maximum(log_cover, least_safe), jnp.where(may_underflow[None], np.nan, posterior)
    result: tuple[Array, BySlot] = lax.cond(
        any_across_vmap(may_underflow), lambda: _in_logs(by_slot, lanes), lambda: plain
    )
    return result


@jax.custom_jvp
def _infer(log_p: Columns, members: Members, lanes: Lanes) -> tuple[Array, Columns]:
    return _compiled(log_p, members, lanes)


_compiled = jax.jit(functools.partial(_solve, cover=_quickly))


@_infer.defjvp
def _infer_jvp(primals: Any, tangents: Any) -> Any:
    in_logs = functools.partial(_solve, cover=lambda q, by_slot, lanes, _: _in_logs(by_slot, lanes))
    return _infer(*primals), jax.jvp(in_logs, primals, tangents)[1]


@jax.custom_jvp
def log_likelihoods(log_p: Columns, members: Members, lanes: Lanes) -> Float[Array, " bags"]:
    """From the log weights of each instance's labels, with slot 0 in column 0.

    It is 0 for an empty bag, and -inf for one that is not in the lanes.
    """
    return _compiled(log_p, members, lanes)[0]


@log_likelihoods.defjvp
def _log_likelihoods_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    values, posterior = _infer(*primals)
    return values, jnp.where(values == -jnp.inf, 0, primals[1].changes(posterior, tangents[0]))
