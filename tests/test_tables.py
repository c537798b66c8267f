"""The everyday table, as people save it."""

import re
import threading
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest

from mimljax import read_bags
from mimljax.cli import inspection
from mimljax.cli.options import ReadFlags
from mimljax.io import cells, text
from mimljax.io.common import DataError, DataNotice

CLEAN = """\
bag,labels,instance_label,pitch,durée
007,mésange;wren,wren,1.5,10
7,,novel,-2.25,2000
007,wren;mésange,,0.125,30
NA,wren,wren,4,40
"""
SEMICOLONS = CLEAN.replace("mésange;wren", '"mésange|wren"').replace(
    "wren;mésange", '"wren|mésange"'
)
SEMICOLONS = SEMICOLONS.translate(str.maketrans(",.|", ";,;"))
FRAME = pd.DataFrame(
    {
        "bag": ["007", "7", "007", "NA"],
        "labels": ["mésange;wren", "", "wren;mésange", "wren"],
        "instance_label": ["wren", "novel", None, "wren"],
        "pitch": [1.5, -2.25, 0.125, 4],
        "durée": [10, 2000, 30, 40],
    }
)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_bags(path, **options)

    return read


def assert_is_the_clean_table(bags):
    assert bags.ids == ("007", "7", "NA") and bags.class_names == ("mésange", "wren")
    assert bags.label_sets == [{"mésange", "wren"}, set(), {"wren"}]
    assert [bag.tolist() for bag in bags] == [[[1.5, 10], [0.125, 30]], [[-2.25, 2000]], [[4, 40]]]
    assert bags.truth.tolist() == ["wren", None, "novel", "wren"]
    assert bags.source_rows.tolist() == [0, 2, 1, 3]


SAVED_FORMS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "grouped thousands": SEMICOLONS.replace("2000", "2.000,0"),
    "spaced thousands": CLEAN.replace("2000", "2\u202f000"),
    "sep line": "sep=;\n" + SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": 'Bag,,,,\n"Survey, 2024"\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "header spelling": CLEAN.replace(
        "bag,labels,instance_label", " Bag ID,LABELS , Instance Label"
    ),
    "spaces": CLEAN.replace(",", " , ").replace(";", " ; "),
    "pandas index": FRAME.to_csv(),
    "R row names": FRAME.set_axis([1, 2, 3, 4]).to_csv(index_label=False),
    "typeset minus": CLEAN.replace("-", "\u2212"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_forms(read, form):
    assert_is_the_clean_table(read(SAVED_FORMS[form]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8.*--encoding"),
        (FRAME.reset_index(names="Unnamed: 0").to_csv(), "leaving out 'Unnamed: 0'"),
        (CLEAN.replace("NA,", "\ufeff" + CLEAN.splitlines()[0] + "\nNA,"), "header at line 5"),
    ],
)
def test_saved_forms_that_come_with_a_notice(read, content, message):
    with pytest.warns(DataNotice, match=message):
        assert_is_the_clean_table(read(content))


def test_frames_workbooks_and_parquet(tmp_path):
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        pd.DataFrame({"note": ["recorded in May"]}).to_excel(book, sheet_name="about")
        FRAME.to_excel(book, sheet_name="segments", startrow=2, startcol=1)
    as_lists = FRAME.assign(labels=[["mésange", "wren"], [], ["wren", "mésange"], ["wren"]])
    as_lists.set_index("bag").to_parquet(tmp_path / "lists.parquet")
    FRAME.set_axis([5, 9, 2, 1]).to_parquet(tmp_path / "data.parquet")
    for source in (FRAME, FRAME.convert_dtypes(), as_lists, *tmp_path.iterdir()):
        assert_is_the_clean_table(read_bags(source))


def test_two_sheets_of_bags_need_a_choice(tmp_path):
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        FRAME[:1].to_excel(book, sheet_name="May")
        FRAME.to_excel(book, sheet_name="June")
    with pytest.raises(DataError, match=r"'May', 'June'.*--sheet"):
        read_bags(tmp_path / "data.xlsx")
    assert_is_the_clean_table(read_bags(tmp_path / "data.xlsx", sheet="June"))


def test_labels_in_flag_columns():
    flags = FRAME.drop(columns="labels").assign(
        mésange=[1, None, 1, None], wren=["TRUE", "no", "x", "1.0"]
    )
    assert_is_the_clean_table(read_bags(flags, labels=["mésange", "wren"]))
    with pytest.raises(DataError, match="row 0: the label column 'pitch' holds"):
        read_bags(flags, labels=["wren", "pitch"])


def test_flag_columns_are_never_silently_features():
    frame = pd.DataFrame(
        {"bag": np.arange(12) // 2, "x": np.arange(12), "wren": np.arange(12) // 6}
    )
    with pytest.raises(DataError, match=r"'wren'.*--labels"):
        read_bags(frame)
    assert read_bags(frame, labels="wren").label_sets == [set()] * 3 + [{"wren"}] * 3
    assert read_bags(frame, features="*").feature_names == ("x", "wren")


@pytest.mark.parametrize(
    "labels",
    [
        "bag,labels\nNA,wren\n7,\n007,wren;mésange\n",
        "Bag;mésange;wren\nNA;0;1\n7;0;0\n007;1;1\n",
        "bag_id, [labels]\n007,mésange,wren\n7\nNA,wren\n",
    ],
)
def test_labels_in_a_second_file(tmp_path, labels):
    path = tmp_path / "labels.csv"
    path.write_text(labels, "utf-8")
    assert_is_the_clean_table(read_bags(FRAME.drop(columns="labels"), labels_file=path))
    path.write_text(labels.replace("007", "07"), "utf-8")
    with pytest.raises(DataError, match=r"bags '007' of .* no row.*bags '07' are not in"):
        read_bags(FRAME.drop(columns="labels"), labels_file=path)


def test_other_columns_are_carried_as_text_and_ids_are_not_features(read):
    content = (
        "rec,species,Start,segment_id,true label,x\n"
        "b,jay,0:01,1,a,1\na,,007,2,a,2\nb,jay,0:03,3,a,3\n"
    )
    with pytest.warns(DataNotice, match="'segment_id', 'true label' look like ids"):
        bags = read(content, bag_column="rec", labels="species", keep="start")
    assert bags.feature_names == ("x",) and bags.columns["Start"].tolist() == [
        "0:01",
        "0:03",
        "007",
    ]


def test_spellings_are_merged_with_a_notice(read):
    with pytest.warns(DataNotice, match="'bluejay', 'Blue jay' as 'blue jay'"):
        bags = read(
            "bag,labels,instance_label,x\n"
            "1,blue jay,BLUE JAY,1\n1,Blue jay,Novel,2\n2,blue jay,,3\n3,bluejay,,4\n"
        )
    assert bags.class_names == ("blue jay",) and bags.truth[:2].tolist() == ["blue jay", "novel"]


def test_missing_features_are_nan(read):
    assert np.isnan(read("bag,x\n1,\n1,NA\n1,?\n1,#N/A\n").instances).all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("bag,labels,x\n", "no rows"),
        ("bag,labels\n1,a\n", "no feature columns"),
        ("clip,labels,x\n1,a,2\n", "no column is named 'bag'.*--bag-column"),
        ("clip,species,0,1\nr1,a,2,3\nr2,b,2,3\n", "no column is named 'bag'"),
        ("0.5,1.5,2.5\n0.1,0.2,0.3\n", "it has no header; line 1"),
        ("bag,x,x\n1,2,3\n", "several columns are named 'x'"),
        ("bag,labels,x\n1,a,2\n\n1,b,3\n", r"line 4: bag '1' has the labels \['b'\].*on line 2"),
        ("bag,labels,x\n1,a,2\n,a,3\n", "line 3: the column 'bag' is empty"),
        ("bag,labels,x\n1,a,2\n2,a\n", "line 3: it has 2 cells"),
        ("bag,labels,x\n1,a,2\n2,a,2,5\n", "line 3: it has 4 cells"),
        ('bag,labels,x\n1,"a,2\n2,a,3\n', "line 2.*quotes"),
        ("bag,labels,x\n1,a,2\n2,a,loud\n", "line 3: the column 'x' holds 'loud'.*--keep"),
        ('bag,x\n"a,1\nb",2\n', "line 2.*several lines.*quotes"),
        ("1,1,5\n2,1,6\n", "line 2.*read as label, bag, features"),
        ("bag,labels,x\n1,a,188_1\n", "'188_1', which is not a number"),
        ('bag,labels,x\n1,a,"1,234"\n', "'1,234' could.*--decimal"),
        ("bag;labels;x\n1;a;1.234\n", r"'1\.234' could.*--decimal"),
        ("bag;labels;x\n1;a;1,5\n2;a;2.5\n", "one mark throughout"),
        ('bag,labels,x\n1,a,1\n2,"a, b",2\n', "'a, b' looks like a list.*--label-separator"),
        ("bag,labels,x\n1,['a'],1\n", "looks like a list"),
        ("bag,labels,x\n1,a,1\nTotal,,1\n", "line 3.*summary"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"\x00\x00\x01\x02" * 9, "not a text file"),
    ],
)
def test_errors_name_the_file_the_place_and_the_cure(read, content, message):
    with pytest.raises(DataError, match=rf"data\.csv.*{message}"):
        read(content)


def test_an_option_settles_the_decimal_mark(read):
    assert read("bag;x\n1;1.234\n", decimal=",").instances[0, 0] == 1234
    assert read("bag;x\n1;1.234\n", decimal=".").instances[0, 0] == 1.234


def test_a_late_change_of_decimal_mark_is_an_error(read, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", 64)
    for first, late in (("1,5", "2.5"), ("1.5", "2,5"), ("1", "1,234"), ("1", "1.234")):
        with pytest.raises(DataError, match=f"{re.escape(late)}"):
            read("bag;x\n" + f"1;{first}\n" * 40 + f"1;{late}\n")


def test_a_refused_table_leaves_no_thread_waiting(read, monkeypatch):
    """The garbage collector would join such threads from any other, and that can deadlock."""
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", 64)
    before = set(threading.enumerate())
    with pytest.raises(DataError, match="line 42") as kept:
        read("bag,x\n" + "1,1.5\n" * 40 + "1,oops\n" + "1,1.5\n" * 400)
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
        assert not thread.is_alive(), kept


def test_escaping_is_undone_and_leaves_numbers_alone():
    assert [cells.escape(cell) for cell in ("=1+1", "@a", "-x", "-1", "+2.5e3", "it's")] == [
        "'=1+1",
        "'@a",
        "'-x",
        "-1",
        "+2.5e3",
        "it's",
    ]
    rng = np.random.default_rng(0)
    for _ in range(2000):
        cell = "".join(rng.choice(list("'=+-@1a. "), rng.integers(1, 6))).strip()
        assert cells.as_text(cells.escape(cell)) == cell


def test_reading_takes_less_than_three_times_the_array(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", 2**15)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, 99, (20_000, 20))).assign(
        bag=rng.integers(0, 500, 20_000), labels="a"
    )
    frame.to_csv(tmp_path / "data.csv", index=False)
    tracemalloc.start()
    done = []
    bags = read_bags(tmp_path / "data.csv", progress=done.append)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * bags.instances.nbytes
    assert len(done) > 2 and done == sorted(done)
    np.testing.assert_array_equal(bags.instances, frame.to_numpy()[bags.source_rows, :20])


def test_numbered_classes_saved_as_floats_and_truth_that_r_left_out(read):
    bags = read("bag,labels,instance_label,x\na,1.0,1.0,5\nb,1;2.000e+00,NA,6\nc,1.10;007,2,7\n")
    assert bags.label_sets == [{"1"}, {"1", "2"}, {"1.10", "007"}]
    assert bags.truth.tolist() == ["1", None, "2"]


def test_headerless_tables_from_numpy_and_pandas(tmp_path):
    rows = np.array([[1, 1, 0.5, 2], [-1, 2, 1.5, 3], [-1, 3, 2.5, 4]])
    np.savetxt(tmp_path / "numpy.csv", rows, delimiter=",")
    pd.DataFrame(rows).to_csv(tmp_path / "pandas.csv", index=False)
    for bags in map(read_bags, tmp_path.iterdir()):
        assert bags.label_sets == [{"1"}, set(), set()]
        np.testing.assert_array_equal(bags.instances, rows[:, 2:])


@pytest.mark.parametrize(
    ("content", "message", "features"),
    [
        ("X,bag,x\n1,a,5\n2,a,7\n3,b,6\n", "'X', counts the rows", ("x",)),
        ("...1,bag,x\n4,a,5\n", "leaving out '...1'", ("x",)),
        ("bag,label_jay,label2,x\na,1,0,5\n", "'label_jay', 'label2' look like", ("x",)),
        ("bag,labels,species,x\na,1,1,5\n", "'species' look like", ("x",)),
        (
            'bag,labels,x\na,"Wren, Winter",5\n',
            "'Wren, Winter' as one class.*--label-separator",
            ("x",),
        ),
    ],
)
def test_doubtful_readings_come_with_a_notice(read, content, message, features):
    with pytest.warns(DataNotice, match=message):
        assert read(content).feature_names == features


def test_a_merged_cell_counts_on_all_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in (["bag", "x", "labels"], ["a", 5, "jay"], [None, 7], ["b", 6], ["c", 8]):
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.active.merge_cells("C2:C4")
    book.save(tmp_path / "data.xlsx")
    bags = read_bags(tmp_path / "data.xlsx")
    assert bags.sizes.tolist() == [2, 1, 1] and bags.label_sets == [{"jay"}, {"jay"}, set()]
    with pytest.raises(DataError, match="its own file of labels"):
        read_bags(tmp_path / "data.xlsx", labels_file=tmp_path / "data.xlsx")


def test_inspect_points_out_misspelled_truth(tmp_path, capsys):
    (tmp_path / "data.csv").write_text(CLEAN.replace("novel", "novle"), "utf-8")
    inspection.run(tmp_path / "data.csv", ReadFlags(), as_json=False)
    assert "'novle' are in no bag's label set" in capsys.readouterr().out


def test_an_index_may_repeat_a_column():
    assert_is_the_clean_table(read_bags(FRAME.set_index("bag", drop=False)))


def test_the_other_columns_of_a_second_file(tmp_path, read):
    path = tmp_path / "labels.csv"
    path.write_text("bag,jay,owl,fold\nb,0,1,1\na,1,0,0\n")
    content = "clip,x,jay\na,5,1\nb,6,0\na,7,1\n"
    with pytest.warns(DataNotice) as caught:
        assert read(content, bag_column="clip", labels_file=path).class_names == ("jay", "owl")
    assert "not using 'fold'" in str(caught[0].message)
    with pytest.warns(DataNotice, match="'jay' are columns of labels"):
        bags = read(content, bag_column="clip", labels_file=path, keep="fold")
    assert bags.label_sets == [{"jay"}, {"owl"}] and bags.instances.tolist() == [[5], [7], [6]]
    assert bags.columns["fold"].tolist() == ["0", "0", "1"]
    with pytest.raises(DataError, match="lacks the columns 'site'"):
        read(content, bag_column="clip", labels_file=path, keep="site")
