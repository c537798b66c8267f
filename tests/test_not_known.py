"""What nobody checked is unknown, and never a class or its absence."""

import numpy as np
import pandas as pd
import pytest

from mimljax import read_bags
from mimljax.bags import words
from mimljax.io.common import DataError, DataNotice

pytestmark = pytest.mark.filterwarnings("ignore::mimljax.io.common.DataNotice")


def written(bags):
    """Each bag's classes, with a question mark after the unknown ones, and a dash for none."""
    rows = np.where(bags.unknown, "?", np.where(bags.labels, "", "-"))
    return " ".join(
        "+".join(
            name + mark for name, mark in zip(bags.class_names, row, strict=True) if mark != "-"
        )
        or "-"
        for row in rows
    )


@pytest.fixture(params=["inline", "sheet", "workbook"])
def read(request, tmp_path):
    """Labels, with `|` between the bags, in the data's own table or in one of their own."""

    def read(header, cells, **options):
        rows = [row.split(",") for row in cells.split("|")]
        labels = pd.DataFrame(rows, columns=header.split(",")).assign(bag=range(len(rows)))
        options |= {"labels": header.split(",")}
        if request.param == "inline":
            labels.loc[labels.index.repeat(2)].assign(f=0.5).to_csv(tmp_path / "a.csv", index=False)
            return read_bags(tmp_path / "a.csv", **options)
        path = tmp_path / ("labels.csv" if request.param == "sheet" else "labels.xlsx")
        (labels.to_csv if request.param == "sheet" else labels.to_excel)(path, index=False)
        return read_bags(labels[["bag"]].assign(f=0.5), labels_file=path, **options)

    return read


@pytest.mark.parametrize(
    ("header", "cells", "options", "expected"),
    [
        ("a,b", "1.0,0.0|-1.0,1.0|0.0,-1.0", {}, "a a?+b b?"),
        ("a,b", "1,1|0,-1", {}, "a+b b?"),
        ("a,b", "1,-1|-1,1", {}, "a b"),
        ("a,b", "1,0|-1,1", {"missing": 0}, "a+b? b"),
        ("a", "1|0|-1", {}, "a - a?"),
        ("label", "1|0|-1", {}, "1 - 1?"),
        ("label", "1|0|-1", {"negative_label": 0}, "1 - 1?"),
        ("label", "1|0|-1", {"negative_label": -1}, "1 0 -"),
        ("label", "1|0|-1", {"verbatim_labels": True}, "1 0 -1"),
        ("label", "1|-1", {}, "1 -1"),
        ("a", "1|0|9", {"missing": 9}, "a - a?"),
        ("a", "Yes|Y|No|n", {}, "a a - -"),
        ("label", "positive|pos|neg|Negative", {}, "positive positive Negative Negative"),
        ("a,b", "+,-|-,+", {}, "a b"),
    ],
)
def test_flags_and_minus_one_beside_zero(read, header, cells, options, expected):
    assert written(read(header, cells, **options)) == expected


@pytest.mark.parametrize(
    ("header", "cells", "options", "expected"),
    [
        ("BRAF", "MUT|WT|", {}, "MUT WT MUT?+WT?"),
        ("BRAF", "MUT|WT|-", {}, "MUT WT MUT?+WT?"),
        ("BRAF", "MUT|WT|None", {}, "MUT WT MUT?+WT?"),
        ("grade", "mild|None", {}, "mild None"),
        ("BRAF", "WT|", {}, "WT WT?"),
        ("label", "IDC|ILC|", {}, "IDC ILC IDC?+ILC?"),
        ("finding", "normal|polyp|", {}, "normal polyp normal?+polyp?"),
        ("label", "IDC|ILC|", {"blank": "empty"}, "IDC ILC -"),
        ("labels", "jay|wren|", {}, "jay wren -"),
        ("labels", "jay|wren|", {"blank": "unknown"}, "jay wren jay?+wren?"),
        ("species", "jay;wren|wren|", {}, "jay+wren wren -"),
        ("species", "jay|", {}, "jay -"),
        ("species", "jay|wren|", {"blank": "empty"}, "jay wren -"),
        ("labels", "jay|None|nocall|character(0)|-", {}, "jay - - - -"),
        ("a,b", "1,x|0,|,", {}, "a+b - a?+b?"),
        ("a,b", "1,0|,1", {"blank": "empty"}, "a b"),
        ("a,b", "1,|0,|-,", {}, "a+b? b? a?+b?"),
        ("BRAF", "|", {}, "BRAF? BRAF?"),
        ("BRAF", "MUT|WT|MUT?", {}, "MUT WT MUT?+WT?"),
    ],
)
def test_a_blank_follows_what_its_column_holds(read, header, cells, options, expected):
    assert written(read(header, cells, **options)) == expected


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("species", "jay|wren|", "'species' is empty.*--blank"),
        ("ER", "Positive|Negative|borderline", "also 'borderline'.*--missing.*--verbatim"),
        ("label", "1|0|ask Tom", "also 'ask Tom'.*--missing"),
        ("tumour", "1|0|-999", "also '-999'.*--missing"),
        ("a,b", "1,0|ND,1", "holds 'ND'.*--missing"),
    ],
)
def test_what_is_truly_ambiguous_is_asked(read, header, cells, message):
    with pytest.raises(DataError, match=message):
        read(header, cells)


UNKNOWN = (
    "UNK|Not Available|[Not Evaluated]|not_tested|Unknown.|n.a.|<NA>|#N/A|#NV|'--|.|\\N|???|"
    "Indeterminate|\uff2e\uff21|my word"
)


@pytest.mark.parametrize("word", UNKNOWN.split("|"))
def test_one_list_of_words_serves_every_column(word, tmp_path):
    rows = [
        ["a", "MUT", "1", "MUT", "1.5"],
        ["b", word, word, word, word],
        ["c", "WT", "0", "", "2"],
    ]
    frame = pd.DataFrame(rows, columns=["bag", "gene", "flag", "instance_label", "f"])
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    options = {"features": "f", "missing": "My  Word"}
    with pytest.warns(DataNotice, match="the bags 'b' have labels that are missing"):
        bags = read_bags(path, labels="gene", **options)
    assert written(bags) == "MUT MUT?+WT? WT" and bags.truth.tolist() == ["MUT", None, None]
    np.testing.assert_array_equal(bags.instances.ravel(), [1.5, np.nan, 2])
    assert written(read_bags(path, labels="flag", **options)) == "flag flag? -"


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        ("jay;UNK|wren|", {}, "jay+wren? wren -"),
        ("jay?;wren|jay|", {}, "jay?+wren jay -"),
        ("jay (?)|?wren|jay;wren", {}, "jay? wren? jay+wren"),
        ("jay;NA|wren", {"missing": "NA"}, "jay+wren? wren"),
        ("jay|UNK", {"verbatim_labels": True}, "jay UNK"),
        ("jay|unknown", {"negative_label": "unknown"}, "jay -"),
    ],
)
def test_part_of_a_list_may_be_unknown(read, cells, options, expected):
    assert written(read("labels", cells, **options)) == expected


@pytest.mark.parametrize("suffix", [None, "parquet"])
@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("labels", ["jay", "", None], "jay - jay?"),
        ("labels", [["jay"], ["wren"], None], "jay wren jay?+wren?"),
        ("labels", [[1, 0], [0, 0], None], "1 - 1?+2?"),
        ("labels", [[1, 0], [0, 1], [1, None]], "1 2 1+2?"),
        ("labels", [["jay"], ["wren", None], []], "jay jay?+wren -"),
        ("label", ["IDC", "ILC", None], "IDC ILC IDC?+ILC?"),
        ("label", [True, False, None], "True - True?"),
        ("labels", ["jay;wren", "wren", None], None),
        ("label", ["jay", "jay", None], None),
    ],
)
def test_a_null_is_never_taken_for_no_labels(tmp_path, suffix, column, cells, expected):
    source = pd.DataFrame({"bag": [*"abc"], column: cells, "f": 0.5})
    if suffix:
        source.to_parquet(source := tmp_path / "a.parquet")
    if expected:
        assert written(read_bags(source)) == expected
        return
    with pytest.raises(DataError, match=r"row 2: .* is null.*--blank"):
        read_bags(source)
    assert read_bags(source, blank="unknown").unknown.all(1).tolist() == [False, False, True]
    assert written(read_bags(source, blank="empty")).endswith(" -")


@pytest.fixture
def join(tmp_path):
    def join(header, rows, **options):
        (tmp_path / "labels.csv").write_text("\n".join([header, *rows.split("|")]))
        features = pd.DataFrame({"bag": [*"abc"], "f": 0.5})
        return written(read_bags(features, labels_file=tmp_path / "labels.csv", **options))

    return join


MARKED = "a,0,5,jay,{0}|a,5,9,owl,{0}|a,9,12,owl,{1}|b,0,5,jay,{1}|c,0,5,owl,{0}|c,5,9,jay,UNK"


@pytest.mark.parametrize(
    ("column", "yes", "no", "options"),
    [
        ("label_type", "positive", "negative", {}),
        ("Presence", "1", "0", {}),
        ("is_negative", "FALSE", "TRUE", {}),
        ("Q", "POS", "NEG", {}),
        ("label_type", "LabelType.POSITIVE", "LabelType.NEGATIVE", {}),
        ("Detection", "Detected", "Not detected", {}),
        ("presence", "P", "A", {"presence_column": "presence=P"}),
        ("count", "3", "0", {"presence_column": "count"}),
        ("correct", "y", "n", {"presence_column": "correct"}),
    ],
)
def test_a_row_that_is_marked_negative_gives_no_label(join, column, yes, no, options):
    header = f"recording,start_offset_s,end_offset_s,label,{column}"
    with pytest.warns(DataNotice, match="marks 2 of its rows as negative"):
        assert join(header, MARKED.format(yes, no), **options) == "jay+owl - jay?+owl"
    assert join(header, MARKED.format(yes, no), presence_column="none") == "jay+owl jay jay+owl"


def test_marks_in_other_layouts(join):
    assert join("bag,label,present", "a,jay,1|a,owl,0|b,jay,0|c,owl,1") == "jay - owl"
    assert join("file,start,end,Q", "a,0,1,POS|a,1,2,UNK|b,1,2,UNK|c,1,2,NEG") == "Q Q? -"
    assert join("file,start,end,label", "a,0,1,positive|b,0,1,negative|c,,,") == "positive - -"
    rows = {"bag": [*"aab"], "label": ["jay", "owl", "jay"], "f": 0.5}
    frame = pd.DataFrame(rows).assign(label_type=["positive", "negative", "negative"])
    assert written(read_bags(frame)) == "jay -"
    assert join("bag,label,occurrenceStatus", "a,jay,present|b,jay,absent|c,jay,") == "jay - jay?"
    assert join("bag,label,absent", "a,jay,|b,jay,x|c,owl,") == "jay - owl"
    with pytest.raises(DataError, match=r"holds 'A', 'P'. Say which means present"):
        join("file,start,end,label,code", MARKED.format("P", "A"), presence_column="code=yes")


@pytest.mark.parametrize(
    "case",
    [
        "verified yes no",
        "Manual_check y n",
        "presence P A",
        "label_type 1 2",
        "validation TP FP",
        "rain present absent",
        "count 2 0",
    ],
)
def test_a_column_that_may_mark_negatives_is_asked_about(join, case):
    column, yes, no = case.split()
    header, rows = f"file,start,end,label,{column}", MARKED.format(yes, no)
    with pytest.raises(DataError, match=f"'{column}' may say .*--presence-column"):
        join(header, rows)
    assert join(header, rows, presence_column=f"{column}={yes}") == "jay+owl - jay?+owl"


def test_a_sheet_shows_what_it_means_by_minus_one(join):
    rows = "a,0,1|b,-1,-1|c,1,1"
    for missing in (None, "ND"):
        found = join("bag,oedema,effusion", rows, labels="effusion", missing=missing)
        assert found == "effusion effusion? effusion"
    assert join("bag,oedema,effusion", rows, labels="effusion", missing=0) == "effusion - effusion"


def test_other_yes_or_no_columns_mark_nothing(join):
    rows = "a,IDC,Positive,1,61|b,ILC,Negative,0,48|c,,Negative,0,55"
    assert join("patient,label,ER,status,onset", rows) == "IDC ILC IDC?+ILC?"
    rows = "a,IDC,2021-03-01,2021-09-01,pos|b,ILC,2021-04-01,2022-01-01,neg|c,,,,neg"
    assert join("patient,label,start,end,polarity", rows) == "IDC ILC IDC?+ILC?"
    assert join("file,start,end,label,rain", MARKED.format("yes", "no")) == "jay+owl jay jay+owl"


def test_a_label_on_just_one_of_a_bags_rows(join):
    rows = "a,MUT|a,|b,WT|b,|c,|c,"
    assert join("bag,BRAF", rows, union_labels=True) == "MUT WT MUT?+WT?"
    assert join("bag,label", "a,jay|a,owl|b,jay|c,", union_labels=True) == "jay+owl jay -"


def test_array_files(tmp_path):
    path, arrays = tmp_path / "a.npz", {"X": np.float32([[1], [-999.9], [3]]), "offsets": range(4)}
    np.savez(path, labels=[1, 0, -1], **arrays)
    bags = read_bags(path, missing=-999.9)
    assert written(bags) == "1 - 1?" and np.isnan(bags.instances).ravel().tolist() == [0, 1, 0]
    np.savez(path, labels=[[1, 0], [-1, 1], [0, 0]], **arrays)
    with pytest.raises(DataError, match=r"holds -1, 0 and 1.*--missing"):
        read_bags(path)
    assert written(read_bags(path, missing=-1)) == "1 1?+2 -"
    assert written(read_bags(path, missing=0)) == "1+2? 2 1?+2?"


def test_instances_marked_minus_one():
    frame = pd.DataFrame({"bag": "a", "jay": 1, "known_label": [1, 0, -1], "f": 0.5})
    assert read_bags(frame, labels="jay").known.tolist() == ["jay", "novel", None]


def test_the_flags_of_the_commands(command, tmp_path):
    (tmp_path / "a.csv").write_text("bag,species,f\na,jay,no peak\nb,owl,-9\nc,,2\nd,ND,3\n")
    flags = "--labels", "species", "--missing", "no peak,-9", "--missing", "ND", "--blank", "empty"
    shown = " ".join(command("inspect", tmp_path / "a.csv", *flags).out.split())
    assert "unknown labels 2" in shown and "missing values 2" in shown and "classes 2" in shown


@pytest.mark.parametrize("name", ["Na", "NO2", "nonMSIH", "unk1", "Nanday", "0", "notch", "ND"])
def test_ordinary_names_are_not_missing(name):
    assert not words.says_missing(name)
