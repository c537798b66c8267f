"""Gated attention: its arithmetic against plain NumPy, and what the estimator makes of it."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

import mimljax
from mimljax import Bags, MIMLClassifier
from mimljax.learning.miml import trainer
from mimljax.likelihood.models import Attention, ragged
from mimljax.results.tables import everyday_table
from mimljax.scorers import gated, linear
from tests.planted import birds, imperfect_birds, needles

QUICK = {"scorer": "linear", "bag_model": "attention", "penalty": 0.003}


def kinds(n_bags, seed):
    """One instance in each bag shows which of three classes the bag has."""
    X, y = np.random.default_rng(seed).normal(size=(n_bags, 12, 3)), np.arange(n_bags) % 3
    X[np.arange(n_bags), 0, y] += 6
    return list(X), np.array(["a", "b", "c"])[y]


@pytest.mark.numerical
@pytest.mark.parametrize("one_class", [False, True])
def test_it_is_a_linear_head_on_the_pooled_features(one_class, float64):
    """The paper's order: pool the features, and then classify."""
    rng = np.random.default_rng(0)
    head, V, U, w = (rng.normal(size=shape) for shape in [(5, 3), (5, 4), (5, 4), (4, 3)])
    bias = rng.normal(size=3)
    bags = Bags.from_arrays(rng.normal(size=(13, 5)), [1, 4, 8], np.eye(3))
    expected = []
    for x, labels in zip(bags, bags.labels, strict=True):
        pooled = softmax((np.tanh(x @ V) * expit(x @ U)) @ w, axis=0).T @ x
        logits = (pooled * head.T).sum(1) + bias
        each = softmax(logits)[labels] if one_class else expit(np.where(labels, logits, -logits))
        expected.append(np.log(each).sum())
    layers = (
        linear.Params(np.hstack([head, V, U]), np.pad(bias, (0, 8))),
        linear.Params(w, 0 * bias),
    )
    logits = np.asarray(gated.apply(layers, bags.instances))
    found = ragged.log_likelihoods(Attention(one_class), logits, bags)
    np.testing.assert_allclose(found, expected, rtol=1e-13)


@pytest.mark.numerical
@pytest.mark.parametrize("one_class", [False, True])
def test_the_gradient_on_a_logit_is_its_weight_times_the_bags_error(one_class, float64):
    logits = np.random.default_rng(1).normal(size=(7, 6))
    bags = Bags.from_arrays(logits, [3, 4], np.eye(3)[:2])
    packed, model = bags.packed(bound_labels=False), Attention(one_class)

    def total(own):
        (values,), (block,) = model.log_likelihoods(own, packed.blocks), packed.blocks
        return jax.numpy.where(block.weights > 0, values, 0).sum()

    expected = []
    for own, labels in zip(bags, bags.labels, strict=True):
        weights = softmax(own[:, 3:], axis=0)
        pooled = (weights * own[:, :3]).sum(0)
        slopes = weights * (labels - (softmax if one_class else expit)(pooled))
        expected.append(np.hstack([slopes, slopes * (own[:, :3] - pooled)]))
    found = jax.grad(total)(packed.instances)
    np.testing.assert_allclose(found[:7], np.vstack(expected), atol=1e-15)
    assert not found[7:].any()


@pytest.mark.parametrize(
    "scorer", ["linear", *(pytest.param(s, marks=pytest.mark.slow) for s in ("rbf", "mlp"))]
)
def test_one_label(scorer):
    settings = {"scorer": scorer, "penalty": "auto", "n_landmarks": 64}
    model = MIMLClassifier(**QUICK | settings).fit(*needles(size=20))
    X, y = needles(200, 20, seed=1)
    assert model.score(X, y) >= 0.95
    weights, chances = (
        np.array(model.attention_weights(X)),
        np.array(model.predict_instance_proba(X)),
    )
    np.testing.assert_allclose(weights.sum(1), 1, rtol=1e-14)
    assert (weights[y == 1, :, 1].argmax(1) == 0).mean() >= 0.95
    assert roc_auc_score(np.outer(y, np.arange(20) == 0).ravel(), chances[..., 1].ravel()) > 0.99


@pytest.mark.slow
def test_exclusive_classes():
    model, (X, y) = MIMLClassifier(**QUICK).fit(*kinds(60, 0)), kinds(150, 1)
    assert model.score(X, y) >= 0.95
    chances = model.predict_proba(X)
    np.testing.assert_allclose(chances.sum(1), 1, rtol=1e-14)
    own = chances[np.arange(150), np.arange(150) % 3]
    np.testing.assert_allclose(np.exp(model.log_likelihood(X, y)), own, rtol=2e-6)
    assert model.log_likelihood(X[:2], [{"a", "b"}, set()]).tolist() == [-np.inf] * 2


@pytest.mark.slow
def test_several_labels_of_which_some_are_unknown_or_missed():
    bags = birds(90)
    labels = np.where(np.arange(270).reshape(90, 3) % 7 == 0, np.nan, bags.labels)
    model = MIMLClassifier(**QUICK, miss_rate=0.05).fit(bags.with_labels(labels, bags.class_names))
    test = birds(100, seed=1)
    assert model.score(test) >= 0.97
    empty = [np.zeros((0, 3))]
    assert model.attention_weights(empty)[0].shape == (0, 3)
    with pytest.warns(mimljax.BagWarning, match="no verdict"):
        assert np.isnan(model.predict_proba(empty)).all()


@pytest.mark.slow
def test_an_instance_gets_the_probability_of_a_bag_that_holds_it_alone():
    bags = birds()
    model = MIMLClassifier(**QUICK).fit(bags)
    alone = model.predict_proba(Bags.from_arrays(bags.instances, np.ones(len(bags.instances), int)))
    np.testing.assert_allclose(np.vstack(model.predict_instance_proba(bags)), alone, rtol=3e-6)
    given = np.vstack(model.predict_instance_proba(bags, bags.label_sets))
    np.testing.assert_allclose(given, alone * bags.labels[bags.bag_of_instance], rtol=3e-6)


def test_the_posterior_follows_known_instances():
    bags = imperfect_birds()
    chances = np.vstack(
        MIMLClassifier(**QUICK).fit(birds()).predict_instance_proba(bags, bags.label_sets)
    )
    assert (chances[bags.known == "owl", 1] == 1).all() and not chances[bags.known == "novel"].any()
    assert {"owl", "novel"} <= set(bags.known)


def test_folds_share_each_read_of_many_wide_rows(monkeypatch):
    def train(solver, objective, data, starts, stop, *, together):
        raise InterruptedError(f"{len(starts)} folds, together={together}")

    monkeypatch.setattr(trainer, "train", train)
    X = np.random.default_rng(0).standard_normal((20, 1700, 128), np.float32)
    with pytest.raises(InterruptedError, match="5 folds, together=True"):
        MIMLClassifier("linear", bag_model="attention").fit(list(X), np.arange(20) % 2)


def test_what_attention_cannot_do_is_refused():
    with pytest.raises(ValueError, match="'attention' gives instances no labels"):
        MIMLClassifier(**QUICK).fit(imperfect_birds())
    with pytest.raises(ValueError, match="no hidden labels"):
        MIMLClassifier(**QUICK, solver="em").fit(birds())
    with pytest.raises(ValueError, match="bag_model must be one of"):
        mimljax.MILBoostClassifier(bag_model="attention").fit(birds())
    assert not hasattr(MIMLClassifier(), "attention_weights")
    assert not hasattr(MIMLClassifier(**QUICK), "novelty_scores")


def test_the_commands_write_the_weights(command, tmp_path):
    data, model, table = (tmp_path / name for name in ("bags.csv", "model", "out.csv"))
    pd.DataFrame(everyday_table(bags := birds())).to_csv(data, index=False)
    flags = "--bag-model", "attention", "--model", "linear", "--penalty", 0.003
    assert command("fit", data, "-o", model, *flags).code == 0
    assert command("predict", model, data, "-o", table, "--report", tmp_path / "r.html").code == 0
    expected = np.vstack(MIMLClassifier(**QUICK).fit(bags).attention_weights(bags))
    np.testing.assert_array_equal(np.vstack(mimljax.load(model).attention_weights(bags)), expected)
    np.testing.assert_allclose(pd.read_csv(table).filter(like="attention_"), expected, rtol=1e-6)
    assert command("evaluate", data, "-o", table, "--folds", 2, *flags).code == 0
    np.testing.assert_allclose(pd.read_csv(table).groupby("bag").attention_jay.sum(), 1, rtol=1e-6)
