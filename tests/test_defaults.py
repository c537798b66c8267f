"""With no flags: the scorer, the order of the bags, their sizes, and new sets of classes."""

import itertools

import numpy as np
import pytest
from scipy.special import softmax

import mimljax
from mimljax import Bags, Contexts, MIMLClassifier
from mimljax.likelihood.models import LabelSet, other_sets
from tests.planted import birds, blobs, needles

FEW = {"contexts": False, "novel_weight": 1, "miss_rate": 0}


def ring(seed):
    """Odd bags hold one instance that is far from the origin, in any direction."""
    rng = np.random.default_rng(seed)
    instances, y = 0.5 * rng.normal(size=(60, 6, 3)), np.arange(60) % 2
    instances[y == 1, 0] *= 4 / np.linalg.norm(instances[y == 1, 0], axis=1, keepdims=True)
    return list(instances), y[:, None]


def test_the_kernel_is_chosen_where_no_line_will_do():
    model = MIMLClassifier(**FEW).fit(*ring(0))
    assert model.settings_["scorer"] == "rbf" and model.score(*ring(1)) > 0.95


def test_a_chosen_linear_scorer_is_the_one_that_its_settings_give(tmp_path):
    X, y = needles(shift=12)
    model = MIMLClassifier(**FEW).fit(X, y[:, None])
    assert {trial["scorer"] for trial in model.trials_} == {"linear"}, "a line separates the bags"
    assert model.settings_["scorer"] == "linear" and model.model_.scorer.basis is None
    again = MIMLClassifier(**model.settings_, miss_rate=0).fit(X, y[:, None])
    assert not again.trials_
    model.save(tmp_path / "model")
    found = mimljax.load(tmp_path / "model").predict_proba(X)
    np.testing.assert_allclose(found, again.predict_proba(X), atol=2e-3)


def test_a_width_means_the_kernel():
    model = MIMLClassifier(width=2, penalty=0.01, scaling="standard", **FEW).fit(*ring(0))
    assert model.settings_["scorer"] == "rbf" and not model.trials_


def test_the_order_of_the_bags_changes_nothing():
    bags, rng = birds(), np.random.default_rng(0)
    weights, groups = rng.uniform(0.5, 2, 48), np.arange(48) // 4

    def fitted(order):
        # Each group is named after where it first comes, as a reader would name it.
        names = [f"site {groups[order].tolist().index(group)}" for group in groups[order]]
        model = MIMLClassifier("linear", false_alarm_rate=0.2)
        return model.fit(bags[order], sample_weight=weights[order], groups=names)

    first, second = fitted(np.arange(48)), fitted(rng.permutation(48))
    assert first.trials_ == second.trials_
    np.testing.assert_array_equal(first.thresholds_, second.thresholds_)
    np.testing.assert_array_equal(first.predict_proba(bags), second.predict_proba(bags))


def of_any_size(seed, count=150):
    """A positive bag has one faint instance, whether it has 2 or 64."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 2
    X = [rng.normal(size=(size, 2)) for size in rng.choice([2, 64], count)]
    for bag in itertools.compress(X, y):
        bag[0, 0] += 3
    return X, y[:, None]


@pytest.mark.slow
@pytest.mark.parametrize("bag_model", ["label_set", "noisy_or"])
def test_a_size_that_says_nothing_is_not_taken_as_evidence(bag_model, tmp_path):
    settings = FEW | {"scorer": "linear", "penalty": 0.01, "bag_model": bag_model}
    model = MIMLClassifier(**settings).fit(*of_any_size(0))
    plain = MIMLClassifier(**settings, size_neutral=False).fit(*of_any_size(0))
    assert model.settings_["size_neutral"] is True
    new = of_any_size(1, 1000)
    assert model.log_likelihood(*new).mean() > plain.log_likelihood(*new).mean() + 0.05
    assert model.score(*new) > plain.score(*new) + 0.02

    probabilities = model.predict_proba(new[0])[:, 0]
    of_labels = np.where(new[1][:, 0], probabilities, 1 - probabilities)
    np.testing.assert_allclose(model.log_likelihood(*new), np.log(of_labels), rtol=1e-3, atol=1e-5)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        mimljax.load(tmp_path / "model").predict_proba(new[0])[:, 0], probabilities
    )


@pytest.mark.parametrize(
    "options",
    [{"novel": False}, {"bag_model": "attention"}, {"solver": "em"}, {"size_neutral": "yes"}],
)
def test_size_neutral_is_refused_where_it_would_do_nothing(options):
    with pytest.raises(ValueError, match="size_neutral"):
        MIMLClassifier(**{"size_neutral": True} | options).fit(birds())


@pytest.mark.slow
def test_classes_that_were_never_together_are_found_together():
    rng = np.random.default_rng(0)
    usual = [2 * rng.integers(6) + np.arange(rng.integers(1, 3)) for _ in range(150)]
    unseen = [2 * rng.choice(6, 3, replace=False) for _ in range(60)]
    train, (X, Y) = (blobs(sets, 12, rng, each=4) for sets in (usual, unseen))
    said, without = (
        MIMLClassifier("linear", contexts=tilt, penalty=0.003, miss_rate=0).fit(*train).predict(X)
        for tilt in (3, False)
    )
    assert said[Y == 1].mean() > without[Y == 1].mean() - 0.1 > 0.85
    assert said[Y == 0].mean() < 0.01


@pytest.mark.parametrize("novel", [True, False])
def test_a_bag_is_offered_the_sets_of_its_own_likeliest_classes(novel):
    rng, sizes = np.random.default_rng(0), [3, 0, 5, 1]
    logits, by_size = 2 * rng.normal(size=(9, 10 + novel)), rng.normal(size=9)
    stored = Contexts(rng.random((4, 10)) < 0.5, rng.normal(size=4))
    bags = Bags.from_arrays(logits, sizes)
    model = LabelSet(novel=novel, contexts=stored, other_sets=by_size)
    of_bags = model.predict_bags(logits, bags)
    of_instances = bags.split(model.predict_instances(logits, bags).probabilities)
    assert not of_bags[1].any()

    for bag in (0, 2, 3):
        p = softmax(bags.split(logits)[bag], axis=1)
        ranking = np.argsort((1 - p[:, novel:]).prod(0)).tolist()
        offered = [some for k in range(7) for some in itertools.combinations(ranking[:6], k)]
        offered += [ranking[:7], ranking[:8]]
        sets = [*stored.sets, *(np.isin(np.arange(10), some) for some in offered)]
        weights = np.exp([*stored.log_weights, *(by_size[len(some)] for some in offered)])
        total, with_class, with_label = 0, 0, 0
        for members, weight in zip(sets, weights, strict=True):
            allowed = p * np.append(np.ones(int(novel)), members)
            sums = allowed.sum(1, keepdims=True)
            if sums.all():
                total += weight * sums.prod()
                with_label += weight * sums.prod() * allowed / sums
                with_class += weight * (sums.prod() - (sums - allowed).prod(0))
        np.testing.assert_allclose(of_bags[bag], with_class[novel:] / total, atol=1e-12)
        np.testing.assert_allclose(of_instances[bag], with_label / total, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("novel", "miss_rate"), [(True, None), (False, None), (True, 0.2)])
def test_the_likelihood_has_the_contexts_that_a_prediction_offers(novel, miss_rate):
    rng, classes = np.random.default_rng(1), 7
    logits, by_size = 2 * rng.normal(size=(4, classes + novel)), rng.normal(size=5)
    stored = Contexts(rng.random((4, classes)) < 0.5, rng.normal(size=4))
    model = LabelSet(novel=novel, contexts=stored, other_sets=by_size, miss_rate=miss_rate)
    every_set = np.array(list(itertools.product([False, True], repeat=classes)))
    reports = every_set[every_set.sum(1) <= 4]
    bags = Bags.from_list(len(reports) * [logits], reports)
    chances = np.exp(other_sets.log_likelihoods(model, bags.instances, bags))
    np.testing.assert_allclose(chances.sum(), 1, atol=1e-5)
    if miss_rate is None:
        predicted = model.predict_bags(bags.instances, bags)[0]
        np.testing.assert_allclose(chances @ reports, predicted, atol=1e-5)
