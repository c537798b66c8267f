"""The choice between a quick solver, and a safe one for when that may have underflowed."""

import jax
from jax import Array
from jax.custom_batching import custom_vmap

quick_only = jax.make_user_context(default_value=False)
"""Under `with quick_only(True)`, programs leave out the safe solvers, which are slow to compile.

Where one is needed, the gradient is NaN, and the log-likelihood is only an upper bound.
"""


@custom_vmap
def any_across_vmap(flags: Array) -> Array:
    """Whether any flag is set, across `vmap` too: a `cond` on each bag would run both branches."""
    return flags.any()


any_across_vmap.def_vmap(lambda size, mapped, flags: (any_across_vmap(flags), False))
