"""Settings for processes whose time goes on compiling programs that run only once."""

import gc
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from typing import Any

_LOOP_PASSES = "simplify-while-loops,while-loop-invariant-code-motion"


def _start_worker(optimised: bool) -> None:
    import jax

    gc.disable()  # JAX's lasting objects are slow to sweep, and a worker's life is short.
    # The workers already fill the cores, and splitting a program among threads adds work.
    flags = ["--xla_cpu_parallel_codegen_split_count=1"]
    if not optimised:
        flags += ["--xla_backend_optimization_level=0", f"--xla_disable_hlo_passes={_LOOP_PASSES}"]
        flags += ["--xla_cpu_use_fusion_emitters=false"] * (jax.__version_info__ < (0, 11))
    os.environ.setdefault("XLA_FLAGS", " ".join(flags))


def workers(optimised: bool, **options: Any) -> ProcessPoolExecutor:
    """One for each core, up to four. This process need not import JAX, which takes seconds."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # They share any accelerator.
    os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", "false")
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    context = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
    context.set_forkserver_preload(["jax", "chex", "optax", "scipy.special"])
    return ProcessPoolExecutor(min(cores or 1, 4), context, _start_worker, (optimised,), **options)
