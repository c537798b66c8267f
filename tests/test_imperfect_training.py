"""Training, predicting and scoring with contexts and with unknown, known and missed labels."""

import dataclasses
import functools

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import mimljax
from mimljax import Bags, MIMLClassifier, metrics
from mimljax.bags.folds import assign_folds
from mimljax.likelihood.models.context_sets import MOST_CONTEXTS, ContextSets, capacity_for
from mimljax.results import scores
from mimljax.scorers import linear
from tests.planted import CLASSES, CONTEXTS, QUICK, birds, choruses, imperfect_birds, needles

TRAIN, TEST = birds(), birds(seed=1)
START = linear.init(jax.random.key(0), 3, 4)
CLASSIFIERS = {
    "label set": lambda **own: MIMLClassifier(**QUICK, **own),
    "noisy-OR": lambda **own: MIMLClassifier(**QUICK, bag_model="noisy_or", **own),
    "booster": lambda **own: mimljax.MILBoostClassifier(n_rounds=40, depth=1, **own),
    "DiscEM": lambda **own: mimljax.DiscEMClassifier(
        LogisticRegression(), bag_model="noisy_or", n_rounds=3, **own
    ),
}


def accuracy(model, bags):
    return metrics.instance_accuracy(bags.truth, model.predict_instances(bags))


@pytest.mark.parametrize(
    "labels",
    [
        [[1, np.nan], [0, 1]],
        [[1, None], [-1, 1]],
        np.ma.masked_equal([[1, 9], [0, 1]], 9),
        pd.DataFrame({0: [True, False], 1: [None, True]}, dtype="boolean"),
    ],
)
def test_a_missing_entry_of_a_matrix_is_unknown(labels):
    bags = Bags.from_list(np.zeros((2, 1, 1)), labels)
    assert bags.label_sets == [{0}, {1}] and bags.unknown.tolist() == [[0, 1], [0, 0]]
    assert bags[[1, 0]].unknown.tolist() == [[0, 0], [0, 1]]


@pytest.mark.parametrize("labels", [[{"a"}, None, {"b"}], ["a", None, "b"], [0, np.nan, 1]])
def test_a_missing_set_or_name_is_unknown_for_every_class(labels):
    assert Bags.from_list(np.zeros((3, 1, 1)), labels).unknown.tolist() == [[0, 0], [1, 1], [0, 0]]


def test_plain_bags_give_batches_with_nothing_unknown_or_known():
    batch = next(TRAIN.batches())
    assert batch.unknown is batch.allowed is None and TRAIN.unknown.shape == (48, 3)
    assert TRAIN.packed().blocks[0].unknown is TRAIN.packed().blocks[0].known is None


@pytest.mark.numerical
@pytest.mark.parametrize(
    ("bags", "miss_rate"),
    [
        (TRAIN, 0),
        (imperfect_birds(), 0),
        pytest.param(imperfect_birds(), 0.1, marks=pytest.mark.slow),
    ],
    ids=["contexts", "three", "all four"],
)
def test_every_way_of_feeding_bags_gives_the_loss_of_the_pure_function(bags, miss_rate):
    mask = np.arange(4) < bags.sizes[:, None]
    logits, allowed = np.zeros((48, 4, 4), np.float32), np.ones((48, 4, 4), bool)
    logits[mask] = linear.apply(START, bags.instances)
    if bags.known is not None:
        allowed[mask] = [[own in (None, c) for c in ["novel", *CLASSES]] for own in bags.known]
    model = functools.partial(mimljax.log_likelihood, miss_rate=miss_rate, contexts=CONTEXTS)
    expected = -model(logits, bags.labels, mask, unknown=bags.unknown, allowed=allowed).mean()
    still = {"optimizer": optax.sgd(0.0), "bag_model": model, "max_steps": 1}
    for batch_size in (None, 16):
        result = mimljax.fit(linear.apply, START, bags, batch_size=batch_size, **still)
        assert result.history[0] == pytest.approx(float(expected), rel=2e-6)


def test_a_bag_model_of_ones_own_is_given_the_keywords_or_refused():
    def own(logits, labels, mask, unknown=None, allowed=None):
        assert unknown.shape == labels.shape and allowed.shape == logits.shape
        return logits.sum((1, 2))

    def loss(bag_model):
        init, step = mimljax.make_train_step(linear.apply, optax.sgd(0.1), bag_model=bag_model)
        return jax.eval_shape(step, init(START), next(imperfect_birds().batches()))[1].loss

    assert loss(own).shape == ()
    with pytest.raises(ValueError, match=r"known instances.*'allowed'"):
        loss(lambda logits, labels, mask, unknown=None: 0)
    with pytest.raises(ValueError, match=r"unknown labels.*'unknown'"):
        loss(lambda logits, labels, mask, allowed=None: 0)
    with pytest.raises(ValueError, match="has unknown fixed"):
        loss(functools.partial(mimljax.log_likelihood, unknown=TRAIN.labels))
    each = CONTEXTS._replace(log_weights=np.zeros((48, 5)))
    with pytest.raises(ValueError, match="one row of log_weights"):
        loss(functools.partial(mimljax.log_likelihood, contexts=each))


@pytest.mark.slow
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_unknown_labels_are_not_trained_on_and_an_unlabelled_bag_is_harmless(name):
    y = TRAIN.labels.astype(float)
    y[np.flatnonzero(TRAIN.labels[:, 1])[::3], 1] = y[
        np.flatnonzero(TRAIN.labels[:, 1])[1::3], 1
    ] = np.nan
    model = CLASSIFIERS[name]().fit(list(TRAIN), y)
    assert model.predict(list(TEST))[TEST.labels[:, 1], 1].mean() > 0.8
    more = CLASSIFIERS[name]().fit([np.full((3, 3), 50.0), *TRAIN], np.vstack([[np.nan] * 3, y]))
    np.testing.assert_array_equal(more.predict_proba(list(TEST)), model.predict_proba(list(TEST)))


def test_repeating_the_bags_own_labels_keeps_their_unknowns():
    bags, model = imperfect_birds(), MIMLClassifier(**QUICK).fit(TRAIN)
    scores = [model.score(bags, y) for y in (None, bags.labels, bags.label_sets)]
    right = model.predict(bags) == TRAIN.labels
    assert scores == pytest.approx([right[~bags.unknown].mean()] * 3)


def test_unknown_bags_among_bags_with_no_class():
    model, X = MIMLClassifier(**QUICK).fit(TRAIN), list(TRAIN[:2])
    unchecked, empty = model.log_likelihood(X, [None, set()])
    assert unchecked == pytest.approx(0, abs=1e-6) and empty < -1
    with pytest.raises(ValueError, match="give class_names"):
        Bags.from_list(X, [None, set()])


def test_one_label_for_each_bag_with_some_missing():
    X, y = needles()
    names = np.where(np.arange(60) < 10, None, np.where(y, "ill", "healthy"))
    known = [None] * 58 + [["healthy"] * 6, ["ill"] + [None] * 5]
    model = MIMLClassifier(**QUICK, bag_model="noisy_or").fit(X, names, known=known)
    assert model.classes_.tolist() == ["healthy", "ill"]
    assert model.score(X, names) == np.mean(model.predict(X)[10:] == names[10:]) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_known_instances_tell_apart_classes_that_always_come_together(name):
    rng = np.random.default_rng(0)
    centres = np.array([[5, 0, 0], [0, 5, 0], [0, 0, 0]])
    X = [rng.normal(centres if bag % 2 else 0 * centres, 0.7) for bag in range(40)]
    y = [{"a", "b"} if bag % 2 else set() for bag in range(40)]
    for names in ("ab", "ba"):
        known = [[*names, None] if bag % 4 == 1 else None for bag in range(40)]
        found = CLASSIFIERS[name]().fit(X, y, known=known).predict_instance_proba([centres])[0]
        assert "".join("ab"[column] for column in found[:2, -2:].argmax(1)) == names


@pytest.mark.parametrize(
    ("known", "settings", "message"),
    [
        ([None, "owl"], {}, "Bag '1' has its instance 1 known as 'owl', but the bag's labels"),
        (["crow", None], {}, "Bag '1' has its instance 0 known as 'crow', which is not among"),
        (["novel", -1], {}, "Bag '1' has its instance 1 known as -1.*too few.*'jay'"),
        (["novel"] * 2, {"bag_model": "noisy_or"}, "Bag '1' has its instance 1.*too few"),
        (["novel", None], {"novel": False}, "Bag '1' has its instance 0 known as novel"),
        (["jay", None], {"bag_model": "log_sum_exp"}, "'log_sum_exp'.*leave out known"),
        ([{"jay"}, None], {}, "Bag '1' has {'jay'} among its known labels"),
        (["jay"], {}, "Bag '1' has 2 instances but 1 known labels"),
    ],
)
def test_a_known_instance_that_cannot_be_is_named(known, settings, message):
    X = np.arange(12.0).reshape(2, 2, 3)
    with pytest.raises(ValueError, match=message):
        MIMLClassifier(**QUICK, **settings).fit(X, [{"owl"}, {"jay"}], known=[None, known])


@pytest.mark.slow
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_with_a_miss_rate_known_instances_may_show_one_unlisted_class(name):
    bag = int(np.argmax(TRAIN.labels.sum(1) == 2))
    known = np.where(TRAIN.bag_of_instance == bag, TRAIN.truth, None)

    def lacking(count):
        labels = TRAIN.labels.copy()
        labels[bag, np.flatnonzero(labels[bag])[:count]] = False
        return TRAIN.with_labels(labels, CLASSES).with_known(known)

    model = CLASSIFIERS[name](miss_rate=0.1).fit(bags := lacking(1))
    chances = model.predict_instance_proba(bags, bags.labels)[bag][:, -3:]
    shown = np.array([[own == c for c in CLASSES] for own in TRAIN.split(TRAIN.truth)[bag]])
    np.testing.assert_allclose(chances[shown], 1, rtol=1e-5)
    with pytest.raises(ValueError, match=f"Bag '{bag}'.*only one may be missed"):
        model.fit(lacking(2))
    with pytest.raises(ValueError, match=f"Bag '{bag}'.*is absent. Add"):
        next(bags.batches())


@pytest.mark.slow
def test_a_class_that_no_bag_is_known_to_lack_is_named():
    y = TRAIN.labels.astype(float)
    y[y[:, 1] == 0, 1] = np.nan
    with pytest.warns(mimljax.BagWarning, match="No bag is known to lack the classes 'owl',"):
        MIMLClassifier(**QUICK).fit(TRAIN, y)
    MIMLClassifier(**QUICK).fit(TRAIN, y, known=np.where(TRAIN.truth == "novel", "novel", None))


def test_a_y_that_turns_unknown_labels_into_absent_ones_is_noticed():
    bags, model = imperfect_birds(), MIMLClassifier(**QUICK).fit(TRAIN)
    corrected = bags.labels.copy()
    corrected[tuple(np.argwhere(bags.unknown)[0])] = True
    with pytest.warns(mimljax.BagWarning, match="y gives as absent"):
        model.score(bags, corrected)


def test_an_unchecked_bag_is_unknown_for_the_models_other_classes_too():
    bags = Bags.from_list(list(TRAIN[:2]), [{"owl"}, None])
    found = mimljax.annotate(MIMLClassifier(**QUICK).fit(TRAIN), bags, likelihoods=False).bags
    assert found.label_sets == [{"owl"}, set()] and found.unknown.sum(1).tolist() == [0, 3]


def test_bags_that_no_context_holds_are_named():
    contexts = mimljax.Contexts(np.array([[1, 1, 0], [0, 0, 1], [1, 1, 1]]), [0, 0, -np.inf])
    outside = np.flatnonzero(TRAIN.labels[:, 2] & TRAIN.labels[:, :2].any(1))
    model = functools.partial(mimljax.log_likelihood, contexts=contexts)
    with pytest.raises(ValueError, match=f"{len(outside)} of 48 .*contexts holds: '{outside[0]}'"):
        mimljax.fit(linear.apply, START, TRAIN, bag_model=model, unusable="error")


def test_unknown_labels_and_known_instances_are_not_scored():
    bags = imperfect_birds()
    wrong = np.where(bags.is_known, "crow", bags.truth)
    model = MIMLClassifier(**QUICK).fit(TRAIN)
    predictions = mimljax.annotate(model, dataclasses.replace(bags, truth=wrong), likelihoods=False)
    found = scores.scores(predictions)
    right = predictions.instance_labels()[0] == bags.truth
    assert found["instance_accuracy"] == right[~bags.is_known].mean()
    assert found["hamming_loss"] == (predictions.bag_labels != TRAIN.labels)[~bags.unknown].mean()
    assert (predictions.bag_labels & bags.unknown).any() and found["bag_auc"] == 1
    assert scores.class_results(predictions)[1].precision == 1


def test_metrics_skip_unknown_labels():
    truth, guess = [[1, np.nan, 0], [np.nan] * 3, [0, 1, 0]], [[1, 1, 1], [1, 1, 1], [0, 1, 0]]
    assert metrics.hamming_loss(truth, guess) == pytest.approx(1 / 5)
    assert metrics.hamming_loss([{"a"}, None], [{"a", "b"}, {"a"}]) == 0.5
    assert metrics.label_ranking_precision(truth, [[0.5, 0.9, 0.7]] * 3) == (1 / 2 + 1) / 2
    with pytest.raises(ValueError, match="nothing to score"):
        metrics.hamming_loss(truth[1:2], guess[1:2])


def test_macro_f1_cannot_be_won_by_calling_everything_novel():
    truth = ["novel"] * 6 + ["a", "a", "b", None]
    assert metrics.macro_f1(truth, ["novel"] * 10) == 0
    assert metrics.macro_f1(truth, ["a"] + ["novel"] * 5 + ["a"] * 4) == pytest.approx(1 / 3)


@pytest.mark.parametrize("seed", range(5))
def test_folds_spread_the_few_bags_that_were_checked_and_lack_a_class(seed):
    labels, unknown = np.arange(40)[:, None] < 4, np.arange(40)[:, None] >= 8
    folds = assign_folds(labels, 4, seed=seed, unknown=unknown)
    assert sorted(folds[:4]) == sorted(folds[4:8]) == [0, 1, 2, 3]


@pytest.mark.slow
def test_a_miss_rate_repairs_dropped_labels():
    bags = birds(120)
    dropped = bags.labels & (np.arange(120) % 3 == 0)[:, None] & (bags.labels.cumsum(1) == 1)
    lacking = bags.with_labels(bags.labels & ~dropped, CLASSES)
    plain, robust = (MIMLClassifier(**QUICK, miss_rate=rate).fit(lacking) for rate in (0, 0.3))
    assert accuracy(robust, TEST) > 0.98 > accuracy(plain, TEST)
    found = robust.predict_instances(lacking, lacking.label_sets)
    assert metrics.instance_accuracy(bags.truth, found) > 0.97


@pytest.mark.slow
def test_contexts_are_chosen_where_classes_recur_and_are_saved(tmp_path):
    train, test = choruses(), choruses(seed=1)
    model = MIMLClassifier("linear", penalty=0.01).fit(train)
    plain = MIMLClassifier("linear", penalty=0.01, novel_weight=1).fit(train)
    assert model.settings_["contexts"] >= 1 and model.settings_["novel_weight"] == 1
    assert plain.settings_["contexts"] is False
    assert any(trial["contexts"] is False for trial in model.trials_)
    assert accuracy(model, test) > accuracy(plain, test) + 0.05
    model.save(tmp_path / "model")
    again = MIMLClassifier("linear", **model.settings_).fit(train)
    for copy in (mimljax.load(tmp_path / "model"), again):
        np.testing.assert_array_equal(copy.predict_proba(test), model.predict_proba(test))
    reports = [[bag >> c & 1 for c in range(3)] for bag in range(8)]
    chances = np.exp(mimljax.load(tmp_path / "model").log_likelihood([test[0]] * 8, reports))
    np.testing.assert_allclose(chances @ reports, model.predict_proba(test)[0], atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"contexts": 1, "bag_model": "noisy_or"}, 'contexts=1 .*bag_model="noisy_or"'),
        ({"contexts": 0, "solver": "em"}, 'contexts=0 .*solver="em"'),
        *(({"contexts": own}, "contexts must be") for own in (True, -1, "yes", np.nan)),
        ({"miss_rate": 1}, "miss_rate must be"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused_by_name(settings, message):
    with pytest.raises(ValueError, match=message):
        MIMLClassifier(**settings).fit(TRAIN)


@pytest.mark.parametrize(("bags", "classes"), [(5, 1), (40, 3), (300, 12), (4000, 40)])
def test_contexts_are_bounded_and_hold_every_training_set(bags, classes):
    labels = np.random.default_rng(bags).random((bags, classes)) < min(4 / classes, 0.5)
    sets, weights = ContextSets.learn(
        labels, np.ones(bags), room := capacity_for(labels, 10 * bags)
    )
    assert (
        len(sets) == room <= MOST_CONTEXTS and sets[0].all() and capacity_for(labels, 10**7) <= 32
    )
    used = sets[weights > 0]
    assert len(np.unique(used, axis=0)) == len(used) and weights.sum() > bags
    # The full set holds any bag, but the tilt leaves it next to no weight.
    assert (labels[~labels.all(1)] @ ~used[1:].T == 0).any(1).all()
