import jax
import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

import mimljax
from mimljax import Bags, MILBoostClassifier, metrics
from mimljax.scorers import trees
from mimljax.scorers.histograms import BinIndex, offer
from mimljax.scorers.tree_growing import grow
from tests.planted import birds, needles

pytestmark = pytest.mark.numerical

X, Y = needles()
TEST_X, TEST_Y = needles(seed=1)


def quick(**settings):
    return MILBoostClassifier(**{"n_rounds": 60, "early_stopping": False} | settings)


def offered(bins):
    index = jax.device_put(BinIndex.of(bins, bins.shape[1]))
    return offer(jax.numpy.asarray(bins), index, jax.numpy.arange(len(bins)), None)


@pytest.fixture(scope="module")
def model():
    return quick().fit(X, Y)


@pytest.mark.parametrize("seed", range(5))
def test_a_tree_takes_the_best_split_at_each_node(seed):
    rng = np.random.default_rng(seed)
    bins, weights = rng.integers(0, 64, (4, 80), np.uint8), rng.normal(size=80).astype(np.float32)
    prior = 2 * np.abs(weights).mean()
    tree = jax.device_get(jax.jit(grow, static_argnums=2)(offered(bins), weights, 2, np.float32(2)))

    def quality(members, right):
        return sum(
            weights[side].sum() ** 2 / (np.abs(weights[side]).sum() + prior)
            for side in (members & right, members & ~right)
        )

    rights = bins[tree.features] > tree.cuts[:, None]
    for node, members in enumerate([np.ones(80, bool), ~rights[0], rights[0]]):
        best = max(quality(members, row > cut) for row in bins for cut in range(63))
        assert quality(members, rights[node]) == pytest.approx(best, rel=1e-5)
    leaf = np.where(rights[0], 2 + rights[2], rights[1])
    values = np.bincount(leaf, weights, 4) / (np.bincount(leaf, np.abs(weights), 4) + prior)
    np.testing.assert_allclose(tree.scores, values[leaf], atol=1e-6)


def test_bins_agree_with_thresholds_even_for_neighbouring_floats():
    values = np.float32([[1, 0], [np.nextafter(np.float32(1), 2), 0], [3, 0], [3, 0]])
    edges = trees.bin_edges(values)
    bins = trees.to_bins(values, edges)
    assert len(set(bins[0])) == 3 and len(set(bins[1])) == 1
    np.testing.assert_array_equal(bins, (values.T[..., None] > edges[:, None]).sum(-1))


def test_it_finds_the_instance_and_the_feature(model):
    assert model.score(TEST_X, TEST_Y) > 0.95
    assert model.feature_importances_[
        1
    ] > 0.8 and model.feature_importances_.sum() == pytest.approx(1)
    assert np.mean([names[0] for names in model.predict_instances(TEST_X)[1::2]]) > 0.9


def test_the_saved_trees_give_the_loss_that_training_saw(model):
    stages = list(model.staged_predict_proba(X))
    losses = [-np.log(stage[np.arange(60), Y]).mean() for stage in stages]
    np.testing.assert_allclose(losses, model.history_, rtol=1e-4, atol=1e-6)
    assert (np.diff(model.history_) <= 0).all()
    np.testing.assert_allclose(stages[-1], model.predict_proba(X), atol=1e-6)
    np.testing.assert_array_equal(list(model.staged_predict(X))[-1], model.predict(X))


@pytest.mark.parametrize(
    "names", [(0, 1), (-1, 1), (1, 2), (False, True), ("non-musk", "musk"), ("neg", "pos")]
)
def test_labels_come_back_as_given(names, model):
    names = np.array(names)
    predicted = quick().fit(X, names[Y]).predict(TEST_X)
    assert predicted.dtype == names.dtype
    np.testing.assert_array_equal(predicted, names[model.predict(TEST_X)])


def test_the_positive_label_is_not_guessed_silently(model):
    y = np.array(["dog", "cat"])[Y]
    with pytest.warns(UserWarning, match="Taking 'dog' as the positive label"):
        quick().fit(X, y)
    np.testing.assert_allclose(
        quick(positive_label="cat").fit(X, y).predict_proba(X), model.predict_proba(X)[:, ::-1]
    )


def test_one_label_for_each_instance_is_an_error():
    with pytest.raises(ValueError, match="one for each instance"):
        quick().fit(X, np.repeat(Y, 6))


def test_one_instance_in_a_thousand():
    model = quick().fit(*needles(40, 1000))
    instances, y = needles(40, 1000, seed=1)
    assert roc_auc_score(y, model.predict_proba(instances)[:, 1]) > 0.95
    assert (
        np.mean([p[:, 1].argmax() == 0 for p in model.predict_instance_proba(instances)[1::2]])
        >= 0.9
    )


def test_early_stopping_gives_up_on_noise():
    model = MILBoostClassifier(patience=30, depth=2).fit(*needles(shift=0))
    errors = model.held_out_history_
    assert len(errors) == errors.argmin() + 1 + 30 < 100
    assert errors[model.n_rounds_ - 1] <= 1.05 * errors.min() < errors[model.n_rounds_ :].min()


def test_deeper_trees_are_chosen_where_features_interact():
    rng = np.random.default_rng(0)
    instances = rng.normal(size=(60, 6, 3)) * [0.2, 0.2, 1]
    instances[..., :2] += rng.choice([-1, 1], (60, 6, 1))
    instances[1::2, :2, 0] *= -1
    model = MILBoostClassifier(patience=30).fit(instances, Y)
    assert model.depth_ == 2 and model.score(instances, Y) > 0.95


def test_class_weights_are_bag_weights():
    instances, y = needles(shift=1)
    by_class = quick(class_weight={1: 4}).fit(instances, y).predict_proba(TEST_X)
    by_bag = quick(class_weight=None).fit(instances, y, (1 + 3 * y) / 2.5).predict_proba(TEST_X)
    np.testing.assert_allclose(by_class, by_bag, atol=1e-6)
    assert (
        by_class[:, 1].mean() > quick().fit(instances, y).predict_proba(TEST_X)[:, 1].mean() + 0.05
    )


@pytest.mark.parametrize("bag_model", ["generalised_mean", "log_sum_exp"])
@pytest.mark.slow
def test_other_poolings(bag_model):
    assert quick(bag_model=bag_model, sharpness=10).fit(X, Y).score(TEST_X, TEST_Y) > 0.9


def test_the_label_set_model_with_a_novel_class(tmp_path):
    model = quick(bag_model="label_set", depth=1, class_weight={"jay": 2}).fit(birds())
    test = birds(seed=1)
    assert metrics.instance_accuracy(test.truth, model.predict_instances(test)) > 0.9
    assert metrics.novelty_auc(test.truth, model.novelty_scores(test)) > 0.98
    model.save(tmp_path / "model")
    loaded = mimljax.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.predict_proba(test), model.predict_proba(test))
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)


def test_any_function_can_be_the_bag_model():
    def largest_score(logits, labels, mask):
        top = jax.numpy.where(mask, logits[..., 0], -30).max(-1)
        return jax.nn.log_sigmoid(jax.numpy.where(labels[..., 0], top, -top))

    bags = Bags.from_list(X, Y[:, None])
    result = mimljax.boost(
        bags, 0.0, bag_model=largest_score, n_rounds=40, held_out=[np.arange(60) < 20]
    )
    scores = np.asarray(trees.apply(result.params, np.array(TEST_X)))[..., 0].max(1)
    assert roc_auc_score(TEST_Y, scores) > 0.95


def test_named_scorers_work():
    assert cross_val_score(quick(), Bags.from_list(X), Y, cv=3, scoring="roc_auc").min() > 0.95


@pytest.mark.parametrize("name", ["depth_", "n_rounds_", "feature_importances_"])
def test_what_a_fit_finds_needs_a_fit(name):
    with pytest.raises(NotFittedError):
        getattr(quick(), name)
