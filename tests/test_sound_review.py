"""From recordings to events, to new sounds apart from background, and from answers to a model."""

import dataclasses
import json
import shutil

import numpy as np
import pandas as pd
import pytest

import mimljax
from mimljax import metrics
from mimljax.bags.disk import DiskArray
from mimljax.review.background import background_of
from tests.sounds import LINEAR, noise, times_of, with_beeps, write

pytestmark = [
    pytest.mark.usefixtures("own_cache"),
    pytest.mark.filterwarnings("ignore:.*(held out together|is a new class|are added to the data)"),
]


@pytest.fixture(scope="module")
def survey(tmp_path_factory, own_cache):
    folder = tmp_path_factory.mktemp("survey")
    mimljax.datasets.write_recordings(folder, n_train=48, n_new=16)
    return folder


@pytest.fixture(scope="module")
def bags(survey):
    tables = {"labels_file": survey / "sheet.csv", "truth_file": survey / "truth.csv"}
    return mimljax.read_bags(survey / "recordings", **tables)


@pytest.fixture(scope="module")
def model(bags, survey):
    model = mimljax.MIMLClassifier(**LINEAR).fit(bags, groups="none")
    model.save(survey / "model")
    return model


@pytest.fixture(scope="module")
def predictions(model, bags):
    return mimljax.annotate(model, bags, likelihoods=False)


def heard(table, truth):
    """For each question, the true event that it shares most with, and the fraction of that."""
    for row in table.itertuples():
        own = truth[truth.filename == row.bag].dropna()
        shared = np.minimum(own.offset, float(row.end)) - np.maximum(own.onset, float(row.start))
        fractions = shared / (own.offset - own.onset)
        best = fractions.idxmax() if (fractions > 0).any() else None
        yield (None, 0) if best is None else (own.event_label[best], fractions[best])


def answered(table, truth):
    table = table[table.instance != ""]
    names = (name if fraction > 0.5 else None for name, fraction in heard(table, truth))
    return table.assign(answer=[f"new: {name}" if name else "background" for name in names])


def test_the_demo_replaces_nothing(survey, command):
    assert "recordings: it is there already" in command("demo", "--sound", survey).err


def test_events_at_a_new_site_their_scores_and_the_report(survey, model, tmp_path, command):
    outputs = (
        "-o",
        tmp_path / "w.csv",
        "--events",
        tmp_path / "e.txt",
        "--report",
        tmp_path / "r.html",
    )
    truth = survey / "new-truth.csv"
    outcome = command(
        "predict", survey / "model", survey / "new-recordings", *outputs, "--truth-file", truth
    )
    true = pd.read_csv(truth).query("event_label != 'rattle'")
    f1 = metrics.event_scores(true, pd.read_csv(tmp_path / "e.txt", sep="\t"))["f1"]
    assert f1 > 0.9 and f"Event F1         {f1:.3f}  (trivial guess" in outcome.out
    page = (tmp_path / "r.html").read_text("utf-8")
    assert page.count('<figure class="recording">') == 16 and "Event precision" in page
    assert "Most instances are called novel" not in page and "bag's background" in page
    with pytest.warns(UserWarning, match="has no row for|a model's guesses"):
        new = mimljax.read_bags(
            survey / "new-recordings", truth_file=tmp_path / "e.txt", like=model
        )
    assert set(new.true_events.labels) == set(model.classes_)


@pytest.mark.slow
def test_evaluate_holds_out_sites_and_scores_events_with_thresholds(survey, tmp_path, command):
    known = pd.read_csv(survey / "truth.csv").query("filename < 'east-05'")
    known.to_csv(tmp_path / "known.csv", index=False)
    tables = "--labels-file", survey / "sheet.csv", "--truth-file", survey / "truth.csv"
    flags = [
        "--model",
        "linear",
        "--penalty",
        "0.02",
        "--novel-weight",
        "1",
        "--false-alarm-rate",
        "0.1",
        "--json",
    ]
    outcome = command(
        "evaluate", survey / "recordings", *tables, "--known-file", tmp_path / "known.csv", *flags
    )
    scores = json.loads(outcome.out)
    assert scores["grouped_by"] == ["site"] and scores["folds"] == 4
    assert scores["event_f1"] > 0.8 > 0.4 > scores["trivial_guess"]["event_f1"]


def test_the_unnamed_sound_leads_the_groups_and_no_site_has_one(predictions, bags):
    groups = np.concatenate(mimljax.group_novel(bags, predictions.novelty).groups)
    is_rattle = bags.truth == "rattle"
    assert is_rattle[groups == 0].mean() > 0.6 and (groups[is_rattle] >= 0).mean() > 0.8
    assert len(set(bags.columns["site"][groups == 0])) == 4
    assert (groups[bags.truth == "novel"] >= 0).mean() < 0.05
    every = mimljax.group_novel(bags, predictions.novelty, background=False).groups
    np.testing.assert_array_equal(np.concatenate(every) >= 0, predictions.novelty > 0.5)
    assert len(mimljax.group_novel(bags, predictions.novelty, n_groups=3).examples) == 3


def test_a_sites_own_level_in_embeddings_is_background():
    rng = np.random.default_rng(0)
    kinds = np.zeros((60, 30), int)
    kinds[:, 5:7], kinds[::2, 20:22] = 1, 2
    sites = 6 * rng.normal(size=(6, 1, 16))[np.minimum(np.arange(60) // 11, 5)]
    rows = rng.normal(np.r_[np.zeros((1, 16)), 3 * rng.choice([-1, 1], (2, 16))][kinds] + sites)
    novelty = 1.0 * (kinds != 1)
    groups = np.array(mimljax.group_novel(list(rows), list(novelty)).groups)
    assert (groups[kinds != 2] == -1).all() and (groups[kinds == 2] >= 0).mean() > 0.95
    # Rows in no order may be anything, and all keep their groups.
    order = np.arange(30) * 7 % 30
    shuffled = mimljax.Bags.from_list(rows[:, order])
    assert background_of(shuffled, novelty[:, order].ravel()) is None


def test_dense_song_has_no_background_to_hide_a_syllable_in(tmp_path):
    rng = np.random.default_rng(0)
    pitches = rng.choice([500, 1100, 1900, 3000], (8, 40), p=[0.3, 0.3, 0.3, 0.1])
    for number, song in enumerate(pitches):
        beeps = [(step / 10, step / 10 + 0.09, hertz) for step, hertz in enumerate(song)]
        write(tmp_path / f"{number}.wav", with_beeps(noise(4, seed=number), beeps))
    bags = mimljax.read_bags(tmp_path, window=0.1, hop=0.1)
    assert background_of(bags, 1.0 * (pitches.ravel() != 3000)) is None


def test_questions_are_on_whole_sounds_and_never_overlap(predictions, survey):
    table = mimljax.review_table(predictions, n_questions=60).query("instance != ''")
    found = pd.DataFrame(
        heard(table, pd.read_csv(survey / "truth.csv")), table.index, ["name", "part"]
    )
    is_background = table.why == "background"
    assert 5 < is_background.sum() < 12 and (found.part[is_background] > 0).sum() <= 2
    assert (found.part[found.name.notna()] > 0.8).mean() > 0.9
    assert (found.name == "rattle").sum() >= 10
    for _, own in table.astype({"start": float, "end": float}).groupby("bag"):
        own = own.sort_values("start")
        assert (own.start.to_numpy()[1:] >= own.end.to_numpy()[:-1] - 0.25).all()


def test_an_answer_labels_the_windows_of_its_event(predictions, bags):
    table = mimljax.review_table(predictions, n_questions=20)[:1]
    result = mimljax.with_answers(bags, table.assign(start="2.5", end="3.5", answer="new: owl"))
    assert times_of(result)[result.known == "owl"].tolist() == [[2.5, 3], [2.75, 3.25], [3, 3.5]]
    assert set(result.columns["file"][result.is_known]) == {table.bag[0]}
    # A call in what was taken for background may be anywhere in it.
    faint = mimljax.with_answers(bags, table.assign(why="background", answer="new: owl"))
    assert not faint.is_known.any() and "owl" in faint.label_sets[bags.ids.index(table.bag[0])]
    with pytest.raises(ValueError, match="has no sound from '9' to '10'"):
        mimljax.with_answers(bags, table.assign(start="9", end="10", answer="hoot"))


@pytest.mark.parametrize(("window", "background"), [(0.25, [3.25, 3.5, 3.75]), (2, [])])
def test_at_another_window_an_answer_says_no_more_than_was_heard(
    window, background, predictions, survey
):
    table = mimljax.review_table(predictions, n_questions=20).iloc[[0, 0]]
    table = table.assign(start=["2.5", "3.25"], end=["3.5", "4"], answer=["new: owl", "background"])
    options = {"labels_file": survey / "sheet.csv", "window": window, "hop": window}
    read = mimljax.read_bags(survey / "recordings", **options)
    with pytest.warns(UserWarning, match=r"given at a window of 0\.5 s"):
        result = mimljax.with_answers(read, table)
    assert "owl" in result.label_sets[result.ids.index(table.bag.iloc[0])]
    assert times_of(result)[result.is_known, 0].tolist() == background
    assert "owl" not in (() if result.known is None else result.known)


def test_recordings_with_no_event_or_no_sound_get_every_output(survey, model, tmp_path, command):
    write(tmp_path / "in" / "quiet.wav", noise(3, 16_000), 16_000)
    write(tmp_path / "in" / "dead.wav", np.zeros(100), 16_000)
    (tmp_path / "truth.csv").write_text("file,start,end,label\nquiet,1,2,hoot\n")
    names = {"-o": "w.csv", "--bags": "b.csv", "--events": "e.txt", "--review": "q.html"}
    names |= {"--report": "r.html", "--truth-file": "truth.csv"}
    flags = [part for flag, name in names.items() for part in (flag, tmp_path / name)]
    outcome = command("predict", survey / "model", tmp_path / "in", *flags)
    assert "Event recall     0.000" in outcome.out, outcome.err
    assert pd.read_csv(tmp_path / "e.txt", sep="\t").empty
    assert pd.read_csv(tmp_path / "b.csv").no_verdict[0].startswith("it is empty or silent")


def test_a_second_round_knows_the_models_classes(survey, model, tmp_path, command):
    predict = "predict", survey / "model", survey / "new-recordings", "-o", tmp_path / "w.csv"
    assert command(*predict, "--review", tmp_path / "1.csv").code == 0
    first = pd.read_csv(tmp_path / "1.csv")
    guesses = first.dropna(subset="guess")
    assert guesses.probability.min() >= 0.02
    guesses.assign(answer="yes").to_csv(tmp_path / "1.csv", index=False)
    outcome = command(*predict, "--answers", tmp_path / "1.csv", "--review", tmp_path / "2.csv")
    assert outcome.code == 0 and "new class" not in outcome.err
    assert guesses.merge(pd.read_csv(tmp_path / "2.csv"), on=["bag", "start"]).empty


def test_loud_sounds_stand_out_where_no_class_is_found(tmp_path):
    for number in range(6):
        write(tmp_path / f"{number}.wav", with_beeps(noise(4.07, seed=number), [(1.1, 1.4, 500)]))
    bags = mimljax.read_bags(tmp_path, hop=0.5, window=0.5)
    groups = mimljax.group_novel(bags, np.ones(len(bags.instances))).groups
    assert (np.array(groups)[:, 2] == 0).all() and (np.delete(groups, 2, 1) == -1).mean() > 0.9


@pytest.mark.parametrize("on_disk", [False, True])
def test_answers_find_their_recording_by_its_content(on_disk, model, bags, survey, tmp_path):
    """Another recorder has given its file the name of a training recording."""
    name = bags.ids[0]
    shutil.copy(survey / "new-recordings" / "marsh-03.wav", tmp_path / name)
    other = mimljax.read_bags(tmp_path, like=model)
    table = mimljax.review_table(mimljax.annotate(model, other))[:1].assign(answer="new: owl")
    sheet = survey / "sheet.csv"
    train = mimljax.read_bags(survey / "recordings", labels_file=sheet, on_disk=on_disk)
    result = mimljax.with_answers(train, table)
    rows = result.is_known
    assert len(result) == 49 and rows.sum() == result.sizes[-1] and rows[-1]
    assert result.label_sets[-1] == {"owl"} and result.unknown[-1].sum() == 3
    assert isinstance(result.instances, DiskArray) == on_disk
    np.testing.assert_array_equal(
        result[48], other[0][np.isin(other.columns["start"], result.columns["start"][rows])]
    )
    assert len(mimljax.with_answers(train, table, add_recordings=False)) == 48
    (tmp_path / name).unlink()
    with pytest.raises(ValueError, match="that was asked about is not in the data"):
        mimljax.with_answers(train, table)


@pytest.mark.slow
def test_answers_teach_the_unnamed_sound(predictions, bags, survey):
    table = answered(mimljax.review_table(predictions), pd.read_csv(survey / "truth.csv"))
    taught = mimljax.with_answers(dataclasses.replace(bags, truth=None), table)
    model = mimljax.MIMLClassifier().fit(taught)
    new = mimljax.read_bags(survey / "new-recordings", like=model)
    found = mimljax.event_table(mimljax.annotate(model, new)).query("Class == 'rattle'")
    truth = pd.read_csv(survey / "new-truth.csv").query("event_label == 'rattle'")
    assert metrics.event_scores(truth, found)["f1"] > 0.8
