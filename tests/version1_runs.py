"""The runs that the first release was killed in, to leave the checkpoints in `files/`.

A checkpoint holds a checksum of its inputs, so these use no random numbers.
"""

import functools

import numpy as np
import optax

import mimljax

SIZES = np.array([2 + bag % 5 for bag in range(27)] + [900] * 3)
INSTANCES = (np.arange(3 * SIZES.sum()).reshape(-1, 3) ** 2 % 17 / 8 - 1).astype(np.float32)
BAGS = mimljax.Bags.from_arrays(INSTANCES, SIZES, np.arange(30)[:, None] >> np.arange(2) & 1)
WEIGHTED = functools.partial(mimljax.log_likelihood, novel_weight=0.9)

# For each run, the writes before it was killed, and its options.
RUNS = {
    "lbfgs": (2, {"bag_model": WEIGHTED, "max_steps": 40}),
    "em": (2, {"solver": "em", "max_steps": 40}),
    "adam": (2, {"optimizer": optax.adam(0.05), "max_steps": 40}),
    "minibatches": (14, {"optimizer": optax.adam(0.05), "batch_size": 4, "max_steps": 3}),
}


def apply(params, x):
    return x[:, params["columns"]] @ params["weights"] + params["bias"][None]


def train(name, **options):
    start = {
        "weights": np.eye(3, dtype=np.float32),
        "bias": np.zeros(3, np.float32),
        "columns": np.array([2, 0, 1], np.int32),
    }
    return mimljax.fit(apply, start, BAGS, penalty=0.01, tolerance=0, **RUNS[name][1] | options)
