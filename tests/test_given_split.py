"""A split that a paper or a challenge has fixed."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

import mimljax
from mimljax import BagWarning, MIMLClassifier
from mimljax.bags.splits import given_split, warn_of_leaks
from mimljax.results.tables import everyday_table
from tests.planted import QUICK, birds

FIXED = {**QUICK, "size_neutral": False, "miss_rate": 0}
FLAGS = (
    "--model=linear",
    "--penalty=0.01",
    "--novel-weight=0.9",
    "--no-size-neutral",
    "--miss-rate=0",
)
PARTS = np.tile(["train", "Test", "train", "val"], 12)


def carrying(bags, **columns):
    columns = {name: np.repeat(np.array(v, object), bags.sizes) for name, v in columns.items()}
    return dataclasses.replace(bags, columns=columns)


@pytest.mark.filterwarnings("ignore::mimljax.BagWarning")
@pytest.mark.parametrize(
    ("split", "folds"),
    [
        ("training TEST validation dev", [-1, 0, -1, -1]),
        ("train val train val", [-1, 0, -1, 0]),
        ("10 2 2.0 -1", [1, 0, 0, -1]),
        ("fold_0 Fold1 fold0 train", [0, 1, 0, -1]),
        ("0 1 test 2", [-1, -1, 0, -1]),
    ],
)
def test_what_a_split_holds_out(split, folds):
    found = given_split(birds(4), split.split())
    assert found.folds.tolist() == folds and found.is_used.all()


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (["train", "tset", "test", "train"], "holds 'tset'. Write train, validation or test"),
        (["train"] * 4, "holds only 'train'"),
        (["test", "test", None, "NA"], "holds only 'test'"),
        ([3, 3, 3, 3], "holds only '3'"),
        (["train", "test"], "2 values in the split for 4 bags"),
        ("part", "no column 'part' to split by"),
    ],
)
def test_a_split_that_makes_no_sense(split, message):
    with pytest.raises(ValueError, match=message):
        given_split(birds(4), split)


@pytest.mark.parametrize(
    ("column", "marks"), [("is_test", "0 1 0 1"), ("Train", "True False True False")]
)
def test_flags_for_the_test_set_are_no_folds(column, marks):
    bags = carrying(birds(4), **{column: marks.split()})
    assert given_split(bags, column).folds.tolist() == [-1, 0, -1, 0]


def test_a_bag_on_both_sides_and_a_bag_on_neither():
    bags = carrying(birds(4), split=["train", "test", "", "train"])
    with pytest.warns(BagWarning, match="bags '2' have no place"):
        assert given_split(bags, "Split").is_used.tolist() == [True, True, False, True]
    bags.columns["split"][0] = "test"
    with pytest.raises(ValueError, match="Bag '0' has 'test', 'train' in the column 'split'"):
        given_split(bags, "split")


def test_only_patients_on_both_sides_are_named():
    bags = carrying(birds(6), case_id=["P1", "p1", "p2", "p2", "NA", "NA"])
    with pytest.warns(BagWarning, match="In 'case_id', 'P1' have bags on both sides") as caught:
        warn_of_leaks(bags, np.array([-1, 0, 0, 0, -1, 0]), None)
    assert len(caught) == 1
    warn_of_leaks(bags, np.array([0, 0, 1, 1, 0, 1]), "none")
    with pytest.warns(BagWarning, match="In 'groups', 7 have bags"):
        warn_of_leaks(birds(4), np.array([0, 0, 1, 1]), np.array([5, 7, 7, 8]))


def test_the_test_bags_get_the_answers_of_a_fit_on_the_rest():
    bags, is_test = birds(), PARTS == "Test"
    with pytest.warns(BagWarning, match="12 validation bags join the training bags"):
        held_out, models = mimljax.cross_validate(MIMLClassifier(**FIXED), bags, split=PARTS)
    expected = MIMLClassifier(**FIXED).fit(bags[~is_test]).predict_proba(bags[is_test])
    assert held_out.bags.ids == bags[is_test].ids and len(models) == 1
    np.testing.assert_array_equal(held_out.bag_probabilities, expected)
    with pytest.raises(ValueError, match="sets its own folds"):
        mimljax.cross_validate(MIMLClassifier(), bags, 3, split=PARTS)


@pytest.fixture
def evaluate(command, tmp_path):
    def evaluate(bags, *flags, **columns):
        table = pd.DataFrame(everyday_table(bags))
        sheet = table.groupby("bag", sort=False).labels.first().to_frame().assign(**columns)
        table.drop(columns="labels").to_csv(tmp_path / "x.csv", index=False)
        sheet.to_csv(tmp_path / "sheet.csv")
        files = tmp_path / "x.csv", "--labels-file", tmp_path / "sheet.csv"
        outcome = command("evaluate", *files, *FLAGS, "--bags", tmp_path / "out.csv", *flags)
        assert outcome.code == 0, outcome.err
        return outcome, pd.read_csv(tmp_path / "out.csv")

    return evaluate


def test_evaluate_scores_the_test_set_and_names_a_leak(evaluate, tmp_path):
    patients = np.r_[0, 0, 2:48]
    flags = "--split", "set", "--json", "--report", tmp_path / "r.html"
    outcome, table = evaluate(birds(), *flags, set=PARTS, patient=patients)
    facts = json.loads(outcome.out)
    assert table.bag.tolist() == list(range(1, 48, 4))
    assert (facts["bags"], facts["folds"], facts["split"]) == (12, 1, "set")
    is_right = table.labels.fillna("") == table.given_labels.fillna("")
    assert facts["bag_accuracy"] == is_right.mean() > 0.8
    leak = "In 'patient', '0' have bags on both sides"
    assert leak in outcome.err and any(leak in notice for notice in facts["notices"])
    assert "both sides" in (tmp_path / "r.html").read_text()


def test_a_split_in_a_file_of_its_own_beside_data_that_has_its_labels(command, tmp_path):
    pd.DataFrame(everyday_table(birds())).to_csv(tmp_path / "x.csv", index=False)
    lists = {"train": pd.Series(range(12, 47)), "test": pd.Series(range(12))}
    pd.DataFrame(lists).to_csv(tmp_path / "splits_0.csv")  # As CLAM does, with 0.0 for the id 0.
    flags = "--split", tmp_path / "splits_0.csv", "--bags", tmp_path / "out.csv"
    outcome = command("evaluate", tmp_path / "x.csv", *FLAGS, *flags)
    assert "'47' have no place in the split" in outcome.err
    assert pd.read_csv(tmp_path / "out.csv").bag.tolist() == list(range(12))


def test_evaluate_takes_given_folds(evaluate):
    folds = np.tile([1, 2, 2, 3], 12)
    outcome, table = evaluate(birds(), "--split", "fold", fold=folds)
    assert table.fold.tolist() == folds.tolist() and "sd over folds" in outcome.out


def test_a_test_set_whose_labels_are_kept_secret_is_still_predicted(evaluate):
    bags = dataclasses.replace(birds(), truth=None)
    labels = [";".join(sorted(names)) for names in bags.label_sets]
    secret = np.where(PARTS == "Test", "NA", labels)
    outcome, table = evaluate(bags, "--split", "set", set=PARTS, labels=secret)
    assert (table.labels.fillna("") == labels[1::4]).mean() > 0.8
    assert "accuracy" not in outcome.out.lower() and "no labels to score" in outcome.err
