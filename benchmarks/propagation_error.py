"""How far `method="bp"` is from the exact answer, on 32 bags with logits 2 x normal."""

import numpy as np

from benchmarks.timing import print_table
from mimljax import bp_converged, log_likelihood, posterior


def rows():
    yield "n, k", "Mean total variation", "Worst instance", "Mean error in log p", "Converged"
    for n, k in [(12, 10), (30, 12), (60, 12)]:
        logits = 2 * np.random.default_rng(0).normal(size=(32, n, k + 1)).astype(np.float32)
        labels = np.ones((32, k), bool)
        value, beliefs = (
            np.abs(function(logits, labels, method="bp") - function(logits, labels))
            for function in (log_likelihood, posterior)
        )
        variation, converged = beliefs.sum(2) / 2, np.mean(bp_converged(logits, labels))
        errors = variation.mean(), variation.max(), value.mean()
        yield f"{n}, {k}", *(f"{error:.2g}" for error in errors), f"{converged:.0%}"


if __name__ == "__main__":
    print_table(rows())
