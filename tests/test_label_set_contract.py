"""Shapes, errors, edge cases and transformations of the label-set functions."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mimljax
from mimljax import log_likelihood, most_likely_labels, posterior

pytestmark = pytest.mark.numerical

sample = functools.partial(mimljax.sample_labels, jax.random.key(0))
FUNCTIONS = pytest.mark.parametrize(
    "function", [log_likelihood, posterior, most_likely_labels, sample]
)
LOGITS = np.random.default_rng(0).normal(size=(2, 3, 4, 4)).astype(np.float32)
LABELS = np.array([[[0, 0, 0], [1, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1], [1, 0, 1]]], bool)


@FUNCTIONS
def test_shapes_that_do_not_fit_are_both_named(function):
    with pytest.raises(ValueError, match=r"\(2, 3, 2\).*\(2, 3, 4, 4\)"):
        function(LOGITS, LABELS[..., :2])
    with pytest.raises(ValueError, match=r"\(2, 3, 5\).*\(2, 3, 4, 4\)"):
        function(LOGITS, LABELS, np.ones((2, 3, 5), bool))
    with pytest.raises(ValueError, match="novel=False"):
        function(LOGITS, LABELS, novel=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_labels": 1}, r"index \(0, 2\) has 2 labels"),
        ({"max_labels": 1.5}, "Python integer"),
        ({"novel_weight": 0}, "positive"),
        ({"novel_weight": np.ones(2)}, "one positive number"),
        ({"method": "guess"}, "method must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        log_likelihood(LOGITS, LABELS, **options)


def test_labels_of_minus_one_are_not_taken_as_true():
    with pytest.raises(TypeError, match="boolean"):
        log_likelihood(LOGITS, np.where(LABELS, 1, -1))


def test_a_label_set_too_large_is_refused_with_its_cost_and_the_alternative():
    with pytest.raises(ValueError, match=r'2\^30.*GiB.*method="bp"'):
        log_likelihood(np.zeros((40, 31)), np.ones(30, bool))


def test_traced_labels_need_a_bound_only_when_it_would_be_large():
    with pytest.raises(ValueError, match="Pass max_labels"):
        jax.jit(log_likelihood)(np.zeros((9, 10)), np.ones(9, bool))
    assert jax.jit(log_likelihood)(np.zeros((2, 51)), np.arange(50) < 1) == pytest.approx(
        np.log(3 / 51**2)
    )


def test_labels_that_jit_closes_over_are_read():
    labels = jnp.arange(50) < 1
    value = jax.jit(lambda z: log_likelihood(z, labels))(np.zeros((20, 51)))
    assert value == pytest.approx(np.log((2**20 - 1) / 51.0**20))


def test_a_traced_bag_over_the_bound_gets_no_plausible_answer():
    over = LABELS.sum(-1) > 1
    value, marginal, best, drawn = (
        np.asarray(jax.jit(functools.partial(function, max_labels=1))(LOGITS, LABELS))
        for function in (log_likelihood, posterior, most_likely_labels, sample)
    )
    assert np.isnan(value[over]).all() and np.isnan(marginal[over]).all()
    assert (best[over] == -2).all() and (drawn[over] == -2).all()
    np.testing.assert_allclose(value[~over], log_likelihood(LOGITS, LABELS)[~over], rtol=1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_logit_spoils_its_own_bag_only(bad):
    logits = LOGITS.copy()
    logits[0, 1, 2, 3] = bad
    assert np.argwhere(np.isnan(log_likelihood(logits, LABELS))).tolist() == [[0, 1]]


@pytest.mark.parametrize("function", [log_likelihood, posterior, most_likely_labels])
def test_nested_vmap_matches_batch_axes(function):
    sharp = LOGITS * np.float32([[[[1]], [[80]], [[80]]]])  # Some bags would underflow unscaled.
    mapped = jax.jit(jax.vmap(jax.vmap(function)))(sharp, LABELS)
    np.testing.assert_allclose(mapped, function(sharp, LABELS), rtol=1e-5, atol=1e-6)


def test_vmap_over_the_novel_weight_alone():
    weights = np.float32([1, 0.5])
    mapped = jax.vmap(lambda weight: log_likelihood(LOGITS, LABELS, novel_weight=weight))(weights)
    for weight, values in zip(weights, mapped, strict=True):
        np.testing.assert_allclose(
            values, log_likelihood(LOGITS, LABELS, novel_weight=weight), rtol=1e-6
        )


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_is_computed_in_float32(dtype):
    half = jnp.asarray(LOGITS, dtype)
    value = log_likelihood(half, LABELS)
    assert value.dtype == np.float32
    np.testing.assert_array_equal(value, log_likelihood(half.astype(np.float32), LABELS))


def test_float32_stays_float32_when_float64_is_enabled(float64):
    gradient = jax.grad(lambda z: log_likelihood(z, LABELS).sum())(LOGITS)
    assert gradient.dtype == mimljax.label_probabilities(LOGITS).dtype == np.float32


def test_no_instances_and_no_bags():
    empty, labels = np.zeros((2, 0, 2)), np.array([[False], [True]])
    assert log_likelihood(empty, labels).tolist() == [0, -np.inf]
    assert posterior(empty, labels).shape == (2, 0, 2)
    assert mimljax.label_probabilities(empty).tolist() == [[0], [0]]
    assert log_likelihood(np.zeros((0, 3, 2)), np.zeros((0, 1), bool)).shape == (0,)


def test_a_user_can_shard_the_bags():
    mesh, split = jax.sharding.Mesh(jax.devices()[:1], ("bags",)), jax.P("bags")
    logits = np.tile(LOGITS, (1, 1, 150, 1))  # Long enough for every solver, and for pieces.

    def slope(logits, labels):
        return jax.grad(lambda z: log_likelihood(z, labels).sum())(logits)

    sharded = jax.shard_map(slope, mesh=mesh, in_specs=split, out_specs=split)
    for bags in (np.s_[:], np.s_[:1, :1]):
        assert jax.eval_shape(sharded, logits[bags], LABELS[bags]).shape == logits[bags].shape
