"""The bags of one patient or site are held out together, with no flag."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import connected_components

import mimljax
from mimljax import Bags, BagWarning, MIMLClassifier
from mimljax.bags.groups import chosen_groups
from tests.planted import QUICK, birds

BAGS = birds()
HELD_OUT = "ignore:Bags that share a value"


def carrying(bags=BAGS, **columns):
    carried = {name: np.array(own, str).astype(object) for name, own in columns.items()}
    owner = bags.bag_of_instance
    return dataclasses.replace(bags, columns={name: own[owner] for name, own in carried.items()})


def together(numbers):
    return np.equal.outer(numbers, numbers).tolist()


@pytest.mark.slow
def test_evaluate_learns_nothing_from_labels_that_only_follow_the_patient(command, tmp_path):
    rng, rows = np.random.default_rng(0), []
    for case in range(40):
        look = rng.normal(size=48)
        for slide in range(3):
            np.save(tmp_path / f"{case}-{slide}.npy", look + 0.1 * rng.normal(size=(2, 48)))
            rows.append((f"p{case}", f"{case}-{slide}.svs", ["normal", "tumour"][case % 2]))
    table = pd.DataFrame(rows, columns=["case_id", "slide_id", "label"])
    table.to_csv(tmp_path / "labels.csv", index=False)
    evaluate = "evaluate", tmp_path, "--model", "linear", "--penalty", 0.01, "--json"
    fair, leaky = (
        command(*evaluate, "-o", tmp_path / "out.csv"),
        command(*evaluate, "--group", "none"),
    )
    assert fair.err.count("'case_id' are held out together, in 40 groups") == 1
    assert "held out together" not in leaky.err
    fair, leaky = json.loads(fair.out), json.loads(leaky.out)
    assert (fair["grouped_by"], leaky["grouped_by"]) == (["case_id"], [])
    assert fair["bag_auc"] < 0.7 and leaky["bag_auc"] > 0.95
    assert pd.read_csv(tmp_path / "out.csv").groupby("case_id").fold.nunique().max() == 1


def test_fit_holds_out_the_same_bags_as_it_would_if_told():
    patients, model = np.arange(48) // 4, MIMLClassifier(**QUICK, false_alarm_rate=0.2)
    bags = carrying(**{"Patient ID": patients})
    with pytest.warns(BagWarning, match="'Patient ID' are held out together.*--group none"):
        unasked = model.fit(bags).thresholds_.tolist()
    assert unasked == model.fit(BAGS, groups=patients).thresholds_.tolist()
    alone = model.fit(BAGS).thresholds_.tolist()
    assert unasked != alone == model.fit(bags, groups="none").thresholds_.tolist()


@pytest.mark.filterwarnings(HELD_OUT)
@pytest.mark.parametrize("seed", range(5))
def test_no_patient_and_no_site_is_in_two_groups(seed):
    rng = np.random.default_rng(seed)
    subjects, sites = rng.integers(60, size=(2, 48))
    found = chosen_groups(carrying(subject=subjects, site=sites), None, scoring=True)
    links = np.equal.outer(subjects, subjects) | np.equal.outer(sites, sites)
    assert together(found.numbers) == together(connected_components(links)[1])


@pytest.mark.filterwarnings(HELD_OUT)
@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (
            {"case": ["P1", "p1", "", "NA", "", "NA", "q", "r"] * 6},
            [0, 0, None, None, None, None, 1, 2],
        ),
        ({"site": ["one"] * 48, "patient": [*"aabbccdd"] * 6}, [0, 0, 1, 1, 2, 2, 3, 3]),
        ({"site": [*"xyyzzxxy"] * 6, "patient": [*"aabbccdd"] * 6}, [0, 0, 1, 1, 2, 2, 3, 3]),
        ({"Patient #": [*"aabbccdd"] * 6}, [0, 0, 1, 1, 2, 2, 3, 3]),
        ({"patient": range(48)}, None),
        ({"case": [0, 1] * 24}, None),
        ({"tumor_site": [*"ab"] * 24, "fold": [1, 2] * 24}, None),
    ],
)
def test_which_columns_and_values_make_groups(columns, expected):
    found = chosen_groups(carrying(**columns), None, scoring=True)
    if expected is None:
        assert found is None
    else:
        numbers = [10 + bag if own is None else own for bag, own in enumerate(expected * 6)]
        assert together(found.numbers) == together(numbers)


@pytest.mark.filterwarnings(HELD_OUT)
def test_fewer_sites_than_folds():
    bags = carrying(site=np.arange(48) % 3)
    with pytest.warns(BagWarning, match="only 3 groups, and so 3 folds"):
        found, models = mimljax.cross_validate(MIMLClassifier(**QUICK), bags, 5, likelihoods=False)
    assert len(models) == 3 and together(found.folds) == together(np.arange(48) % 3)


def test_labels_that_follow_the_site_get_no_score():
    bags = BAGS.with_labels(BAGS.labels[:, :1])
    bags = carrying(bags, site=np.where(bags.labels[:, 0], "north", "south"))
    with pytest.raises(ValueError, match=r"learn the group in place of the class.*--group none"):
        mimljax.cross_validate(MIMLClassifier(**QUICK), bags, 5)
    with pytest.warns(BagWarning, match="learn the group in place of the class"):
        MIMLClassifier(**QUICK).fit(bags)


@pytest.mark.filterwarnings("ignore::mimljax.io.common.DataNotice", HELD_OUT)
def test_every_kind_of_file_carries_its_groups(tmp_path):
    patients, labels = [7, 7, 8, 8, 9, 9], [0, 1] * 3
    frame = pd.DataFrame({"bag": [*"abcdef"], "patient": patients, "label": labels, "f": 0.5})
    frame.drop(columns="f").to_csv(tmp_path / "labels.csv", index=False)
    np.savez(tmp_path / "a.npz", X=np.ones((6, 1)), offsets=range(7), y=labels, patient=patients)
    for bags in (
        mimljax.read_bags(frame),
        mimljax.read_bags(frame[["bag", "f"]], labels_file=tmp_path / "labels.csv"),
        mimljax.read_bags(tmp_path / "a.npz"),
    ):
        assert bags.instances.shape == (6, 1)
        assert together(chosen_groups(bags, None, scoring=True).numbers) == together(patients)
    assert chosen_groups(Bags.from_list([[[0.0]]] * 2, [0, 1]), None, scoring=True) is None
