"""Float32 where it is hardest, against an independent float64 recursion."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mimljax
from mimljax.likelihood.exact import dispatch, forward_backward
from tests import reference

pytestmark = pytest.mark.numerical


@jax.jit
def infer(logits, labels, weight=1.0):
    options = {"novel": logits.shape[-1] > labels.shape[-1], "novel_weight": weight}
    return mimljax.log_likelihood(logits, labels, **options), mimljax.posterior(
        logits, labels, **options
    )


def assert_matches_reference(logits, labels, weight=1.0):
    logits = logits.astype(np.float32)
    values, posteriors = infer(logits, labels, weight)
    assert values.dtype == posteriors.dtype == np.float32
    novel = logits.shape[-1] > labels.shape[-1]
    for bag in range(len(logits)):
        value, posterior = reference.recursion(logits[bag], labels[bag], novel, weight)
        assert values[bag] == pytest.approx(value, rel=2e-5, abs=2e-5)
        np.testing.assert_allclose(posteriors[bag], posterior, atol=2e-4)


@pytest.mark.parametrize("ruled_out", [0, 0.3])
@pytest.mark.parametrize("scale", [1, 20, 100])
@pytest.mark.parametrize(("n", "novel"), [(7, True), (30, False)])
def test_sharp_logits(n, novel, scale, ruled_out):
    rng = np.random.default_rng(scale)
    logits = scale * rng.normal(size=(40, n, 8 + novel))
    logits[..., 1:][rng.random((40, n, 7 + novel)) < ruled_out] = -np.inf
    counts = np.where(np.arange(40) < 20, 7, rng.integers(1, 8, 40))  # With n = 7, half have n = k.
    assert_matches_reference(logits, rng.permuted(np.arange(8) < counts[:, None], axis=1))


@pytest.mark.parametrize("weight", [1.0, 0.999999])
def test_rare_classes_in_a_bag_of_100_000(weight):
    rng = np.random.default_rng(0)
    logits = np.zeros((4, 100_000, 4))
    logits[..., 0] = np.array([11, 17.5, 18, 17])[:, None]  # Equal rows all round the same way.
    logits[0] += rng.normal(size=logits[0].shape)
    logits[2, 50_000, 1] = 12  # One instance against the sum of all the rest.
    logits[3, :, 1:3] -= 90  # Both labels want the same instance: it needs the dual variables.
    logits[3, 7, 1:3] = 17
    labels = np.array([[1, 1, 0], [1, 0, 0], [1, 1, 1], [1, 1, 1]], bool)
    assert_matches_reference(logits, labels, np.float32(weight))


def test_the_longest_bag_that_is_summed_without_compensation():
    logits = np.zeros((12, 1024, 3))
    logits[..., 0] = np.linspace(15, 19, 12)[:, None]
    logits[:, -1, 1:] = logits[:, 0, 1:] = 17
    values, _ = infer(logits.astype(np.float32), np.ones((12, 2), bool))
    expected = [reference.recursion(bag, [True, True])[0] for bag in logits.astype(np.float32)]
    np.testing.assert_allclose(values, expected, atol=1e-4)


def test_rare_classes_keep_their_digits_in_label_probabilities():
    logits = np.tile(np.float32([20, 0, -30]), (100_000, 1))
    expected = -np.expm1(100_000 * np.log1p(-np.exp(reference.log_weights(logits[:1])[0, 1:])))
    np.testing.assert_allclose(mimljax.label_probabilities(logits), expected, rtol=2e-5)


def test_a_rare_label_is_drawn_evenly_along_a_long_bag():
    logits = np.tile(np.float32([30, 0]), (200, 5000, 1))
    drawn = np.asarray(mimljax.sample_labels(jax.random.key(0), logits, np.ones((200, 1), bool)))
    assert (drawn.sum(1) == 1).all()
    assert drawn.argmax(1).mean() == pytest.approx(2500, abs=3.5 * 5000 / (12 * 200) ** 0.5)


def test_inclusion_exclusion_is_trusted_only_where_it_is_right():
    rng = np.random.default_rng(0)
    logits = rng.uniform(0, 6, (40, 1, 1)) * rng.normal(size=(40, 30, 8))
    logits += rng.normal(size=(40, 1, 8)) + rng.choice([0, 0, 0, 70, -70], (40, 1, 1))
    assert_matches_reference(
        logits, rng.permuted(np.arange(8) < rng.integers(1, 9, (40, 1)), axis=1)
    )


@pytest.mark.parametrize("bags", [1, 2])
def test_a_solver_that_is_not_needed_does_not_run(bags):
    """With one bag, a loop's body does not depend on its turn, and may be lifted out of it."""

    def retry(results, certified):
        return dispatch._retry(results, certified, lambda chosen: jnp.sin(results[chosen]), 8)

    program = jax.jit(retry).lower(np.zeros(bags, np.float32), np.ones(bags, bool)).compile()
    always_run = program.as_text().split("ENTRY")[1]
    assert "sin" not in always_run and re.search(r"while\(|conditional\(", always_run)
    assert program(np.ones(bags, np.float32), np.zeros(bags, bool))[0] == pytest.approx(np.sin(1))


def test_a_table_too_large_to_store_is_computed_again(monkeypatch):
    monkeypatch.setattr(forward_backward, "_MOST_STORED_ENTRIES", 0)
    logits = np.float32([[[1]], [[100]]]) * np.random.default_rng(0).normal(size=(2, 11, 7))
    assert_matches_reference(logits, np.ones((2, 6), bool))


@pytest.mark.parametrize("k", [9, pytest.param(17, marks=pytest.mark.slow)])
def test_tables_long_enough_to_be_summed_in_parts(k):
    logits = 5 * np.random.default_rng(k).normal(size=(2, k + 2, k + 1)).astype(np.float32)
    labels = np.arange(k) < np.array([[k], [k - 2]])
    expected = [reference.recursion(*bag)[1] for bag in zip(logits, labels, strict=True)]
    np.testing.assert_allclose(mimljax.posterior(logits, labels), expected, atol=1e-5)


@pytest.mark.slow
def test_sixteen_labels():
    logits = np.random.default_rng(0).normal(size=(18, 17)).astype(np.float32)
    _, posterior = reference.recursion(logits, np.ones(16, bool))
    np.testing.assert_allclose(mimljax.posterior(logits, np.ones(16, bool)), posterior, atol=1e-5)


@pytest.mark.parametrize("offset", [1e5, -1e5, 3e6])
def test_a_common_offset_costs_no_digits(offset):
    rng = np.random.default_rng(0)
    logits = (2 * rng.normal(size=(40, 7, 9)) + offset).astype(np.float32)
    labels = rng.permuted(np.arange(8) < rng.integers(0, 8, (40, 1)), axis=1)
    assert_matches_reference(logits, labels, np.float32(0.7))
    chances = np.exp([reference.log_weights(bag) for bag in logits])[..., 1:]
    np.testing.assert_allclose(mimljax.label_probabilities(logits), 1 - (1 - chances).prod(1), 1e-5)


@pytest.mark.parametrize("scale", [1e3, 1e5, 1e12, 1e30])
def test_logits_of_any_size_have_a_finite_likelihood(scale):
    rng = np.random.default_rng(0)
    logits = (scale * rng.normal(size=(40, 7, 9))).astype(np.float32)
    labels = rng.permuted(np.arange(8) < rng.integers(1, 8, (40, 1)), axis=1)
    values, posteriors = infer(logits, labels)
    with np.errstate(over="ignore"):  # In its posterior, which is not used.
        expected = [reference.recursion(*bag)[0] for bag in zip(logits, labels, strict=True)]
    np.testing.assert_allclose(values, expected, rtol=2e-5, atol=2e-5)
    np.testing.assert_allclose(posteriors.sum(-1), 1, atol=1e-5)
    assert (np.where(labels, posteriors[..., 1:].sum(1), 1) > 1 - 1e-3).all()
