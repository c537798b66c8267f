"""JAX's cache of compiled programs, kept whole and within a bound.

JAX writes an entry in place and never replaces one, so a kill or a full disk would leave a
truncated entry for good. Its own bound on the size stops all writing after such a kill.
"""

import contextlib
import os
import re
from pathlib import Path

from mimljax import storage

LARGEST_BYTES = 2**28
_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_SIGNATURES = (b"\x78\x9c", b"\x28\xb5")  # How zlib and zstd start.
_COMPLAINT = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.*?)'")


def enable() -> None:
    """Call this before JAX is imported. Without a folder to write in, commands just compile."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if _FOLDER not in os.environ:
        with contextlib.suppress(OSError, RuntimeError):
            folder = storage.user_cache() / "jax"
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.environ[_FOLDER] = str(folder)


def trim() -> None:
    """Remove the entries beyond the bound that were used longest ago, in our own folder only."""
    with contextlib.suppress(OSError, RuntimeError):
        entries = {path: path.stat() for path in (storage.user_cache() / "jax").glob("*-cache")}
        last_use = {path: max(about.st_atime, about.st_mtime) for path, about in entries.items()}
        total = 0
        for path in sorted(entries, key=last_use.__getitem__, reverse=True):
            total += entries[path].st_size
            if total > LARGEST_BYTES:
                path.unlink(missing_ok=True)


def _is_damaged(entry: bytes) -> bool:
    """JAX compresses with zstd where that is installed, and else with zlib.

    Environments of both kinds may share the folder, and each can judge only its own entries.
    """
    from jax._src.compilation_cache import compress_executable, decompress_executable

    if entry[:2] in _SIGNATURES and entry[:2] != compress_executable(b"")[:2]:
        return False
    try:
        decompress_executable(entry)
    except Exception:  # Each of the three libraries has an error of its own.
        return True
    return not entry


def heal(warning: str) -> str:
    """Remove the entry that a warning of JAX's is about. Returns what to tell the user."""
    complaint = _COMPLAINT.match(warning)
    if complaint is None or _FOLDER not in os.environ:
        return warning
    folder = Path(os.environ[_FOLDER])
    # The warning names only the program, which may have several entries.
    for path in folder.glob(f"{complaint[2]}-*-cache"):
        with contextlib.suppress(OSError):
            if _is_damaged(path.read_bytes()):
                path.unlink()
    if complaint[1] == "reading":
        return f"A compiled program in {folder} could not be read, and is compiled again."
    return f"Compiled programs could not be kept in {folder}. Check its free space and permissions."
