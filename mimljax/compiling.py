"""`jax.jit` for the programs that the library runs from the host, where a user waits for XLA."""

from collections.abc import Callable
from typing import Any

import jax

# For the CPU backend of JAX 0.10; later versions have no older code generator to choose. That one
# compiles our many small kernels in 0.6 of the time, and reduces a short axis faster than YNNPACK.
_OPTIONS = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}


def host_jit(function: Callable[..., Any], **options: Any) -> Any:
    """The result cannot be called under another `jit`: JAX takes options at the top level only."""
    tuned = _OPTIONS if jax.__version_info__ < (0, 11) else None
    return jax.jit(function, compiler_options=tuned, **options)
