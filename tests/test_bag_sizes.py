"""Bags of another size than in training, and soft maxima that decide in large bags."""

import warnings

import numpy as np
import pytest

import mimljax
from mimljax import Bags, BagWarning, MILBoostClassifier, MIMLClassifier
from mimljax.likelihood.models import Attention, LabelSet, PerClass
from mimljax.model.sizes import Sizes
from tests.planted import CONTEXTS, slides

LINEAR = {"scorer": "linear", "penalty": 0.003}


def quietly(function, *arguments):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*where the training bags had", BagWarning)
        return function(*arguments)


@pytest.fixture(scope="module")
def plain():
    return MIMLClassifier(bag_model="noisy_or", **LINEAR).fit(*slides())


@pytest.fixture(scope="module")
def with_rate():
    return MIMLClassifier(bag_model="noisy_or", false_alarm_rate=0.05, **LINEAR).fit(*slides(200))


@pytest.mark.parametrize("method", ["predict", "predict_proba", "annotate"])
@pytest.mark.filterwarnings("ignore:.*no verdict")
def test_far_larger_bags_are_named(plain, method):
    bags = Bags.from_list([np.zeros((n, 4)) for n in (1000, 200, 50, 0, 9)], ids="abcde")
    call = getattr(plain, method, lambda X: mimljax.annotate(plain, X))
    with pytest.warns(BagWarning, match=r"1 of 5 bags have 1,000 .* had 100: 'a'\..*events"):
        call(bags)
    call(bags[1:])
    plain.predict_instance_proba(bags)  # These do not depend on the size.


def test_one_odd_training_bag_does_not_vouch_for_its_size():
    assert Sizes.learn(np.array([1] + [90] * 50 + [110] * 50 + [5000])) == (
        30,
        330,
        pytest.approx(10360 / 102),
        0,
    )
    assert Sizes.learn(np.array([7, 8, 9])) == (7, 9, 8, 0)


def test_a_larger_bag_has_its_instances_odds_divided_by_the_ratio_of_sizes(plain):
    X = [slides(2, size, seed=size)[0][bag] for size in (40, 100, 150, 700) for bag in (0, 1)]
    expected = []
    for bag in plain.predict_instance_proba(X):
        odds = bag[:, 1] / bag[:, 0] / max(len(bag) / 100, 1)
        expected.append(1 - np.prod(1 / (1 + odds)))
    found = quietly(plain.predict_proba, X)
    np.testing.assert_allclose(found[:, 1], expected, rtol=1e-4)
    np.testing.assert_array_equal(quietly(mimljax.annotate, plain, X).bag_probabilities, found)


def blobs(count, size, each, seed):
    """Each of a bag's classes moves `each` instances by four deviations, along its own feature."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(count, size, 4)), rng.random((count, 2)) < 0.4
    for column in range(2):
        X[y[:, column], column * each : (column + 1) * each, column] += 4
    return list(X), y


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"contexts": False, "novel_weight": 0.9},
        {"contexts": 5},
        {"bag_model": "noisy_or"},
        {"bag_model": "generalised_mean", "sharpness": 60},
        {"bag_model": "attention"},
    ],
    ids=["label_set", "contexts", "noisy_or", "generalised_mean", "attention"],
)
def test_ten_times_the_size_keeps_false_alarms_down_and_finds_the_same_two_instances(settings):
    model = MIMLClassifier("linear", penalty=0.0075, **settings).fit(*blobs(400, 20, 2, 0))

    def alarms_and_recall(count, size, each):
        X, y = blobs(count, size, each, 1)
        flagged = quietly(model.predict, X)
        return flagged[~y].mean(), flagged[y].mean()

    alarms, recall = alarms_and_recall(1000, 200, 2)
    assert alarms <= max(2 * alarms_and_recall(3000, 20, 2)[0], 0.02) and recall >= 0.7
    assert alarms_and_recall(100, 200, 20)[1] >= 0.95


@pytest.mark.slow
def test_ten_times_the_size_keeps_false_alarms_down_with_two_single_labels():
    model = MIMLClassifier("linear", bag_model="label_set", contexts=5, penalty=0.005)
    X, y = blobs(400, 20, 2, 0)
    model.fit(X, y[:, 0].astype(int))

    def alarms_and_recall(count, size):
        X, y = blobs(count, size, 2, 1)
        flagged = quietly(model.predict, X)
        return flagged[~y[:, 0]].mean(), flagged[y[:, 0]].mean()

    alarms, recall = alarms_and_recall(2000, 200)
    assert alarms <= max(2 * alarms_and_recall(3000, 20)[0], 0.02) and recall >= 0.7


def test_a_booster_discounts_a_larger_bags_odds_in_its_file_too(tmp_path):
    model = MILBoostClassifier(n_rounds=10, early_stopping=False).fit(*slides())
    model.save(tmp_path / "booster.mimljax")
    X = [slides(2, size, seed=size)[0][0] for size in (40, 100, 150, 700)]
    expected = []
    for bag in model.predict_instance_proba(X):
        ratio = max(len(bag) / 100, 1)
        expected.append((np.prod(1 + bag[:, 1] / bag[:, 0] / ratio) - 1) / ratio**0.6)
    found = quietly(mimljax.load(tmp_path / "booster.mimljax").predict_proba, X)
    np.testing.assert_allclose(found[:, 1] / found[:, 0], expected, rtol=1e-4)


@pytest.mark.slow
def test_the_discount_changes_no_verdict_at_a_set_rate(monkeypatch):
    X = [bag for size in (20, 150, 1000) for bag in slides(200, size, seed=size)[0]]

    def flagged():
        model = MILBoostClassifier(n_rounds=20, early_stopping=False, false_alarm_rate=0.2)
        return quietly(model.fit(*slides()).predict, X)

    with_discount = flagged()
    monkeypatch.setattr("mimljax.learning.boosting._SIZE_DISCOUNT", 0.0)
    np.testing.assert_array_equal(flagged(), with_discount)


@pytest.mark.slow
def test_a_boosted_soft_maximum_still_flags_larger_bags():
    model = MILBoostClassifier(bag_model="generalised_mean", depth=1).fit(*blobs(200, 20, 2, 0))
    X, y = blobs(100, 200, 2, 1)
    assert quietly(model.predict, X)[y].mean() >= 0.7


@pytest.mark.slow
@pytest.mark.parametrize("size", [20, 1000, 30_000])
def test_the_rate_holds_at_other_sizes(with_rate, size):
    X, y = slides(min(2000, 1_200_000 // size), size, seed=size)
    flagged = quietly(with_rate.predict, X)
    assert flagged[y == 0].mean() <= 0.1
    assert flagged[y == 1].mean() >= (0.85 if size > 100 else 0.5)


@pytest.mark.slow
def test_the_rate_holds_at_each_size_within_a_wide_range():
    def bags(sizes, seed):
        rng = np.random.default_rng(seed)
        X, y = [rng.normal(size=(size, 4)) for size in sizes], np.arange(len(sizes)) % 2
        for bag in X[1::2]:
            bag[:2, 0] += 4
        return X, y

    model = MIMLClassifier(bag_model="noisy_or", false_alarm_rate=0.1, **LINEAR)
    model.fit(*bags(np.geomspace(8, 300, 500).astype(int), 0))
    for size in (3, 10, 50, 280):
        X, y = bags([size] * 1200, size)
        flagged = model.predict(X)
        assert 0.05 <= flagged[y == 0].mean() <= 0.2 and flagged[y == 1].mean() >= 0.85


def test_the_thresholds_shown_are_those_that_decide(with_rate):
    X = [bag for size in (20, 100, 500) for bag in slides(30, size, seed=5)[0]]
    found = quietly(mimljax.annotate, with_rate, X)
    np.testing.assert_array_equal(found.bag_labels, found.bag_probabilities > found.thresholds)
    small, usual, large = found.thresholds[::30, 1]
    assert small < usual == with_rate.thresholds_[1] <= large


def test_the_rate_holds_for_bags_that_are_alike_inside():
    """Each bag has its own stain. In unions of bags the stains would average out."""

    def stained(count, size, seed):
        X, y = slides(count, size, seed)
        stains = np.random.default_rng(seed + 1).normal(0, 0.3, (count, 4))
        return [bag + stain for bag, stain in zip(X, stains, strict=True)], y

    model = MIMLClassifier(bag_model="noisy_or", false_alarm_rate=0.05, **LINEAR)
    X, y = stained(600, 1000, 7)
    assert quietly(model.fit(*stained(200, 100, 0)).predict, X)[y == 0].mean() <= 0.1


@pytest.mark.slow
def test_the_rate_holds_where_rare_lookalikes_add_up():
    """Too few training bags hold one to set a threshold, but a quarter of the large bags do."""

    def bags(count, size, seed):
        X, y = slides(count, size, seed, shift=8)
        rng = np.random.default_rng(seed)
        return [bag + (rng.random((size, 1)) < 3e-4) * [8, 0, 0, 0] for bag in X], y

    model = MIMLClassifier(bag_model="noisy_or", false_alarm_rate=0.1, **LINEAR)
    X, y = bags(400, 1000, 7)
    flagged = quietly(model.fit(*bags(600, 100, 0)).predict, X)
    assert flagged[y == 0].mean() <= 0.17 and flagged[y == 1].all()


@pytest.mark.slow
@pytest.mark.parametrize("as_sets", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        MIMLClassifier(contexts=2, **LINEAR),
        MIMLClassifier(bag_model="log_sum_exp", sharpness=20, **LINEAR),
        MIMLClassifier(bag_model="attention", **LINEAR),
        mimljax.MILBoostClassifier(n_rounds=30, depth=1),
    ],
    ids=["contexts", "log_sum_exp", "attention", "booster"],
)
def test_the_rate_holds_under_every_bag_model(model, as_sets):
    X, y = slides(200)
    model.set_params(false_alarm_rate=0.05).fit(
        X, [{1} if own else set() for own in y] if as_sets else y
    )
    X, y = slides(600, 1000, seed=1)
    flagged = quietly(mimljax.annotate, model, X).bag_labels[:, -1]
    assert flagged[y == 0].mean() <= 0.1 and flagged[y == 1].mean() >= 0.85


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        PerClass(),
        PerClass("generalised_mean", 7.0),
        PerClass("log_sum_exp", 7.0),
        LabelSet(),
        LabelSet(novel=False),
        LabelSet(contexts=CONTEXTS),
        Attention(),
    ],
)
@pytest.mark.parametrize("one_label", [False, True])
def test_a_larger_bags_verdict_ignores_the_order_and_the_other_bags(model, one_label):
    rng = np.random.default_rng(0)
    logits = rng.normal(-1, 2, (42, 4)).astype(np.float32)
    logits[:, 0] += 4
    both = model.predict_larger_bags(logits, Bags.from_arrays(logits, [12, 30]), 5, one_label)
    shuffled = rng.permutation(logits[12:])
    alone = model.predict_larger_bags(shuffled, Bags.from_arrays(shuffled, [30]), 5, one_label)
    np.testing.assert_allclose(both[1:], alone, rtol=1e-4, atol=1e-7)


def test_a_model_file_keeps_the_sizes_and_their_thresholds(with_rate, tmp_path):
    with_rate.save(tmp_path / "model")
    X, _ = slides(20, 700, seed=3)
    before, after = (
        quietly(mimljax.annotate, own, X) for own in (with_rate, mimljax.load(tmp_path / "model"))
    )
    np.testing.assert_array_equal(before.thresholds, after.thresholds)


@pytest.mark.slow
@pytest.mark.parametrize("bag_model", ["generalised_mean", "log_sum_exp"])
def test_soft_maxima_decide_in_large_bags(bag_model):
    X, y = slides(400, seed=1)
    model = MIMLClassifier(bag_model=bag_model, n_landmarks=32).fit(*slides(100))
    flagged = model.predict(X)
    assert min(flagged[y == 1].mean(), 1 - flagged[y == 0].mean()) >= 0.85
    assert len({trial["sharpness"] for trial in model.trials_}) > 1


@pytest.mark.slow
@pytest.mark.parametrize("bag_model", ["noisy_or", "label_set"])
def test_the_search_finds_a_few_instances_among_a_thousand(bag_model):
    """At the penalty that suits small bags, the kernel model gives every bag the same answer."""
    kind = {"size": 1000, "features": 30, "shift": 8, "share": 0.01}
    model = MIMLClassifier(bag_model=bag_model, width=1, scaling="standard", contexts=False)
    assert model.fit(*slides(30, **kind)).score(*slides(60, seed=1, **kind)) >= 0.95


@pytest.mark.slow
def test_a_given_sharpness_is_used_and_saved(tmp_path):
    X, y = slides(20, 10)
    MIMLClassifier(bag_model="generalised_mean", sharpness=3, **LINEAR).fit(X, y).save(
        tmp_path / "m"
    )
    model = mimljax.load(tmp_path / "m")
    expected = [np.mean(own[:, 1] ** 3) ** (1 / 3) for own in model.predict_instance_proba(X)]
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], expected, rtol=2e-6)
    with pytest.raises(ValueError, match=r"sharpness is for .* not 'noisy_or'"):
        MIMLClassifier(bag_model="noisy_or", sharpness=3).fit(X, y)
