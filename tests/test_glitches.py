"""A value such as -99999 costs nothing and is named. Rare signals and heavy tails stay."""

import dataclasses
import functools
import warnings

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import mimljax
from mimljax import Bags, BagWarning, MIMLClassifier
from mimljax.bags import memory
from mimljax.bags.disk import DiskArray
from mimljax.model.columns import Columns

pytestmark = pytest.mark.filterwarnings("ignore:.*were imputed")

FAR = "far outside the rest of the training data"
FIXED = {"penalty": 0.01, "scaling": "standard", "contexts": False, "novel_weight": 1.0}
CLASSIFIERS = {
    "linear": lambda: MIMLClassifier("linear", **FIXED),
    "rbf": lambda: MIMLClassifier("rbf", n_landmarks=64, width=1, **FIXED | {"penalty": 1e-3}),
    "mlp": lambda: MIMLClassifier("mlp", hidden=(8,), **FIXED),
    "booster": lambda: mimljax.MILBoostClassifier(n_rounds=20, depth=2),
    "discem": lambda: mimljax.DiscEMClassifier(LogisticRegression()),
}


def calls(seed=0, count=120):
    """Bags of 10. The last two instances of a bag are its classes', if it has them."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count)[:, None] >> np.arange(2) & 1
    values = rng.normal(size=(count, 10, 4)).astype(np.float32)
    values[:, 8, 0] += 6 * labels[:, 0]
    values[:, 9, 1] += 6 * labels[:, 1]
    return Bags.from_list(
        values,
        labels,
        ids=[f"rec{bag}" for bag in range(count)],
        feature_names=["pitch", "length", "slope", "power"],
    )


def changed(bags, place, value):
    values = bags.instances.copy()
    values[place] = value
    return dataclasses.replace(bags, instances=values)


def conformed(values):
    bags = Bags(values, np.array([0, len(values)]), ids=["all"])
    return Columns.learn(bags, impute=False).with_bounds(bags)[1].instances


@functools.cache
def fitted(name):
    return CLASSIFIERS[name]().fit(calls())


@pytest.mark.slow
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_glitches_cost_no_classifier_anything(name):
    bags = changed(changed(calls(), [0, 31], -99999), (52, 1), 3e38)
    with pytest.warns(BagWarning, match=FAR):
        model = CLASSIFIERS[name]().fit(bags)
    test = calls(1)
    right, clean = (np.mean(own.predict(test) == test.labels) for own in (model, fitted(name)))
    assert clean > 0.9 and right >= clean - 0.02
    assert model.unfamiliarity_scores([[[0, 20.0, 0, 0]]])[0] > 2


def test_the_warning_gives_the_place_the_value_and_the_cure():
    place = "bag 'rec5' has -999 in column 'length', at its instance 2.*Correct or remove"
    with pytest.warns(BagWarning, match=place):
        CLASSIFIERS["linear"]().fit(changed(calls(), (52, 1), -999))


@pytest.mark.parametrize("value", [-999, 9999, -99999, 1e30, 3e38])
@pytest.mark.parametrize("columns", [slice(None), 1], ids=["row", "cell"])
@pytest.mark.parametrize(("count", "spoiled"), [(40, 3), (1000, 1), (1000, 40), (20_000, 2)])
def test_only_the_glitches_change(value, columns, count, spoiled):
    clean = np.random.default_rng(0).normal(size=(count, 3)).astype(np.float32)
    is_glitch = np.zeros(clean.shape, bool)
    is_glitch[5 : 5 + spoiled, columns] = True
    with pytest.warns(BagWarning, match=FAR):
        found = conformed(np.where(is_glitch, np.float32(value), clean))
    np.testing.assert_array_equal(found != clean, is_glitch)
    assert np.abs(found[is_glitch]).max() < 1


def test_one_glitch_does_not_hide_another():
    values = np.random.default_rng(0).normal(size=(1000, 2))
    values[:6, 0] = -999, 9999, -99999, 1e30, 3e38, -3e38
    with pytest.warns(BagWarning, match="in 6 instances"):
        assert np.abs(conformed(values)).max() < 5


def test_a_row_of_one_value_goes_whole_also_from_wide_sparse_and_constant_columns():
    rng = np.random.default_rng(0)
    values = rng.integers(0, [10, 10, 10, 5000, 2, 1], (1000, 6))
    values[:, 4] = np.arange(1000) == 3
    values[7], values[8, 4] = -999, -99999
    with pytest.warns(BagWarning, match="column 0 and 5 more, at its instance 7"):
        assert conformed(values).min() == 0


def ordinary_columns(kind, rng, count):
    noise, rows = rng.normal(size=(count, 20)), np.arange(count)[:, None]
    is_rare = (rows % 500 == 7) & (np.arange(20) == 0)
    sparse = rng.exponential(size=noise.shape) * (rng.random(noise.shape) < 0.004)
    return {
        "needle": noise + 10 * (rows == 7),
        "lit from zero": np.where(np.arange(20), noise, 5000.0 * is_rare),
        "lit from quiet": np.where(np.arange(20), noise, 1e-4 * noise + 8 * is_rare),
        "far but varied": noise + 1000 * (rows < 12),
        "far but common": np.where(rows % 10, noise, -999),
        "one-hot": rng.geometric(0.4, (count, 1)) == np.arange(20),
        "relu": np.maximum(noise - 2.5, 0),
        "standardised sparse": sparse / (sparse.std(0) + 1e-9),
        "log-normal": np.exp(2 * noise),
        "units": noise * np.logspace(-8, 8, 20),
        "constant": np.ones_like(noise),
    }[kind]


@pytest.mark.parametrize("count", [1000, 30_000])
@pytest.mark.parametrize(
    "kind",
    [
        *("needle", "lit from zero", "lit from quiet", "far but varied", "far but common"),
        *("one-hot", "relu", "standardised sparse", "log-normal", "units", "constant"),
    ],
)
def test_real_values_are_left_alone(kind, count):
    values = ordinary_columns(kind, np.random.default_rng(0), count)
    with warnings.catch_warnings(action="error"):
        assert conformed(values) is values


@pytest.mark.parametrize("value", [-99999, 3e38])
def test_in_prediction_a_glitch_is_named_changes_no_label_and_is_unfamiliar(value, tmp_path):
    fitted("linear").save(tmp_path / "model")
    model, clean = mimljax.load(tmp_path / "model"), calls(1, 8)
    bags = changed(changed(clean, slice(0, None, 10), value), (18, 3), value)
    with pytest.warns(BagWarning, match=f"{FAR}: bag 'rec0'"):
        found = mimljax.annotate(model, bags)
    np.testing.assert_array_equal(found.bag_labels, clean.labels)
    scores = np.concatenate(model.unfamiliarity_scores(bags))
    np.testing.assert_array_equal(scores, found.unfamiliarity)
    assert np.flatnonzero(scores > 100).tolist() == sorted([*range(0, 80, 10), 18])


@pytest.mark.filterwarnings("ignore::mimljax.BagWarning")
def test_a_bag_of_nothing_but_glitches_and_missing_values_gets_no_verdict():
    model = MIMLClassifier("linear", impute=True, **FIXED).fit(calls())
    bags = [np.full((10, 4), -99999), np.tile([np.nan, 1e30, 1e30, 1e30], (10, 1)), calls()[0]]
    assert mimljax.annotate(model, bags).has_verdict.tolist() == [False, False, True]


def test_rows_on_disk_stay_there_and_clean_ones_are_read_once_more(monkeypatch):
    monkeypatch.setattr(memory, "WORKING_BYTES", 2**20)
    values, read = np.random.default_rng(0).normal(size=(200_000, 2)), []

    def reader(rows):
        read.append(len(values[rows]))
        return values[rows]

    on_disk = DiskArray([reader], np.array([0, len(values)]), values[:0])
    assert conformed(on_disk) is on_disk
    assert sum(read) < 2.1 * len(values)  # One pass is the check for missing values.
    values[123_456] = -99999
    with pytest.warns(BagWarning, match="instance 123456"):
        found = conformed(on_disk)
    assert isinstance(found, DiskArray) and max(read) < len(values) / 20
    assert np.abs(found[123_456]).max() < 0.1


def test_a_number_too_large_for_float32_is_imputed_as_an_infinite_one_is():
    bags = Bags.from_list([[[1.0], [1e45]], [[-np.inf], [2.0], [6.0]]])
    filled = Columns.learn(bags, impute=True).match(bags)
    assert filled.instances.ravel().tolist() == [1, 2, 2, 2, 6]
