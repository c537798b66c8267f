"""Time and peak memory on large problems, each in a process of its own."""

import functools
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np
import optax

from benchmarks.timing import compiled, machine, print_table
from mimljax import Bags, fit, log_likelihood
from mimljax.scorers import linear

FEATURES, CLASSES, BAG_SIZE = 32, 5, 20


def gradient(n, k):
    logits = 2 * np.random.default_rng(0).normal(size=(n, k + 1)).astype(np.float32)
    logits[:, 0] += np.log(n)  # Each class is expected about once.
    value = functools.partial(log_likelihood, max_labels=k)
    call, _ = compiled(jax.value_and_grad(value), logits, np.ones(k, bool), np.ones(n, bool))
    start = time.perf_counter()
    assert all(np.isfinite(part).all() for part in call())
    return time.perf_counter() - start


def planted(rng, sizes):
    truth = np.repeat(rng.integers(CLASSES + 1, size=len(sizes)), sizes)
    truth = np.where(
        rng.random(len(truth)) < 0.1, rng.integers(CLASSES + 1, size=len(truth)), truth
    )
    instances = rng.standard_normal((len(truth), FEATURES), np.float32)
    instances[np.arange(len(truth)), truth] += 3
    starts = np.cumsum(sizes) - sizes
    return instances, np.logical_or.reduceat(truth[:, None] == np.arange(1, CLASSES + 1), starts)


def timed_fit(bags, **options):
    start = time.perf_counter()
    fit(linear.apply, linear.init(jax.random.key(0), FEATURES, CLASSES + 1), bags, **options)
    return time.perf_counter() - start


def one_huge_bag():
    sizes = np.array([BAG_SIZE] * 5000 + [50_000])
    instances, labels = planted(np.random.default_rng(0), sizes)
    return timed_fit(Bags.from_arrays(instances, sizes, labels), penalty=0.01)


def streaming(count):
    rng, sizes, labels = np.random.default_rng(0), np.full(5000, BAG_SIZE), []
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "instances").open("wb") as file:
            for _ in range(count // sizes.sum()):
                instances, some = planted(rng, sizes)
                instances.tofile(file)
                labels.append(some)
        on_disk = np.memmap(Path(folder, "instances"), np.float32, "r", shape=(count, FEATURES))
        bags = Bags.from_arrays(on_disk, np.full(count // BAG_SIZE, BAG_SIZE), np.vstack(labels))
        ends = []
        options = {"optimizer": optax.adam(0.01), "batch_size": 512, "max_steps": 2}
        timed_fit(bags, progress=lambda *_: ends.append(time.perf_counter()), **options)
        return ends[1] - ends[0]


def _measure(case, *arguments):
    """Linux only. The portable getrusage would include the parent's peak."""
    seconds = case(*arguments)
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]
    return f"{seconds:.1f}", f"{int(peak) * 1024 / 1e9:.2f}"


def apart(case, *arguments):
    """The seconds that `case` returns, and the peak memory of a new process that runs it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, case, *arguments).result()


CASES = {
    "Value and gradient, n = 100, k = 20": functools.partial(gradient, 100, 20),
    "Value and gradient, n = 30, k = 20, by the recursion": functools.partial(gradient, 30, 20),
    "Value and gradient, n = 1,000,000, k = 5": functools.partial(gradient, 10**6, 5),
    "A whole fit with compiling, 5,000 bags of 20 and one of 50,000": one_huge_bag,
    "One pass over 1 million instances on disk": functools.partial(streaming, 10**6),
    "One pass over 10 million instances on disk": functools.partial(streaming, 10**7),
}


def rows():
    yield "Case", "Seconds", "Peak memory, GB"
    for name, case in CASES.items():
        yield name, *apart(case)


if __name__ == "__main__":
    print_table(rows())
    print(f"\n{machine()}")
