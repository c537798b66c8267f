"""Settings for a process whose time goes on compiling programs that run only once."""

import gc
import os

import jax


def compile_quickly() -> None:
    """XLA hardly optimises. Call it before JAX's first computation.

    `host_jit` overrides these flags, so the programs behind `fit` are those that users get.
    """
    flags = ["--xla_backend_optimization_level=0", "--xla_cpu_parallel_codegen_split_count=1"]
    if jax.__version_info__ < (0, 11):
        flags.append("--xla_cpu_use_fusion_emitters=false")
    os.environ.setdefault("XLA_FLAGS", " ".join(flags))


def workers() -> int:
    """How many processes to start. Those that start from now on have one BLAS thread each."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 4)


def start_worker(optimised: bool) -> None:
    # The workers share any accelerator, so none may take all of its memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    gc.disable()  # JAX's lasting objects are slow to sweep, and a worker's life is short.
    if not optimised:
        compile_quickly()
