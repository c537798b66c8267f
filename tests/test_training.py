import functools

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.spatial.distance import cdist

import mimljax
from mimljax import Bags, BagWarning, fit, make_train_step
from mimljax.bags.rows import as_rows
from mimljax.likelihood.models import LabelSet
from mimljax.scorers import linear, rbf
from mimljax.training.network import Network
from mimljax.training.objective import Objective
from mimljax.training.sharding import ShardedBags
from mimljax.training.solvers.base import Stop
from mimljax.training.solvers.lbfgs import LBFGS
from mimljax.training.train import Data, train
from tests import reference
from tests.planted import birds

pytestmark = pytest.mark.numerical

BAGS = birds()
START = linear.init(jax.random.key(0), 3, 4)
ADAM = optax.adam(0.1)


def reference_loss(params, bags, penalty=0.0, weights=None):
    values = [
        reference.recursion(bag @ np.asarray(params.weights) + np.asarray(params.bias), labels)[0]
        for bag, labels in zip(bags, bags.labels, strict=True)
    ]
    return penalty / 2 * np.square(params.weights).sum() - np.average(values, weights=weights)


@pytest.fixture(scope="module")
def optimum():
    return fit(linear.apply, START, BAGS, penalty=0.1, tolerance=1e-6)


def test_lbfgs_descends_to_a_minimum_of_the_stated_loss(optimum):
    assert optimum.converged and (np.diff(optimum.history) <= 0).all()
    best = reference_loss(optimum.params, BAGS, 0.1)
    assert optimum.history[0] == pytest.approx(reference_loss(START, BAGS, 0.1), rel=1e-6)
    assert optimum.history[-1] == pytest.approx(best, rel=1e-6)
    for nudge in np.random.default_rng(0).normal(0, 0.02, (10, 3, 4)):
        assert (
            reference_loss(
                optimum.params._replace(weights=optimum.params.weights + nudge), BAGS, 0.1
            )
            > best
        )


@pytest.mark.parametrize(
    ("options", "within"),
    [
        ({"solver": "em", "tolerance": 1e-7, "max_steps": 3000}, 1e-3),
        ({"optimizer": ADAM, "tolerance": 1e-7}, 1e-3),
        ({"optimizer": optax.adam(0.02), "batch_size": 10, "max_steps": 150}, 2e-2),
    ],
    ids=["em", "adam", "minibatches"],
)
def test_every_solver_reaches_the_same_loss(optimum, options, within):
    result = fit(linear.apply, START, BAGS, penalty=0.1, **options)
    assert reference_loss(result.params, BAGS, 0.1) == pytest.approx(
        optimum.history[-1], rel=within
    )
    if "solver" in options:
        assert (np.diff(result.history) < 1e-6).all()


def test_an_epoch_of_minibatches_sees_each_bag_once_across_shapes():
    rng = np.random.default_rng(0)
    bags = Bags.from_list([rng.normal(size=(n, 3)) for n in [4] * 45 + [900] * 3], BAGS.labels)
    weights = rng.integers(0, 3, 48)
    assert len(bags.packed().blocks) == 2
    options = {"optimizer": optax.sgd(0.0), "batch_size": 7, "max_steps": 2, "weights": weights}
    history = fit(linear.apply, START, bags, **options).history
    np.testing.assert_allclose(history, reference_loss(START, bags, weights=weights), rtol=1e-5)


def test_the_seed_decides_the_result():
    def train(seed):
        options = {"optimizer": ADAM, "batch_size": 10, "max_steps": 3}
        return fit(linear.apply, START, BAGS, key=jax.random.key(seed), **options)

    np.testing.assert_array_equal(train(1).params.weights, train(1).params.weights)
    assert not np.array_equal(train(1).params.weights, train(2).params.weights)
    assert not train(1).converged and len(train(1).history) == 3


def test_training_together_matches_training_apart():
    weightings = np.array([np.arange(48) % 2, np.arange(48) % 3])
    objective = Objective(Network(linear.apply), LabelSet(), 0.1)
    data = Data(ShardedBags(None, BAGS, LabelSet().limits), as_rows(BAGS.instances), weightings)
    ends = train(LBFGS(), objective, data, [START] * 2, Stop(200, 1e-6), together=True)
    for end, weights in zip(ends, weightings, strict=True):
        apart = fit(linear.apply, START, BAGS, penalty=0.1, weights=weights, tolerance=1e-6)
        assert end.converged
        np.testing.assert_allclose(end.history[[0, 1, -1]], apart.history[[0, 1, -1]], rtol=1e-4)


def test_new_folds_and_settings_compile_nothing(optimum, compilations):
    for fold in range(10):
        model = functools.partial(mimljax.log_likelihood, novel_weight=1 - fold / 20)
        fit(
            linear.apply,
            START,
            BAGS[np.arange(48) % 10 != fold],
            bag_model=model,
            penalty=fold + 0.1,
        )
    assert compilations == []
    jax.jit(lambda x: x + 1)(1)
    assert len(compilations) == 1


def test_200_bag_sizes_cause_a_handful_of_traces():
    rng = np.random.default_rng(0)
    bags = Bags.from_list([np.ones((n, 3)) for n in range(1, 201)], rng.random((200, 3)) < 0.4)
    init, step = make_train_step(linear.apply, ADAM)
    counted = jax.jit(chex.assert_max_traces(step, 4))
    assert len([counted.trace(init(START), batch) for batch in bags.batches(16, seed=0)]) >= 13


def test_a_step_ignores_padding_and_matches_on_packed_bags():
    init, step = make_train_step(linear.apply, optax.sgd(1.0), penalty=0.1)
    (batch,) = BAGS.batches()
    spoiled = batch._replace(instances=np.where(batch.mask[..., None], batch.instances, np.nan))
    (padded, info), (packed, _) = (
        jax.jit(step)(init(START), data) for data in (spoiled, BAGS.packed())
    )
    assert info.loss == pytest.approx(reference_loss(START, BAGS, 0.1), rel=1e-6)
    np.testing.assert_allclose(padded.params.weights, packed.params.weights, atol=1e-5)
    nudged = [
        START._replace(bias=np.asarray(START.bias) + sign * 1e-4 * np.eye(4)[2]) for sign in (1, -1)
    ]
    slope = (reference_loss(nudged[0], BAGS) - reference_loss(nudged[1], BAGS)) / 2e-4
    assert START.bias[2] - padded.params.bias[2] == pytest.approx(slope, abs=1e-5)


def test_many_classes_give_the_same_loss_and_gradient():
    rng = np.random.default_rng(0)
    label_sets = [set(rng.choice(40, count, replace=False)) for count in (0, 1, 2, 3, 3)]
    instances = [rng.normal(size=(n, 3)) for n in (2, 1, 4, 3, 2)]  # The last bag is impossible.
    bags = Bags.from_list(instances, label_sets, class_names=range(40))
    start = linear.init(jax.random.key(0), 3, 41, scale=2)
    objective = Objective(Network(linear.apply), LabelSet(novel_weight=0.5))
    evaluate = jax.jit(jax.value_and_grad(lambda *inputs: objective.loss(*inputs)[0]))
    loss, gradient = evaluate(start, bags.packed(weights=[1, 1, 1, 1, 0]))
    logits = [bag @ np.asarray(start.weights) for bag in instances[:4]]
    values, posteriors = zip(
        *map(reference.recursion, logits, bags.labels, [True] * 4, [0.5] * 4), strict=True
    )
    assert loss == pytest.approx(-np.mean(values), rel=1e-6)
    slopes = np.exp(reference.log_weights(np.vstack(logits))) - np.vstack(posteriors)
    np.testing.assert_allclose(gradient.bias, slopes.sum(0) / 4, atol=1e-6)
    assert evaluate(start, bags.packed())[0] == np.inf


def test_an_equinox_model_with_a_per_class_bag_model():
    network = eqx.nn.MLP(3, 3, 8, 1, key=jax.random.key(0))
    result = fit(
        lambda model, x: jax.vmap(model)(x),
        network,
        BAGS,
        bag_model=mimljax.per_class_log_likelihood,
        penalty=1e-3,
    )
    scores = jax.vmap(result.params)(jnp.asarray(BAGS.instances))
    assert (
        np.mean((scores > 0) == (BAGS.truth[:, None] == np.array(BAGS.class_names, object))) > 0.98
    )


def test_a_step_with_a_line_search_optimizer():
    init, step = make_train_step(
        linear.apply, optax.lbfgs(), bag_model=mimljax.per_class_log_likelihood
    )
    state, losses, step = init(linear.init(jax.random.key(0), 3, 3)), [], jax.jit(step)
    for _ in range(5):
        state, info = step(state, BAGS.packed())
        losses.append(info.loss)
    assert losses[-1] < losses[0] / 3


def test_unusable_bags_are_named_once_and_left_out(optimum):
    instances = [*BAGS, np.ones((1, 3)), np.ones((0, 3))]
    bags = Bags.from_list(instances, [*BAGS.label_sets, {"jay", "owl"}, set()])
    with pytest.warns(BagWarning, match="empty: '49'.*more labels than instances: '48'") as caught:
        result = fit(linear.apply, START, bags, penalty=0.1, tolerance=1e-6)
    assert len(caught) == 1
    assert result.history[-1] == pytest.approx(optimum.history[-1], rel=1e-5)
    with pytest.raises(ValueError, match="'48'"):
        fit(linear.apply, START, bags, unusable="error")


def test_a_loss_that_is_not_finite_is_an_error():
    with pytest.raises(FloatingPointError, match="logits are finite"):
        fit(linear.apply, START._replace(bias=START.bias * np.nan), BAGS, penalty=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 4}, "need an optimizer"),
        ({"solver": "newton"}, "solver must be"),
        ({"bag_model": functools.partial(mimljax.log_likelihood, novl=False)}, "'novl'"),
        ({"bag_model": functools.partial(mimljax.per_class_log_likelihood, pool="x")}, "'pool'"),
        ({"bag_model": functools.partial(mimljax.log_likelihood, novel_weight=-1)}, "positive"),
        ({"bag_model": functools.partial(mimljax.log_likelihood, novel=False)}, "need 3 columns"),
        ({"bag_model": "noisy_or"}, "Give a function"),
        ({"weights": [1, 2]}, "2 weights for 48 bags"),
        ({"weights": -np.ones(48)}, "at least 0"),
        (
            {"bag_model": lambda logits, labels, mask: logits.sum()},
            "one log-likelihood for each bag",
        ),
        (
            {"bag_model": mimljax.per_class_log_likelihood, "solver": "em"},
            "for the label-set bag model",
        ),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        fit(linear.apply, START, BAGS, **options)


@pytest.mark.parametrize("options", [{}, {"solver": "em"}, {"optimizer": ADAM, "batch_size": 8}])
@pytest.mark.parametrize("rows", [np.s_[1:], np.s_[:1], np.s_[None]])
def test_a_scorer_must_give_one_row_for_each_instance(options, rows):
    with pytest.raises(ValueError, match="one row of logits for each row"):
        fit(lambda params, x: linear.apply(params, x)[rows], START, BAGS, **options)


def test_nystrom_features_reproduce_the_kernel_despite_repeated_landmarks(float64):
    points = np.repeat(np.random.default_rng(0).normal(100, 1, size=(15, 3)), 2, axis=0)
    features = np.asarray(rbf.features(rbf.basis(jax.random.key(0), points, width=0.5), points))
    distances = cdist(points, points, "sqeuclidean")
    np.testing.assert_allclose(
        features @ features.T, np.exp(-distances / (0.5 * distances.mean())), atol=1e-11
    )
