"""Tables with a row for each subset of a bag's k labels. Bit c of the row's number is label c."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

Table = Float[Array, "subsets bags"]

# Constant index tables run faster, but larger ones would swell the compiled program.
_LARGEST_CONSTANT_TABLE = 2**15
_WHOLE_ROWS = lax.GatherDimensionNumbers((1,), (0,), (0,))


def numbers(k: int) -> Array | np.ndarray:
    arange = np.arange if 2**k <= _LARGEST_CONSTANT_TABLE else jnp.arange
    return arange(2**k, dtype=np.int32)


def take(table: Table, subsets: Array | np.ndarray) -> Float[Array, "taken bags"]:
    """`table[subsets]`, without the index arithmetic that would slow tracing and compiling."""
    return lax.gather(
        table, subsets[:, None], _WHOLE_ROWS, (1, table.shape[1]), mode="promise_in_bounds"
    )
