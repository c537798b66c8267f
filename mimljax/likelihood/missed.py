"""A labeller who may leave out one class that is present.

With r = miss_rate / (1 - miss_rate), a bag whose checked classes are truly T is reported as T with
weight 1, and as T less any one class with weight r, both over 1 + r |T|.
"""

import jax.numpy as jnp
from jax import Array


def log_reporting(listed: Array, miss_rate: Array) -> tuple[Array, Array]:
    """The log probability of reporting `listed` classes: if none was missed, and if one was."""
    odds, count = miss_rate / (1 - miss_rate), listed.astype(miss_rate.dtype)
    # Not `safe_log`: at a rate of 0 its derivative would be a wrong number, and NaN is safer.
    return -jnp.log1p(odds * count), jnp.log(odds) - jnp.log1p(odds * (count + 1))
