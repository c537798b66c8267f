"""What `proofs/imperfect.py` leaves: errors, edge cases, draws, float32 and other bag models."""

import functools
import itertools
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, logsumexp

import mimljax
from mimljax import Contexts, log_likelihood, posterior
from mimljax.likelihood.models import LabelSet, PerClass, ragged
from tests import reference
from tests.planted import CONTEXTS

pytestmark = pytest.mark.numerical

rng = np.random.default_rng(0)
LOGITS = rng.normal(size=(2, 3, 4)).astype(np.float32)
LABELS = np.array([[1, 0, 0], [0, 0, 1]], bool)
ALL_FOUR = {
    "unknown": np.array([[0, 1, 0], [0, 0, 0]], bool),
    "allowed": np.arange(24).reshape(2, 3, 4) % 7 > 0,
    "miss_rate": 0.3,
    "contexts": CONTEXTS,
}


def log_s(logits, sets):
    """`[n, contexts]`, in float64 and in log space."""
    log_p = reference.log_weights(logits)
    return np.transpose([logsumexp(log_p[:, np.append(True, own)], 1) for own in sets])


def in_contexts(logits, labels, contexts):
    """The value, and the instance probabilities without labels."""
    (sets, weights), sums = contexts, log_s(logits, contexts.sets)
    terms = weights + sums.sum(0)
    log_w = logsumexp(np.float64(weights[(sets >= labels).all(1)]))
    log_shares = terms - logsumexp(terms) - sums
    inside = np.column_stack([np.ones(len(sets)), sets])
    boost = logsumexp(log_shares[..., None], 1, b=inside[None])
    value = reference.recursion(logits, labels)[0] + log_w - logsumexp(terms)
    return value, np.exp(reference.log_weights(logits) + boost)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unknown": LABELS[0]}, r"unknown has shape \(3,\).*\(2, 3\)"),
        ({"allowed": np.ones((2, 3, 3), bool)}, r"allowed has shape.*\(2, 3, 4\)"),
        ({"allowed": LOGITS}, "allowed must be boolean"),
        *(({"miss_rate": rate}, "miss_rate must be") for rate in (-0.1, 1, np.nan, [0.1], "0.1")),
        ({"contexts": tuple(CONTEXTS)}, "Give mimljax.Contexts"),
        ({"contexts": Contexts(np.ones((2, 4), bool), np.zeros(2))}, "each of the 3 known"),
        ({"contexts": CONTEXTS._replace(log_weights=np.zeros((3, 5)))}, r"\(5,\), or \(2, 5\)"),
        ({"contexts": CONTEXTS._replace(log_weights=np.full(5, np.nan))}, "NaN"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        log_likelihood(LOGITS, LABELS, **options)


def test_the_missed_class_counts_towards_the_limit_on_labels_of_an_assignment():
    with pytest.raises(ValueError, match="miss_rate allows for, a bag has 21 labels"):
        mimljax.most_likely_labels(np.zeros((30, 26)), np.arange(25) < 20, miss_rate=0.1)


def test_keywords_that_are_not_used_add_nothing_to_the_program():
    def size(**options):
        return str(jax.make_jaxpr(lambda z: log_likelihood(z, LABELS, **options))(LOGITS)).count(
            "\n"
        )

    assert size() == size(miss_rate=0, unknown=None) < size(unknown=~LABELS)


def test_all_four_under_strict_promotion_and_shard_map(float64):
    def answers(z, labels, unknown, allowed):
        options = ALL_FOUR | {"unknown": unknown, "allowed": allowed}
        key = jax.random.fold_in(jax.random.key(0), jax.lax.axis_index("bags"))
        sample = functools.partial(mimljax.sample_labels, key)
        slope = jax.grad(lambda *inputs, **own: log_likelihood(*inputs, **own).sum())
        functions = slope, posterior, mimljax.most_likely_labels, sample
        free = mimljax.instance_probabilities, mimljax.label_probabilities
        return [f(z, labels, **options) for f in functions] + [
            f(z, contexts=CONTEXTS) for f in free
        ]

    mesh, split = jax.sharding.Mesh(jax.devices()[:1], ("bags",)), jax.P("bags")
    sharded = jax.shard_map(answers, mesh=mesh, in_specs=split, out_specs=split)
    logits, allowed = (np.tile(own, (1, 100, 1)) for own in (LOGITS, ALL_FOUR["allowed"]))
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        found = jax.eval_shape(sharded, logits, LABELS, ALL_FOUR["unknown"], allowed)
    assert [part.dtype.kind if part.dtype.kind == "i" else part.dtype for part in found] == [
        *[np.float32] * 2, "i", "i", *[np.float32] * 2
    ]  # fmt: skip


def test_the_derivative_by_the_miss_rate_is_right_or_nan():
    """One instance, equal odds, nothing listed: p = (1 + rate) / 2."""

    def value(rate):
        return log_likelihood(np.zeros((1, 2)), np.array([False]), miss_rate=rate)

    found, slopes = jax.jit(jax.vmap(jax.value_and_grad(value)))(np.array([0, 0.25, -0.1, 1, 1.5]))
    np.testing.assert_allclose(np.exp(found), [0.5, 0.625, *[np.nan] * 3], rtol=1e-6)
    np.testing.assert_allclose(slopes[:2], [np.nan, 0.8], rtol=1e-6)


def test_nan_labels_are_pointed_to_unknown():
    with pytest.raises(TypeError, match="unknown=isnan"):
        log_likelihood(np.zeros((1, 2)), np.array([np.nan]))


def test_draws_follow_the_joint_posterior():
    """The chance of one assignment is the likelihood with only that assignment allowed."""
    own = {"unknown": ALL_FOUR["unknown"][0], "allowed": ALL_FOUR["allowed"][0]}
    every = np.array(list(itertools.product(range(4), repeat=3)))

    def many(function, count, **changes):
        options = {name: np.broadcast_to(a, (count, *a.shape)) for name, a in own.items()}
        inputs = (np.broadcast_to(a[0], (count, *a.shape[1:])) for a in (LOGITS, LABELS))
        return np.asarray(function(*inputs, **ALL_FOUR | options | changes))

    chances = np.exp(
        many(log_likelihood, 64, allowed=np.eye(4, dtype=bool)[every] & own["allowed"])
    )
    drawn = many(functools.partial(mimljax.sample_labels, jax.random.key(1)), 20_000)
    counts = Counter(map(tuple, drawn))
    expected, found = 20_000 * chances / chances.sum(), np.array([counts[tuple(y)] for y in every])
    assert np.count_nonzero(expected) > 15 and found.sum() == 20_000
    assert (abs(found - expected) <= 4 * np.sqrt(expected)).all()


@pytest.mark.parametrize(
    "options",
    [
        {"allowed": np.stack([np.ones((3, 4), bool), np.tile(np.arange(4) < 3, (3, 1))])},
        {"contexts": Contexts(np.array([[True, True, False]]), np.zeros(1))},
    ],
    ids=["allowed", "contexts"],
)
def test_a_bag_that_the_keywords_rule_out_is_impossible(options):
    value, slope = jax.value_and_grad(lambda z: log_likelihood(z, LABELS, **options).sum())(LOGITS)
    assert value == -np.inf and np.all(slope[1] == 0) and np.all(abs(slope[0]).sum(1) > 0)
    assert np.all(posterior(LOGITS, LABELS, **options)[1] == 0)
    assert np.all(mimljax.most_likely_labels(LOGITS, LABELS, **options)[1] == -2)


def test_a_bag_whose_labels_are_all_unknown_says_nothing():
    options = ALL_FOUR | {"unknown": np.ones((2, 3), bool), "allowed": None}
    value, slope = jax.value_and_grad(lambda z: log_likelihood(z, LABELS, **options).sum())(LOGITS)
    np.testing.assert_allclose([value, abs(slope).max()], 0, atol=1e-6)


def test_no_instances_and_no_bags():
    options = {"miss_rate": 0.3, "contexts": CONTEXTS}
    labels = np.array([[0, 0, 0], [1, 0, 0]], bool)
    values = log_likelihood(
        np.zeros((2, 0, 4)), labels, allowed=np.ones((2, 0, 4), bool), **options
    )
    np.testing.assert_allclose(values, [0, -np.inf], atol=1e-6)
    assert log_likelihood(LOGITS[:0], labels[:0], **options).shape == (0,)
    for shape in ((2, 0, 4), (0, 3, 4)):
        assert mimljax.instance_probabilities(np.zeros(shape), contexts=CONTEXTS).shape == shape


def test_belief_propagation_is_exact_where_one_label_makes_a_tree():
    inputs = LOGITS, np.zeros_like(LABELS)  # The one label is the missed one.
    assert mimljax.bp_converged(*inputs, **ALL_FOUR).all()
    beliefs = posterior(*inputs, method="bp", **ALL_FOUR)
    np.testing.assert_allclose(beliefs, posterior(*inputs, **ALL_FOUR), atol=1e-4)


@pytest.mark.parametrize(("n", "classes", "lead"), [(5, 300, 9), (5, 300, 0), (5000, 3, 10)])
def test_a_missed_label_in_float32_with_many_classes_or_instances(n, classes, lead):
    logits, labels = rng.normal(size=(n, classes + 1)).astype("f"), np.arange(classes) < 2
    logits[:, 0] += lead
    candidates = [labels, *(labels | np.eye(classes, dtype=bool)[2:])]
    values, posteriors = zip(*(reference.recursion(logits, own) for own in candidates), strict=True)
    terms = np.log([1 / 1.5] + [0.25 / 1.75] * (classes - 2)) + values
    found = log_likelihood(logits, labels, miss_rate=0.2)
    assert found == pytest.approx(logsumexp(terms), rel=2e-5, abs=2e-5)
    expected = np.tensordot(np.exp(terms - logsumexp(terms)), posteriors, 1)
    np.testing.assert_allclose(posterior(logits, labels, miss_rate=0.2), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("n", "scale", "lead"), [(6, 1, 0), (6, 300, 0), (20_000, 1, 2), (20_000, 0, 11)]
)
def test_contexts_in_float32_on_sharp_logits_and_long_bags(n, scale, lead):
    """No context holds every class, so that Z is as small as e^-5000, or needs log space."""
    contexts = Contexts(CONTEXTS.sets[1:], CONTEXTS.log_weights[1:] + 1e4)
    logits = (scale * np.random.default_rng(1).normal(size=(n, 4)) + [lead, 0, 0, 0]).astype("f")
    value, probabilities = in_contexts(logits, LABELS[0], contexts)
    found = log_likelihood(logits, LABELS[0], contexts=contexts)
    assert found == pytest.approx(value, rel=1e-5, abs=1e-5)
    found = mimljax.instance_probabilities(logits, contexts=contexts)
    np.testing.assert_allclose(found, probabilities, atol=1e-5)


@pytest.mark.parametrize("scale", [3, 2000])
def test_predictions_on_the_host_are_those_of_the_pure_functions(scale):
    """Logits too far apart for float64 go to the pure functions themselves."""
    bags = mimljax.Bags.from_list([np.zeros((size, 1)) for size in (0, 3, 0, 2, 0)])
    mask, model = np.arange(3) < bags.sizes[:, None], LabelSet(contexts=CONTEXTS)
    logits = (scale * np.random.default_rng(2).normal(size=(5, 3, 4))).astype("f")
    expected = mimljax.instance_probabilities(logits, mask, contexts=CONTEXTS)[mask]
    found = model.predict_instances(logits[mask], bags).probabilities
    np.testing.assert_allclose(found, expected, atol=2e-6)
    expected = mimljax.label_probabilities(logits, mask, contexts=CONTEXTS)
    found = model.predict_bags(logits[mask], bags)
    np.testing.assert_allclose(found, expected, atol=2e-6)


def test_a_sole_label_has_its_likelihood_under_contexts():
    bags, model = mimljax.Bags.from_list([LOGITS[0]]), LabelSet(contexts=CONTEXTS)
    each = np.exp([in_contexts(LOGITS[0], own, CONTEXTS)[0] for own in np.eye(3, dtype=bool)])
    found = model.predict_bags(LOGITS[0], bags, one_label=True)
    np.testing.assert_allclose(found[0], each / each.sum(), atol=1e-6)


def test_noisy_or_with_unknown_known_and_missed_labels_against_enumeration(float64):
    logits, rate = np.random.default_rng(3).normal(size=(3, 4)), 0.2
    labels, known = [[1, 0, np.nan, 0]], [[0, "novel", None]]
    hidden = np.array(list(itertools.product([0, 1], repeat=12))).reshape(-1, 3, 4)
    shown, odds = hidden.max(1)[:, [0, 1, 3]], rate / (1 - rate)
    report = np.choose(shown[:, 1:].sum(1), [1, odds, 0]) * shown[:, 0] / (1 + odds * shown.sum(1))
    agrees = hidden[:, 0, 0] * (1 - hidden[:, 1].max(1))
    joint = expit(np.where(hidden, logits, -logits)).prod((1, 2)) * report * agrees
    bags, model = mimljax.Bags.from_list([logits], labels, known=known), PerClass(miss_rate=rate)
    assert ragged.log_likelihoods(model, logits, bags) == pytest.approx(np.log(joint.sum()), 1e-12)
    expected = np.tensordot(joint, hidden, 1) / joint.sum()
    np.testing.assert_allclose(ragged.posteriors(model, logits, bags), expected, atol=1e-12)


@pytest.mark.parametrize(
    "function",
    [
        functools.partial(mimljax.per_class_log_likelihood, pooling="log_sum_exp", miss_rate=0.1),
        mimljax.one_of_k_log_likelihood,
    ],
)
def test_an_unknown_class_of_a_per_class_model_is_as_if_it_were_not_there(function):
    labels, unknown = jnp.array([[1, 1, 0, 0], [0, 0, 0, 1]], bool), np.eye(4, dtype=bool)[[1, 1]]
    expected = function(LOGITS[..., [0, 2, 3]], labels[:, [0, 2, 3]])
    np.testing.assert_allclose(function(LOGITS, labels, unknown=unknown), expected, rtol=1e-6)
