"""`method="bp"`: near the exact answer, consistent with itself, and honest about failure."""

import functools

import jax
import numpy as np
import pytest

import mimljax
from tests import reference

pytestmark = pytest.mark.numerical

value = functools.partial(mimljax.log_likelihood, method="bp")
posterior = functools.partial(mimljax.posterior, method="bp")


def test_close_to_exact_at_30_instances_and_12_labels():
    logits = 2 * np.random.default_rng(0).normal(size=(8, 30, 14)).astype(np.float32)
    labels = np.tile(np.arange(13) < 12, (8, 1))
    values, posteriors = zip(*map(reference.recursion, logits, labels), strict=True)
    assert 0 < np.abs(posterior(logits, labels) - np.array(posteriors)).sum(-1).mean() / 2 < 0.01
    np.testing.assert_allclose(value(logits, labels), values, atol=0.1)


def test_60_labels_on_200_instances():
    logits = 2 * np.random.default_rng(0).normal(size=(200, 61)).astype(np.float32)
    logits[:, 0] += 8
    labels = np.ones(60, bool)
    assert mimljax.bp_converged(logits, labels)
    beliefs = np.asarray(posterior(logits, labels))
    np.testing.assert_allclose(beliefs.sum(1), 1, atol=1e-6)
    assert np.exp(reference.log_weights(logits))[:, 1:].sum(0).min() < 0.5
    assert beliefs[:, 1:].sum(0).min() > 0.999


@pytest.fixture(scope="module")
def edge_cases():
    logits = np.random.default_rng(1).normal(size=(6, 5, 4)).astype(np.float32)
    labels, mask = np.ones((6, 3), bool), np.ones((6, 5), bool)
    labels[0, 1:] = labels[1] = False  # One label makes a tree, on which it is exact.
    logits[0] *= 30
    mask[2, 2:] = mask[5, 4] = False  # Bag 2 has more labels than instances.
    logits[3, :, 2] = -np.inf  # No instance can take a label.
    logits[4, 1:, 1:3] = -np.inf  # Two labels need the same instance.
    logits[~mask] = np.nan
    return logits, labels, mask


def test_exact_on_trees_and_never_plausible_on_impossible_bags(edge_cases):
    values, beliefs = np.asarray(value(*edge_cases)), np.asarray(posterior(*edge_cases))
    for bag in (0, 1):
        expected = reference.recursion(edge_cases[0][bag], edge_cases[1][bag])
        assert values[bag] == pytest.approx(expected[0], rel=1e-6)
        np.testing.assert_allclose(beliefs[bag], expected[1], atol=5e-5)
    assert np.isneginf(values[2:4]).all() and not beliefs[2:4].any() and not beliefs[5, 4].any()
    assert np.isnan(values[4])
    assert mimljax.bp_converged(*edge_cases).tolist() == [True] * 4 + [False, True]


def test_the_gradient_is_the_slope_of_the_approximate_value(edge_cases):
    logits, labels, mask = edge_cases
    direction = np.random.default_rng(2).normal(size=logits.shape).astype(np.float32)
    slope = jax.jvp(lambda z: value(z, labels, mask), (logits,), (direction,))[1]
    ahead, behind = (value(logits + step * direction, labels, mask) for step in (0.01, -0.01))
    assert slope[5] == pytest.approx(float((ahead - behind)[5]) / 0.02, abs=5e-4)
    assert slope[2] == slope[3] == 0


def test_it_gives_no_joint_assignment(edge_cases):
    with pytest.raises(ValueError, match="no joint assignments"):
        mimljax.most_likely_labels(*edge_cases, method="bp")
