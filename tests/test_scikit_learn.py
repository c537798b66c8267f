"""scikit-learn's wrappers and scorers, against every form of label."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone, is_classifier, is_clusterer
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import average_precision_score, brier_score_loss, get_scorer, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

import mimljax
from mimljax import MIMLClassifier
from tests.planted import QUICK, birds

BAGS, FOLDS = birds(), KFold(2)
ROUGH = MIMLClassifier(**QUICK | {"penalty": 30.0})  # A perfect score would hide swapped columns.
FLAGS = BAGS.labels.astype(int)
MATRICES = {
    "one column": FLAGS[:, :1],
    "one column of booleans": BAGS.labels[:, :1],
    "one column of signs": 2 * FLAGS[:, :1] - 1,
    "two columns": FLAGS[:, :2],
    "three columns": FLAGS,
}
SINGLE = {
    "0 and 1": FLAGS[:, 0],
    "signs": 2 * FLAGS[:, 0] - 1,
    "booleans": BAGS.labels[:, 0],
    "two names": np.where(FLAGS[:, 0], "tumour", "normal"),
    "three names": np.where(FLAGS[:, 0], "jay", np.where(FLAGS[:, 1], "owl", "wren")),
}
WRAPPERS = {
    "bare": clone,
    "pipeline": lambda model: Pipeline([("model", clone(model))]),
    "search": lambda model: GridSearchCV(model, {"novel": [True]}, cv=FOLDS, error_score="raise"),
}


def named(y):
    """As `read_bags` gives them, with a name for each column."""
    return BAGS.with_labels(y, BAGS.class_names[: y.shape[1]])


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("has_names", [False, True])
@pytest.mark.parametrize("form", MATRICES)
def test_scorers_rank_a_matrix_as_its_probabilities_do(form, has_names, wrapper):
    y = MATRICES[form]
    X = named(y) if has_names else list(BAGS)
    model = WRAPPERS[wrapper](ROUGH).fit(X, y)
    chances = model.predict_proba(X)
    assert chances.shape == y.shape == model.predict(X).shape == model.decision_function(X).shape
    assert (area := roc_auc_score(y, chances)) > 0.6
    assert get_scorer("roc_auc")(model, X, y) == pytest.approx(area)
    precision = average_precision_score(y, chances)
    assert get_scorer("average_precision")(model, X, y) == pytest.approx(precision)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_lone_class_from_the_bags_own_labels(wrapper, tmp_path):
    bags = named(FLAGS[:, :1])
    model = WRAPPERS[wrapper](ROUGH).fit(bags)
    clone(ROUGH).fit(bags).save(tmp_path / "model")
    chances, saved = model.predict_proba(bags), mimljax.load(tmp_path / "model")
    for own in (model, pickle.loads(pickle.dumps(model)), saved, FrozenEstimator(saved)):
        assert own.classes_.tolist() == ["jay"]
        found = get_scorer("roc_auc")(own, bags, bags.labels)
        assert found == pytest.approx(roc_auc_score(bags.labels, chances))
    brier = -get_scorer("neg_brier_score")(model, bags, FLAGS[:, :1])
    assert brier == pytest.approx(brier_score_loss(FLAGS[:, 0], chances[:, 0]))


def test_a_scikit_learn_that_would_flip_the_sign_is_refused(monkeypatch):
    monkeypatch.setattr("mimljax.estimators.classifier._as_columns", lambda names: names)
    with pytest.raises(ValueError, match="would flip the sign"):
        clone(ROUGH).fit(named(FLAGS[:, :1])).decision_function(BAGS)


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("form", SINGLE)
def test_scorers_rank_single_labels_as_their_probabilities_do(form, wrapper):
    y = SINGLE[form]
    model = WRAPPERS[wrapper](ROUGH).fit(list(BAGS), y)
    chances, scores = model.predict_proba(BAGS), model.decision_function(BAGS)
    if form == "three names":
        assert (model.classes_[scores.argmax(1)] == model.predict(BAGS)).all()
        expected, scorer = roc_auc_score(y, chances, multi_class="ovr"), "roc_auc_ovr"
    else:
        assert (model.classes_[1 * (scores > 0)] == model.predict(BAGS)).all()
        expected, scorer = roc_auc_score(y, chances[:, 1]), "roc_auc"
    assert expected > 0.6 and get_scorer(scorer)(model, BAGS, y) == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_label_sets_get_the_models_own_score(wrapper):
    model = WRAPPERS[wrapper](MIMLClassifier(**QUICK))
    assert cross_val_score(model, BAGS, BAGS.label_sets, cv=FOLDS, error_score="raise").min() > 0.9


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A column-vector y")
@pytest.mark.parametrize("ensemble", [False, True])
@pytest.mark.parametrize("form", [*SINGLE, "one column"])
def test_calibration(form, ensemble):
    y = (SINGLE | MATRICES)[form]
    X = named(y) if y.ndim == 2 else list(BAGS)
    model = CalibratedClassifierCV(MIMLClassifier(**QUICK), cv=2, ensemble=ensemble).fit(X, y)
    assert np.mean(model.predict(X) == y.ravel()) > 0.8


@pytest.mark.parametrize("form", ["one column", "two columns", "0 and 1"])
def test_held_out_scores(form):
    y, model = (SINGLE | MATRICES)[form], MIMLClassifier(**QUICK)
    scores = cross_val_predict(model, list(BAGS), y, cv=FOLDS, method="decision_function")
    assert scores.shape == y.shape and roc_auc_score(y, scores) > 0.95


@pytest.mark.parametrize("name", ["MIMLClassifier", "MILBoostClassifier", "DiscEMClassifier", "SD"])
def test_tags(name):
    model = getattr(mimljax, name)(**{"estimator": None} if name.startswith("Disc") else {})
    tags = get_tags(model)
    assert not tags.input_tags.two_d_array and not tags.input_tags.allow_nan
    assert get_tags(model.set_params(impute=True)).input_tags.allow_nan
    assert is_clusterer(model) if name == "SD" else is_classifier(model)
    assert name == "SD" or (tags.classifier_tags.multi_label and not tags.target_tags.required)
