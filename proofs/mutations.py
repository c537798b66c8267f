"""Puts each fault into a copy of the library, and exits non-zero unless its check then fails."""

import argparse
import contextlib
import importlib.util
import io
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from proofs import compiling
from proofs.faults import FAULTS, Fault
from proofs.harness import checks_in

# Found, and not imported: a worker must import its own copy.
PACKAGE = Path(importlib.util.find_spec("mimljax").origin).parent


def mutated(fault: Fault) -> str:
    source = (PACKAGE / fault.file).read_text("utf-8")
    if (count := source.count(fault.right)) != 1:
        raise ValueError(
            f"{fault.file} has {fault.right!r} {count} times, and not once. Bring its row in "
            "proofs/faults.py up to date."
        )
    return source.replace(fault.right, fault.wrong)


def _error_with(fault: Fault) -> float | None:
    """An exception does not count as a catch: the fault must give a wrong number."""
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(PACKAGE, Path(folder) / "mimljax")
        (copy / fault.file).write_text(mutated(fault), "utf-8")
        sys.path.insert(0, folder)
        (check,) = (own for own in checks_in(fault.module) if own.result == fault.result)
        with contextlib.redirect_stderr(io.StringIO()):
            return check.first_error()


def run(faults: Sequence[Fault]) -> bool:
    """Prints a row for each fault, and returns whether all were caught."""
    row, missed = "{:<40} {:<50} {:>8}  {}", 0
    print(row.format("File", "Check", "Error", "Fault"))
    with compiling.workers(False, max_tasks_per_child=1) as pool:  # A new process for each.
        for fault, error in zip(faults, pool.map(_error_with, faults), strict=True):
            verdict = "MISSED" if error is None else f"{error:.1e}"
            change = f"{fault.right} -> {fault.wrong}"
            print(row.format(fault.file, fault.result, verdict, change), flush=True)
            missed += error is None
    print(f"\n{len(faults) - missed} caught, {missed} missed")
    return not missed


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m proofs.mutations", description=__doc__)
    parser.add_argument("file", nargs="?", default="", help="only files whose path has this text")
    text = parser.parse_args().file
    chosen = [fault for fault in FAULTS if text in fault.file]
    if not chosen:
        parser.error(f"proofs/faults.py has no file with {text!r} in its path.")
    sys.exit(0 if run(chosen) else 1)
