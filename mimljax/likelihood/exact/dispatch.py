"""Which exact solver takes a batch. The choice rests on its shape, and shows only in the time."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from mimljax.likelihood import binary
from mimljax.likelihood.exact import inclusion_exclusion, scaled_recursion
from mimljax.likelihood.members import APART, apart
from mimljax.likelihood.slots import Cover, Slots

# With fewer table entries than this, the recursion takes under a millisecond, and a second solver
# would only add to the time to compile.
_WORTH_TWO_SOLVERS = 2**16
_VECTOR_LANES = 8
_MOST_RETRIES = 16

Results = TypeVar("Results")


def _retry(
    results: Results, certified: Array, solve: Callable[[Array], Results], at_once: int
) -> Results:
    """Solve the uncertified bags again, a few at a time, so that the rest cost nothing."""
    if len(certified) == 1:  # XLA would lift the work out of the loop, and always do it.
        only = jnp.zeros(1, jnp.int32)
        settled: Results = lax.cond(certified[0], lambda: results, lambda: solve(only))
        return settled

    def retry_some(state: tuple[Results, Array]) -> tuple[Results, Array]:
        results, pending = state
        is_pending, chosen = lax.top_k(pending, min(len(pending), at_once))
        target = apart(chosen, is_pending > 0, len(pending))
        results = jax.tree.map(
            lambda old, new: old.at[..., target].set(new, mode="drop", **APART),
            results,
            solve(chosen),
        )
        return results, pending.at[chosen].set(0, **APART)

    start = results, (~certified).astype(jnp.float32)
    return lax.while_loop(lambda state: state[1].any(), retry_some, start)[0]


def _of_one_label(log_q: Array, used: Array, with_posterior: bool) -> Cover:
    """It is noisy-OR: some instance must take the label."""
    can_take = log_q[1] > -jnp.inf
    log_any = binary.noisy_or((log_q[1] - log_q[0]).T, can_take.T).log_positive
    log_cover = jnp.where(used > 0, log_any, 0)
    if not with_posterior:
        return Cover(log_cover, None)
    log_taken = jnp.where(can_take, jnp.minimum(log_q[1] - log_cover[None], 0), -jnp.inf)
    return Cover(log_cover, jnp.stack([-jnp.expm1(log_taken), jnp.exp(log_taken)]))


def cover(slots: Slots, with_posterior: bool) -> Cover:
    log_q, used = slots.log_q, slots.used
    k, (n, bags) = len(log_q) - 1, log_q.shape[1:]
    if k == 1:
        return _of_one_label(log_q, used, with_posterior)
    # With fewer than two instances for a label, inclusion-exclusion cancels on most bags.
    if n < 2 * k or bags * n * 2**k < _WORTH_TWO_SOLVERS:
        return scaled_recursion.cover(log_q, used, with_posterior)

    def by_recursion(chosen: Array) -> Cover:
        return scaled_recursion.cover(log_q[..., chosen], used[chosen], with_posterior)

    quick, certified = inclusion_exclusion.cover(slots.q, used)
    quick = quick if with_posterior else quick._replace(posterior=None)
    at_once = _VECTOR_LANES * max(1, bags // (_VECTOR_LANES * _MOST_RETRIES))
    return _retry(quick, certified | ~jnp.isfinite(slots.log_inside), by_recursion, at_once)
