import contextlib
import gc
import io
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import jax
import pytest
from jaxtyping import install_import_hook

from mimljax.audio import cache
from mimljax.cli import main

# From here on, these modules check their annotations, shapes included, whenever they are called.
install_import_hook(
    [
        *(f"mimljax.likelihood.{name}" for name in ("decoding", "exact", "propagation", "slots")),
        "mimljax.likelihood.imperfect",
        "mimljax.scorers.tree_growing",
    ],
    "beartype.beartype",
)
# In seconds of compiling. Writing a smaller program down costs more than it spares.
SHARED_ABOVE = 0.15


def pytest_addoption(parser):
    parser.addoption("--optimised", action="store_true", help="compile with XLA's own defaults")


def compile_quickly():
    """Most programs here run once, and take far longer to optimise than to run.

    `host_jit` overrides these flags, so the programs behind `fit` are those that users get.
    """
    flags = ["--xla_backend_optimization_level=0"]
    if jax.__version_info__ < (0, 11):
        flags.append("--xla_cpu_use_fusion_emitters=false")
    os.environ.setdefault("XLA_FLAGS", " ".join(flags))


def pytest_configure(config):
    if not config.getoption("optimised"):
        compile_quickly()
    if config.getoption("numprocesses", None):
        # The workers already fill the cores, and splitting a program among threads adds work.
        split = "--xla_cpu_parallel_codegen_split_count=1"
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {split}".strip()
        # Idle BLAS threads of one worker would spin on the other's core.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    gc.set_threshold(200_000)  # As in the commands: JAX's lasting objects are slow to sweep.
    # Workers and subprocesses share what they compile, for this run only.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        jax.config.update("jax_compilation_cache_dir", folder.name)
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = str(SHARED_ABOVE)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", SHARED_ABOVE)


@pytest.fixture(scope="module")
def own_cache(tmp_path_factory):
    """Keeps the features of test sounds out of the user's cache folder."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        patch.setattr(cache, "_lasting_folder", lambda: folder)
        yield folder


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def data_folder():
    if "MIMLJAX_DATA" not in os.environ:
        pytest.skip("set MIMLJAX_DATA to the folder of public data sets")
    return Path(os.environ["MIMLJAX_DATA"])


@pytest.fixture
def compilations():
    """A list that grows by one for each program that XLA compiles."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(scope="session")
def command():
    def run(*arguments):
        out, err = io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as ended,
        ):
            main.run([str(argument) for argument in arguments])
        return Outcome(ended.value.code, out.getvalue(), err.getvalue())

    return run
