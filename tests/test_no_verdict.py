"""A bag with nothing to judge it by is named, and gets no verdict."""

import dataclasses
import json

import h5py
import numpy as np
import pandas as pd
import pytest

import mimljax
from mimljax import Bags, BagWarning, MIMLClassifier, metrics
from mimljax.bags.evidence import EvidenceWarning
from mimljax.results.scores import score_table
from tests.planted import QUICK, birds, needles

TRAIN = birds()
# A whole bag, an empty one, one with no valid number, and one with a row that has none.
ODD = [TRAIN[0], np.zeros((0, 3)), [[np.nan, np.inf, np.nan]] * 2, [*TRAIN[1], [np.nan] * 3]]
NAMED = "1 of 4 bags are empty: '1'. 1 of 4 bags hold no valid number: '2'. They get"
pytestmark = pytest.mark.filterwarnings("ignore:.*were imputed")


def fitted(y, **settings):
    return MIMLClassifier(**QUICK | settings, impute=True).fit(list(TRAIN), y)


@pytest.mark.parametrize("rate", [None, 0.2])
@pytest.mark.parametrize(
    "y",
    [TRAIN.label_sets, TRAIN.labels, np.where(TRAIN.labels[:, 0], "ill", "normal")],
    ids=["sets", "matrix", "single"],
)
def test_every_answer_is_left_empty(y, rate):
    model = fitted(y, false_alarm_rate=rate)
    with pytest.warns(BagWarning, match=NAMED):
        labels, chances = model.predict(ODD), model.predict_proba(ODD)
        found = mimljax.annotate(model, ODD)
        assert model.score(ODD, [y[0], y[5], y[5], y[1]]) == model.score(ODD[::3], y[:2])
    is_blank = np.isnan(labels).all(1) if np.ndim(y) == 2 else [own is None for own in labels]
    assert list(is_blank) == np.isnan(chances).all(1).tolist() == [False, True, True, False]
    assert found.has_verdict.tolist() == [True, False, False, True]
    assert not found.bag_labels[1:3].any()
    np.testing.assert_array_equal(chances[0], model.predict_proba(ODD[:1])[0])
    assert np.isnan(model.log_likelihood(ODD, y[:4])).tolist() == [False, True, True, False]
    rows = [False] * len(ODD[0]) + [True, True] + [False] * len(TRAIN[1]) + [True]
    assert [name is None for name in np.concatenate(model.predict_instances(ODD))] == rows
    assert (found.instance_labels()[0] == "").tolist() == rows
    for scores in (found.novelty, found.unfamiliarity, found.probabilities[:, 0]):
        assert np.isnan(scores).tolist() == rows


@pytest.mark.filterwarnings("ignore:.*no verdict")
def test_the_metrics_score_just_the_others():
    for y in (TRAIN.label_sets, TRAIN.labels):
        model = fitted(y)
        assert metrics.hamming_loss([y[0], y[5], y[5], y[1]], model.predict(ODD)) == 0
        assert metrics.bag_accuracy([y[0], y[5], y[5], y[1]], model.predict(ODD)) == 1
    assert metrics.label_ranking_precision(y[[0, 5, 5, 1]], model.predict_proba(ODD)) == 1
    names, scores = ["novel", "jay", "novel"], [0.9, 0.1, np.nan]
    assert metrics.instance_accuracy(names, ["novel", "jay", None]) == 1
    assert metrics.novelty_auc(names, scores) == 1
    with pytest.raises(ValueError, match="NaN for some classes"):
        metrics.hamming_loss([[1, 0]], [[1, np.nan]])


def test_how_much_was_imputed_is_said():
    gaps = [np.array([[np.nan, 1, 2], [3, 4, 5]]), np.full((1, 3), np.nan), np.ones((2, 3))]
    with pytest.warns(BagWarning) as caught:
        fitted(TRAIN.labels).predict(gaps)
    assert str(caught[0].message) == (
        "4 of 15 values (26.7%) are missing, and were imputed, in 2 of 3 bags. "
        "The most are in '1' (100%), '0' (16.7%)."
    )


def test_such_a_bag_teaches_nothing():
    blank = Bags.from_list([*TRAIN, *[ODD[2]] * 9], TRAIN.label_sets + [{"jay"}] * 9)
    with pytest.warns(BagWarning, match="Left out of training: 9 of 57 bags hold no valid number"):
        model = MIMLClassifier(**QUICK, impute=True).fit(blank)
    expected = fitted(TRAIN.labels).predict_proba(TRAIN)
    np.testing.assert_allclose(model.predict_proba(TRAIN), expected, atol=1e-5)
    with pytest.raises(ValueError, match="hold no valid number: '48'"):
        MIMLClassifier(**QUICK, impute=True, unusable="error").fit(blank)


@pytest.mark.filterwarnings("ignore:Left out of training")
def test_cross_validation_names_them_once_and_scores_the_rest():
    instances = TRAIN.instances.copy()
    instances[np.isin(TRAIN.bag_of_instance, [3, 20])] = np.nan
    bags = dataclasses.replace(TRAIN, instances=instances)
    with pytest.warns(EvidenceWarning) as caught:
        found, _ = mimljax.cross_validate(MIMLClassifier(**QUICK, impute=True), bags, 3)
    said = [str(own.message) for own in caught if own.category is EvidenceWarning]
    assert len(said) == 2 and "2 of 48 bags hold no valid number: '3', '20'" in said[1]
    assert np.flatnonzero(~found.has_verdict).tolist() == [3, 20]
    scores, kept = score_table(found), found.has_verdict
    assert scores["hamming_loss"].value == np.mean(found.bag_labels[kept] != bags.labels[kept])
    assert scores["instance_accuracy"].value > 0.97


def test_a_clusterer_gives_them_no_cluster():
    with pytest.warns(BagWarning, match=f"{NAMED} the cluster -1"):
        model = mimljax.SD(2, impute=True).fit(ODD)
        assert sorted(model.labels_[::3]) == [0, 1] and model.labels_[1:3].tolist() == [-1, -1]
        assert model.predict(ODD).tolist() == model.labels_.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("place", ["--in-memory", "--on-disk"])
def test_the_commands_on_slides(command, tmp_path, place):
    instances, y = needles(24)
    instances[3][:], instances[4], instances[6][0, 0] = np.nan, np.zeros((0, 3)), np.nan
    (folder := tmp_path / "slides").mkdir()
    for number, bag in enumerate(instances):
        with h5py.File(folder / f"s{number}.h5", "w") as file:
            file["features"], file["coords"] = bag, np.arange(2 * len(bag)).reshape(-1, 2)
    labels = {"slide_id": [f"s{n}" for n in range(24)], "label": np.where(y, "tumour", "normal")}
    pd.DataFrame(labels).to_csv(folder / "labels.csv", index=False)
    data = folder, "--negative-label", "normal", place
    facts = json.loads(command("inspect", *data, "--json").out)
    assert facts["missing_values"] == 19 and "valid number: 's3'" in " ".join(facts["problems"])
    training = "--model", "linear", "--penalty", 0.01, "--impute"
    assert "valid number: 's3'" in command("fit", *data, *training, "-o", tmp_path / "model").err
    names = {
        "-o": "tiles.csv",
        "--bags": "bags.csv",
        "--report": "page.html",
        "--review": "ask.csv",
    }
    outputs = [own for flag, name in names.items() for own in (flag, tmp_path / name)]
    outcome = command("predict", tmp_path / "model", *data, *outputs)
    assert outcome.code == 0 and "19 of 414 values" in outcome.err and "no verdict" in outcome.err
    verdicts = pd.read_csv(tmp_path / "bags.csv", index_col="bag")
    assert verdicts.no_verdict.dropna().to_dict() == {"s3": "no valid number", "s4": "empty"}
    assert (
        verdicts.loc[["s3", "s4"], ["labels", "p_tumour", "log_likelihood"]].isna().all(axis=None)
    )
    assert verdicts.p_tumour.count() == 22 and verdicts.imputed["s6"] == pytest.approx(1 / 18)
    tiles = pd.read_csv(tmp_path / "tiles.csv")
    assert tiles.bag[tiles.p_tumour.isna()].tolist() == ["s3"] * 6
    assert not {"s3", "s4"} & set(pd.read_csv(tmp_path / "ask.csv").bag)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "Bags with no verdict (2) are not scored" in page and "<b>s3</b>" not in page
