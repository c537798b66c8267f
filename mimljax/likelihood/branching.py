"""The test for a `cond` between a quick solver and a safe one."""

from jax import Array
from jax.custom_batching import custom_vmap


@custom_vmap
def any_across_vmap(flags: Array) -> Array:
    """Whether any flag is set, across `vmap` too: a `cond` on each bag would run both branches."""
    return flags.any()


any_across_vmap.def_vmap(lambda size, mapped, flags: (any_across_vmap(flags), False))
