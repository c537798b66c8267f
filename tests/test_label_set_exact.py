"""The label-set functions against full enumeration, in float64."""

import functools
from collections import Counter

import jax
import mpmath
import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import chisquare

import mimljax
from tests import reference
from tests.hessians import assert_hessian

pytestmark = [pytest.mark.numerical, pytest.mark.usefixtures("float64")]
MODELS = pytest.mark.parametrize(("novel", "weight"), [(True, 1.0), (True, 0.4), (False, 1.0)])


@functools.cache
def random_bags(novel, weight, scale=2.0):
    """Every label set on three classes, with one to four instances and holes in the mask."""
    rng = np.random.default_rng(0)
    logits = scale * rng.normal(size=(64, 4, 3 + novel))
    logits[rng.random(logits.shape) < 0.1] = -np.inf
    logits[np.isinf(logits).all(-1)] = 0
    labels = (np.arange(64)[:, None] >> np.arange(3)) & 1 == 1
    mask = rng.permuted(np.arange(4) <= np.arange(64)[:, None] // 16, axis=1)
    exact = [
        reference.assignments(z[m], y, novel, weight)
        for z, y, m in zip(logits, labels, mask, strict=True)
    ]
    logits[~mask] = np.nan
    return logits, labels, mask, exact


@MODELS
def test_value_posterior_and_gradient(novel, weight):
    logits, labels, mask, exact = random_bags(novel, weight)
    options = {"novel": novel, "novel_weight": weight}
    values = mimljax.log_likelihood(logits, labels, mask, **options)
    posteriors = mimljax.posterior(logits, labels, mask, **options)
    gradients = jax.grad(lambda z: mimljax.log_likelihood(z, labels, mask, **options).sum())(logits)
    assert values.dtype == posteriors.dtype == np.float64
    assert 10 < np.isneginf(values).sum() < 40
    for bag, weights in enumerate(exact):
        expected, slope = np.zeros((2, *logits[bag].shape))
        if total := sum(weights.values()):
            expected[mask[bag]] = reference.marginals(weights, logits[bag, mask[bag]].shape)
            slope[mask[bag]] = expected[mask[bag]] - softmax(logits[bag, mask[bag]], 1)
        np.testing.assert_allclose(values[bag], np.log(total) if total else -np.inf, 1e-13, 1e-13)
        np.testing.assert_allclose(posteriors[bag], expected, rtol=1e-12)
        np.testing.assert_allclose(gradients[bag], slope, atol=1e-13)


@MODELS
def test_best_assignment(novel, weight):
    logits, labels, mask, exact = random_bags(novel, weight)
    best = np.asarray(
        mimljax.most_likely_labels(logits, labels, mask, novel=novel, novel_weight=weight)
    )
    assert (best[~mask] == -1).all()
    for found, real, weights in zip(best, mask, exact, strict=True):
        if sum(weights.values()):
            assert weights[tuple(found[real])] == pytest.approx(max(weights.values()), rel=1e-13)
        else:
            assert (found[real] == -2).all()


@MODELS
def test_samples_follow_the_joint_posterior(novel, weight):
    logits = 0.6 * np.random.default_rng(1).normal(size=(4, 3 + novel))
    labels, draws = np.array([True, False, True]), 40_000
    exact = reference.assignments(logits, labels, novel, weight)
    sample = functools.partial(mimljax.sample_labels, novel=novel, novel_weight=weight)
    samples = sample(jax.random.key(0), np.tile(logits, (draws, 1, 1)), np.tile(labels, (draws, 1)))
    counts = Counter(map(tuple, np.asarray(samples).tolist()))
    assert set(counts) <= set(exact)
    expected = np.array(list(exact.values())) * draws / sum(exact.values())
    assert chisquare([counts[y] for y in exact], expected).pvalue > 0.001


@pytest.mark.parametrize("novel", [True, False])
def test_label_probabilities_sum_over_label_sets(novel):
    logits, _, mask, _ = random_bags(novel, 1.0, scale=12.0)
    found = mimljax.label_probabilities(logits, mask, novel=novel)
    label_sets = (np.arange(8)[:, None] >> np.arange(3)) & 1 == 1
    for bag in range(0, 64, 3):
        chances = [
            sum(reference.assignments(logits[bag, mask[bag]], y, novel).values())
            for y in label_sets
        ]
        np.testing.assert_allclose(found[bag], chances @ label_sets.astype(float), rtol=1e-12)
    slope = jax.grad(lambda z: mimljax.label_probabilities(z, mask, novel=novel).sum())(logits)
    assert np.isfinite(slope).all()


def test_bags_that_underflow_float64_are_still_exact():
    logits, labels, mask, _ = random_bags(True, 1.0)
    values = mimljax.log_likelihood(400 * logits, labels, mask)
    posteriors = mimljax.posterior(400 * logits, labels, mask)
    assert values[np.isfinite(values)].min() < -1000
    for bag in range(64):
        value, expected = reference.recursion(400 * logits[bag, mask[bag]], labels[bag])
        np.testing.assert_allclose(values[bag], value, rtol=1e-13, atol=1e-13)
        np.testing.assert_allclose(posteriors[bag][mask[bag]], expected, atol=1e-11)


@pytest.mark.slow
def test_second_derivatives_in_both_modes():
    """By the logits and the novel weight."""
    point = np.append(np.random.default_rng(2).normal(size=18), 0.7)
    labels, mask = np.array([[True, True], [False, True]]), np.array([[1, 1, 1], [1, 0, 1]], bool)
    weights = np.array([1.5, -0.75])  # So that a rule must use each bag's own cotangent.

    def value(flat):
        logits = flat[:-1].reshape(2, 3, 3)
        return mimljax.log_likelihood(logits, labels, mask, novel_weight=flat[-1]) @ weights

    def definition(flat):
        odds, total = np.vectorize(mpmath.exp)(flat[:-1]).reshape(2, 3, 3), 0
        factors = odds / odds.sum(2, keepdims=True) * [flat[-1], 1, 1]
        for bag, union in enumerate([{1, 2}, {2}]):
            p = factors[bag, mask[bag]]
            fitting = (y for y in np.ndindex((3,) * len(p)) if set(y) - {0} == union)
            total += weights[bag] * mpmath.log(sum(p[range(len(p)), y].prod() for y in fitting))
        return total

    assert_hessian(value, definition, point)


def test_hessian_is_finite_with_padding_ruled_out_classes_and_impossible_bags():
    logits, labels, mask, exact = random_bags(True, 1.0)
    hessians = np.asarray(
        jax.jit(jax.vmap(jax.hessian(mimljax.log_likelihood)))(logits, labels, mask)
    )
    for bag, weights in enumerate(exact):
        real = np.repeat(mask[bag], 4)
        expected = np.zeros((16, 16))
        if sum(weights.values()):
            indicators = np.eye(4)[list(weights)].reshape(len(weights), -1)
            covariance = np.cov(indicators.T, aweights=list(weights.values()), bias=True)
            for i, p in enumerate(softmax(logits[bag, mask[bag]], 1)):
                covariance[4 * i : 4 * i + 4, 4 * i : 4 * i + 4] -= np.diag(p) - np.outer(p, p)
            expected[np.ix_(real, real)] = covariance
        np.testing.assert_allclose(hessians[bag].reshape(16, 16), expected, atol=1e-12)
