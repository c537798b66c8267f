import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

import mimljax
from mimljax import Bags, MILBoostClassifier, metrics
from mimljax.scorers import trees
from mimljax.scorers.histograms import histogram
from mimljax.scorers.tree_growing import grow
from mimljax.training import boosting
from mimljax.training.bin_index import BinIndex, offer
from mimljax.training.line_search import hill_climb
from tests.planted import birds, needles

pytestmark = pytest.mark.numerical

X, Y = needles()
TEST_X, TEST_Y = needles(seed=1)


def quick(**settings):
    return MILBoostClassifier(**{"n_rounds": 60, "early_stopping": False} | settings)


@pytest.fixture(scope="module")
def model():
    return quick().fit(X, Y)


def grown(bins, weights, depth, damping, allowed):
    index = jax.device_put(BinIndex.of(bins, len(weights)))
    offered = offer(jnp.asarray(bins), index, jnp.arange(len(bins)), None)
    tree = jax.jit(grow, static_argnums=3)(offered, allowed, weights, depth, np.float32(damping))
    return jax.device_get(tree)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("depth", "share"), [(2, 1), (4, 0.3)])
def test_a_tree_takes_the_best_split_at_each_node(seed, depth, share):
    rng = np.random.default_rng(seed)
    bins, weights = rng.integers(0, 64, (4, 80), np.uint8), rng.normal(size=80).astype(np.float32)
    bins[2, :50] = 30
    prior, allowed = 2 * np.abs(weights).mean(), rng.random((63, 4)) < share
    tree = grown(bins, weights, depth, 2, allowed)

    def quality(members, right):
        return sum(
            weights[side].sum() ** 2 / (np.abs(weights[side]).sum() + prior)
            for side in (members & right, members & ~right)
        )

    assert allowed[tree.cuts, tree.features].all()
    nodes = [np.ones(80, bool)]
    for node, right in enumerate(bins[tree.features] > tree.cuts[:, None]):
        members = nodes[node]
        best = max(quality(members, bins[feature] > cut) for cut, feature in np.argwhere(allowed))
        assert quality(members, right) == pytest.approx(best, rel=1e-5)
        nodes += [members & ~right, members & right]
    for leaf in nodes[-(2**depth) :]:
        value = weights[leaf].sum() / (np.abs(weights[leaf]).sum() + prior)
        np.testing.assert_allclose(tree.scores[leaf], value, atol=1e-6)


def test_without_damping_rounding_gives_an_empty_leaf_no_strong_opinion():
    rng = np.random.default_rng(0)
    bins = np.where(rng.random((4, 80)) < 0.7, 0, 40).astype(np.uint8)
    weights = np.exp(rng.normal(size=80, scale=3)).astype(np.float32)
    tree = grown(bins, weights, 2, 0, np.ones((63, 4), bool))
    is_empty = ~np.isin(tree.leaves, tree.scores)
    assert np.abs(tree.leaves).max() <= 1 and (np.abs(tree.leaves[is_empty]) < 0.2).all()


@pytest.mark.parametrize("features", [(0, 1, 2), (39, 0, 4), (4, 2, 1), (1, 5, 4)])
def test_histograms_of_dense_sparse_and_constant_features(features):
    rng = np.random.default_rng(0)
    bins = rng.integers(0, 64, (40, 1024), np.uint8)
    bins[1], bins[4, 100:], bins[5, 3:] = 0, 17, 63
    weights = np.pad(rng.normal(size=1001), (0, 23)).astype(np.float32)
    index = BinIndex.of(bins, 1001)
    offered = offer(bins, jax.device_put(index), jnp.array(features), index.capacity_for(3, 1024))
    for own, feature in zip(np.asarray(histogram(offered, weights)).T, features, strict=True):
        for sums, terms in ((own.real, weights), (own.imag, np.abs(weights))):
            np.testing.assert_allclose(sums, np.bincount(bins[feature], terms, 64), atol=2e-4)


@pytest.mark.parametrize(
    ("values", "peak"),
    [
        ([1, 2, 3, 4], 3),
        ([4, 3, 2, 1], 0),
        ([1, 3, 2, 0], 1),
        ([2, 2, 2, 2], 0),
        ([1, 2, np.nan, -np.inf], 1),
    ],
)
def test_the_line_search_finds_a_single_peak_from_anywhere(values, peak):
    search = jax.vmap(lambda start: hill_climb(lambda at: jnp.float32(values)[at], 4, start))
    best, reached = search(jnp.arange(4))
    assert best.tolist() == [peak] * 4 and reached.tolist() == [values[peak]] * 4


def test_accelerators_train_the_folds_at_once_to_the_same_trees(monkeypatch):
    def train():
        boosting.run_rounds.clear_cache()
        return mimljax.boost(birds(), np.zeros(4), n_rounds=5, held_out=[np.arange(48) < 9])

    in_turn = train()
    monkeypatch.setattr(boosting, "_loops_are_faster", lambda: False)
    at_once = train()
    boosting.run_rounds.clear_cache()
    for pair in zip(jax.tree.leaves(in_turn), jax.tree.leaves(at_once), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-6)


def test_bins_agree_with_thresholds_even_for_neighbouring_floats():
    values = np.float32([[1, 0], [np.nextafter(np.float32(1), 2), 0], [3, 0], [3, 0]])
    edges = trees.bin_edges(values)
    bins = trees.to_bins(values, edges)
    assert len(set(bins[0])) == 3 and len(set(bins[1])) == 1
    np.testing.assert_array_equal(bins, (values.T[..., None] > edges[:, None]).sum(-1))


def test_bins_of_more_rows_and_features_than_are_binned_at_once():
    rng = np.random.default_rng(0)
    values = np.float32(rng.normal(size=(4100, 35)).clip(rng.normal(size=35, scale=3), None))
    edges = trees.bin_edges(values)
    np.testing.assert_array_equal(edges[33:], trees.bin_edges(values[:, 33:]))
    expected = [np.searchsorted(own, column) for own, column in zip(edges, values.T, strict=True)]
    np.testing.assert_array_equal(trees.to_bins(values, edges), expected)


def test_dense_data_of_one_padded_size_shares_its_shapes():
    bins = np.random.default_rng(0).integers(0, 64, (100, 512), np.uint8)
    indexes = [BinIndex.of(bins, real_rows) for real_rows in (300, 400, 512)]
    assert len({(index.members.shape, index.capacity_for(16, 512)) for index in indexes}) == 1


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


@pytest.mark.parametrize("shift", [6, -6])
def test_a_needle_fainter_than_any_in_training_still_outranks_the_hay(shift):
    rng = np.random.default_rng(0)
    instances, y = rng.normal(size=(2, 40, 1000, 10)), np.arange(40) % 2
    instances[0, y == 1, 0, 0] = shift + rng.uniform(-1, 1, 20)
    instances[1, y == 1, 0, 0] = 0.72 * shift
    model = quick(depth=1).fit(instances[0], y)
    assert roc_auc_score(y, model.predict_proba(instances[1])[:, 1]) > 0.95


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
        top = jnp.where(mask, logits[..., 0], -30).max(-1)
        return jax.nn.log_sigmoid(jnp.where(labels[..., 0], top, -top))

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
