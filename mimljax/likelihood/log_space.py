"""The recursion over subsets in log space: the statement of the method, and its safety net.

Walk along a bag and keep the set R of labels that no instance has taken yet. Instance i leaves
R as it is, or takes a label c from it:

    after_i(R) = p(instances i.. take all of R)
               = stay_i(R) after_{i+1}(R) + sum_{c in R} q_ic after_{i+1}(R - c)

    before_i(R) = p(instances ..i-1 leave exactly R)
    before_{i+1}(R) = stay_i(R) before_i(R) + sum_{c not in R} q_ic before_i(R + c)

with stay_i(R) = 1 - sum_{c in R} q_ic. The cover is before_n(empty) = after_0(L), and the
posterior of slot j is proportional to q_ij sum_R before_i(R) after_{i+1}(R - j).
"""

import functools

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from mimljax.likelihood import logmath, sweeps
from mimljax.likelihood.slots import Cover
from mimljax.likelihood.sweeps import Running

Table = Float[Array, "subsets bags"]


def subset_tables(slots: int) -> tuple[Bool[Array, "slots subsets 1"], Int[Array, "slots subsets"]]:
    """Whether subset R holds slot j, and R with j toggled. No subset holds the novel slot."""
    subsets = jnp.arange(2 ** (slots - 1), dtype=jnp.int32)
    bits = ((1 << jnp.arange(slots, dtype=jnp.int32)) >> 1)[:, None]
    return (subsets & bits > 0)[..., None], subsets ^ bits


def certain(subset: Int[Array, " bags"], log_q: Float[Array, "slots n bags"]) -> Table:
    """The log table with all its weight on one subset."""
    subsets = jnp.arange(2 ** (len(log_q) - 1), dtype=subset.dtype)
    return jnp.where(subsets[:, None] == subset, 0, -jnp.inf).astype(log_q.dtype)


def _certain_of(subset: Int[Array, " bags"], log_q: Float[Array, "slots n bags"]) -> Running:
    table = certain(subset, log_q)
    return table, jnp.zeros_like(table)


def without_each_slot(table: Table, slots: int) -> Float[Array, "slots subsets bags"]:
    holds, toggled = subset_tables(slots)
    return jnp.where(holds, table[toggled], table)


def _advance(running: Running, log_q: Float[Array, "slots bags"], backwards: bool) -> Running:
    table, lost = running
    holds, toggled = subset_tables(len(log_q))
    choices = log_q[:, None]
    stay = logmath.log_share(
        logmath.logsumexp(jnp.where(holds, -jnp.inf, choices), 0),
        logmath.logsumexp(jnp.where(holds, choices, -jnp.inf), 0),
    )
    arrivals = jnp.where(holds == backwards, choices + table[toggled], -jnp.inf)
    arrive = logmath.logsumexp(arrivals[1:], 0)

    # Small changes are summed with compensation, or a long bag would round them away.
    small = (stay > -1) & (arrive < table)
    gain = jnp.log1p(jnp.exp(jnp.where(small, arrive - table - stay, -jnp.inf)))
    nudged, lost = logmath.compensated_add(
        jnp.where(small, table, 0), lost, jnp.where(small, stay + gain, 0)
    )
    afresh = logmath.logaddexp(table + stay, arrive)
    return jnp.where(small, nudged, afresh), jnp.where(small, lost, 0)


def after_each(
    log_q: Float[Array, "slots n bags"], count: Int[Array, " bags"]
) -> tuple[Float[Array, " bags"], Float[Array, "n subsets bags"]]:
    """The log cover, and log after_{i+1} for every instance i."""

    def step(running: Running, row: Array) -> tuple[Running, Table]:
        return _advance(running, row, backwards=True), running[0]

    end = _certain_of(jnp.zeros_like(count), log_q)
    (start, _), after = lax.scan(step, end, log_q.swapaxes(0, 1), reverse=True)
    return jnp.take_along_axis(start, (1 << count[None]) - 1, 0)[0], after


def cover(
    log_q: Float[Array, "slots n bags"], count: Int[Array, " bags"], with_posterior: bool
) -> Cover:
    def others_cover(before: Table, after: Table, row: Array) -> Array:
        return logmath.logsumexp(before[None] + without_each_slot(after, len(row)), 1)

    rows, start = log_q.swapaxes(0, 1), _certain_of((1 << count) - 1, log_q)
    there, back = (functools.partial(_advance, backwards=way) for way in (False, True))
    certified = jnp.ones_like(count, bool)
    if not with_posterior:
        return Cover(sweeps.sweep(there, start, rows)[0][0], None, certified)
    after = _certain_of(jnp.zeros_like(count), log_q)
    end, _, others = sweeps.there_and_back(rows, start, there, lambda _: after, back, others_cover)
    return Cover(end[0][0], logmath.softmax(log_q + others.swapaxes(0, 1), 0), certified)
