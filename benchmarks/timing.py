"""Timing that keeps compilation apart and gives rivals the same conditions."""

import os
import platform
import time

import jax
import numpy as np


def machine() -> str:
    device = jax.devices()[0]
    return (
        f"jax {jax.__version__}, Python {platform.python_version()}, "
        f"{device.device_kind} ({platform.machine()}, {os.cpu_count()} cores)"
    )


def compiled(function, *args):
    """A call with no arguments that runs the compiled function, and the seconds to compile it."""
    args = jax.device_put(args)
    start = time.perf_counter()
    executable = jax.jit(function).lower(*args).compile()
    return lambda: jax.block_until_ready(executable(*args)), time.perf_counter() - start


def median_seconds(calls, rounds: int = 7, seconds_per_round: float = 0.15) -> list[float]:
    """The calls take turns, so that a slow spell of the machine hits them all."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, record in zip(calls, times, strict=True):
            call()
            count, start = 0, time.perf_counter()
            while count == 0 or time.perf_counter() - start < seconds_per_round:
                call()
                count += 1
            record.append((time.perf_counter() - start) / count)
    return [float(np.median(record)) for record in times]


def print_table(rows) -> None:
    """In Markdown, each row as soon as it is known. The first is the header."""
    for number, row in enumerate(rows):
        rule = "\n" + "| --- " * len(row) + "|" if number == 0 else ""
        print("\n" * (number == 0) + f"| {' | '.join(map(str, row))} |{rule}", flush=True)
