"""Draws how the time for a value and gradient grows with n, k and the number of bags."""

import argparse
import functools

import numpy as np
from matplotlib.figure import Figure

from benchmarks.likelihood_speed import value_and_grad
from benchmarks.timing import compiled, machine, median_seconds
from mimljax import log_likelihood

BASE = {"bags": 32, "n": 64, "k": 4}
SWEEPS = {"n": [64, 512, 4096, 32768], "k": [4, 7, 10, 13], "bags": [32, 256, 2048, 16384]}
TITLES = {"n": "Instances in a bag, n", "k": "Labels on a bag, k", "bags": "Bags"}


@functools.cache
def milliseconds(bags, n, k):
    logits = 2 * np.random.default_rng(0).standard_normal((bags, n, k + 1), np.float32)
    function = value_and_grad(functools.partial(log_likelihood, max_labels=k))
    return 1e3 * median_seconds([compiled(function, logits, np.ones((bags, k), bool))[0]], 3)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", default="scaling.png")
    output = parser.parse_args().output
    figure = Figure(figsize=(9, 3), layout="constrained")
    for axis, (name, values) in zip(
        figure.subplots(1, 3, sharey=True), SWEEPS.items(), strict=True
    ):
        times = [milliseconds(**BASE | {name: value}) for value in values]
        growth = 2.0 ** np.array(values) if name == "k" else np.array(values)
        axis.plot(values, times, "o-", label="Measured")
        axis.plot(
            values, times[-1] * growth / growth[-1], ":k", label="2^k" if name == "k" else "Linear"
        )
        fixed = ", ".join(f"{other} = {value}" for other, value in BASE.items() if other != name)
        axis.set(
            xlabel=TITLES[name],
            title=fixed,
            yscale="log",
            xscale="linear" if name == "k" else "log",
        )
        axis.legend(frameon=False)
    figure.axes[0].set_ylabel("Value and gradient, ms")
    figure.savefig(output, dpi=90)
    print(f"{machine()}\nWrote {output}")


if __name__ == "__main__":
    main()
