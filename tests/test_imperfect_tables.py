"""Unknown labels and known instances, from files to commands and reports."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import mimljax
from mimljax.io.common import DataNotice
from mimljax.results.tables import everyday_table
from tests.planted import birds, imperfect_birds

UNCHECKED = "bag,jay,wren,pitch\na,1,0,1.5\nb,0,1,2.5\nc,,1,0.5\nd,1,NA,3.5\n"
ARFF = (
    "@relation r\n@attribute bag {a,b,c}\n@attribute x relational\n@attribute f numeric\n@end x\n"
)


def read(tmp_path, text, name="data.csv", **options):
    (tmp_path / name).write_text(text)
    return mimljax.read_bags(tmp_path / name, **options)


def marks(bags):
    return " ".join(map("".join, np.where(bags.unknown, "?", np.where(bags.labels, "1", "0"))))


@pytest.mark.parametrize(
    ("text", "options", "classes", "expected"),
    [
        ("bag,label,size\na,1,1.5\nb,0,2.5\nc,,0.5\nd,1,3.5\n", {}, "1", "1 0 ? 1"),
        ("bag,label,size\na,Yes,1.5\nb,no,2.5\nc,NA,0.5\n", {}, "Yes", "1 0 ?"),
        ("bag,ill,size\na,1,1.5\nb,0,2.5\nc,NA,0.5\n", {"labels": "ill"}, "ill", "1 0 ?"),
        (UNCHECKED, {"labels": ["jay", "wren"]}, "jay wren", "10 01 ?1 1?"),
        ("bag,a,b,f\nx,x,,1\ny,,?,2\nz,,x,3\n", {"labels": ["a", "b"]}, "a b", "10 0? 01"),
        ('"","bag","labels","a"\n"1","x","jay",1\n"2","y",NA,3\n', {}, "jay", "1 ?"),
        ("bag,labels,a\nx,jay;owl,1\ny,#N/A,3\nz,,4\n", {}, "jay owl", "11 ?? 00"),
        ("1,7,0.5\n0,8,0.7\n?,9,0.2\n", {"format": "headerless"}, "1", "1 0 ?"),
        (
            ARFF + '@attribute class {0,1}\n@data\na,"1",1\nb,"2",?\nc,"3",0\n',
            {"name": "one.arff"},
            "1",
            "1 ? 0",
        ),
        (
            ARFF + '@attribute p {0,1}\n@attribute q {0,1}\n@data\na,"1",1,?\nb,"2",0,1\n',
            {"name": "two.arff"},
            "p q",
            "1? 01",
        ),
        (
            "@relation r\n@attribute bag {a,b}\n@attribute f numeric\n@attribute class {1}\n"
            "@data\na,1,1\nb,2,?\n",
            {"name": "flat.arff"},
            "1",
            "1 ?",
        ),
    ],
)
def test_a_missing_label_is_unknown_with_a_notice(tmp_path, text, options, classes, expected):
    with pytest.warns(DataNotice, match="read as unknown"):
        bags = read(tmp_path, text, **options)
    assert (" ".join(bags.class_names), marks(bags)) == (classes, expected)


@pytest.mark.parametrize(
    ("labels", "expected"), [([[1, np.nan], [0, 1], [1, 0]], "1? 01 10"), ([1, np.nan, 0], "1 ? 0")]
)
def test_nan_among_the_labels_of_an_array_file(tmp_path, labels, expected):
    np.savez(tmp_path / "a.npz", instances=np.ones((5, 2)), offsets=[0, 1, 3, 5], labels=labels)
    with pytest.warns(DataNotice, match="read as unknown"):
        assert marks(mimljax.read_bags(tmp_path / "a.npz")) == expected


def test_blanks_that_stay_absent(tmp_path):
    assert marks(read(tmp_path, "bag,a,b,f\nx,x,,1\ny,,1,2\n", labels=["a", "b"])) == "10 01"
    assert (
        marks(read(tmp_path, "bag,a,b,f\nx,,1,1\nx,0,1,3\ny,1,0,2\n", labels=["a", "b"])) == "01 10"
    )


def test_a_column_of_nothing_but_missing_labels_is_no_labels(tmp_path):
    assert read(tmp_path, "bag,labels,f\nx,NA,1\ny,NA,2\n").labels is None


def test_a_class_named_like_a_missing_value(tmp_path):
    for text, classes in [("x,Na,1\ny,K,2\n", ("K", "Na")), ("x,NA,1\ny,EU;NA,2\n", ("EU", "NA"))]:
        with pytest.warns(DataNotice, match="as a class"):
            assert read(tmp_path, "bag,labels,f\n" + text).class_names == classes


def test_a_bag_cannot_be_both_labelled_and_unknown(tmp_path):
    with pytest.raises(ValueError, match=r"line 3: bag 'x' has the labels NA here but \['jay'\]"):
        read(tmp_path, "bag,labels,f\nx,jay,1\nx,NA,2\n")


def test_known_labels_take_the_spelling_of_a_second_file(tmp_path):
    (tmp_path / "labels.csv").write_text(UNCHECKED)
    text = "bag,Known label,f\nd,,1\na,JAY,2\nb,NA,3\nc,Novel,4\nd,wren,5\n"
    with pytest.warns(DataNotice, match="labels.csv: the bags 'd', 'c'"):
        bags = read(
            tmp_path,
            text,
            labels_file=tmp_path / "labels.csv",
            labels=["jay", "wren"],
            keep="pitch",
        )
    assert bags.known.tolist() == [None, "wren", "jay", None, "novel"]
    assert marks(bags) == "1? 10 01 ?1" and bags.feature_names == ("f",) and bags.truth is None


@pytest.fixture
def table(tmp_path):
    bags = imperfect_birds()
    frame = pd.DataFrame(everyday_table(birds())).drop(columns="labels")
    frame[list(bags.class_names)] = np.where(bags.unknown, "NA", 1 * bags.labels)[
        bags.bag_of_instance
    ]
    frame.assign(known_label=bags.known).to_csv(tmp_path / "birds.csv", index=False)
    return [tmp_path / "birds.csv", "--labels", "jay,owl,wren"]


@pytest.mark.slow
def test_the_commands_with_all_four(command, table, tmp_path):
    facts = json.loads(command("inspect", *table, "--json").out)
    assert (facts["unknown_labels"], facts["known_instances"], facts["problems"]) == (10, 6, [])
    flags = ["--model", "linear", "--penalty", 0.01, "--contexts", 1, "--miss-rate", 0.1]
    model, bags, page = tmp_path / "model", tmp_path / "bags.csv", tmp_path / "report.html"
    assert re.search(r"contexts +1\n", command("fit", *table, *flags, "-o", model).out)
    assert mimljax.load(model).miss_rate == 0.1
    outputs = ["-o", tmp_path / "out.csv", "--bags", bags, "--report", page]
    assert command("predict", model, *table, "--use-labels", *outputs).code == 0
    found = pd.read_csv(tmp_path / "out.csv").dropna(subset="known_label")
    assert found.label.tolist() == found.known_label.tolist() and found.probability.min() > 1 - 1e-6
    assert pd.read_csv(bags).unknown_labels.count() == 10
    assert "Known instances (6) are not scored" in page.read_text("utf-8")
    assert "(unknown: owl)" in page.read_text("utf-8")
    scores = json.loads(command("evaluate", *table, *flags, "--folds", 2, "--json").out)
    assert scores["hamming_loss"] < 0.05 and scores["macro_f1"] > 0.9


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--contexts", 2, "--model", "milboost"], "--contexts does not apply"),
        (["--contexts", "many"], "--contexts must be auto, none or a number"),
        (["--miss-rate", 10], "miss_rate must be"),
    ],
)
def test_flags_that_cannot_be_honoured(command, table, tmp_path, flags, message):
    outcome = command("fit", *table, *flags, "-o", tmp_path / "model")
    assert outcome.code == 1 and message in outcome.err and not (tmp_path / "model").exists()


def test_inspect_names_a_known_instance_that_its_bag_rules_out(command, tmp_path):
    (tmp_path / "a.csv").write_text("bag,labels,known_label,f\nx,jay,,1\nx,jay,owl,2\ny,owl,,3\n")
    assert "Bag 'x' has its instance 1 known as 'owl'" in command("inspect", tmp_path / "a.csv").out
