"""A new bag model is one class and a line in a table. This file holds the whole of one."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax

import mimljax
from mimljax import MIMLClassifier
from mimljax.bags.screening import Limits
from mimljax.likelihood.models import BAG_MODELS, BagModel, padded
from mimljax.likelihood.models.protocol import InstanceAnswers, refuse_known
from mimljax.results.tables import everyday_table
from mimljax.tuning import Setting, Walk
from tests.planted import birds


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Hottest(BagModel):
    """A bag's logit is the mean of its instances', weighted by their softmax at a temperature."""

    temperature: float = 1.0
    name = "hottest"
    limits = Limits()

    def init(self, frequencies, mean_size):
        return logit(frequencies.clip(0.01, 0.99))

    def search_space(self, bags, weights):
        return [Setting("temperature", 16.0, Walk(4.0))]

    def log_likelihoods(self, logits, blocks):
        def of(block):
            if block.known is not None:
                refuse_known(self.name)
            scores = padded(logits, block)
            weights = jax.nn.softmax(scores / self.temperature, 1, where=block.mask[..., None])
            pooled = (weights * scores).sum(1)
            by_class = jax.nn.log_sigmoid(jnp.where(block.labels, pooled, -pooled))
            return by_class.sum(1, where=None if block.unknown is None else ~block.unknown)

        return [of(block) for block in blocks]

    def posterior(self, logits, block):
        possible = block.labels if block.unknown is None else block.labels | block.unknown
        return jnp.where(possible[:, None], jax.nn.sigmoid(logits), 0)

    def _weights(self, scores):
        return softmax(scores / self.temperature, 0) if len(scores) else scores

    def predict_bags(self, logits, bags, one_label=False):
        by_bag = bags.split(logits.astype(float))
        pooled = np.array([(self._weights(scores) * scores).sum(0) for scores in by_bag])
        return softmax(pooled, 1) if one_label else expit(pooled)

    def predict_instances(self, logits, bags):
        heat = np.concatenate(list(map(self._weights, bags.split(logits))))
        return InstanceAnswers(expit(logits.astype(float)), {"heat": heat})


TRAIN, TEST = birds(200), birds(600, seed=1)


@pytest.fixture(scope="module", autouse=True)
def in_the_table():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(BAG_MODELS, "hottest", Hottest())
        yield


@pytest.fixture(scope="module")
def model(in_the_table):
    """A weaker penalty would separate the bags at any temperature."""
    options = {"bag_model": "hottest", "penalty": 0.015, "false_alarm_rate": 0.1}
    return MIMLClassifier("linear", **options).fit(TRAIN)


def by_hand(instance_probabilities, temperature):
    logits = np.log(instance_probabilities / (1 - instance_probabilities))
    weights = np.exp(logits / temperature)
    return 1 / (1 + np.exp(-(weights * logits).sum(0) / weights.sum(0)))


def test_its_setting_is_searched(model):
    scores = {(trial["penalty"], trial["temperature"]): trial["brier"] for trial in model.trials_}
    chosen = model.settings_["penalty"], model.settings_["temperature"]
    assert chosen[1] < 16 and scores[chosen] < scores[chosen[0], 16] / 2
    assert model.model_.bag_model == Hottest(chosen[1])


def test_every_prediction_is_its_own(model):
    bags, temperature = TEST[:20], model.settings_["temperature"]
    expected = np.array([by_hand(one, temperature) for one in model.predict_instance_proba(bags)])
    np.testing.assert_allclose(model.predict_proba(bags), expected, rtol=1e-6)
    np.testing.assert_allclose(mimljax.annotate(model, bags).bag_probabilities, expected, rtol=1e-6)
    likelihoods = np.log(np.where(bags.labels, expected, 1 - expected)).sum(1)
    np.testing.assert_allclose(model.log_likelihood(bags), likelihoods, atol=1e-5)
    posterior = np.vstack(model.predict_instance_proba(bags, bags.label_sets))
    np.testing.assert_array_equal(posterior > 0, bags.labels[bags.bag_of_instance])


def test_its_thresholds_hold_the_rate(model):
    flagged = model.predict(TEST) == 1
    # With about 300 held-out negatives in all, the rate's standard error is 0.02.
    assert flagged[~TEST.labels].mean() == pytest.approx(0.1, abs=0.05)
    assert flagged[TEST.labels].mean() > 0.95


def test_a_larger_bag_is_judged_by_its_strongest_instances(model):
    large = TEST.instances[:100]
    with pytest.warns(mimljax.BagWarning, match="where the training bags had 2 to 4"):
        found = mimljax.annotate(model, [large])
    best = np.sort(found.probabilities, 0)[-4:]
    lowered = best / (best + 25 * (1 - best))
    expected = by_hand(lowered, model.settings_["temperature"])
    np.testing.assert_allclose(found.bag_probabilities[0], expected, rtol=1e-5)


@pytest.mark.slow
def test_the_commands_train_it_and_write_its_output(command, tmp_path):
    table, path, out = tmp_path / "bags.csv", tmp_path / "model", tmp_path / "out.csv"
    pd.DataFrame(everyday_table(TRAIN)).to_csv(table, index=False)
    flags = "--model", "linear", "--bag-model", "hottest"
    assert "temperature" in command("fit", table, "-o", path, *flags).out
    assert mimljax.load(path).score(TEST) > 0.95
    for arguments in (["predict", path, table], ["evaluate", table, "--folds", 2, *flags]):
        assert command(*arguments, "-o", out).code == 0
        np.testing.assert_allclose(pd.read_csv(out).groupby("bag").heat_jay.sum(), 1, rtol=1e-5)


@pytest.mark.slow
def test_the_booster_takes_it_too():
    booster = mimljax.MILBoostClassifier(bag_model="hottest", n_rounds=30, depth=1).fit(TRAIN)
    assert booster.score(TEST) > 0.95


def test_what_it_lacks_is_refused_and_not_ignored():
    with pytest.raises(ValueError, match="'hottest' does not allow for a miss_rate"):
        MIMLClassifier(bag_model="hottest", miss_rate=0.1).fit(TRAIN)
    with pytest.raises(ValueError, match='cannot be used with bag_model="hottest"'):
        MIMLClassifier(bag_model="hottest", contexts=1).fit(TRAIN)
