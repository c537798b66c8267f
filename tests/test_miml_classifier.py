import dataclasses
import pickle

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score

import mimljax
from mimljax import Bags, BagWarning, MIMLClassifier, metrics
from mimljax.model.task import positive_class
from tests import reference
from tests.planted import CLASSES, QUICK, birds, needles

TRAIN, TEST = birds(), birds(seed=1)
X, SETS = list(TRAIN), TRAIN.label_sets


def quick(**settings):
    return MIMLClassifier(**QUICK | settings)


@pytest.fixture(scope="module")
def model():
    return quick().fit(TRAIN, SETS)


@pytest.mark.parametrize("scorer", ["linear", "rbf", "mlp"])
def test_the_three_tasks_with_settings_chosen_automatically(scorer, tmp_path):
    model = MIMLClassifier(scorer).fit(X, SETS)
    assert model.converged_ and len(model.trials_) > 3
    assert model.score(TEST, TEST.label_sets) > 0.95
    assert metrics.instance_accuracy(TEST.truth, model.predict_instances(TEST)) > 0.95
    assert metrics.novelty_auc(TEST.truth, model.novelty_scores(TEST)) > 0.99
    model.save(tmp_path / "model")
    for copy in (mimljax.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (copy.get_params(), copy.settings_) == (model.get_params(), model.settings_)
        np.testing.assert_array_equal(copy.predict_proba(TEST), model.predict_proba(TEST))


def test_predictions_are_those_of_the_bag_model(model):
    priors, posteriors = (
        model.predict_instance_proba(TEST),
        model.predict_instance_proba(TEST, TEST.labels),
    )
    bag_probabilities, likelihoods = model.predict_proba(TEST), model.log_likelihood(TEST)
    for bag, (prior, labels) in enumerate(zip(priors, TEST.labels, strict=True)):
        _, expected = reference.recursion(np.log(prior), labels, novel_weight=0.9)
        np.testing.assert_allclose(posteriors[bag], expected, atol=1e-5)
        np.testing.assert_allclose(
            bag_probabilities[bag], 1 - (1 - prior[:, 1:]).prod(0), atol=1e-6
        )
        assert likelihoods[bag] == pytest.approx(
            reference.recursion(np.log(prior), labels)[0], abs=1e-5
        )


@pytest.mark.slow
def test_a_novel_weight_of_one_maximises_the_papers_likelihood():
    model = quick(novel_weight=1, penalty=0.1, tolerance=1e-7).fit(TRAIN)
    scaled = (TRAIN.instances - TRAIN.instances.mean(0)) / TRAIN.instances.std(0)
    start = mimljax.scorers.linear.Params(np.zeros((3, 4), np.float32), np.zeros(4, np.float32))
    bags = dataclasses.replace(TRAIN, instances=scaled)
    params = mimljax.fit(
        mimljax.scorers.linear.apply, start, bags, penalty=0.1, tolerance=1e-7
    ).params
    expected = softmax(scaled @ np.asarray(params.weights) + np.asarray(params.bias), 1)
    np.testing.assert_allclose(
        np.concatenate(model.predict_instance_proba(TRAIN)), expected, atol=2e-3
    )


@pytest.mark.parametrize(
    "y", [SETS, TRAIN.labels, TRAIN.labels.astype(int), np.where(TRAIN.labels, 1, -1)]
)
def test_labels_come_back_in_the_form_given(y):
    model = quick().fit(X, y)
    predicted = model.predict(X)
    assert np.array_equal(predicted, y) and np.asarray(predicted).dtype == np.asarray(y).dtype
    assert model.score(X, y) == 1
    assert ("novel" if y is SETS else -1) in np.concatenate(model.predict_instances(X)).tolist()


@pytest.mark.parametrize("novel", [True, False])
def test_single_labels_get_exactly_one_prediction(novel):
    y = [names[0] for names in TRAIN.split(TRAIN.truth)]
    keep = [bag for bag, name in enumerate(y) if name != "novel"]
    instances, y = [X[bag][[0, 0]] for bag in keep], [y[bag] for bag in keep]
    model = quick(novel=novel).fit(instances, y)
    assert model.predict(instances).tolist() == y and hasattr(model, "novelty_scores") == novel
    asked = [X[0][:2]]
    prior = model.predict_instance_proba(asked)[0]
    alone = [
        reference.recursion(np.log(prior), labels, novel)[0] for labels in np.eye(3, dtype=bool)
    ]
    np.testing.assert_allclose(model.predict_proba(asked)[0], softmax(alone), atol=1e-5)


@pytest.mark.slow
def test_scikit_learn_tools_work_on_ragged_bags(model):
    assert not hasattr(clone(model), "classes_")
    assert cross_val_score(quick(), X, SETS, cv=3).min() > 0.95
    assert cross_val_score(quick(), TRAIN, TRAIN.labels, cv=3, scoring="f1_micro").min() > 0.95
    search = GridSearchCV(quick(), {"penalty": [1e3, 0.01]}, cv=3).fit(X, SETS)
    assert search.best_params_ == {"penalty": 0.01}
    with pytest.raises(NotFittedError):
        quick().predict(X)


def test_annotate_takes_what_predict_takes():
    model = quick().fit(X, SETS)
    found = mimljax.annotate(model, X)
    np.testing.assert_array_equal(found.bag_probabilities, model.predict_proba(X))
    assert found.bags.sizes.tolist() == list(map(len, X)) and found.log_likelihoods is None
    with pytest.raises(NotFittedError):
        mimljax.annotate(quick(), X)
    with pytest.raises(TypeError, match=r"Bags\.from_list"):
        mimljax.cross_validate(quick(), X, 3)


@pytest.mark.parametrize("classes", [1, 2, 3])
def test_roc_auc_scores_a_label_matrix_of_any_width(classes):
    y, folds = TRAIN.labels[:, :classes].astype(int), list(KFold(2).split(X))
    rough = quick(penalty=30.0)  # A perfect score would hide swapped columns.
    expected = [
        roc_auc_score(y[test], clone(rough).fit(TRAIN[train], y[train]).predict_proba(TRAIN[test]))
        for train, test in folds
    ]
    scores = cross_val_score(rough, X, y, cv=folds, scoring="roc_auc", error_score="raise")
    np.testing.assert_allclose(scores, expected)
    assert 0.6 < np.mean(scores) < 1


def test_a_sparse_label_matrix_is_read_as_the_dense_one(model):
    y = csr_matrix(TRAIN.labels.astype(int))
    np.testing.assert_array_equal(quick().fit(X, y).predict_proba(X), model.predict_proba(X))
    search = GridSearchCV(quick(), {"penalty": [0.01]}, cv=3, error_score="raise")
    assert search.fit(X, y).best_score_ > 0.95


def test_cross_val_predict_renumbers_labels_and_the_error_says_what_to_do():
    bags, ill = needles()
    y, noisy_or = np.where(ill, "ill", "well"), quick(bag_model="noisy_or")
    with pytest.raises(ValueError, match=r"cross_val_predict renumbers.*booleans"):
        named = clone(noisy_or).set_params(positive_label="ill")
        cross_val_predict(named, bags, y, cv=3, method="predict_proba")
    chances = cross_val_predict(noisy_or, bags, y == "ill", cv=3, method="predict_proba")
    assert roc_auc_score(ill, chances[:, 1]) > 0.95


@pytest.mark.slow
def test_ten_folds_compile_no_more_than_one(compilations):
    model = MIMLClassifier("rbf", width=1, scaling="standard", novel_weight=0.9)
    model.fit(TRAIN[np.arange(48) % 10 != 0]).score(TRAIN[::10])
    compilations.clear()
    cross_val_score(model, TRAIN, TRAIN.labels, cv=10)
    assert compilations == []


def test_the_truth_plays_no_part_in_training(model):
    blind = quick().fit(dataclasses.replace(TRAIN, truth=None), SETS)
    np.testing.assert_array_equal(blind.predict_proba(TEST), model.predict_proba(TEST))


def test_more_labels_than_instances():
    instances, y = [*X, *(bag[:1] for bag in X[:8])], SETS + [{"jay", "owl"}] * 8
    with pytest.warns(BagWarning, match="8 of 56 bags have more labels.*'48'.*noisy-OR") as caught:
        model = quick(penalty="auto").fit(instances, y)
    assert len(caught) == 1
    with pytest.warns(BagWarning, match="No assignment gives the bags '48'"):
        model.predict_instances(instances, y)
    with pytest.raises(ValueError, match="'48'"):
        quick(unusable="error").fit(instances, y)


def test_noisy_or_lets_an_instance_have_several_labels():
    rng = np.random.default_rng(0)
    instances = [rng.choice([-2.0, 2.0], (1, 3)) for _ in range(48)]
    y = np.concatenate(instances) > 0
    model = quick(bag_model="noisy_or").fit(instances, y)
    assert (np.concatenate(model.predict_instances(instances)) == y).all()
    assert not hasattr(model, "novelty_scores")


@pytest.mark.parametrize("pair", ["MUT WT", "+ -", "ER+ ER-", "present absent", "MSIH nonMSIH"])
def test_the_label_that_names_an_absence_is_the_negative_one(pair):
    classes = tuple(pair.split())
    assert (positive_class(classes, None), positive_class(classes[::-1], None)) == (0, 1)


def test_the_noisy_or_posterior():
    instances, y = needles()
    model = quick(bag_model="noisy_or").fit(instances, y)
    prior, posterior = (
        model.predict_instance_proba(instances[:2], given) for given in (None, y[:2])
    )
    p = prior[1][:, 1]
    assert (posterior[0] == [1, 0]).all()
    np.testing.assert_allclose(posterior[1][:, 1], p / (1 - (1 - p).prod()), rtol=1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_missing_features_are_named_unless_imputation_is_asked_for(bad, model):
    values = TRAIN.instances.copy()
    values[TRAIN.offsets[5] + 1, 2] = bad
    spoiled = dataclasses.replace(TRAIN, instances=values)
    for attempt in (quick().fit, model.predict):
        with pytest.raises(ValueError, match=r"Bag '5'.*column 'slope'.*instance 1.*impute=True"):
            attempt(spoiled)
    with pytest.warns(BagWarning, match="1 of 438 values .* in 1 of 48 bags.*'5'"):
        assert quick(impute=True).fit(spoiled).score(spoiled) > 0.95


def test_an_empty_bag_keeps_its_place():
    with pytest.warns(BagWarning, match="empty: '0'"):
        model = quick().fit([[], *X], [set(), *SETS])
    with pytest.warns(BagWarning, match="are empty: .*no verdict"):
        assert model.predict([X[0], np.zeros((0, 3)), X[1]]) == [SETS[0], None, SETS[1]]
        assert model.predict([[]]) == [None]
    assert [len(names) for names in model.predict_instances([[], X[1]], [set(), SETS[1]])] == [
        0,
        len(X[1]),
    ]
    assert model.predict([]) == []


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x * [1e-4, 1, 1e4] + [0, 1e9, 0],
        lambda x: np.column_stack([x, np.full(len(x), 0.1)]),
        lambda x: np.round(x * 15 + 100).astype(np.uint8),
    ],
    ids=["scales", "constant", "uint8"],
)
def test_awkward_columns_just_work(change, model):
    changed = quick().fit([change(bag) for bag in X], SETS)
    np.testing.assert_allclose(
        changed.predict_proba([change(bag) for bag in TEST]), model.predict_proba(TEST), atol=0.03
    )


def test_a_class_missing_from_training():
    without = TRAIN[~TRAIN.labels[:, 0]]
    assert not quick().fit(without).predict(TEST)[:, 0].any()
    model = quick().fit(list(without), without.label_sets)
    assert model.classes_.tolist() == CLASSES[1:]
    wrong = sum(len(a ^ b) for a, b in zip(model.predict(TEST), TEST.label_sets, strict=True))
    assert model.score(TEST, TEST.label_sets) == pytest.approx(1 - wrong / (48 * 3))
    with pytest.warns(BagWarning, match="no class 'jay'"):
        model.predict_instances(TEST, TEST.label_sets)


def test_columns_are_matched_by_name(model):
    reordered = Bags.from_list(
        [bag[:, ::-1] for bag in TEST], feature_names=TEST.feature_names[::-1]
    )
    np.testing.assert_array_equal(model.predict_proba(reordered), model.predict_proba(TEST))
    with pytest.raises(ValueError, match=r"lacks the columns 'slope'.*unexpected columns 'hue'"):
        model.predict(Bags.from_list(TEST, feature_names=["pitch", "length", "hue"]))
    with pytest.raises(ValueError, match=r"2 features.*trained on 3"):
        model.predict([np.ones((1, 2))])


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, [{"jay"}] * 48, "same labels"),
        ({}, SETS[1:], "47 labels for 48 bags"),
        ({}, TRAIN.truth, "one for each instance"),
        ({}, TRAIN.split(TRAIN.truth), "one label for each instance"),
        ({}, [{"novel"}, *SETS[1:]], "set novel_label"),
        ({}, np.linspace(0, 1, 48), "fractions"),
        ({}, None, "no labels"),
        ({"scorer": "svm"}, SETS, "scorer must be one of"),
        ({"penalty": -1}, SETS, "penalty must be"),
        ({"novel_weight": "low"}, SETS, "novel_weight must be"),
    ],
)
def test_clear_errors(settings, y, message):
    with pytest.raises(ValueError, match=message):
        quick(**settings).fit(X, y)


def test_a_label_set_too_large_is_refused_by_name():
    with pytest.raises(ValueError, match=r"Bag '1' has 25 labels.*method=\"bp\""):
        quick().fit([np.ones((30, 2))] * 2, [{0}, set(range(25))])


def test_stopping_early_is_reported():
    with pytest.warns(ConvergenceWarning, match="max_steps"):
        assert not quick(max_steps=2).fit(TRAIN).converged_
