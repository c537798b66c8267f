"""Missed labels that nobody declared: their rate, the model, and its thresholds."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import expit

import mimljax
from mimljax import MIMLClassifier, storage
from mimljax.learning import misses
from mimljax.learning.miml import fitting
from mimljax.learning.misses import Misses
from mimljax.learning.thresholds import class_threshold
from tests.planted import blobs

FIXED = {"scorer": "linear", "penalty": 0.003, "novel_weight": 1}


def listed_and_not(rate, slope, count, rng):
    """Probabilities from a model whose log odds are `slope` times too bold, and offset."""
    log_odds = rng.normal(-2, 4, count)
    is_listed = rng.random(count) < (1 - rate) * expit(log_odds)
    probabilities = expit(slope * log_odds - 0.5)
    return probabilities[is_listed], probabilities[~is_listed]


@pytest.mark.parametrize("slope", [0.5, 1])
@pytest.mark.parametrize("rate", [0.03, 0.2])
def test_the_rate_is_found_however_the_model_is_calibrated(rate, slope):
    found, evidence = Misses.estimate(
        *listed_and_not(rate, slope, 50_000, np.random.default_rng(0))
    )
    assert evidence > 50
    assert found.rate == pytest.approx(rate, abs=0.01)
    assert found.slope == pytest.approx(1 / slope, rel=0.1)


@pytest.mark.parametrize("slope", [0.5, 1, 1.5])
def test_clean_labels_show_no_rate(slope):
    rng = np.random.default_rng(0)
    assert max(Misses.estimate(*listed_and_not(0, slope, 1000, rng))[1] for _ in range(30)) < 4.5
    assert Misses.estimate(np.zeros(0), np.full(9, 0.1))[1] < 0.01


def test_bold_mistakes_of_both_kinds_are_no_misses():
    rng = np.random.default_rng(0)

    def evidence(missed, added):
        probabilities = expit(rng.normal(0, 6, 1000))
        is_there = rng.random(1000) < probabilities
        is_listed = is_there ^ (rng.random(1000) < np.where(is_there, missed, added))
        return misses.one_sidedness(probabilities[is_listed], probabilities[~is_listed])

    assert max(evidence(0.1, 0.1) for _ in range(20)) < 3
    assert min(evidence(0.1, 0) for _ in range(5)) > 9
    assert evidence(0, 0.1) < 0.01


def test_the_loss_is_that_of_the_labels_and_has_its_gradient():
    listed, unlisted = np.random.default_rng(0).normal(0, 3, (2, 20))

    def loss(point):
        of_listed, of_unlisted = (1 - np.exp(point[2])) * expit(
            point[0] * np.array([listed, unlisted]) + point[1]
        )
        return -np.log(of_listed).sum() - np.log(1 - of_unlisted).sum()

    point = np.array([1.3, -0.4, -2])
    value, gradient = misses._loss(point, listed, unlisted)
    assert value == pytest.approx(loss(point), rel=1e-12)
    np.testing.assert_allclose(gradient, approx_fprime(point, loss), rtol=1e-5)


def test_a_bag_that_is_probably_positive_is_no_false_alarm():
    probabilities = np.linspace(1, 0.01, 100)
    lacks = np.where(np.arange(100) < 10, 0.01, 1)
    assert class_threshold(probabilities, np.ones(100), 0.03) == probabilities[2]
    assert class_threshold(probabilities, lacks, 0.03) == probabilities[11]


def sheet(seed, missed=0.0, count=300):
    rng = np.random.default_rng(seed)
    X, Y = blobs([np.flatnonzero(rng.random(3) < 0.35) for _ in range(count)], 3, rng, each=3)
    return X, Y * (rng.random(Y.shape) >= missed)


def found_instances(model, X, Y):
    """Of the three that each label has."""
    counts = np.array(
        [(names[:, None] == np.arange(3)).sum(0) for names in model.predict_instances(X)]
    )
    return np.minimum(counts, 3)[Y == 1].mean() / 3


@pytest.mark.slow
def test_missed_labels_are_reported_and_cost_little(tmp_path):
    clean, model, unaware = (
        MIMLClassifier(**FIXED, **options).fit(*sheet(0, missed))
        for missed, options in [(0, {}), (0.1, {}), (0.1, {"miss_rate": 0})]
    )
    true_rate = 1 - sheet(0, 0.1)[1].sum() / sheet(0)[1].sum()
    assert clean.settings_["miss_rate"] == 0 and "miss_rate" not in unaware.settings_
    assert model.settings_["miss_rate"] == pytest.approx(true_rate, abs=0.02)
    best, ours, worst = (found_instances(one, *sheet(1)) for one in (clean, model, unaware))
    assert ours > best - 0.04 and worst < best - 0.2

    X, listed = sheet(0, 0.1)
    model.save(tmp_path / "model")
    guided = mimljax.load(tmp_path / "model").predict_instances(X, listed)
    was_missed = np.argwhere(sheet(0)[1] > listed)
    assert np.mean([name in guided[bag] for bag, name in was_missed]) > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("miss_rate", ["auto", 0.1])
def test_thresholds_keep_their_recall_and_their_rate(miss_rate):
    model = MIMLClassifier(**FIXED, miss_rate=miss_rate, false_alarm_rate=0.02).fit(*sheet(0, 0.1))
    X, Y = sheet(1, count=2000)
    said = model.predict(X)
    assert ((said * Y).sum(0) / Y.sum(0)).min() > 0.9
    assert said[Y == 0].mean() < 0.04


def test_a_finding_that_was_listed_as_normal_is_a_miss():
    def recall(missed, **options):
        X, Y = sheet(0, missed)
        model = MIMLClassifier("linear", penalty=0.003, **options)
        model.fit(X, np.where(Y[:, 0], "tumour", "normal"))
        X, Y = sheet(1)
        found = [np.sum(names == "tumour") for names in model.predict_instances(X)]
        return np.minimum(found, 3)[Y[:, 0] == 1].mean() / 3

    assert recall(0.15) > recall(0) - 0.04 > recall(0.15, miss_rate=0) + 0.1


@pytest.mark.slow
def test_a_one_that_was_written_as_zero_is_a_miss():
    X, Y = sheet(0, 0.15)
    model = MIMLClassifier(**FIXED, false_alarm_rate=0.02).fit(X, Y[:, 0])
    true_rate = 1 - Y[:, 0].sum() / sheet(0)[1][:, 0].sum()
    assert model.settings_["miss_rate"] == pytest.approx(true_rate, abs=0.03)
    new, truth = sheet(1, count=2000)
    said = model.predict(new)
    assert said[truth[:, 0] == 1].mean() > 0.9 and said[truth[:, 0] == 0].mean() < 0.04
    assert MIMLClassifier(**FIXED).fit(X, np.where(Y[:, 0], "b", "a")).settings_["miss_rate"] == 0


def test_bags_outside_the_sample_are_doubted_too(monkeypatch):
    monkeypatch.setattr(fitting, "sample_of_bags", lambda bags, *_: np.arange(len(bags)) < 150)
    sampled = MIMLClassifier(**FIXED).fit(*sheet(0, 0.1))
    clean = MIMLClassifier(**FIXED).fit(*sheet(0))
    assert found_instances(sampled, *sheet(1)) > found_instances(clean, *sheet(1)) - 0.04


def test_a_checkpoint_keeps_the_doubts(tmp_path):
    X, Y = sheet(0, 0.1)
    first = MIMLClassifier(**FIXED).fit(X, Y, checkpoint=tmp_path / "run")
    saved = storage.read(tmp_path / "run")["checkpoint"]
    del saved["run"]
    storage.write(tmp_path / "run", {"checkpoint": saved})
    second = MIMLClassifier(**FIXED).fit(X, Y, checkpoint=tmp_path / "run")
    assert second.settings_ == first.settings_ and first.settings_["miss_rate"] > 0
    np.testing.assert_allclose(second.history_[-1], first.history_[-1], rtol=1e-3)
