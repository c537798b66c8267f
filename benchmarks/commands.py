"""The commands in processes of their own, from this checkout or from an earlier revision."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from mimljax.storage import user_cache

ROOT = Path(__file__).parents[1]
# An empty cache folder must not mean another download.
HUB_CACHE = user_cache().parent / "huggingface"


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    """Of peak memory, on Linux. A child's peak is at least what its parent held."""


def started(arguments, cache, checkout=None) -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-m", "mimljax", *map(str, arguments)],
        env={"HF_HOME": str(HUB_CACHE)} | os.environ | {"XDG_CACHE_HOME": str(cache)},
        cwd=checkout,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def run(arguments, cache, checkout=None) -> Cost:
    start, process = time.perf_counter(), started(arguments, cache, checkout)
    said = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(said)
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)


def run_cold(arguments, checkout=None) -> Cost:
    with tempfile.TemporaryDirectory() as cache:
        return run(arguments, cache, checkout)


def unpack(revision: str, folder: Path) -> Path:
    archive = folder.with_suffix(".zip")
    subprocess.run(["git", "archive", "-o", archive, revision], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, folder)
    return folder
