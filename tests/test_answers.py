"""Questions, the answers to them, and what a model learns from those."""

import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import mimljax
from mimljax import Bags, MIMLClassifier
from mimljax.bags.screening import in_classes
from mimljax.likelihood.models import LabelSet, PerClass, ragged
from mimljax.likelihood.models.context_sets import ContextSets
from tests.planted import QUICK, birds, choruses

BAGS = Bags.from_list(np.zeros((3, 2, 1)), [{"jay"}, {"jay", "Wren"}, set()], ids=["a", "b", "007"])
NEW = "ignore:.*is a new class"
OVERRULED = "ignore:.*overrule labels"


def table(*rows):
    return pd.DataFrame(
        [(*row, "")[:4] for row in rows], columns=["bag", "instance", "answer", "guess"]
    )


def written(bags):
    """Each bag's classes, with a question mark after the unknown ones."""
    marks = np.where(bags.unknown, "?", "")
    return [
        " ".join(
            f"{name}{mark}"
            for name, has, mark in zip(bags.class_names, *own, strict=True)
            if has or mark
        )
        for own in zip(bags.labels, marks, strict=True)
    ]


def test_a_new_class_is_unknown_wherever_nobody_checked():
    answers = table(("a", 1, "owl"), ("b", 0, "NOT  Owl"), ("007", "", "none"), ("b", 1, " wren"))
    with pytest.warns(UserWarning, match="'owl' is a new class"):
        bags = mimljax.with_answers(BAGS, answers)
    assert written(bags) == ["jay owl", "Wren jay owl?", ""]
    assert bags.known.tolist() == [None, "owl", "not owl", "Wren", None, None]
    assert BAGS.known is None and BAGS.class_names == ("Wren", "jay")


@pytest.mark.filterwarnings(NEW, OVERRULED)
@pytest.mark.parametrize(
    ("row", "labels", "known"),
    [
        (("a", 0, "Yes", "jay"), "jay", "jay"),
        (("a", 0, "no", "jay"), "jay", "not jay"),
        (("a", 0, "yes", "novel"), "jay", "novel"),
        (("a", 0.0, "None"), "jay", "novel"),
        (("a", 0, "wren"), "Wren jay", "Wren"),
        (("a", 0, "1", "jay"), "jay", "jay"),
        (("a", 0, "N.", "jay"), "jay", "not jay"),
        (("a", 0, "no wren"), "jay", "not Wren"),
        (("a", 0, "background"), "jay", "novel"),
        (("a", 0, "wren?"), "jay", None),
        (("a", 0, "maybe wren"), "jay", None),
        (("a", None, "wren; not jay"), "Wren", None),
        (("a", None, "not wren; not jay"), "", None),
        (("a", None, "y", "Wren"), "Wren jay", None),
        (("a", 0, "?"), "jay", None),
        (("a", 0, "not sure"), "jay", None),
        (("a", None, "no", "jay"), "", None),
        (("a", None, "yes", "Wren"), "Wren jay", None),
        (("a", None, "not jay"), "", None),
        (("a", None, "wren; new: owl"), "Wren owl", None),
        (("a", None, "New : owl"), "jay owl", None),
        (("a", 0, "new: owl"), "jay owl", "owl"),
        (("a", 0, "Present", "jay"), "jay", "jay"),
        (("a", 0, "\uff2a\uff21\uff39."), "jay", "jay"),
        (("a", None, "wren; unclear"), "jay", None),
    ],
    ids=str,
)
def test_each_kind_of_answer(row, labels, known):
    bags = mimljax.with_answers(BAGS, table(row))
    assert (written(bags)[0], None if bags.known is None else bags.known[0]) == (labels, known)


@pytest.mark.filterwarnings(OVERRULED)
def test_single_labels_stay_single():
    two = Bags.from_list(np.zeros((3, 2, 1)), ["ill", "well", "ill"])
    answers = table(("0", 0, "well"), ("1", "", "yes", "ill"), ("2", "", "no", "ill"))
    bags = mimljax.with_answers(two, answers, positive_label="ill")
    assert written(bags) == ["ill", "ill", "well"] and bags.known[0] == "not ill"
    answers = table(("0", "", "none"), ("1", 1, "not well"), ("2", "", "well"))
    bags = mimljax.with_answers(two, answers, positive_label="ill")
    assert written(bags) == ["well", "ill", "well"] and bags.known[3] == "ill"
    with pytest.raises(ValueError, match=r"no room for a class 'flu'.*--negative-label"):
        mimljax.with_answers(two, table(("0", 0, "new: flu")), positive_label="ill")
    three = two.with_labels([1, 2, 3])
    answers = table(("0", "", "yes", 2), ("1", "", "no", 2), ("2", "", "no", 1))
    assert written(mimljax.with_answers(three, answers)) == ["2", "1? 2? 3?", "3"]
    with pytest.warns(UserWarning, match="will predict a set of labels|new class"):
        assert mimljax.with_answers(three, table(("0", 0, "new: 0"))).class_names == (1, 2, 3, 0)


def test_notices():
    with pytest.warns(UserWarning, match="'wrenn' is a new class.*misspelling of 'Wren'"):
        mimljax.with_answers(BAGS, table(("b", 0, "wrenn"), ("b", 1, "wrenn")))
    with pytest.warns(UserWarning, match="overrule labels of the bags '007'"):
        mimljax.with_answers(BAGS, table(("007", 0, "jay")))
    with pytest.warns(UserWarning, match="'answer' is empty"):
        assert mimljax.with_answers(BAGS, table(("a", 0, ""))) is BAGS


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        (table((7, 0, "jay")), "row 0: the data has no bag '7'"),
        (table(("a", 2, "jay")), "no instance '2'"),
        (table(("a", -1, "jay")), "no instance '-1'"),
        (table(("a", 0, "jay")).assign(check="bcdfgh"), "not the one that was asked about"),
        (table(("a", "", "yes;jay")), "not clear"),
        (table(("a", "", "jay, owl")), "not clear"),
        (table(("a", "", "jay;not jay")), "cannot stand beside"),
        (table(("a", 0, "not this")), "does not say which class"),
        (table(("a", 0, "no", "novel")), "does not say which class"),
        (table(("a", 0, "yes")), "no guess"),
        (table(("a", 0, "jay;wren")), "several classes"),
        (table(("a", 0, "jay"), ("a", 0, "novel")), "row 1.*beside.*row 0"),
        (table(("a", 0, "jay"), ("a", 0, "not jay")), "row 1.*beside.*row 0"),
        (table(("a", 0, "not wren"), ("a", 0, "not jay")), "says what the instance is"),
        (table(("a", 0, "jay"), ("a", "", "not jay")), "cannot stand beside"),
        (table(("a", 0, "jay")).drop(columns="answer"), "lacks the columns 'answer'"),
    ],
)
def test_a_bad_answer_is_named(answers, message):
    with pytest.raises(ValueError, match=message):
        mimljax.with_answers(BAGS, answers)


def test_files_as_spreadsheets_save_them_and_several_rounds(tmp_path):
    text = "\ufeffBag;Instance;Answer\r\n007;1;novel\r\n;;\r\na;0;not Wren\r\nb;1\r\n"
    (tmp_path / "first.csv").write_bytes(text.encode())
    table(("a", 0, "jay")).to_excel(tmp_path / "second.xlsx", index=False)
    bags = mimljax.with_answers(BAGS, tmp_path / "first.csv", str(tmp_path / "second.xlsx"))
    assert bags.known.tolist() == ["jay", None, None, None, None, "novel"]


LOGITS = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32)
ASKED = Bags.from_list(
    [np.zeros((4, 1))],
    [[1, np.nan, np.nan]],
    class_names="abc",
    known=[["not a", "not b", None, "c"]],
)


@pytest.mark.numerical
@pytest.mark.parametrize("seldom", [None, np.array([True, True, False])], ids=["plain", "seldom"])
def test_ruled_out_and_seldom_checked_classes_against_every_assignment(seldom):
    p = softmax(LOGITS.astype(float), 1) * (
        [0.7, 1, 1, 1] if seldom is None else [0.7, 0.7, 0.7, 1]
    )
    total, marginals = 0, np.zeros((4, 4))
    for y in itertools.product([0, 2, 3], [0, 1, 3], range(4), [3]):
        weight = p[range(4), y].prod() * (1 in y)
        total, marginals[range(4), y] = total + weight, marginals[range(4), y] + weight
    model = LabelSet(novel_weight=0.7, seldom_checked=seldom)
    assert ragged.log_likelihoods(model, LOGITS, ASKED) == pytest.approx(np.log(total), abs=2e-6)
    posterior = ragged.posteriors(model, LOGITS, ASKED)
    np.testing.assert_allclose(posterior, marginals / total, atol=1e-6)


@pytest.mark.numerical
def test_a_ruled_out_class_under_noisy_or():
    p = expit(LOGITS[:, :3].astype(float))
    expected = (1 - p[0, 0]) * (1 - (1 - p[1:, 0]).prod()) * (1 - p[1, 1]) * p[3, 2]
    value = ragged.log_likelihoods(PerClass(), LOGITS[:, :3], ASKED)
    assert value == pytest.approx(np.log(expected), abs=2e-6)


@pytest.mark.parametrize(
    ("known", "settings", "message"),
    [
        (["not jay", "not jay"], {}, "leaves no instance for that label"),
        (["not jay", "novel"], {"bag_model": "noisy_or"}, "leaves no instance for that label"),
        (["not jay", None], {"novel": False}, "known as 'not jay', but the model has no novel"),
        (["not owl", None], {}, "not among the classes"),
    ],
)
def test_ruling_out_too_much_is_refused(known, settings, message):
    with pytest.raises(ValueError, match=message):
        MIMLClassifier(**settings).fit(BAGS, known=[known, None, None])


def test_every_context_may_also_hold_a_seldom_checked_class():
    sets = ContextSets(np.array([[1, 1, 1], [1, 0, 0], [0, 0, 0]], bool), np.array([3.0, 20, 0]))
    wider = sets.allowing(np.array([False, False, True]))
    assert wider.sets[3:].tolist() == [[True, False, True]] and wider.weights.tolist() == [
        3,
        20,
        0,
        20,
    ]


def without_wrens(bags):
    return in_classes(bags, ("jay", "owl"))


def answer_truly(questions, bags):
    rows = questions[questions.instance != ""]
    starts = bags.offsets[rows.bag.astype(int)]
    return rows.assign(answer=bags.truth[starts + rows.instance.astype(int)])


@pytest.mark.slow
@pytest.mark.filterwarnings(NEW)
@pytest.mark.parametrize("settings", [{"novel_weight": 0.7}, {"contexts": 3}], ids=str)
def test_a_hidden_species_is_learned_and_does_not_take_the_background(settings, tmp_path):
    bags, test = without_wrens(choruses()), choruses(seed=1)
    model = MIMLClassifier("linear", penalty=0.01, **settings).fit(bags)
    predictions = mimljax.annotate(model, bags, use_labels=True, likelihoods=False)
    questions = mimljax.review_table(predictions, n_questions=40)
    model.fit(mimljax.with_answers(bags, answer_truly(questions, bags))).save(tmp_path / "model")
    found = np.concatenate(mimljax.load(tmp_path / "model").predict_instances(test)) == "wren"
    # Were the new class spared the novel weight, it would take 99% of the background.
    assert found[test.truth == "wren"].mean() > 0.8 and found[test.truth == "novel"].mean() < 0.15


@pytest.mark.slow
@pytest.mark.filterwarnings(NEW)
def test_what_is_asked(tmp_path):
    bags = without_wrens(birds())
    model = MIMLClassifier(**QUICK).fit(bags)
    labels, instances = bags.labels.copy(), bags.instances.copy()
    labels[5, 0] ^= True
    instances[bags.offsets[9]] = 50
    starts = np.arange(len(instances)).astype(str)
    changed = dataclasses.replace(
        bags, labels=labels, instances=instances, columns={"start": starts}
    )
    predictions = mimljax.annotate(model, changed, likelihoods=False)
    asked = mimljax.review_table(predictions, tmp_path / "review.csv", n_questions=30)
    assert len(asked) == 30 and not asked.duplicated(["bag", "instance"]).any()
    assert ["5", "jay", ""] in asked[asked.instance == ""][
        ["bag", "guess", "start"]
    ].values.tolist()
    assert asked[asked.why == "unlike the training data"].start.tolist() == [
        starts[bags.offsets[9]]
    ]
    assert {"uncertain", "typical of its group", "edge of its group"} < set(asked.why)
    rows = asked[asked.instance != ""]
    assert (
        bags.offsets[rows.bag.astype(int)] + rows.instance.astype(int) == rows.start.astype(int)
    ).all()
    assert pd.read_csv(tmp_path / "review.csv").bag.astype(str).tolist() == asked.bag.tolist()

    answer_truly(asked, bags).to_csv(tmp_path / "review.csv", index=False)
    with pytest.raises(ValueError, match="holds answers"):
        mimljax.review_table(predictions, tmp_path / "review.csv")
    bags = mimljax.with_answers(
        dataclasses.replace(bags, instances=instances), tmp_path / "review.csv"
    )
    again = mimljax.review_table(mimljax.annotate(model.fit(bags), bags, likelihoods=False))
    assert set(again[again.why == "bag not checked"].guess) == {"wren"}
    assert again.merge(rows, on=["bag", "instance"]).empty
