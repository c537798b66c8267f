"""A user's own net in `MIMLClassifier`: the search, thresholds, files and checkpoints."""

import dataclasses
import pickle
import types

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import mimljax
from mimljax import MIMLClassifier
from mimljax.bags import memory
from mimljax.scorers import linear
from tests.planted import birds

TRAIN, TEST = birds(), birds(200, seed=1)
FIXED = {"penalty": 0.01, "scaling": "standard", "novel_weight": 0.9}


@dataclasses.dataclass(frozen=True)
class FlaxNet:
    hidden: int = 6
    activation: str = "tanh"
    dtype: object = jnp.float32

    def _module(self, n_outputs):
        first = nn.Dense(self.hidden, param_dtype=self.dtype)
        return nn.Sequential([first, getattr(nn, self.activation), nn.Dense(n_outputs)])

    def init(self, key, n_features, n_outputs):
        return self._module(n_outputs).init(key, jnp.zeros((1, n_features)))

    def apply(self, params, x):
        return self._module(len(params["params"]["layers_2"]["bias"])).apply(params, x)


class EquinoxNet:
    """Its parameters hold a function, and integers that are not trained."""

    def init(self, key, n_features, n_outputs):
        return eqx.nn.MLP(n_features, n_outputs, 6, 1, key=key), jax.random.permutation(key, 3)

    def apply(self, params, x):
        return jax.vmap(params[0])(x[:, params[1]])


@pytest.fixture(scope="module")
def model():
    return MIMLClassifier(FlaxNet(), false_alarm_rate=0.1).fit(TRAIN)


@pytest.fixture(scope="module")
def path(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("own") / "model")
    return path


def test_it_gets_the_search_thresholds_and_questions(model):
    assert len({trial["penalty"] for trial in model.trials_}) > 1
    found = mimljax.annotate(model, TEST)
    assert np.mean(found.instance_labels()[0] == TEST.truth) > 0.95
    assert found.bag_labels[TEST.labels].mean() > 0.95 and found.thresholds is not None
    assert len(mimljax.review_table(found, n_questions=10)) == 10


@pytest.mark.slow
def test_a_linear_net_reaches_the_optimum_of_the_linear_scorer():
    own, built_in = (
        MIMLClassifier(scorer, tolerance=1e-7, **FIXED).fit(TRAIN) for scorer in (linear, "linear")
    )
    assert own.history_[-1] == pytest.approx(built_in.history_[-1], rel=1e-5)
    np.testing.assert_allclose(own.predict_proba(TEST), built_in.predict_proba(TEST), atol=5e-3)


@pytest.mark.slow
def test_the_net_is_given_the_standardised_features_in_their_order():
    def apply(params, x):
        return linear.apply(params, x[:, :1])

    net = types.SimpleNamespace(init=lambda key, _, n: linear.init(key, 1, n), apply=apply)
    model = MIMLClassifier(net, **FIXED).fit(TRAIN)
    scaled = (TEST.instances - TRAIN.instances.mean(0)) / TRAIN.instances.std(0)
    _, _, params, bias = model.model_.scorer
    expected = jax.nn.softmax(scaled[:, :1] @ params.weights + params.bias + bias)
    np.testing.assert_allclose(np.vstack(model.predict_instance_proba(TEST)), expected, atol=1e-6)


def test_its_file_and_its_pickle_answer_as_it_does(model, path):
    for copy in (mimljax.load(path, scorer=FlaxNet()), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(TEST), model.predict_proba(TEST))
        assert copy.get_params() == model.get_params()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("net", "options"),
    [
        (EquinoxNet(), {}),
        (linear, {"bag_model": "attention"}),
        (FlaxNet(dtype=jnp.bfloat16), {}),
    ],
    ids=["Equinox", "attention", "bfloat16"],
)
def test_other_nets_are_trained_and_saved(net, options, tmp_path):
    model = MIMLClassifier(net, **FIXED, **options).fit(TRAIN)
    assert model.score(TEST) > 0.9
    model.save(tmp_path / "model")
    copy = mimljax.load(tmp_path / "model", scorer=net)
    np.testing.assert_array_equal(copy.predict_proba(TEST), model.predict_proba(TEST))


@pytest.mark.parametrize(
    ("scorer", "message"),
    [
        (None, r"give the same one again: mimljax.load\(path, scorer=net\)"),
        (FlaxNet(hidden=7), r"layers_0.*is \(6,\), and the scorer's is \(7,\)"),
        (linear, "the scorer's is missing"),
        (FlaxNet(activation="relu"), "gives other logits"),
        ("rbf", "needs the functions init"),
    ],
)
def test_a_file_refuses_any_other_scorer(path, scorer, message):
    with pytest.raises(ValueError, match=f"model: .*{message}"):
        mimljax.load(path, scorer=scorer)


def test_the_command_and_other_files_say_what_to_do(path, command, tmp_path):
    pd.DataFrame({"bag": ["a"], "x": [1.0]}).to_csv(tmp_path / "new.csv", index=False)
    outcome = command("predict", path, tmp_path / "new.csv", "-o", tmp_path / "out.csv")
    assert outcome.code == 1 and "In Python, give the same one again" in outcome.err
    mimljax.SD(2).fit(TRAIN).save(tmp_path / "clusters")
    with pytest.raises(ValueError, match="Leave scorer out"):
        mimljax.load(tmp_path / "clusters", scorer=linear)


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (linear.apply, "needs the functions init"),
        (FlaxNet, r"Give an instance: FlaxNet\(\)"),
        (types.SimpleNamespace(init=linear.init, apply=lambda p, x: p.weights.T @ x), "jax.vmap"),
        (
            types.SimpleNamespace(
                init=linear.init, apply=lambda p, x: linear.apply(p, x - x.mean(0))
            ),
            "Treat each row on its own",
        ),
        (nn.Dense(4), "Wrap a Flax or Equinox model"),
        (types.SimpleNamespace(init=lambda *_: {}, apply=linear.apply), "no floating-point array"),
        (
            types.SimpleNamespace(init=linear.init, apply=lambda _, x: x),
            r"\(2, 3\).*\(2, 4\) is needed",
        ),
    ],
)
def test_a_net_of_the_wrong_form_is_named(net, message):
    with pytest.raises(ValueError, match=message):
        MIMLClassifier(net).fit(TRAIN)


def test_a_module_is_cloned_and_cross_validated():
    model = MIMLClassifier(linear, **FIXED)
    assert clone(model).get_params() == model.get_params()
    held_out, _ = mimljax.cross_validate(model, TRAIN, 2, likelihoods=False)
    assert np.mean(held_out.bag_labels == TRAIN.labels) > 0.95


@pytest.mark.slow
def test_it_trains_from_disk_and_its_checkpoint_knows_the_net(tmp_path, monkeypatch):
    expected = MIMLClassifier(linear, **FIXED).fit(TRAIN).history_
    monkeypatch.setattr(memory, "LOADED", 0)
    monkeypatch.setattr(memory, "INPUTS", 0)
    np.save(tmp_path / "rows.npy", TRAIN.instances)
    bags = dataclasses.replace(TRAIN, instances=np.load(tmp_path / "rows.npy", "r"))
    for _ in range(2):
        model = MIMLClassifier(linear, **FIXED).fit(bags, checkpoint=tmp_path / "run")
        np.testing.assert_allclose(model.history_[:5], expected[:5], rtol=2e-5)
    with pytest.raises(ValueError, match="starting parameters"):
        MIMLClassifier(FlaxNet(), **FIXED).fit(bags, checkpoint=tmp_path / "run")
