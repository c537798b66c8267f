"""Thresholds that hold a false-alarm rate, and held-out bags that respect groups."""

import dataclasses
from collections import Counter

import numpy as np
import pytest
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

import mimljax
from mimljax import Bags, BagWarning, MIMLClassifier, cross_validate
from mimljax.bags import folds
from mimljax.learning.thresholds import HeldOut, class_threshold, for_rate
from mimljax.likelihood.models import PerClass
from mimljax.model.inference import Scored
from mimljax.model.sizes import Sizes
from mimljax.model.task import Task
from tests.planted import QUICK, birds, choruses, needles

ONE_CLASS = Task(("jay",))
SITES = np.arange(48) // 12


def threshold(negatives, rate):
    """From bags of one instance, which have its probability."""
    logits, sizes = np.float32(logit(negatives))[:, None].clip(-80, 80), Sizes(1, 1, 1)
    bags = Bags.from_arrays(logits, [1] * len(logits))
    lacks = np.ones(logits.shape, bool)
    fold = HeldOut(Scored(ONE_CLASS, PerClass(), bags, logits, sizes), ~lacks, lacks)
    return for_rate([fold], ONE_CLASS, sizes, rate, None, 0).values[0]


@pytest.mark.parametrize(("count", "rate", "alarms"), [(99, 0.01, 1), (19, 0.1, 2), (30, 0.1, 3)])
def test_of_exchangeable_negatives_exactly_the_allowed_number_is_flagged(count, rate, alarms):
    """Each of count + 1 negatives is the new one in turn."""
    scores = np.random.default_rng(count).random(count + 1)
    others = ~np.eye(count + 1, dtype=bool)
    flagged = [own > class_threshold(scores, others[n], rate) for n, own in enumerate(scores)]
    assert sum(flagged) == alarms <= rate * (count + 1) + 1e-9


def test_too_few_negatives_and_certain_ones_get_a_notice():
    with pytest.warns(BagWarning, match=r"needs 99 held-out bags.*'jay' \(with 98\)"):
        assert threshold(np.linspace(0, 0.8, 98), 0.01) == pytest.approx(0.8)
    with pytest.warns(BagWarning, match="Too few negatives"):
        assert threshold([0.1, 0.2], 0.01) == 0.5
    with pytest.warns(BagWarning, match="no bag is flagged"):
        assert threshold([1] * 5 + [0] * 15, 0.1) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        MIMLClassifier(**QUICK),
        MIMLClassifier("linear", penalty=0.01, contexts=2),
        mimljax.MILBoostClassifier(n_rounds=30, depth=1),
        mimljax.DiscEMClassifier(LogisticRegression(), bag_model="noisy_or", n_rounds=2),
    ],
    ids=["plain", "contexts", "booster", "DiscEM"],
)
def test_the_rate_holds_on_new_bags(model):
    train, test = choruses(), choruses(1500, seed=1)
    flagged = model.set_params(false_alarm_rate=0.2).fit(train).predict(test) == 1
    # With about 190 negatives in all, the rate's standard error is 0.03.
    assert flagged[~test.labels].mean() == pytest.approx(0.2, abs=0.08)
    np.testing.assert_array_equal(flagged, model.predict_proba(test) > model.thresholds_)
    np.testing.assert_array_equal(
        flagged, mimljax.annotate(model, test, likelihoods=False).bag_labels
    )


def test_thresholds_are_saved_and_change_nothing_else(tmp_path):
    bags = birds()
    plain = MIMLClassifier(**QUICK).fit(bags)
    model = MIMLClassifier(**QUICK, false_alarm_rate=0.3).fit(bags)
    np.testing.assert_array_equal(model.predict_proba(bags), plain.predict_proba(bags))
    model.save(tmp_path / "model")
    loaded = mimljax.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(bags), model.predict(bags))
    assert (loaded.predict(bags) != plain.predict(bags)).any() and loaded.false_alarm_rate == 0.3
    assert loaded.set_params(false_alarm_rate=None).fit(bags).thresholds_ is None


@pytest.mark.filterwarnings("ignore:.*imputed")
def test_parts_with_no_valid_number_set_no_threshold():
    X, y = needles()
    for bag in X:
        bag[3:] = np.nan
    model = MIMLClassifier(**QUICK, false_alarm_rate=0.1, impute=True).fit(X, y)
    found = mimljax.annotate(model, [X[0][:1], X[1][:1]])
    assert np.isfinite(found.thresholds).all() and found.bag_labels[1, 1]


def test_an_unknown_label_is_no_negative():
    """Were the unchecked owls taken for negatives, the threshold would be among theirs."""
    bags = birds()
    unknown = np.zeros((48, 3), bool)
    unknown[np.flatnonzero(bags.labels[:, 1])[::2], 1] = True
    model = MIMLClassifier(**QUICK, false_alarm_rate=0.1)
    assert model.fit(dataclasses.replace(bags, unknown=unknown)).thresholds_[1] < 0.5


@pytest.mark.parametrize("bag_model", ["noisy_or", "label_set"])
def test_with_two_labels_the_rate_is_of_the_negative_bags(bag_model):
    (X, y), (new, truth) = needles(shift=3), needles(2000, seed=1, shift=3)
    model = MIMLClassifier(**QUICK, bag_model=bag_model, false_alarm_rate=0.2)
    model.fit(X, np.where(y, "ill", "normal"))
    with pytest.warns(BagWarning, match="no verdict"):
        predicted = model.predict([*new, np.zeros((0, 3))])
    flagged = predicted[:-1] == "ill"
    assert (flagged == (model.predict_proba(new)[:, 0] > model.thresholds_[0])).all()
    assert 0.05 < flagged[truth == 0].mean() < 0.35 < flagged[truth == 1].mean()
    assert predicted[-1] is None


@pytest.mark.parametrize("rate", [0, 1, 5, -0.1, np.nan, "0.1", True])
def test_a_rate_out_of_range_is_refused(rate):
    with pytest.raises(ValueError, match="above 0 and below 1"):
        MIMLClassifier(false_alarm_rate=rate).fit(birds())


def test_several_exclusive_classes_are_refused():
    with pytest.raises(ValueError, match=r"exactly one of 3 classes.*false_alarm_rate"):
        MIMLClassifier(false_alarm_rate=0.1).fit(needles()[0], np.arange(60) % 3)


def test_a_class_of_one_site_has_no_negatives_from_the_model_that_never_saw_it():
    bags = birds()
    at_one_site = np.where(bags.labels[:, 1] | (np.arange(48) % 2 == 0), 0, 1)
    others = int(np.sum(at_one_site == 1))
    with pytest.warns(BagWarning, match=rf"'owl'.*\(with \d+, {others}, "):
        MIMLClassifier(**QUICK, false_alarm_rate=0.001).fit(bags, groups=at_one_site)


@pytest.fixture
def splits(monkeypatch):
    """For every split that a `fit` makes, the number of bags in each group and fold."""
    made, assign = [], folds.assign_folds

    def spy(*arguments, groups, **options):
        fold_of = assign(*arguments, groups=groups, **options)
        made.append(list(Counter(zip(groups, fold_of, strict=True)).values()))
        return fold_of

    monkeypatch.setattr(folds, "assign_folds", spy)
    return made


@pytest.mark.parametrize(
    "model",
    [
        MIMLClassifier("linear", novel_weight=0.9),
        pytest.param(mimljax.MILBoostClassifier(n_rounds=8, depth=1), marks=pytest.mark.slow),
        mimljax.DiscEMClassifier(LogisticRegression(), n_rounds=1),
    ],
    ids=["search", "booster", "DiscEM"],
)
def test_no_split_parts_a_group(model, splits):
    bags = birds(49)
    unknown = np.zeros((49, 3), bool)
    unknown[0] = True  # It is left out, and its group must go with it.
    model.set_params(false_alarm_rate=0.2)
    model.fit(dataclasses.replace(bags, unknown=unknown), groups=["x", *map(str, SITES)])
    model.unfamiliarity_scores(bags)
    assert len(splits) >= 3
    assert all(set(split) == {12} for split in splits)


def test_cross_validation_hands_its_groups_on(splits):
    found, _ = cross_validate(MIMLClassifier(**QUICK), birds(), 4, groups=SITES, likelihoods=False)
    assert len(splits) >= 4 and all(split == [12, 12, 12] for split in splits)
    assert np.ptp(found.folds.reshape(-1, 12), axis=1).max() == 0


def test_bad_groups():
    model, bags = MIMLClassifier(**QUICK), birds()
    with pytest.raises(ValueError, match="47 groups for 48 bags"):
        model.fit(bags, groups=SITES[1:])
    with pytest.raises(ValueError, match="Bag '47' has no group"):
        model.fit(bags, groups=[*SITES[1:], None])
    with pytest.raises(ValueError, match="one value for each bag"):
        model.fit(bags, groups="site")
    with pytest.warns(BagWarning, match="in one group"):
        model.fit(bags, groups=[0] * 48)
