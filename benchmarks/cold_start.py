"""What a user waits for: whole commands, with an empty and then a filled compilation cache."""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.data import has_data, path
from benchmarks.timing import machine
from mimljax.storage import user_cache

# An empty cache folder must not mean another download.
HUB_CACHE = user_cache().parent / "huggingface"


def seconds(arguments, folder):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "mimljax", *arguments],
        env={"HF_HOME": str(HUB_CACHE)} | os.environ | {"XDG_CACHE_HOME": folder},
        capture_output=True,
        check=True,
    )
    return time.perf_counter() - start


def main():
    commands = {"`mimljax demo`": lambda folder: ["demo", "-o", f"{folder}/demo.png"]}
    if has_data():
        song = str(path("miml/hja_birdsong"))
        commands["`mimljax fit` on bird song"] = lambda folder: ["fit", song, "-o", f"{folder}/m"]
    print(f"{machine()}\n\n| Command | Cold, s | Warm, s |\n| --- | --- | --- |")
    for name, arguments in commands.items():
        with tempfile.TemporaryDirectory() as folder:
            cold, warm = (seconds(arguments(folder), folder) for _ in range(2))
        print(f"| {name} | {cold:.1f} | {warm:.1f} |", flush=True)


if __name__ == "__main__":
    main()
