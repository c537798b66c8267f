"""Events, heat maps and the report's honesty, from predictions that are made by hand."""

import pickle
import re
from dataclasses import replace

import crowsetta
import numpy as np
import pandas as pd
import pytest
import scipy.io.wavfile

import mimljax
from mimljax import Bags
from mimljax.model.predictions import Predictions, select
from mimljax.model.sections import sections_of
from mimljax.model.sizes import Sizes
from mimljax.report.page import render
from mimljax.results import places
from mimljax.results.scores import score_table
from mimljax.review.candidates import Candidates
from tests.planted import choruses

NAMES = {"j": "jay", "o": "=owl", ".": "novel"}
CLASSES = ("jay", "=owl")
pytestmark = pytest.mark.filterwarnings("ignore:The sound files")


def predictions_of(strips, labels=None, truth=None, **columns):
    """A letter for each instance. Its class has the probability 0.6 + its row / 1000."""
    letters = np.array(list("".join(strips)))
    offsets = np.cumsum([0, *map(len, strips)])
    bags = Bags(
        np.zeros((len(letters), 1)),
        offsets,
        ids=[f"day/{number}.wav" for number in range(len(strips))],
        truth=truth and np.array([NAMES[letter] for letter in "".join(truth)], object),
        columns={name: np.array(list(map(str, own)), object) for name, own in columns.items()},
    )
    bags = bags if labels is None else bags.with_labels(labels, CLASSES)
    chances = (letters[:, None] == ["j", "o"]) * (0.6 + np.arange(len(letters))[:, None] / 1000)
    by_bag = np.array([own.max(0, initial=0) for own in bags.split(chances)])
    found = Predictions(
        bags, CLASSES, by_bag, by_bag > 0.5, chances, 1 - chances.sum(1), True, None
    )
    return replace(found, trained_on=np.zeros(len(strips), bool))


def events(predictions, **options):
    table = mimljax.event_table(predictions, **options)
    ends = table["File Offset (s)"] + table["End Time (s)"] - table["Begin Time (s)"]
    return table.assign(end=ends)[["Begin File", "File Offset (s)", "end", "Class"]].values.tolist()


def test_neighbours_are_joined_within_a_bag_and_a_class(tmp_path):
    starts = np.array([9, 0, 3, 6, 12, 15, 86400.125])
    found = predictions_of(["jjj.o", "", "oo"], start=starts, end=starts + 3)
    mimljax.event_table(found, tmp_path / "events.txt")
    assert (tmp_path / "events.txt").read_text().replace("\t", "|").splitlines() == [
        "Selection|View|Channel|Begin Time (s)|End Time (s)|Low Freq (Hz)|High Freq (Hz)|"
        "Begin File|Begin Path|File Offset (s)|Bag|Class|Probability",
        "1|Spectrogram 1|1|0.0|6.0|0.0|15000.0|0.wav|day/0.wav|0.0|day/0.wav|jay|0.602",
        "2|Spectrogram 1|1|9.0|12.0|0.0|15000.0|0.wav|day/0.wav|9.0|day/0.wav|jay|0.6",
        "3|Spectrogram 1|1|12.0|15.0|0.0|15000.0|0.wav|day/0.wav|12.0|day/0.wav|'=owl|0.604",
        "4|Spectrogram 1|1|30.0|33.0|0.0|15000.0|2.wav|day/2.wav|15.0|day/2.wav|'=owl|0.605",
        "5|Spectrogram 1|1|86415.125|86418.125|0.0|15000.0|"
        "2.wav|day/2.wav|86400.125|day/2.wav|'=owl|0.606",
    ]
    assert events(found, gap=3)[0] == ["0.wav", 0, 12, "jay"]
    assert events(predictions_of([".."], start=[0, 1], end=[1, 2])) == []


@pytest.mark.parametrize("seed", range(5))
def test_events_cover_just_the_seconds_of_their_instances(seed):
    rng = np.random.default_rng(seed)
    strips = ["".join(rng.choice(list("jo."), 15)) for _ in range(3)]
    starts = rng.integers(60, size=45)
    ends = starts + rng.integers(1, 12, size=45)
    expected = []
    for bag, letter in np.ndindex(3, 2):
        line = np.full(80, " ")
        for row in range(15 * bag, 15 * bag + 15):
            if "".join(strips)[row] == "jo"[letter]:
                line[starts[row] : ends[row]] = "#"
        runs = re.finditer("#+", "".join(line))
        expected += [[f"{bag}.wav", *run.span(), CLASSES[letter]] for run in runs]
    assert sorted(events(predictions_of(strips, start=starts, end=ends))) == sorted(expected)


@pytest.mark.parametrize(
    ("columns", "times"),
    [
        ({"Start (s)": ["61,5", "63"], "End (s)": ["63", "3.600,5"]}, None),
        ({"onset": ["1:01.5", "01:03"], "offset": ["0:01:03", "1:00:00,5"]}, None),
        ({"start_ms": [61500, 63000], "stopMs": [63000, 3600500]}, None),
        ({"t0": [61.5, 63], "t1": [63, 3600.5], "start": [0, 0]}, "T0, t1"),
        ({"start": [61.5, 63], "Duration (s)": [70, 3537.5]}, "start,duration (s)"),
        ({"offset_s": [61.5, 1831]}, ("offset_s", 1769.5)),
        (
            {
                "Begin Time (s)": [161.5, 163],
                "End Time (s)": [163, 3700.5],
                "File Offset (s)": [61.5, 63],
            },
            None,
        ),
    ],
)
def test_times_as_people_write_them(columns, times):
    assert events(predictions_of(["jj"], **columns), times=times) == [
        ["0.wav", 61.5, 3600.5, "jay"]
    ]


@pytest.mark.parametrize(
    ("columns", "times", "message"),
    [
        ({"start": [0, 1]}, None, "one of end times"),
        ({"start": [0, 1], "offset": [1, 2]}, None, "one of end times"),
        ({"start": [0, 1], "begin": [0, 1], "end": [1, 2]}, None, "one column of start"),
        ({"start": [0, 1], "end": [1, 2]}, "start", "Name the two"),
        ({"start": [0, 1], "end": [1, 2]}, "start,-3", "Name the two"),
        ({"start": [0, ""], "end": [1, 2]}, None, "'' at its instance 1, in the column 'start'"),
        ({"start": [0, 1], "end": [1, "2026-05-01 06:00"]}, None, "not a time"),
        ({"start": [0, 1], "end": [1, "1,500"]}, None, "not a time"),
        ({"start": [-1, 1], "end": [1, "inf"]}, None, "not a time"),
        ({"start": [0, 3], "end": [1, 2]}, None, "before its start"),
    ],
)
def test_bad_times_name_the_option(columns, times, message):
    with pytest.raises(ValueError, match=f"{message}.*--times"):
        mimljax.event_table(predictions_of(["j."], **columns), times=times)


def test_carried_files_and_frequencies():
    columns = {"file": ["a.wav", "a.wav", "b.wav"], "low_freq": [9, 7, 5], "high_freq": [11, 20, 8]}
    table = mimljax.event_table(
        predictions_of(["jjj"], start=[0, 1, 2], **columns), times="start,1"
    )
    found = table[["Begin Path", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)"]]
    assert found.values.tolist() == [["a.wav", 2, 7, 20], ["b.wav", 2 + 3, 5, 8]]


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # Its own use of pandas.
def test_crowsetta_reads_the_events(tmp_path):
    found = predictions_of(["j.o"], start=[0, 3, 6], end=[3, 6, 9])
    mimljax.event_table(found, tmp_path / "events.txt")
    boxes = crowsetta.formats.bbox.Raven.from_file(tmp_path / "events.txt", "Class").to_bbox()
    assert [(box.onset, box.offset, box.high_freq) for box in boxes] == [(0, 3, 15e3), (6, 9, 15e3)]
    assert boxes[0].label == "jay"


def test_times_run_on_by_the_lengths_of_the_sound_files(tmp_path, monkeypatch):
    (tmp_path / "sounds" / "day").mkdir(parents=True)
    paths = [tmp_path / "sounds" / "day" / f"{number}.wav" for number in range(3)]
    for path, seconds in zip(paths, [7.25, 10, 4], strict=True):
        scipy.io.wavfile.write(path, 800, np.zeros(int(800 * seconds), np.int16))
    found = predictions_of([".j", "..", "o."], start=[0, 3] * 3, end=[3, 6] * 3)
    columns = ["Begin Path", "Begin Time (s)", "End Time (s)", "File Offset (s)"]
    with pytest.warns(UserWarning, match="'day/0.wav', .* were not found.*--recordings"):
        guessed = mimljax.event_table(found)[columns].values.tolist()
    assert guessed == [["day/0.wav", 3, 6, 3], ["day/2.wav", 12, 15, 0]]
    expected = [[str(paths[0]), 3, 6, 3], [str(paths[2]), 17.25, 20.25, 0]]
    assert mimljax.event_table(found, recordings=tmp_path)[columns].values.tolist() == expected
    monkeypatch.chdir(tmp_path / "sounds")
    assert mimljax.event_table(found)[columns].values.tolist() == expected
    with pytest.raises(ValueError, match="must be the folder"):
        mimljax.event_table(found, recordings="absent")


def test_events_follow_the_thresholds_and_leave_out_a_negative_class():
    found = predictions_of(["jo", ".."], start=[0, 1, 0, 1], end=[1, 2, 1, 2])
    found.probabilities[3, 0] = 0.2
    assert [own[3] for own in events(replace(found, negative=0))] == ["=owl"]
    flagged = np.array([[False, True], [True, False]])
    found = replace(found, thresholds=np.zeros((2, 2)), bag_labels=flagged)
    assert events(found) == [["0.wav", 1, 2, "=owl"], ["1.wav", 1, 2, "jay"]]


def test_a_long_bags_events_follow_its_sections():
    found = predictions_of(["jo..jo"], start=range(6), end=range(1, 7))
    found.probabilities[3, 0] = 0.2
    section_labels = np.array([[True, False], [True, False], [False, False]]).repeat(2, 0)
    found = replace(found, thresholds=np.zeros((1, 2)), bag_labels=np.array([[False, True]]))
    found = replace(found, sections=np.arange(6) // 2, section_labels=section_labels)
    assert events(found) == [["0.wav", 0, 1, "jay"], ["0.wav", 3, 4, "jay"]]


@pytest.mark.filterwarnings("ignore:.*where the training bags had")
@pytest.mark.parametrize("rate", [None, 0.05])
def test_joined_recordings_keep_their_events_in_any_order_of_rows(rate):
    model = mimljax.MIMLClassifier("linear", penalty=0.01, contexts=5, false_alarm_rate=rate)
    model.fit(choruses())
    short = choruses(20, seed=1)
    starts = np.arange(240) + short.bag_of_instance  # No event runs over a join.
    short = replace(short, columns={"start": starts.astype(str)})
    order = np.concatenate([np.arange(12), 12 + np.random.default_rng(0).permutation(228)])
    joined = Bags.from_arrays(short.instances[order], [0, 12, 228])
    joined = replace(joined, columns={"start": short.columns["start"][order]})
    before = mimljax.annotate(model, short, likelihoods=False)
    with pytest.warns(mimljax.BagWarning, match="no verdict"):
        after = mimljax.annotate(model, joined)
    np.testing.assert_allclose(after.probabilities, before.probabilities[order], atol=1e-12)
    expected, found = ([own[1:] for own in events(p, times="start,1")] for p in (before, after))
    assert found == expected and len(expected) > 15
    alone = before.bag_probabilities
    odds = alone[1:] / (1 - alone[1:]) / 19
    expected = [alone[0], 1 - np.prod(1 / (1 + odds), 0)]
    np.testing.assert_allclose(after.bag_probabilities[1:], expected, rtol=1e-6)
    # Without times, rows whose neighbours are alike are taken to be in order, and no others.
    rows = short.instances[12:]
    shuffles = [np.random.default_rng(seed).permutation(rows) for seed in (0, 1)]
    in_order, first, second = model.predict_proba([rows, *shuffles])
    np.testing.assert_allclose(in_order, expected[1], rtol=1e-6)
    np.testing.assert_allclose(first, second)
    if rate is not None:
        sections = select(after, np.array([False, False, True])).sections
        np.testing.assert_array_equal(sections, order[12:] // 12 - 1)


@pytest.mark.parametrize("scale", [1, 50])
def test_cuts_fall_where_a_recording_changes(scale):
    rng = np.random.default_rng(0)
    lengths = scale * np.array([6, 13, 9, 14, 7, 11, 12, 8])
    logits = rng.normal(0, 3, (8, 6)).repeat(lengths, 0) + rng.normal(size=(80 * scale, 6))
    bags, sizes = Bags.from_arrays(logits, [80 * scale]), Sizes(5 * scale, 15 * scale, 10 * scale)
    found = sections_of(bags, logits, sizes).sizes
    np.testing.assert_allclose(found.cumsum(), lengths.cumsum(), atol=scale // 4)


@pytest.mark.parametrize(
    "sizes", [Sizes(1, 2, 1.5), Sizes(9, 10, 9.9), Sizes(1, 200, 3), Sizes(300, 330, 320)]
)
def test_a_silent_recording_is_cut_too(sizes):
    logits = np.zeros((401, 3))
    found = sections_of(Bags.from_arrays(logits, [401]), logits, sizes).sizes
    assert found.sum() == 401 and 0 < found.min() <= found.max() <= sizes.largest


def test_a_cell_of_the_grid_is_a_tile():
    points = np.array([[1000, 512], [1256, 512], [1768, 768], [1256, 512], [np.nan, 0]])
    expected = [[0.1, 0.4, np.nan, np.nan], [np.nan, np.nan, np.nan, 0.3]]
    np.testing.assert_array_equal(places.grid(points, np.arange(1, 6) / 10), expected)
    scattered = np.random.default_rng(0).random((5000, 2)) * 1e6
    cells = places.grid(scattered, 1.0 * (np.arange(5000) == 7))
    assert max(cells.shape) == 161 and np.nansum(cells) == 1


def page_of(predictions):
    return render(predictions, [np.ones(2)], Candidates(None, None), title="Title", caveat="")


def cautions(predictions):
    return re.findall(r'<p class="caution">(.*?)</p>', page_of(predictions))


def test_each_bag_with_coordinates_gets_heat_maps():
    found = predictions_of(["jo", "..", ""], x=[0, 9, 0, ""], y=[0, 0, 0, 0])
    page = page_of(found)
    assert re.findall(r"<figcaption><b>day/(.).wav</b> (\S+)", page) == [
        ("0", "=owl"), ("0", "jay"), ("1", "jay")
    ]  # fmt: skip
    assert "1 instances have no readable x" in page
    assert "Heat maps" not in page_of(predictions_of(["jo"], x=[0, 1]))
    image = mimljax.plots.heat_map(found, "day/0.wav").axes[0].images[0]
    assert image.get_array().tolist() == [[0, 0.601]]


SCORED = predictions_of(
    ["j.", "jo", "..", "j."],
    labels=[[1, 0], [1, 0], [1, 1], [0, np.nan]],
    truth=["j.", "jj", "jo", ".."],
)


def test_scores_beside_a_trivial_guess_and_their_spread():
    table = score_table(replace(SCORED, folds=np.array([0, 0, 1, 1]), thresholds=np.zeros((4, 2))))
    trivial = {name: own.trivial for name, own in table.items()}
    # Always a jay and no owl: wrong on 2 of 7 checked labels, and right on 4 of 8 instances.
    assert trivial == pytest.approx(
        {
            "hamming_loss": 2 / 7,
            "bag_accuracy": 2 / 4,
            "false_alarms": 2 / 3,
            "recall": 2 / 3,
            "bag_auc": 0.5,
            "label_ranking_precision": 1,
            "instance_accuracy": 4 / 8,
            "macro_f1": (8 / 12 + 0) / 2,
            "novelty_auc": 0.5,
        }
    )
    assert table["hamming_loss"] == pytest.approx((4 / 7, 2 / 7, (1 - 1 / 4) / 2**0.5))
    assert table["recall"].value == 2 / 4 and np.isnan(table["bag_auc"].spread)


@pytest.mark.slow
def test_what_the_page_says_first():
    assert cautions(SCORED) == []
    found = predictions_of(["j..", "..."], [[1, 0], [0, 0]])
    seen = np.array([True, False])
    novel, trained = cautions(replace(found, trained_on=seen))
    assert (
        "novel: 83%" in novel and "--novel-weight" in novel and "at least 1 of these 2" in trained
    )
    assert "too old" in cautions(replace(SCORED, trained_on=None))[0]
    assert (
        "100% of the instances are unlike"
        in cautions(replace(SCORED, unfamiliarity=np.full(8, 2)))[0]
    )


def test_the_curves_mark_the_decisions():
    figure = mimljax.plots.precision_recall(replace(SCORED, thresholds=np.full((4, 2), 0.25)))
    assert figure.axes[0].get_title() == "jay\nthreshold 0.25"
    assert figure.axes[0].lines[-1].get_xydata().tolist() == [[2 / 3, 2 / 3]]


def test_predictions_unpack_as_eight_and_keep_the_rest():
    found = pickle.loads(pickle.dumps(replace(SCORED, negative=1, exclusive=False)))
    assert (len([*found]), found.negative, found.exclusive, SCORED.negative) == (8, 1, False, None)
    with pytest.raises(TypeError, match=r"mimljax\.annotate"):
        mimljax.event_table(pd.DataFrame())
