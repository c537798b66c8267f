"""Value and gradient of `log_likelihood` against a log-space scan with plain autodiff."""

import argparse
import functools

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.timing import compiled, machine, median_seconds
from mimljax import log_likelihood

SHAPES = [(512, 20, 3), (512, 20, 6), (128, 12, 10), (32, 1000, 4), (8, 32, 14)]
ABSENT_CLASSES = 2


def plain_scan(logits, labels, k):
    """One bag, as a careful user would write it: the same 2^k states, one logsumexp a step."""
    subsets = np.arange(2**k)
    sources = np.stack([subsets] + [subsets & ~(1 << c) for c in range(k)])
    columns = jnp.nonzero(labels, size=k)[0] + 1
    log_p = jax.nn.log_softmax(logits)[:, jnp.pad(columns, (1, 0))]

    def step(table, row):
        return jax.nn.logsumexp(table[sources] + row[:, None], axis=0), None

    # A finite log 0 spares the baseline the guards that -inf would need.
    return jax.lax.scan(step, jnp.full(2**k, -1e30).at[0].set(0), log_p)[0][-1]


def value_and_grad(bag_model):
    return jax.value_and_grad(lambda logits, labels: bag_model(logits, labels).sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=2.0, help="deviation of the logits")
    scale = parser.parse_args().scale
    rng = np.random.default_rng(0)
    print(f"{machine()}; logits {scale:g} x normal\n")
    print("| Bags, n, k | Scan, ms | Ours, ms | Ratio | Under `vmap` | Compile, s: scan / ours |")
    print("| --- | --- | --- | --- | --- | --- |")
    ratios = []
    for bags, n, k in SHAPES:
        classes = k + ABSENT_CLASSES
        logits = (scale * rng.normal(size=(bags, n, classes + 1))).astype(np.float32)
        labels = rng.permuted(np.tile(np.arange(classes) < k, (bags, 1)), axis=1)
        ours = functools.partial(log_likelihood, max_labels=k)
        rivals = [jax.vmap(functools.partial(plain_scan, k=k)), ours, jax.vmap(ours)]
        calls, compiling = zip(
            *(compiled(value_and_grad(rival), logits, labels) for rival in rivals), strict=True
        )
        for call in calls[1:]:
            np.testing.assert_allclose(call()[0], calls[0]()[0], rtol=1e-4)
            np.testing.assert_allclose(call()[1], calls[0]()[1], atol=1e-2)
        scan, batched, mapped = median_seconds(calls)
        ratios.append((scan / batched, scan / mapped))
        print(
            f"| {bags}, {n}, {k} | {scan * 1e3:.1f} | {batched * 1e3:.2f} | {scan / batched:.1f} "
            f"| {scan / mapped:.1f} | {compiling[0]:.1f} / {compiling[1]:.1f} |"
        )
    batched, mapped = np.exp(np.log(ratios).mean(0))
    print(f"| Geometric mean | | | **{batched:.1f}** | **{mapped:.1f}** | |")


if __name__ == "__main__":
    main()
