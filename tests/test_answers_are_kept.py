"""No answer is lost, lands on another instance, or is taken for more than it says."""

import dataclasses
import hashlib

import numpy as np
import pandas as pd
import pytest

import mimljax
from mimljax import Bags
from mimljax.cli import outputs
from mimljax.results.tables import as_frame
from mimljax.review.answer_places import check_codes
from mimljax.review.answer_rows import refuse_overwriting
from tests.test_answers import BAGS, table, written

HEADER = "bag,instance,novel_group,why,guess,probability,answer,check\n"
ASKED = HEADER + "a,0,1,uncertain,jay,0.5,{},bcdfgh\nb,,,label may be wrong,jay,0.1,{},\n"


@pytest.mark.parametrize(
    "content",
    [
        ASKED.format("jay", ""),
        ASKED.format("jay, I think", ""),
        ASKED.format('"jay', ""),
        ASKED.format("", ",jay"),
        ASKED.format("jay", "").replace("answer", "Antwort"),
        ASKED.format("jay", "").replace("bag", "file"),
        ASKED.format("jay", "").replace("guess", "answer"),
        ASKED.format("", "").replace("check", "check,heard").replace("bcdfgh", "bcdfgh,jay"),
        ASKED.format("jay", "").encode("utf-16")[:-1],
        ASKED.format("jay", "").encode() + bytes(9),
        b"PK\x03\x04 half of a workbook",
    ],
    ids=range(11),
)
@pytest.mark.parametrize("name", ["review.csv", "review.xlsx"])
def test_a_table_that_may_hold_answers_is_never_replaced(tmp_path, content, name):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ValueError, match="answers, which would be lost"):
        outputs.check_outputs([tmp_path / name], [])


@pytest.mark.parametrize(
    "content", ["", HEADER, ASKED.format("", ""), "bag,p\na,1,2,3\n", "<p>the answer</p>\n"]
)
def test_any_other_output_is_replaced(tmp_path, content):
    (path := tmp_path / "out.csv").write_text(content)
    outputs.write_all({path: lambda file: file.write(b"later")})
    assert path.read_text() == "later"
    mimljax.SD(1).fit([[[0.0]]]).save(path)
    refuse_overwriting(path)


def test_a_column_that_someone_put_beside_the_answers_is_kept(tmp_path):
    asked = {"bag": ["a"], "instance": [0], "why": "", "guess": "", "answer": "", "start": [3]}
    asked = {name: np.array(own, ndmin=1).astype(str).astype(object) for name, own in asked.items()}
    for _ in range(2):
        table = as_frame(asked, tmp_path / "review.csv")
    table.insert(5, "second reader", "jay")
    table.to_csv(tmp_path / "review.csv", index=False)
    with pytest.raises(ValueError, match="a filled column that the new table lacks"):
        as_frame(asked, tmp_path / "review.csv")


def test_answers_that_are_saved_while_a_command_runs(tmp_path):
    (path := tmp_path / "review.csv").write_text(ASKED.format("", ""))

    def slow(file):
        path.write_text(ASKED.format("jay", ""))
        file.write(b"new questions")

    with pytest.raises(ValueError, match="holds answers"):
        outputs.write_all({path: slow})
    assert [own.read_text() for own in tmp_path.iterdir()] == [ASKED.format("jay", "")]


def test_a_comma_in_the_answer_for_a_whole_bag_is_not_cut_off(tmp_path):
    (tmp_path / "review.csv").write_text("bag,instance,answer,start,check\nb,,jay,wren,,\n")
    with pytest.raises(ValueError, match=r"line 2: it has 6 cells.*quotes"):
        mimljax.with_answers(BAGS, tmp_path / "review.csv")


def one_hot(rng):
    """Bags of one-hot rows, many of them identical, with the answer for each in `truth`."""
    kinds = rng.integers(4, size=36)
    bags = Bags.from_list(
        np.eye(4)[kinds].reshape(3, 12, 4), [{"a", "b", "c"}] * 3, feature_names="wxyz"
    )
    truth = np.array(["a", "b", "c", "novel"], object)[kinds]
    return dataclasses.replace(bags, truth=truth, columns={"start": np.arange(36).astype(str)})


def sorted_anew(bags, rng):
    order = np.lexsort((rng.random(36), bags.bag_of_instance))
    return dataclasses.replace(
        bags,
        instances=bags.instances[order, ::-1],
        feature_names=bags.feature_names[::-1],
        truth=bags.truth[order],
        columns={"start": bags.columns["start"][order]},
    )


def answered(bags, rows):
    places = {"bag": rows // 12, "instance": rows % 12, "start": bags.columns["start"][rows]}
    return pd.DataFrame(places).assign(answer=bags.truth[rows], check=check_codes(bags, rows))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("dropped", [[], ["start"], ["check"]], ids=str)
def test_answers_follow_their_instances_when_the_data_is_sorted_anew(seed, dropped):
    rng = np.random.default_rng(seed)
    bags, rows = one_hot(rng), rng.permutation(36)[:24]
    found = mimljax.with_answers(sorted_anew(bags, rng), answered(bags, rows).drop(columns=dropped))
    assert found.is_known.sum() == 24
    assert (found.known[found.is_known] == found.truth[found.is_known]).all()
    assert dropped or set(found.columns["start"][found.is_known]) == set(rows.astype(str))


def released_check(features):
    """As 54bce94 and 87946d5 wrote it."""
    digest = hashlib.sha256(np.sort(features.astype("<f4")).tobytes()).digest()
    return "".join("bcdfghjkmnpqstvz"[byte % 16] for byte in digest[:6])


def test_a_table_with_the_shorter_check_is_followed_or_refused():
    rng = np.random.default_rng(0)
    bags, rows = one_hot(rng), np.arange(0, 36, 2)
    answers = answered(bags, rows).assign(check=list(map(released_check, bags.instances[rows])))
    found = mimljax.with_answers(sorted_anew(bags, rng), answers)
    assert set(found.columns["start"][found.is_known]) == set(rows.astype(str))
    with pytest.raises(ValueError, match="its check fits 12 different instances"):
        mimljax.with_answers(bags, answers.drop(columns="start"))
    bags = dataclasses.replace(bags, instances=rng.normal(size=(36, 4)))
    answers = answers.assign(check=list(map(released_check, bags.instances[rows])))
    found = mimljax.with_answers(sorted_anew(bags, rng), answers.drop(columns="start"))
    assert set(found.columns["start"][found.is_known]) == set(rows.astype(str))


@pytest.mark.parametrize("instance", ["", 0])
@pytest.mark.parametrize("remark", ["correct", "looks fine", "stimmt", "wrenn"])
def test_no_single_remark_makes_a_class_or_changes_a_label(remark, instance):
    with pytest.warns(UserWarning, match="row 0: .* is no class, and is skipped.*'new: "):
        assert mimljax.with_answers(BAGS, table(("b", instance, remark, "jay"))) is BAGS


@pytest.mark.parametrize("remark", ["unclear", "idk", "Don't know", "no idea", "mine"])
def test_a_doubt_is_skipped_however_often_it_is_written(remark):
    answers = table(("a", 0, remark), ("b", 1, remark), ("b", "", remark))
    assert mimljax.with_answers(BAGS, answers, missing="mine") is BAGS


def test_repeated_remarks_erase_no_label():
    on_bags = [(bag, "", "stimmt", "jay") for bag in BAGS.ids]
    verdicts = [(bag, 0, "Correct", "jay") for bag in BAGS.ids]
    remarks = [(bag, 0, "wren (faint)") for bag in BAGS.ids]
    for rows in (on_bags, verdicts, remarks):
        with pytest.warns(UserWarning, match="skipped, here and in 2 more answers"):
            assert mimljax.with_answers(BAGS, table(*rows)) is BAGS
    with pytest.warns(UserWarning, match="'stimmt' is a new class"):
        bags = mimljax.with_answers(BAGS, table(*on_bags, ("a", 0, "stimmt")))
    assert written(bags) == ["jay stimmt", "Wren jay stimmt", "stimmt"]
