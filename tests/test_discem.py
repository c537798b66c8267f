import pickle

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from mimljax import DiscEMClassifier, MIMLClassifier, metrics
from tests.planted import birds, needles

# scikit-learn 1.10 renames the penalty, and the oldest that we support lacks the new name.
pytestmark = pytest.mark.filterwarnings("ignore:'C' was deprecated:FutureWarning")

X, Y = needles()


def test_plain_em_climbs_to_the_maximum_likelihood():
    instances, y = needles(shift=2)
    classifier = LogisticRegression(C=np.inf, tol=1e-8)
    model = DiscEMClassifier(classifier, cv=None, n_rounds=200, tolerance=1e-6).fit(instances, y)
    direct = MIMLClassifier("linear", bag_model="noisy_or", penalty=0, tolerance=1e-7).fit(
        instances, y
    )
    assert model.converged_ and (np.diff(model.log_likelihoods_) > -1e-5).all()
    assert model.log_likelihoods_.max() == pytest.approx(-direct.history_[-1], abs=1e-3)


@pytest.mark.slow
def test_held_out_posteriors_keep_a_forest_from_memorising():
    def shares(cv):
        model = DiscEMClassifier(ExtraTreesClassifier(15), cv=cv, n_rounds=20).fit(X, Y)
        return np.array([p[:, 1] / p[:, 1].sum() for p in model.predict_instance_proba(X, Y)[1::2]])

    np.testing.assert_allclose(shares(None), 1 / 6, atol=0.01)
    assert np.mean(shares(3).argmax(1) == 0) > 0.9


@pytest.mark.parametrize("bag_model", ["auto", "noisy_or"])
def test_label_sets_through_a_pipeline(bag_model):
    pipeline = make_pipeline(PolynomialFeatures(), LogisticRegression())
    train, test = birds(), birds(seed=1)
    model = DiscEMClassifier(pipeline, bag_model=bag_model).fit(train, train.label_sets)
    assert model.score(test, test.label_sets) > 0.95
    assert hasattr(model, "novelty_scores") == (bag_model == "auto")
    if bag_model == "auto":
        assert metrics.instance_accuracy(test.truth, model.predict_instances(test)) > 0.95


def test_grid_search_and_pickle_work_but_save_refuses(tmp_path):
    y = np.where(Y == 1, "yes", "no")
    search = GridSearchCV(
        DiscEMClassifier(LogisticRegression()), {"estimator__C": [1e-6, 10]}, cv=2
    )
    model = pickle.loads(pickle.dumps(search.fit(X, y).best_estimator_))
    assert model.estimator.C == 10 and model.score(X, y) > 0.95
    with pytest.raises(TypeError, match=r"LogisticRegression.*pickle"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_classifier_without_sample_weights_is_refused():
    with pytest.raises(TypeError, match="sample_weight"):
        DiscEMClassifier(KNeighborsClassifier()).fit(X, Y)
