"""A training step on bag labels against a fully supervised softmax step on the same instances."""

import functools
import time

import jax
import numpy as np
import optax

from benchmarks.data import has_data, read
from benchmarks.timing import compiled, machine, median_seconds, print_table
from mimljax import Bags, make_train_step
from mimljax.scorers import linear, mlp

ADAM = optax.adam(1e-3)
LOOP = 8


def supervised_step(apply, state, instances, targets):
    def loss(params):
        logits = apply(params, instances)
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets).mean()

    params, opt_state = state
    value, gradient = jax.value_and_grad(loss)(params)
    updates, opt_state = ADAM.update(gradient, opt_state)
    return (optax.apply_updates(params, updates), opt_state), value


def in_a_loop(step):
    """Without the cost of a call for each step."""
    return lambda state, *data: jax.lax.scan(lambda at, _: step(at, *data), state, length=LOOP)


def first_seconds(step, *inputs):
    """The first call: tracing, compiling and running."""
    jax.clear_caches()
    inputs, start = jax.device_put(inputs), time.perf_counter()
    jax.block_until_ready(jax.jit(step)(*inputs))
    return time.perf_counter() - start


def compare(name, scorer, bags, warm_up_steps):
    """Both are timed after some training, since the cost of a bag depends on its logits."""
    rng, outputs = np.random.default_rng(0), len(bags.class_names) + 1
    init, step = make_train_step(scorer.apply, ADAM)
    state = init(scorer.init(jax.random.key(0), bags.instances.shape[1], outputs))
    packed, jitted = jax.device_put(bags.packed()), jax.jit(step)
    for _ in range(warm_up_steps):
        state, _ = jitted(state, packed)
    targets = rng.integers(outputs, size=len(bags.instances))
    rival = functools.partial(supervised_step, scorer.apply)
    steps = (rival, tuple(state), bags.instances, targets), (step, state, packed)
    calls = [
        compiled(wrap(own), *inputs)[0]
        for wrap in (in_a_loop, lambda own: own)
        for own, *inputs in steps
    ]
    supervised, ours, one_supervised, one_of_ours = median_seconds(calls, rounds=5)
    times = (f"{seconds / LOOP * 1e3:.1f}" for seconds in (supervised, ours))
    firsts = np.median([[first_seconds(*own) for own in steps] for _ in range(3)], 0)
    ratios = ours / supervised, one_of_ours / one_supervised
    first = f"{firsts[0]:.1f} / {firsts[1]:.1f}", f"{firsts[1] / firsts[0]:.1f}"
    return name, *times, *(f"{ratio:.2f}" for ratio in ratios), *first


def with_features(bags, features):
    return Bags.from_list(bags.split(features.astype(np.float32)), bags.labels)


def rows():
    rng = np.random.default_rng(0)
    first = "First step, s: supervised / ours", "Ratio"
    yield "Step", "Supervised, ms", "Ours, ms", "Ratio", "Ratio, one call a step", *first
    if has_data():
        song = read("miml/hja_birdsong")
        standard = (song.instances - song.instances.mean(0)) / song.instances.std(0)
        yield compare("Bird song, linear", linear, with_features(song, standard), 2000)
        wide = np.tanh(standard @ rng.normal(size=(standard.shape[1], 512)) / 6)
        yield compare("Bird song, 512 features, MLP", mlp, with_features(song, wide), 100)
    label_sets = [set(rng.choice(1000, rng.integers(1, 6), replace=False)) for _ in range(512)]
    many = Bags.from_list(
        rng.normal(size=(512, 20, 38)).astype(np.float32), label_sets, class_names=range(1000)
    )
    yield compare("512 bags of 20, C = 1,000, k <= 5, linear", linear, many, 10)


if __name__ == "__main__":
    print(machine())
    print_table(rows())
