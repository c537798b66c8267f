"""The commands' cache of compiled programs mends itself and stays within its bound."""

import functools
import os
import subprocess
import sys
import types
import zlib
from pathlib import Path

import pyarrow as pa
import pytest

from mimljax.cli import compilation_cache

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_a_truncated_entry_is_reported_once_and_written_again(tmp_path):
    (tmp_path / "bags.csv").write_text("bag,pitch,length,slope\na,1,2,3\n")
    model = ROOT / "tests" / "files" / "version1-rbf.mimljax"
    own = {"XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": str(ROOT)}
    inherited = {name: value for name, value in os.environ.items() if "CACHE" not in name}

    def predict():
        command = [sys.executable, "-m", "mimljax", "predict", model, "bags.csv", "-o", "out.csv"]
        options = {"cwd": tmp_path, "env": inherited | own, "capture_output": True, "text": True}
        return subprocess.run(command, check=True, **options).stderr

    predict()
    table = (tmp_path / "out.csv").read_text()
    entry = max((tmp_path / "mimljax" / "jax").iterdir(), key=os.path.getsize)
    half = entry.read_bytes()[: entry.stat().st_size // 2]
    entry.write_bytes(half)
    assert predict().count("could not be read") == 1
    assert entry.stat().st_size > len(half)
    assert "could not be read" not in predict()
    assert (tmp_path / "out.csv").read_text() == table


def test_a_write_that_failed_leaves_no_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    (tmp_path / "jit_run-0a-cache").write_bytes(b"")
    warning = "Error writing persistent compilation cache entry for 'jit_run': OSError: No space"
    assert "free space" in compilation_cache.heal(warning)
    assert list(tmp_path.iterdir()) == []


ZSTD = types.SimpleNamespace(
    compress=functools.partial(pa.compress, codec="zstd", asbytes=True),
    decompress=lambda entry: pa.input_stream(pa.py_buffer(entry), "zstd").read(),
)


@pytest.mark.parametrize("in_use", ["zlib", "zstd"])
def test_only_damaged_entries_go_whichever_way_jax_compresses(in_use, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("jax._src.compilation_cache.zstd", ZSTD if in_use == "zstd" else zlib)
    program = bytes(range(256)) * 9
    entries = {"zlib": zlib.compress(program), "zstd": ZSTD.compress(program)}
    entries |= {"cut": entries[in_use][:-9], "zeros": bytes(50), "empty": b""}
    for name, entry in entries.items():
        (tmp_path / f"jit_run-{name}-cache").write_bytes(entry)
    compilation_cache.heal("Error reading persistent compilation cache entry for 'jit_run': cut")
    assert sorted(path.name.split("-")[1] for path in tmp_path.iterdir()) == ["zlib", "zstd"]


def test_the_entries_used_longest_ago_make_room(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(compilation_cache, "LARGEST_BYTES", 250)
    (folder := tmp_path / "mimljax" / "jax").mkdir(parents=True)
    for name, read, written in [("a", 9, 1), ("b", 2, 2), ("c", 3, 3), ("d", 4, 4)]:
        (folder / f"{name}-cache").write_bytes(bytes(100))
        os.utime(folder / f"{name}-cache", (read, written))
    compilation_cache.trim()
    assert sorted(path.name for path in folder.iterdir()) == ["a-cache", "d-cache"]
