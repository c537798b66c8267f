"""Labels as people keep them: a file for each recording, several tables, sheets of many shapes."""

import itertools
import sys
from pathlib import Path

import crowsetta
import numpy as np
import pandas as pd
import pytest

from mimljax import read_bags
from mimljax.io.common import DataError, DataNotice
from mimljax.io.labels.matching import match_starts

pytestmark = [
    pytest.mark.filterwarnings("ignore::mimljax.io.common.DataNotice"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:crowsetta"),
]

EXAMPLES = Path(crowsetta.examples.__file__).parent
RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)"
EVENTS = {"a": [(0.5, 2.5, "jay"), (3.5, 5.5, "wren")], "b": [(3.0, 6.0, "wren")], "c": []}
LABELS = {"a.wav": {"jay", "wren"}, "b.wav": {"wren"}, "c.wav": set()}
TRUTH = ["jay", "wren", "novel", "wren", "novel", "novel"]


def raven(events, heading="Species", before=""):
    rows = [
        f"{number}\t{view}\t1\t{start}\t{end}\t900.5\t4000.0\t{before}{label}"
        for number, (start, end, label) in enumerate(events, 1)
        for view in ("Waveform 1", "Spectrogram 1")
    ]
    return "\r\n".join([f"{RAVEN}\t{heading}", *rows, ""])


def audacity(events, band=""):
    return "".join(f"{start:f}\t{end:f}\t{label}\n{band}" for start, end, label in events)


TRACKS = {
    "raven": ("{}.Table.1.selections.txt", raven),
    "a column of one's own": ("{}.txt", lambda events: raven(events, "Call")),
    "measurements": (
        "{}.txt",
        lambda events: raven(events, "Peak Power (dB FS)\tTags\tAnnotation\tID", "-3.5\t\t\t"),
    ),
    "renamed since": ("{}.txt", lambda e: raven(e, "Begin File\tAnnotation", "SM4.wav\t")),
    "a title, a blank line and a second header": (
        "{}.txt",
        lambda events: f"Site: north, 2024\n{raven(events[:1])}\n{raven(events[1:])}",
    ),
    "audacity": ("{}.txt", audacity),
    "spectral": ("{}_labels.txt", lambda events: audacity(events, "\\\t900.0\t4000.0\n")),
    "decimal commas": ("{}.wav.txt", lambda events: audacity(events).replace(".", ",")),
    "plain": (
        "sub/{}.csv",
        lambda events: pd.DataFrame(events, columns=["onset_s", "offset_s", "label"]).to_csv(),
    ),
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Bags with these ids and two windows each, beside the `files`."""
    monkeypatch.chdir(tmp_path)

    def read(files, ids=tuple(LABELS), **options):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content, newline="")
        windows = [(name, start, start + 3, 0.5) for name in ids for start in (0, 3)]
        if not {"labels_file", "truth_file", "known_file"} & options.keys():
            options["labels_file"] = list(files)
        return read_bags(pd.DataFrame(windows, columns=["bag", "start", "end", "f"]), **options)

    return read


def labels_of(bags):
    return dict(zip(bags.ids, bags.label_sets, strict=True))


def folder_of(kind):
    name, content = TRACKS[kind]
    return {f"tracks/{name.format(bag)}": content(events) for bag, events in EVENTS.items()}


@pytest.mark.parametrize("kind", TRACKS)
def test_a_track_for_each_recording(read, kind):
    bags = read(folder_of(kind), labels_file="tracks", truth_file="tracks")
    assert labels_of(bags) == LABELS and not bags.unknown.any()
    assert bags.truth.tolist() == TRUTH
    assert read({}, known_file="tracks").known.tolist() == TRUTH


def test_tracks_that_crowsetta_wrote(read, tmp_path):
    (tmp_path / "t").mkdir()
    onsets, offsets, labels = map(np.array, zip(*EVENTS["a"], strict=True))
    crowsetta.formats.seq.AudSeq(onsets, offsets, labels, "a").to_file("t/a.txt")
    names = "begin_time_s", "end_time_s", "label", "low_freq_hz", "high_freq_hz"
    box = pd.DataFrame([[3.0, 6.0, "wren", 1.0, 2.0]], columns=names)
    crowsetta.formats.bbox.AudBBox(box, "b").to_file("t/b.txt")
    box = box.rename(columns={"label": "annotation"}).assign(annotation="owl")
    crowsetta.formats.bbox.Raven(box, "c", "Annotation").to_file("t/c.txt")
    assert labels_of(read({}, labels_file="t")) == LABELS | {"c.wav": {"owl"}}


@pytest.mark.parametrize(
    ("example", "kind", "options"),
    [
        ("Recording_1_Segment_02.Table.1.selections.txt", "raven", {"annot_col": "Species"}),
        ("spinetail.txt", "aud-bbox", {}),
        ("405_marron1_June_14_2016_69640887.audacity.txt", "aud-seq", {}),
        ("gy6or6_baseline_230312_0808.138.cbin.not.mat", "notmat", {}),
        ("AVO-maea-basic.TextGrid", "textgrid", {}),
    ],
)
def test_real_annotations_give_the_events_that_crowsetta_reads(read, example, kind, options):
    path = EXAMPLES / example
    track = crowsetta.formats.by_name(kind).from_file(path, **options)
    if hasattr(track, "to_bbox"):
        expected = [(box.onset, box.offset, box.label) for box in track.to_bbox()]
    else:
        tier = {"tier": "Gloss"} if kind == "textgrid" else {}
        parts = track.to_seq(round_times=False, **tier).segments
        expected = [(part.onset_s, part.offset_s, part.label) for part in parts]
    name = path.name.split(".cbin")[0] if kind == "notmat" else path.name.split(".")[0]
    tier = "Gloss" if kind == "textgrid" else None
    bags = read({}, [name], truth_file=path, truth_column=tier, verbatim_labels=True)
    onsets, offsets, labels = zip(*expected, strict=True)
    assert bags.true_events.labels.tolist() == list(labels)
    np.testing.assert_allclose(bags.true_events[1:3], [onsets, offsets], rtol=1e-15)


def test_praat_needs_a_tier_and_crowsetta(read, monkeypatch):
    path = EXAMPLES / "AVO-maea-basic.TextGrid"
    with pytest.raises(DataError, match=r"tiers of intervals are .*'Gloss'.*--truth-column"):
        read({}, truth_file=path)
    monkeypatch.setitem(sys.modules, "crowsetta", None)
    with pytest.raises(DataError, match="pip install crowsetta"):
        read({}, truth_file=path)


def test_a_recording_with_no_table_is_not_taken_for_silent(read):
    files = folder_of("raven")
    del files["tracks/c.Table.1.selections.txt"]
    with pytest.raises(DataError, match=r"'c\.wav' .* have no row.*--unlabelled"):
        read(files, labels_file="tracks")
    assert labels_of(read({}, labels_file="tracks", unlabelled="empty")) == LABELS
    assert read({}, truth_file="tracks").truth.tolist() == [*TRUTH[:4], None, None]


def test_what_else_lies_in_a_folder_of_tracks(read):
    guesses = raven([(0, 1, "0.9")], "Bag\tClass\tProbability", "c.wav\towl\t")
    more = {
        "tracks/a.Table.2.selections.txt": raven([(0, 1, "owl")]),
        "tracks/README.txt": "Marked in May.\n",
        "tracks/sites.csv": "file,site\na.wav,north\n",
        "tracks/c.mimljax.selections.txt": guesses,
    }
    with pytest.warns(DataNotice, match=r"'README.txt', 'c.mimljax.*'sites.csv' are not read"):
        bags = read(folder_of("raven") | more, labels_file="tracks")
    assert labels_of(bags) == LABELS | {"a.wav": {"jay", "wren", "owl"}}


def test_tables_that_name_their_labels_differently(read):
    files = folder_of("raven") | {"tracks/b.Table.1.selections.txt": raven(EVENTS["b"], "Call")}
    with pytest.raises(DataError, match=r"b\.Table.* lack the column of labels 'Species'"):
        read(files, labels_file="tracks", unlabelled="empty")
    assert labels_of(read({}, labels_file="tracks", labels=["Species", "Call"])) == LABELS
    assert read({}, truth_file="tracks", truth_column="Species,Call").truth.tolist() == TRUTH


def test_an_error_in_a_folder_names_the_file_and_its_line(read):
    files = folder_of("audacity") | {"tracks/b.txt": "1.0\t2.0\tjay\n5.0\t4.0\tjay\n"}
    with pytest.raises(DataError, match=r"line 2 of b\.txt: .*before its start"):
        read(files, truth_file="tracks")


SLIDES = ("s0", "s1", "s2", "s3")
TWO_TABLES = {
    "slides.csv": "FILENAME,PATIENT\ns0.svs,p0\ns1.svs,p0\ns2.svs,p1\ns3.svs,p2\n",
    "clinic.csv": "Patient,status\np2,MSS\np9,MSS\np0,MSI\np1,MSS\n",
}


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_tables_are_joined_in_any_order(read, order):
    files = TWO_TABLES | {"splits.csv": ",train,val,test\n0,s0,s2,s3\n1,s1,,\n"}
    bags = read(files, SLIDES, labels_file=[list(files)[n] for n in order], keep="split")
    assert bags.label_sets == [{"MSI"}, {"MSI"}, {"MSS"}, {"MSS"}]
    assert bags.columns["PATIENT"][::2].tolist() == ["p0", "p0", "p1", "p2"]
    assert bags.columns["split"][::2].tolist() == ["train", "train", "val", "test"]


def test_joined_tables_give_a_bag_for_each_patient(read):
    bags = read(TWO_TABLES, SLIDES, join_by="patient")
    assert labels_of(bags) == {"p0": {"MSI"}, "p1": {"MSS"}, "p2": {"MSS"}}
    assert bags.columns[bags.member_column][::2].tolist() == list(SLIDES)


@pytest.mark.parametrize("seed", range(5))
def test_patients_that_are_numbered_as_the_slides_are(read, seed):
    rng = np.random.default_rng(seed)
    patients, grades = rng.integers(1, 7, 6), rng.choice(["low", "high"], 7)
    slides = pd.DataFrame({"slide": range(1, 7), "case_id": patients}).sample(6, random_state=seed)
    clinic = pd.DataFrame({"patient": range(7), "label": grades})
    files = {"clinic.csv": clinic.to_csv(), "slides.csv": slides.to_csv()}
    bags = read(files, "123456")
    assert bags.label_sets == [{grade} for grade in grades[patients]]


def test_a_patient_with_no_row_is_unknown_and_never_absent(read):
    files = TWO_TABLES | {"clinic.csv": "patient,labels\np0,MSI\np1,\n"}
    with pytest.raises(DataError, match=r"bags 's3' .* no row in it that gives labels"):
        read(files, SLIDES)
    bags = read(files, SLIDES, unlabelled="unknown")
    assert bags.unknown.ravel().tolist() == [False, False, False, True]
    assert bags.columns["PATIENT"][-1] == "p2"
    assert read(files, SLIDES, unlabelled="drop").ids == SLIDES[:3]


def test_tables_of_other_bags_and_other_classes(read):
    files = {
        "train.csv": "id,jay\ns0,x\ns1,\n",
        "test.csv": "id,jay\ns2,x\n",
        "owls.csv": "file,owl\ns3.wav,x\ns0.wav,\n",
    }
    bags = read(files, SLIDES)
    assert bags.label_sets == [{"jay"}, set(), {"jay"}, {"owl"}]
    assert bags.unknown.astype(int).tolist() == [[0, 0], [0, 1], [0, 1], [1, 0]]


def test_tracks_beside_a_sheet_of_sites(read):
    files = folder_of("audacity") | {"sites.csv": "file,site\na.wav,n\nb.wav,s\nc.wav,e\n"}
    del files["tracks/c.txt"]
    bags = read(files, labels_file=["tracks", "sites.csv"], unlabelled="empty")
    assert labels_of(bags) == LABELS and bags.columns["site"][::2].tolist() == ["n", "s", "e"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("who,status\np0,MSI\n", r"none of its columns \('who', 'status'\) names the bags"),
        ("patient,status\nq0,MSI\n", r"'patient' lacks 'p0', 'p1', 'p2', and has 'q0'"),
        (
            "filename,patient,status\ns0,p1,MSI\n",
            r"'s0' has 'p1' in the column 'patient', but 'p0'",
        ),
        (TWO_TABLES["clinic.csv"] + "p0,MSS\n", r"line 2 of slides.csv and 6 of clinic.csv"),
    ],
)
def test_tables_that_cannot_be_joined(read, second, message):
    with pytest.raises(DataError, match=message):
        read(TWO_TABLES | {"clinic.csv": second}, SLIDES)


def test_two_long_tables_of_one_bag_are_not_multiplied(read):
    events = "file,onset,offset,label\n" + "a,0,1,jay\n" * 1001
    with pytest.raises(DataError, match="both have many rows for each bag"):
        read({"first.csv": events, "second.csv": events}, ["a"])


SHEETS = {
    "no header": "a.wav,jay;wren\nb.wav,wren\nc.wav,\n",
    "no header, and the label first": "jay;wren\ta\nwren\tb\n\tc\n",
    "no header, and other bags first": "z,wren\ny,acrid\na,jay;wren\nb,wren\nc,\n",
    "no header, under a title": "Survey\n\na,jay;wren\nb,wren\nc,\n",
    "unknown names": 'Aufnahme;labels\na;"jay;wren"\nb;wren\nc;\n',
    "a nameless index": ",jay,wren\na,1,1\nb,0,1\nc,0,0\n",
    "several columns of names": "file,species1,species2\na,jay,wren\nb,wren,\nc,,\n",
    "several that end early": "file,label_1,label_2,label_3\na,wren,jay\nb,wren\nc\n",
    "a legend that runs on": "file,labels,,codes\na,jay;wren,,J\nb,wren,,W\nc,,,O\n,,,X\n",
    "spaces": "a jay;wren\nb wren\nc\n",
    "a split by another name": "file,dataset,jay,wren\na,train,1,1\nb,eval,0,1\nc,train,0,0\n",
    "lists beside all the ids": "all files,jay,wren,notes\na,a,b,ask\nb,,a,\nc,,,\n",
    "TransMIL's": ",train,train_labels,test,test_labels\n0,a,jay;wren,b,wren\n1,c,none,,\n",
    "results": "file,jay,wren\na,MUT,MUT\nb,WT,mut\nc,wt,WT\n",
}


@pytest.mark.parametrize("sheet", SHEETS)
def test_sheets_of_many_shapes(read, sheet):
    bags = read({"sheet.csv": SHEETS[sheet]})
    assert labels_of(bags) == LABELS and not bags.unknown.any()


def test_a_list_of_bags_under_each_class(read, tmp_path):
    lists = pd.DataFrame({"jay": ["a.wav", None], "wren": ["b.wav", "a.wav"]})
    lists.to_csv("lists.csv")
    lists.to_excel("lists.xlsx", index=False)
    for name in ("lists.csv", "lists.xlsx"):
        assert labels_of(read({}, labels_file=name, unlabelled="empty")) == LABELS


@pytest.mark.parametrize(
    ("sheet", "parts"),
    [
        ("train_ids,test_ids\na,b\nc,\n", "train test train"),
        ("fold0,fold1\na,b\nc,\n", "fold0 fold1 fold0"),
        ("train,test,external\na,b,c\n", "train test external"),
        (
            ",train,val,test\na,True,False,False\nb,False,False,True\nc,False,True,False\n",
            "train test val",
        ),
    ],
)
def test_a_sheet_of_splits_gives_no_labels(read, sheet, parts):
    bags = read({"labels.csv": "id,label\na,x\nb,y\nc,x\n", "s.csv": sheet}, keep="split")
    assert bags.label_sets == [{"x"}, {"y"}, {"x"}]
    assert bags.columns["split"][::2].tolist() == parts.split()


def test_lists_of_classes_never_hide_a_column_of_labels(read):
    with pytest.raises(DataError, match="'early' in the column 'labels', but 'x' in another"):
        read({"labels.csv": "id,label\na,x\nb,y\nc,x\n", "s.csv": "early,late\na,b\nc,\n"})


def test_one_list_of_the_positive_bags(read):
    bags = read({"sheet.csv": "jay\nc\na\n"}, unlabelled="empty")
    assert bags.label_sets == [{"jay"}, set(), {"jay"}]


def test_the_gdcs_tables(read):
    files = {
        "sheet.tsv": "File Name\tCase ID\n"
        "P-1-DX1.a.svs\tP-1\nP-1-DX2.b.svs\tP-1\nP-2-DX1.c.svs\tP-2\n",
        "clinical.tsv": "case_id\tcase_submitter_id\tgrade\n" + 2 * "9f\tP-2\tlow\n0a\tP-1\thigh\n",
    }
    slides = "P-1-DX1.a", "P-1-DX2.b", "P-2-DX1.c"
    assert read(files, slides, labels="grade").label_sets == [{"high"}, {"high"}, {"low"}]
    bags = read(
        {}, slides[:2], labels_file="clinical.tsv", join_by="case_submitter_id", labels="grade"
    )
    assert labels_of(bags) == {"P-1": {"high"}}


def test_a_selection_that_was_added_to_our_own_table(read):
    heading = "Begin File\tBag\tClass\tProbability"
    ours = raven([(0.5, 2.5, "0.9")], heading, "a.wav\ta.wav\tjay\t")
    added = raven([(3.5, 5.5, "")], heading, "\t\twren\t").partition("\r\n")[2]
    bags = read(
        {"t/a.mimljax.selections.txt": ours + added}, ["a.wav"], labels_file="t", truth_file="t"
    )
    assert bags.label_sets == [{"jay", "wren"}] and bags.truth.tolist() == ["jay", "wren"]


@pytest.mark.parametrize("header", ["", "0,1\n", "0,label\n", "num,label\n"])
def test_numbered_bags_with_numbered_labels(read, header):
    bags = read({"sheet.csv": header + "5,1\n6,0\n7,1\n1,0\n"}, "1567", negative_label=0)
    assert bags.labels.ravel().tolist() == [False, True, False, True]


def test_no_header_and_several_columns(read):
    files = {"sheet.csv": "a,north,jay\nb,south,wren\nc,north,owl\n"}
    with pytest.raises(DataError, match=r"no header.*'column2', 'column3' with labels="):
        read(files)
    assert read(files, labels="column3").label_sets == [{"jay"}, {"wren"}, {"owl"}]


def test_columns_of_results(read):
    files = {"genes.csv": "id,age,BRAF,KRAS\na,61,MUT,WT\nb,70,WT,MUT\nc,55,,not tested\n"}
    genes = {"labels": ["BRAF", "KRAS"], "negative_label": "WT"}
    bags = read(files, **genes)
    assert bags.label_sets == [{"BRAF"}, {"KRAS"}, set()]
    assert bags.unknown.tolist() == [[False, False], [False, False], [True, True]]
    with pytest.raises(DataError, match=r"no column is named 'labels'.*'age' holds '61'"):
        read(files)
    files = {"genes.csv": files["genes.csv"].replace("not tested", "failed")}
    with pytest.raises(DataError, match=r"hold 'MUT', 'failed' beside 'WT'"):
        read(files, **genes)
    assert read(files, missing="failed", **genes).unknown[2].all()
    assert read(files, verbatim_labels=True, **genes).label_sets[2] == {"KRAS"}


@pytest.mark.parametrize(("yes", "no", "stray"), [("1", "0", "99"), ("Yes", "No", "failed")])
def test_a_stray_word_among_flags_is_no_yes(read, yes, no, stray):
    files = {"sheet.csv": f"id,jay,owl\na,{yes},{no}\nb,{stray},{yes}\nc,{no},{no}\n"}
    with pytest.raises(DataError, match=f"hold '{yes}', '{stray}' beside '{no}'"):
        read(files, negative_label=no)
    bags = read(files, negative_label=no, missing=stray)
    assert bags.label_sets == [{"jay"}, {"owl"}, set()] and bags.unknown[1].tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("bags", "listed", "expected"),
    [
        ("s1_he s10_he", "s10 s1", [1, 0]),
        ("s10_he", "s1", [-1]),
        ("p1-DX1.ab p1-DX2.cd", "p1", [-1, -1]),
        ("p1-DX1.ab", "p1 p1-DX1", [-1]),
        ("rec1 rec1_b", "rec1", [0, -1]),
        ("rec1_b rec2 rec3", "rec1 rec2 rec3", [-1, 1, 2]),
        ("DX1.0a1b DX2 DX3", "DX1 DX2 DX3", [0, 1, 2]),
        ("1.5 2.1_HE", "1 2", [-1, -1]),
        ("north/a_1", "south/a", [-1]),
        ("h5/a.x-1", "a.svs", [0]),
    ],
)
def test_an_id_that_starts_a_name(bags, listed, expected):
    assert match_starts(bags.split(), listed.split()).tolist() == expected


def test_an_id_that_starts_several_names(read):
    files = {"cases.csv": "case_id,label\np1,IDC\np2,ILC\n"}
    slides = "p1-DX1.ab", "p2-DX1.ef", "p1-DX2.cd"
    with pytest.raises(DataError, match=r"'p1-DX1.ab', 'p1-DX2.cd' .* several ways.*--join-by"):
        read(files, slides, unlabelled="drop")
    bags = read(files, slides, join_by="case_id")
    assert labels_of(bags) == {"p1": {"IDC"}, "p2": {"ILC"}} and bags.sizes.tolist() == [4, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file,age,label\n,years,\na,1,x\nb,2,y\nc,3,y\n", r"line 2: .* row of units \('years'\)"),
        (
            "file,split\na,train\nb,test\nc,test\n",
            "no column of labels; its columns are 'file', 's",
        ),
        ("x,IDC\ny,ILC\n", r"no column holds the ids of the bags, which are 'a\.wav'"),
        (
            "id,first,second\na,tumour,normal\nb,normal,normal\nc,normal,tumour\n",
            "not all yes and no",
        ),
        ("id,A,B\na,failed,WT\nb,WT,MUT\nc,WT,WT\n", "'MUT', 'failed' beside 'WT'"),
        ("id,match\na,b\nb,c\nc,a\n", "'match' holds ids of bags"),
        (raven(EVENTS["a"]), "no column says which recording.*Begin File"),
    ],
)
def test_a_refusal_names_the_cause(read, content, message):
    with pytest.raises(DataError, match=message):
        read({"sheet.txt": content})
