"""`jax.jit` for the programs that the library runs from the host, where a user waits for XLA."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

_ROWS_IN_A_CALL = 4096


def _compiler_options() -> dict[str, Any]:
    """Those that shorten the compiling of many small kernels, and do not slow them."""
    if jax.default_backend() != "cpu":
        return {}
    options: dict[str, Any] = {"xla_backend_optimization_level": 2}
    if jax.__version_info__ < (0, 11):  # Later versions have dropped the older code generator.
        options["xla_cpu_use_fusion_emitters"] = False
        # YNNPACK is slow to reduce a short axis, and to multiply along a long one.
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
    return options


def host_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """The result cannot be called under another `jit`: JAX takes options at the top level only."""

    @functools.cache  # Asking for the backend starts it, which an import must not do.
    def jitted() -> Any:
        return jax.jit(function, compiler_options=_compiler_options(), **options)

    return functools.wraps(function)(lambda *arguments: jitted()(*arguments))


def in_one_shape(function: Callable[[np.ndarray], jax.Array], rows: np.ndarray) -> np.ndarray:
    """Apply a compiled function to any number of rows, without compiling it for each number."""
    results = []
    for start in range(0, max(len(rows), 1), _ROWS_IN_A_CALL):
        some = rows[start : start + _ROWS_IN_A_CALL]
        padded = np.empty((_ROWS_IN_A_CALL, *rows.shape[1:]), rows.dtype)
        padded[: len(some)] = some
        padded[len(some) :] = some[0] if len(some) else 1  # Any scorer is finite on a real row.
        results.append(np.asarray(function(padded))[: len(some)])
    return np.concatenate(results)
