"""Noisy-OR, the MIL-Boost weights and the other poolings, against mpmath."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

from mimljax import milboost_weights, noisy_or_log_likelihood, per_class_log_likelihood
from tests.hessians import assert_hessian

pytestmark = pytest.mark.numerical

POOLINGS = {
    "noisy_or": lambda p: 1 - mpmath.fprod(1 - x for x in p),
    "generalised_mean": lambda p: mpmath.root(mpmath.fsum(x**5 for x in p) / len(p), 5),
    "log_sum_exp": lambda p: mpmath.log(mpmath.fsum(mpmath.exp(5 * x) for x in p) / len(p)) / 5,
}
gradient = jax.jit(jax.grad(lambda *inputs: noisy_or_log_likelihood(*inputs).sum()))


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(400):
        yield


def sigmoid(score):
    return 1 / (1 + mpmath.exp(-mpmath.mpf(float(score))))


def sweep(dtype):
    centres = np.repeat([-100, -60, -39, -19, -17, -5, 0, 5, 17, 19, 40, 100], 2)
    scores = centres[:, None] + np.random.default_rng(0).normal(size=(24, 4))
    scores[::3, 0] *= -1
    return scores.astype(dtype), np.arange(24) % 2 == 1


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize("pooling", POOLINGS)
def test_values_from_minus_100_to_100(pooling, dtype, tolerance, float64):
    scores, labels = sweep(dtype)

    def values(scores):
        return per_class_log_likelihood(scores[..., None], labels[:, None], pooling=pooling)

    chances = [POOLINGS[pooling]([sigmoid(score) for score in bag]) for bag in scores]
    expected = [float(mpmath.log(p if y else 1 - p)) for p, y in zip(chances, labels, strict=True)]
    found = jax.jit(values)(scores)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance / 100)
    assert np.isfinite(jax.jit(jax.grad(lambda z: values(z).sum()))(scores)).all()


@pytest.mark.parametrize("weights", [milboost_weights, gradient])
def test_weights_from_minus_100_to_100_in_float32(weights):
    scores, labels = sweep(np.float32)
    for found, bag, label in zip(weights(scores, labels), scores, labels, strict=True):
        p = [sigmoid(score) for score in bag]
        chance = POOLINGS["noisy_or"](p)
        expected = [float(x * (1 - chance) / chance if label else -x) for x in p]
        np.testing.assert_allclose(found, expected, rtol=5e-5, atol=1e-36)


@pytest.mark.parametrize("score", [-100, -30, -12, -5, 100])
def test_bags_of_100_000(score):
    scores, labels = np.full((2, 100_000), score, np.float32), np.array([False, True])
    log_none = 100_000 * mpmath.log(1 - sigmoid(score))
    some = -mpmath.expm1(log_none)
    values = [float(log_none), float(mpmath.log(some))]
    weights = [float(-sigmoid(score)), float(sigmoid(score) * mpmath.exp(log_none) / some)]
    np.testing.assert_allclose(
        noisy_or_log_likelihood(scores, labels), values, rtol=1e-5, atol=1e-36
    )
    for function in (milboost_weights, gradient):
        np.testing.assert_allclose(function(scores, labels)[:, 7], weights, rtol=3e-5, atol=1e-36)


@pytest.mark.parametrize("function", [milboost_weights, gradient])
def test_padding_infinities_and_impossible_bags(function):
    inf, nan = np.inf, np.nan
    scores = np.float32(
        [[0, nan], [nan, inf], [-inf, -inf], [inf, 0], [inf, 0], [-inf, 0], [nan, nan]]
    )
    mask = np.array([[1, 0], [0, 0], [1, 1], [1, 1], [1, 1], [1, 1], [0, 0]], bool)
    labels = np.array([1, 1, 1, 0, 1, 1, 0], bool)
    half = np.log(0.5)
    values = noisy_or_log_likelihood(scores, labels, mask)
    np.testing.assert_allclose(values, [half, -inf, -inf, -inf, 0, half, 0], rtol=1e-6)
    expected = np.zeros((7, 2))
    expected[0, 0] = expected[5, 1] = 0.5
    np.testing.assert_allclose(function(scores, labels, mask), expected, rtol=1e-6)


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.slow
def test_every_pooling_ignores_padding_and_has_second_derivatives(pooling, float64):
    logits = np.random.default_rng(0).normal(-1, 2, size=(3, 3, 2))
    labels, mask = (
        np.array([[1, 0], [0, 1], [0, 0]], bool),
        np.array([[1, 1, 1], [1, 0, 1], [0, 0, 0]], bool),
    )

    @jax.jit
    def value(logits):
        padded = jnp.where(mask[..., None], logits, jnp.nan)
        return per_class_log_likelihood(padded, labels, mask, pooling=pooling)

    weights = np.array([1.5, -0.75, 2])  # So that a rule must use each bag's own cotangent.

    def definition(flat):
        total = 0
        for bag, c in np.ndindex(2, 2):
            scores = flat.reshape(logits.shape)[bag, mask[bag], c]
            p = POOLINGS[pooling]([1 / (1 + mpmath.exp(-score)) for score in scores])
            total += weights[bag] * mpmath.log(p if labels[bag, c] else 1 - p)
        return total

    alone = per_class_log_likelihood(logits[1, ::2], labels[1], pooling=pooling)
    np.testing.assert_allclose(value(logits)[1:], [alone, 0], rtol=1e-14)
    assert_hessian(
        lambda flat: value(flat.reshape(logits.shape)) @ weights, definition, logits.ravel()
    )


@pytest.mark.parametrize("function", [noisy_or_log_likelihood, milboost_weights])
def test_vmap_half_precision_and_errors(function):
    scores, labels = sweep(np.float16)
    mapped = jax.jit(jax.vmap(function))(scores, labels)
    assert mapped.dtype == np.float32
    np.testing.assert_allclose(mapped, function(scores, labels), rtol=1e-5)
    with pytest.raises(ValueError, match=r"\(24, 4\).*\(24, 4\).*one for each bag"):
        function(scores, scores > 0)
    with pytest.raises(TypeError, match="boolean"):
        function(scores, np.where(labels, 1, -1))
