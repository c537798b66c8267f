"""Timed annotations as truth and as known labels, and the scores of events."""

import dataclasses
import itertools
import warnings

import numpy as np
import pandas as pd
import pytest

import mimljax
from mimljax import metrics
from mimljax.io.common import DataError, DataNotice
from mimljax.model.predictions import Predictions
from mimljax.results.scores import score_table
from tests.sounds import noisy_folder

pytestmark = pytest.mark.usefixtures("own_cache")
DCASE = "filename,onset,offset,event_label\na.wav,0.6,0.7,jay\na.wav,1.4,2.3,owl\nb.wav,1,1.5,car\n"
RAVEN = """\
Selection	View	Channel	Begin Time (s)	End Time (s)	Begin File	File Offset (s)	Species
1	Waveform 1	1	1	1.5	b.wav	1	car
1	Spectrogram 1	1	1	1.5	b.wav	1	car
2	Waveform 1	1	3.6	3.7	a.wav	0.6	Jay
2	Spectrogram 1	1	3.6	3.7	a.wav	0.6	Jay
3	Spectrogram 1	1	4.4	5.3	a.wav	1.4	owl
"""
N = "novel"


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    return noisy_folder(tmp_path_factory.mktemp("sound"), a=3, b=3, c=3, d=3)


@pytest.fixture
def read(recordings, tmp_path):
    def read(role, events, sheet="a,jay;owl\nb,\nc,\nd,jay\n", **options):
        (tmp_path / "events.txt").write_text(events)
        (tmp_path / "sheet.csv").write_text(f"recording,labels\n{sheet}")
        options |= {role: tmp_path / "events.txt", "labels_file": sheet and tmp_path / "sheet.csv"}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DataNotice)
            bags = mimljax.read_bags(recordings, hop=0.5, **options)
        return bags, " ".join(str(one.message) for one in caught)

    return read


@pytest.mark.parametrize(
    "events",
    [
        DCASE,
        RAVEN,
        DCASE.partition("\n")[2].replace(",", "\t"),
        'file;start;end;species\na;"0,6";"0,7";jay\na;0:01,4;0:02,3;owl\nb;1;"1,5";car\n',
        "file,start_ms,end_ms,label\na,600,700,jay\na,1400,2300,owl\nb,1000,1500,car\n",
    ],
    ids=["dcase", "raven", "headerless", "european", "milliseconds"],
)
def test_each_layout_gives_the_same_truth(events, read):
    bags, said = read("truth_file", events)
    assert [part.tolist() for part in bags.split(bags.truth)] == [
        [N, "jay", N, "owl", "owl", N],
        [N, N, "car", N, N, N],
        [N] * 6,
        [None] * 6,
    ]
    assert len(bags.true_events.files) == 3 and "no row for 'd.wav'" in said
    assert bags.known is None and bags.label_sets == [{"jay", "owl"}, set(), set(), {"jay"}]


def test_known_events_label_windows_but_not_those_that_clip_one(read):
    bags, said = read("known_file", DCASE)
    assert [part.tolist() for part in bags.split(bags.known)] == [
        [N, "jay", None, "owl", "owl", N],
        [N] * 6,
        [None] * 6,
        [None] * 6,
    ]
    assert bags.truth is None and "'car' are in no recording's labels" in said


def test_known_events_add_labels_and_leave_room_for_those_unmarked(read):
    events = "file,onset,offset,label\nc,0,0.5,owl\nd,0,0.5,owl\nb,1,1.1,jay\nb,1.2,1.3,owl\n"
    bags, said = read("known_file", events)
    _, b, c, d = (part.tolist() for part in bags.split(bags.known))
    assert (b, c, d) == ([None] * 6, ["owl", *[N] * 5], ["owl", *[None] * 5])
    assert bags.label_sets[1:] == [{"jay", "owl"}, {"owl"}, {"jay", "owl"}]
    assert "add classes to the labels of 'b.wav', 'c.wav', 'd.wav'" in said


def test_known_events_alone_are_labels_and_other_recordings_are_unknown(read):
    bags, _ = read("known_file", DCASE + "c.wav,,,\n", sheet=None)
    assert bags.label_sets == [{"jay", "owl"}, {"car"}, set(), set()]
    assert bags.is_unlabelled.tolist() == [False, False, False, True]


@pytest.mark.parametrize("unknown", ["?", ""])
def test_rows_marked_absent_or_doubtful_are_no_events(unknown, read):
    events = "file,start,end,label,label_type\na,0,1,jay,positive\na,2,3,jay,negative\n"
    events += f"d,0,1,{unknown},positive\n"
    bags, said = read("truth_file", events)
    assert bags.truth[:6].tolist() == ["jay", "jay", N, N, N, N]
    assert bags.truth[-1] is None and "'d.wav' have events of an unknown class" in said


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (
            DCASE.replace("0.7", "0.5"),
            "line 2: it has '0.5' in the column 'offset', which is before",
        ),
        (DCASE.replace("1.4", "soon"), "line 3: it has 'soon'"),
        (DCASE.replace(".wav", "x.wav"), "do not each name one of"),
        ("file,start,end,label\na,600,700,jay\n", "start after the end of their recording"),
        ("file,start,end,label\na,0,1,JAYS\n", "its labels are 'JAYS', and the classes are"),
        ("file,start,end,call,quality\na,0,1,jay,good\n", "Choose one with truth_column"),
        ("file,start,end\na,0.5,1.5\n", "no column of labels.* truth_column="),
        ("Selection\tBegin Time (s)\tEnd Time (s)\tCall\n1\t0\t1\tjay\n", "measurement Begin File"),
        ("file,start,end,label\na,0,1,\n", "none of its events has a label"),
    ],
)
@pytest.mark.parametrize("role", ["truth_file", "known_file"])
def test_faults_name_the_place_and_the_cure(role, events, message, read):
    with pytest.raises(DataError, match=message):
        read(role, events)


def test_a_table_of_embeddings_with_times_takes_timed_truth(tmp_path):
    (tmp_path / "events.csv").write_text("file,start,end,call,quality\na,3.2,4,jay,good\n")
    table = pd.DataFrame(
        {"bag": "a.wav", "start": [3, 0], "end": [6, 3], "x": 0.5, "labels": "jay"}
    )
    options = {"truth_file": tmp_path / "events.csv", "truth_column": "call"}
    assert mimljax.read_bags(table, keep=["start", "end"], **options).truth.tolist() == ["jay", N]


def predicted(bags, found, **more):
    """`found` has the probability of each window that is given a class."""
    probabilities = np.zeros((len(bags.instances), 2))
    for (row, name), probability in found.items():
        probabilities[row, bags.class_names.index(name)] = probability
    of_bags = np.maximum.reduceat(probabilities, bags.offsets[:-1])
    rest = probabilities, 1 - probabilities.sum(1), True, None
    return Predictions(bags, bags.class_names, of_bags, of_bags > 0.5, *rest, **more)


def test_scores_count_only_annotated_recordings_and_the_models_classes(read):
    bags, _ = read("truth_file", DCASE)
    found = {(1, "jay"): 0.8, (3, "owl"): 0.4, (8, "jay"): 0.9, (12, "owl"): 0.7, (20, "owl"): 1}
    table = score_table(predicted(bags, found))
    names = "event_precision", "event_recall", "event_f1", "window_ap"
    of_owl = (1 / 2 + 2 / 18) / 2
    assert [table[name].value for name in names] == pytest.approx(
        [1 / 3, 1 / 2, 2 / 5, (1 / 2 + of_owl) / 2]
    )
    assert [table[name].trivial for name in names] == pytest.approx([1 / 3, 1 / 2, 2 / 5, 1.5 / 18])


def spans_of(predictions):
    table = mimljax.event_table(predictions)
    lengths = table["End Time (s)"] - table["Begin Time (s)"]
    return list(zip(table["File Offset (s)"], lengths, table.Class, strict=True))


def test_overlapping_windows_are_trimmed_and_a_new_class_takes_no_edge(recordings):
    bags = mimljax.read_bags(recordings)[:1].with_labels([{"jay", "owl"}])
    found = {(0, "jay"): 0.9, (1, "jay"): 0.9, (2, "owl"): 0.8, (6, "owl"): 0.6}
    found |= {(9, "jay"): 0.9, (10, "jay"): 0.9}
    predictions = predicted(bags, found)
    expected = [(0, 0.625, "jay"), (0.5, 0.5, "owl"), (1.5, 0.5, "owl"), (2.375, 0.625, "jay")]
    assert spans_of(predictions) == expected
    added = dataclasses.replace(predictions, seldom_checked=np.array([False, True]))
    assert spans_of(added) == expected[:1] + expected[2:]


def random_events(rng, count):
    onsets = rng.uniform(0, 4, count)
    files, labels = rng.choice(["a", "b"], count), rng.choice(["jay", "owl"], count)
    return list(zip(files, onsets, onsets + rng.exponential(0.6, count), labels, strict=True))


@pytest.mark.slow
def test_event_scores_with_a_collar_are_sed_evals():
    with warnings.catch_warnings(action="ignore"):
        from sed_eval.sound_event import EventBasedMetrics

    for seed in range(20):
        rng, collar = np.random.default_rng(seed), [0.2, 0.5][seed % 2]
        truth, found = random_events(rng, 40), random_events(rng, 50)
        theirs = EventBasedMetrics(["jay", "owl"], t_collar=collar, percentage_of_length=0.5)
        for file in "ab":
            keys = "filename", "onset", "offset", "event_label"
            sides = (
                [dict(zip(keys, event, strict=True)) for event in side if event[0] == file]
                for side in (truth, found)
            )
            theirs.evaluate(*sides)
        expected = theirs.results_overall_metrics()["f_measure"]
        assert expected["f_measure"] > 0
        assert list(metrics.event_scores(truth, found, collar=collar).values()) == pytest.approx(
            [expected[name] for name in ("precision", "recall", "f_measure")], abs=1e-12
        )


@pytest.mark.parametrize("seed", range(8))
def test_event_scores_make_as_many_pairs_as_any_pairing(seed):
    rng = np.random.default_rng(seed)
    truth, found = ([("a", *event[1:]) for event in random_events(rng, 6)] for _ in range(2))

    def is_hit(true, guess):
        return true[3] == guess[3] and true[1] < guess[2] and guess[1] < true[2]

    most = max(sum(map(is_hit, truth, order)) for order in itertools.permutations(found))
    assert metrics.event_scores(truth, found)["recall"] == most / 6


def test_event_scores_take_tables_as_people_have_them():
    truth = pd.DataFrame(
        {"filename": ["a", "b", "c"], "onset": [1, 2, None], "offset": [2, 2, None]}
    ).assign(event_label=[3, 3, None])
    found = [("north/a.wav", 2, 3, "3"), ("north/b.wav", 1.5, 2.5, "3")]
    assert metrics.event_scores(truth, found) == {"precision": 0.5, "recall": 0.5, "f1": 0.5}
    assert metrics.event_scores(truth, []) == {"precision": 0, "recall": 0, "f1": 0}
    with pytest.raises(ValueError, match="an event from 2 to 1 s in 'a'"):
        metrics.event_scores([("a", 2, 1, "jay")], found)
    with pytest.raises(ValueError, match="truth has the columns"):
        metrics.event_scores(truth.drop(columns="onset"), found)
