"""Arrays sharded over `jax.make_mesh`'s default axes must give the unsharded results."""

import functools

import jax
import numpy as np
import optax

import mimljax
from mimljax.scorers import linear
from tests.planted import CONTEXTS, birds

rng = np.random.default_rng(0)
LOGITS = rng.normal(size=(4, 6, 4)).astype(np.float32)
LABELS, MASK = rng.random((4, 3)) < 0.6, np.arange(6) < rng.integers(3, 7, (4, 1))
FUNCTIONS = {
    "log_likelihood": mimljax.log_likelihood,
    # Without jit or a mesh that is set, JAX cannot differentiate even a sum of such arrays.
    "gradient": jax.jit(jax.grad(lambda *inputs: mimljax.log_likelihood(*inputs).sum())),
    "vmap": jax.vmap(mimljax.log_likelihood),
    "posterior": mimljax.posterior,
    "best": mimljax.most_likely_labels,
    "sample": lambda *inputs: mimljax.sample_labels(jax.random.key(0), *inputs),
    "bp": functools.partial(mimljax.log_likelihood, method="bp"),
    "label_probabilities": lambda z, _, mask: mimljax.label_probabilities(z, mask),
    "imperfect": lambda z, y, mask: mimljax.log_likelihood(
        z, y, mask, unknown=y[:, ::-1], allowed=z > -1.5, miss_rate=0.1, contexts=CONTEXTS
    ),
    "instances": lambda z, _, mask: mimljax.instance_probabilities(z, mask, contexts=CONTEXTS),
    "per class": lambda z, *rest: mimljax.per_class_log_likelihood(z[..., 1:], *rest),
    "one of K": lambda z, *rest: mimljax.one_of_k_log_likelihood(z[..., 1:], *rest),
    "noisy-OR": lambda z, y, mask: mimljax.noisy_or_log_likelihood(z[..., 0], y[:, 0], mask),
    "weights": lambda z, y, mask: mimljax.milboost_weights(z[..., 0], y[:, 0], mask),
}


def assert_same(ours, expected, name):
    for pair in zip(jax.tree.leaves(ours), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-6, err_msg=name)


def main():
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    mesh = jax.make_mesh((2, 2), ("bags", "instances"))

    def shard(arrays, *axes):
        return jax.device_put(arrays, jax.NamedSharding(mesh, jax.P(*axes)))

    by_bag = shard((LOGITS, LABELS, MASK), "bags")
    by_both = shard(LOGITS, "bags", "instances"), by_bag[1], shard(MASK, "bags", "instances")
    for name, function in FUNCTIONS.items():
        expected = function(LOGITS, LABELS, MASK)
        assert_same(function(*by_bag), expected, name)
        with jax.set_mesh(mesh):
            assert_same(jax.jit(function)(*by_both), expected, name)

    bags, start = birds(), linear.init(jax.random.key(0), 3, 4)
    init, step = mimljax.make_train_step(linear.apply, optax.sgd(0.1))
    (batch,), step = bags.batches(), jax.jit(step)
    train = functools.partial(mimljax.fit, linear.apply, start, bags, max_steps=3)
    expected = step(init(start), batch), train()
    assert_same(step(init(start), shard(batch, "bags")), expected[0], "step")
    with jax.set_mesh(mesh):
        assert_same((step(init(start), shard(batch, "bags")), train()), expected, "with a mesh set")
        assert_same(train(mesh=mesh), expected[1], "fit on the mesh")


if __name__ == "__main__":
    main()
