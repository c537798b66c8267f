"""A convolutional net in `fit`, against a Python loop over the step of `make_train_step`."""

import time

import jax
import numpy as np
import optax

import mimljax
from benchmarks.timing import machine, median_seconds, print_table

BAGS, SIZE, SIDE, CHANNELS, CLASSES, EPOCHS, BATCH = 256, 8, 28, 32, 3, 4, 32
ADAM = optax.adam(1e-3)


def apply(params, pictures):
    for kernel in params["kernels"]:
        layout = "NHWC", "HWIO", "NHWC"
        pictures = jax.lax.conv_general_dilated(
            pictures, kernel, (2, 2), "SAME", None, None, layout
        )
        pictures = jax.nn.relu(pictures)
    return pictures.mean((1, 2)) @ params["head"]


def problem():
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    labels = rng.random((BAGS, CLASSES)) < 0.4
    bags = mimljax.Bags.from_list(list(normal(BAGS, SIZE, SIDE, SIDE, 1)), labels)
    kernels = [normal(3, 3, 1, CHANNELS) / 3, normal(3, 3, CHANNELS, CHANNELS) / 12]
    return bags, {"kernels": kernels, "head": normal(CHANNELS, CLASSES + 1) / 4}


def compare(bags, params, batch_size):
    init, step = mimljax.make_train_step(apply, ADAM)
    step, packed = jax.jit(step), jax.device_put(bags.packed())

    def by_hand():
        state = init(params)
        for epoch in range(EPOCHS):
            for batch in bags.batches(batch_size, seed=epoch) if batch_size else [packed]:
                state, _ = step(state, batch)
        jax.block_until_ready(state)

    def by_fit():
        options = {"batch_size": batch_size, "max_steps": EPOCHS, "tolerance": 0.0}
        mimljax.fit(apply, params, bags, optimizer=ADAM, **options)

    firsts = []
    for call in by_hand, by_fit:
        start = time.perf_counter()
        call()
        firsts.append(time.perf_counter() - start)
    loop, fit = median_seconds([by_hand, by_fit])
    compiling = f"{firsts[0] - loop:.1f} / {firsts[1] - fit:.1f}"
    return batch_size or "All", f"{loop:.2f}", f"{fit:.2f}", f"{fit / loop:.2f}", compiling


if __name__ == "__main__":
    print(machine())
    header = "Bags in a step", "Loop, s", "`fit`, s", "Ratio", "Compiling, s: loop / `fit`"
    print_table([header, *(compare(*problem(), size) for size in (None, BATCH))])
