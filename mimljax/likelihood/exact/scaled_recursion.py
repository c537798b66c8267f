"""The recursion over subsets of the labels: the method itself, exact for any logits.

Walk along a bag and keep the set R of labels that no instance has taken yet. Instance i leaves
R as it is, or takes a label c from it:

    after_i(R) = p(instances i.. take all of R)
               = stay_i(R) after_{i+1}(R) + sum_{c in R} q_ic after_{i+1}(R - c)

    before_i(R) = p(instances ..i-1 leave exactly R)
    before_{i+1}(R) = stay_i(R) before_i(R) + sum_{c not in R} q_ic before_i(R + c)

with stay_i(R) = 1 - sum_{c in R} q_ic. The cover is before_n(empty) = after_0(L), and the
posterior of slot j is proportional to q_ij sum_R before_i(R) after_{i+1}(R - j).

It runs on plain probabilities, which `scaling` keeps in range.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from mimljax.likelihood import logmath
from mimljax.likelihood.exact import forward_backward as passes
from mimljax.likelihood.exact import pieces, subsets
from mimljax.likelihood.exact.forward_backward import Message
from mimljax.likelihood.exact.scaling import Scaled, scale
from mimljax.likelihood.exact.subsets import Table
from mimljax.likelihood.slots import ByBag, BySlot, Cover

Row = Float[Array, "weights bags"]
"""One instance, scaled: what 1 has become, its k + 1 values of q, and its k first takings."""

# A plain step can lose 2^-24 of an entry: at most 6e-5 over a bag of this size.
_LONGEST_UNCOMPENSATED = 1024


def _rows(log_q: BySlot, scaled: Scaled) -> Float[Array, "weights n bags"]:
    log_weights = jnp.pad(log_q, ((1, 0), (0, 0), (0, 0))) - scaled.log_instance[None]
    return jnp.concatenate([jnp.exp(log_weights), scaled.first])


def _step(message: Message, row: Row, backwards: bool) -> Message:
    """Advance the table by one instance.

    The change is summed on its own. Folded into one factor near 1, a rare label's probability
    would be lost to rounding.
    """
    (table, lost), k = message, len(row) // 2 - 1
    numbers = subsets.numbers(k)
    leave = arrive = jnp.zeros((), table.dtype)
    for c in range(k):
        holds = ((numbers >> c) & 1).astype(table.dtype)[:, None]
        q, first = row[2 + c : 3 + c], row[2 + k + c : 3 + k + c]
        leave += holds * q
        source = subsets.take(table, numbers ^ 1 << c)
        arrive += (holds if backwards else 1 - holds) * first * source
    kept, change = row[:1] * table, arrive - leave * table
    if lost is None:
        return kept + change, None
    change += row[:1] * lost  # Kahan summation.
    total = kept + change
    return total, change - (total - kept)


_forward = functools.partial(_step, backwards=False)
_backward = functools.partial(_step, backwards=True)


def _joint(before: Table, after: Table, row: Row) -> Float[Array, "slots bags"]:
    """The scaled probability that this instance takes each slot and the bag is covered."""
    k = len(row) // 2 - 1
    bits = np.append(0, 1 << np.arange(k)).astype(np.int32)
    lacks = (subsets.numbers(k)[None] & bits[:, None] == 0).astype(before.dtype)
    staying = jnp.dot(lacks, before * after, precision="highest")

    def taking(c: int) -> Array:
        half = subsets.numbers(k - 1)
        without_c = half + (half >> c << c)
        # XLA's own sum is slow on a long table, so its eighths are added up first.
        parts = without_c.reshape(8 if k > 8 else 1, -1)
        terms = (subsets.take(before, R + (1 << c)) * subsets.take(after, R) for R in parts)
        return functools.reduce(jnp.add, terms)

    first = row[k + 2 :] * jnp.stack([taking(c) for c in range(k)]).sum(1)
    return row[1 : k + 2] * staying + jnp.pad(first, ((1, 0), (0, 0)))


def _certain(subset: Int[Array, " pieces"], log_q: BySlot) -> Message:
    numbers = subsets.numbers(len(log_q) - 1)
    table = (numbers[:, None] == subset[None]).astype(log_q.dtype)
    return _message(table, log_q)


def _message(table: Float[Array, "subsets pieces"], log_q: BySlot) -> Message:
    return table, jnp.zeros_like(table) if log_q.shape[1] > _LONGEST_UNCOMPENSATED else None


def _log_cover(result: ByBag, scaled: Scaled) -> ByBag:
    """The log cover. It is NaN, and not a wrong number, where underflow could have harmed it."""
    k, n, _ = scaled.first.shape
    limits = jnp.finfo(result.dtype)
    is_safe = result > 4 * n * (k + 1) * 2**k * float(limits.tiny) / float(limits.eps)
    log_scales = scaled.log_label.sum(0) + scaled.log_instance.sum(0)
    value = jnp.log(jnp.where(is_safe, result, 1)) + log_scales
    return jnp.where(scaled.possible, jnp.where(is_safe, value, jnp.nan), -jnp.inf)


def cover(log_q: BySlot, used: Int[Array, " bags"], with_posterior: bool) -> Cover:
    slots, n, bags = log_q.shape
    count = pieces.how_many(n, slots - 1)
    padded = jnp.pad(log_q, ((0, 0), (0, -n % count), (0, 0)), constant_values=-jnp.inf)
    scaled = scale(padded[1:], used)
    # The instances go to the pieces in turn, and the pieces lie side by side like bags.
    rows = _rows(padded, scaled).reshape(2 * slots, -(-n // count), count * bags)
    start = _certain(jnp.tile((1 << used) - 1, count), log_q)

    def turn(end: Message) -> Message:
        if count == 1:
            return _certain(jnp.zeros_like(used), log_q)
        leaves, untouched = (table.reshape(len(table), count, bags) for table in (end[0], start[0]))
        others = pieces.others_cover(leaves, untouched, jnp.exp(scaled.log_label))
        return _message(others.reshape(end[0].shape), log_q)

    posterior = None
    if with_posterior:
        end, after, joint = passes.forward_backward(rows, start, _forward, turn, _backward, _joint)
        joint = joint.swapaxes(0, 1).reshape(padded.shape)[:, :n]
        total = logmath.leading_sum(joint)[None]
        posterior = joint / jnp.where(total == 0, 1, total)
    else:
        end = passes.last_message(_forward, start, rows)
        after = turn(end)
    result = end[0][0] if count == 1 else (end[0] * after[0]).sum(0)[:bags]
    return Cover(_log_cover(result, scaled), posterior)


def after_each(
    log_q: BySlot, used: Int[Array, " bags"]
) -> tuple[ByBag, Float[Array, "n weights bags"], Float[Array, "n subsets bags"]]:
    """The log cover; and for every instance i, its `Row` and the scaled after_{i+1}."""
    scaled = scale(log_q[1:], used)
    rows, end = _rows(log_q, scaled), _certain(jnp.zeros_like(used), log_q)
    (start, _), after = passes.all_messages(_backward, end, rows, reverse=True)
    result = jnp.take_along_axis(start, (1 << used[None]) - 1, 0)[0]
    return _log_cover(result, scaled), rows.swapaxes(0, 1), after
