"""One file gives one model: from `fit`, from `cross_validate` and from the command."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import mimljax
from mimljax import MIMLClassifier
from mimljax.learning.miml.arguments import MIMLArguments, bag_model_name
from mimljax.model.task import Task, positive_class
from mimljax.results.tables import everyday_table, instance_table
from tests.planted import birds

BAGS = birds()
JAY, OWL, _ = BAGS.labels.T
KINDS = {
    "several labels": BAGS,
    "one class": BAGS.with_labels(BAGS.labels[:, :1], ["jay"]),
    "two labels": BAGS.with_labels(np.where(JAY, "tumour", "normal")),
    "two subtypes": BAGS.with_labels(np.where(JAY, "luad", "lusc")),
    "one of three": BAGS.with_labels(np.where(JAY, "s10", np.where(OWL, "s2", "s1"))),
}
MODEL = {"scorer": "linear", "penalty": 0.01}
FLAGS = "--model", "linear", "--penalty", 0.01


@pytest.fixture(params=KINDS)
def file(request, tmp_path):
    bags = dataclasses.replace(KINDS[request.param], truth=None)
    pd.DataFrame(everyday_table(bags)).to_csv(tmp_path / "bags.csv", index=False)
    return tmp_path / "bags.csv"


def read(file):
    return mimljax.read_bags(file, blank="empty")


def test_fit_and_the_command_train_one_model_and_predict_by_one_path(file, command, tmp_path):
    bags, path, out = read(file), tmp_path / "model", tmp_path / "out.csv"
    assert command("fit", file, "-o", path, *FLAGS).code == 0
    ours, theirs = MIMLClassifier(**MODEL).fit(bags), mimljax.load(path)
    assert ours.classes_.tolist() == theirs.classes_.tolist() and ours.trials_ == theirs.trials_
    np.testing.assert_array_equal(ours.predict_proba(bags), theirs.predict_proba(bags))
    found, expected = (mimljax.annotate(model, bags) for model in (ours, theirs))
    np.testing.assert_array_equal(found.probabilities, expected.probabilities)
    np.testing.assert_array_equal(ours.predict(bags), expected.bag_labels)

    assert command("predict", path, file, "-o", out).code == 0
    written = pd.read_csv(out).drop(columns=["bag", "label"])
    table = pd.DataFrame(instance_table(expected))[written.columns]
    np.testing.assert_allclose(written, table, rtol=1e-6)


def test_annotate_reads_another_spelling_as_the_command_does():
    model = MIMLClassifier(**MODEL, novel_weight=0.9).fit(BAGS)
    respelled = dataclasses.replace(BAGS, class_names=("Jay", "OWL", "wren."))
    found, expected = (mimljax.annotate(model, bags, use_labels=True) for bags in (respelled, BAGS))
    np.testing.assert_array_equal(found.probabilities, expected.probabilities)
    np.testing.assert_array_equal(found.given_labels(), BAGS.labels)


@pytest.mark.slow
def test_cross_validation_scores_the_model_that_fit_gives(file, command, tmp_path):
    bags = read(file)
    held_out, _ = mimljax.cross_validate(MIMLClassifier(**MODEL), bags, 2, likelihoods=False)
    for fold in (held_out.folds == 0, held_out.folds == 1):
        found = mimljax.annotate(MIMLClassifier(**MODEL).fit(bags[~fold]), bags[fold])
        rows = fold[bags.bag_of_instance]
        np.testing.assert_array_equal(held_out.bag_probabilities[fold], found.bag_probabilities)
        np.testing.assert_array_equal(held_out.probabilities[rows], found.probabilities)
    assert command("evaluate", file, "--folds", 2, "--bags", tmp_path / "out.csv", *FLAGS).code == 0
    written = pd.read_csv(tmp_path / "out.csv").filter(like="p_")
    np.testing.assert_allclose(written, held_out.bag_probabilities, rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_the_default_answers_in_the_forms_of_the_label_set_model(kind, tmp_path):
    bags = KINDS[kind]
    MIMLClassifier(**MODEL).fit(bags).save(tmp_path / "model")
    model = mimljax.load(tmp_path / "model")
    assert model.predict(bags).shape == model.decision_function(bags).shape == bags.labels.shape
    rows = np.vstack(model.predict_instance_proba(bags))
    assert rows.shape[1] == 1 + len(bags.class_names)
    np.testing.assert_allclose(rows.sum(1), 1)
    np.testing.assert_array_equal(np.concatenate(model.novelty_scores(bags)), rows[:, 0])
    names = np.array(["novel", *bags.class_names])[rows.argmax(1)]
    np.testing.assert_array_equal(np.concatenate(model.predict_instances(bags)), names)
    if kind == "one class":
        assert np.mean((names == "jay") == (bags.truth == "jay")) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    "argument", [{"contexts": 1}, {"novel_weight": 0.9}, {"solver": "em"}, {"approximate_above": 5}]
)
def test_an_argument_of_the_label_set_model_chooses_it(argument):
    model = MIMLClassifier(**MODEL, **argument).fit(KINDS["two labels"])
    assert model.model_.bag_model.name == "label_set"


@pytest.mark.parametrize(
    ("labels", "positive", "expected"),
    [
        (["normal", "tumour"], None, "noisy_or"),
        (["ill", "well"], "ill", "noisy_or"),
        (["ill", "well"], None, "label_set"),
        ([0, 1], None, "label_set"),
        ([0, 1], 1, "noisy_or"),
        ([{"jay"}, set()], None, "label_set"),
    ],
)
def test_the_default_never_guesses_the_positive_label(labels, positive, expected):
    arguments = MIMLArguments(positive_label=positive)
    assert bag_model_name(arguments, Task.of(BAGS[:2], labels)) == expected


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*training bags had")
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("one of three", {"contexts": 1}),
        ("one of three", {"bag_model": "attention"}),
        ("two labels", {"novel_weight": 0.9, "false_alarm_rate": 0.2}),
        ("two labels", {"false_alarm_rate": 0.2}),
    ],
)
def test_the_order_of_single_labels_only_orders_the_answers(kind, options, tmp_path):
    """The second fit resumes the first one's checkpoint, which any other labels would refuse."""
    bags, answers = KINDS[kind], []
    order = np.roll(np.arange(len(bags.class_names)), 1)
    rolled = bags.with_labels(bags.labels[:, order], [bags.class_names[c] for c in order])
    for given in (bags, rolled):
        model = MIMLClassifier(**MODEL, **options).fit(given, checkpoint=tmp_path / "run")
        large = [bags.instances[bags.truth == name] for name in ("jay", "novel")]
        answers.append(
            [mimljax.annotate(model, large), mimljax.annotate(model, given, use_labels=True)]
        )
    for first, second in zip(*answers, strict=True):
        for name in ("bag_probabilities", "bag_labels", "probabilities", "thresholds", "attention"):
            if getattr(first, name) is not None:
                reordered = getattr(first, name)[:, order]
                np.testing.assert_allclose(reordered, getattr(second, name), rtol=1e-12)


def test_the_form_of_y_decides_and_otherwise_the_labels_do():
    bags = KINDS["one of three"]
    assert Task.of(bags).is_one_of_many and Task.of(KINDS["two labels"]).is_yes_or_no
    assert not Task.of(bags, bags.labels).one_label and not Task.of(bags, bags.label_sets).one_label
    assert not Task.of(bags, with_thresholds=True).one_label
    assert Task.of(KINDS["two labels"], with_thresholds=True).one_label


@pytest.mark.slow
def test_no_fold_takes_its_own_labels_for_another_task():
    """One fold is left with single labels only, and one with only two of the three."""
    names = np.where(JAY, "jay", "none of it")
    several = BAGS.with_labels([{"jay", "none of it"}, *({name} for name in names[1:])])
    three = BAGS.with_labels(["owl", *names[1:]])
    for bags, is_single in ((several, False), (three, True)):
        _, models = mimljax.cross_validate(MIMLClassifier(**MODEL), bags, 2, likelihoods=False)
        for model in models:
            assert model.predicts_one_label == is_single
            assert model.model_.bag_model.name == "label_set"
            assert tuple(model.classes_) == bags.class_names


def test_cross_validation_calls_a_subclass_s_fit_and_its_models_answer_in_names():
    class Doubting(MIMLClassifier):
        def fit(self, X, y=None, **options):
            return super().fit(X, y, np.where(X.labels[:, 1], 1e-6, 1), **options)

    bags = KINDS["two labels"]
    held_out, models = mimljax.cross_validate(Doubting(**MODEL), bags, 2, likelihoods=False)
    assert not held_out.bag_labels[:, 1].any() and set(models[0].predict(bags)) == {"normal"}


def test_the_positive_label_does_not_follow_the_order_of_the_columns():
    assert positive_class((1, 0), None) == 0 and positive_class((0, 1), None) == 1
    with pytest.warns(UserWarning, match="Taking 'b'"):
        assert positive_class(("b", "a"), None) == 0


def test_a_model_is_a_value():
    estimator = MIMLClassifier(**MODEL, novel_weight=0.9).fit(BAGS)
    model, expected = estimator.model_, estimator.predict_proba(BAGS)
    estimator.set_params(penalty=1.0).fit(KINDS["two labels"])
    np.testing.assert_array_equal(model.predict(BAGS).bag_probabilities, expected)
    assert model.origin.arguments["penalty"] == 0.01
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.thresholds = None
