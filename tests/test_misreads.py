"""Ordinary files that a guess from position or spelling would misread."""

import gzip
import lzma
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest

import mimljax
from mimljax import read_bags
from mimljax.io import common, text
from mimljax.io.common import DataError, DataNotice
from tests.samples import ARFF_HEADER, BAGS, TEXTS


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_bags(tmp_path / name, **options)

    return read


def table(column, cells):
    return f"bag,{column},a\n" + "".join(f"b{n},{cell},1.5\n" for n, cell in enumerate(cells))


@pytest.mark.parametrize(
    "cells", ["yes no", "Y N", "TRUE false", "t f", "+1 -1", "1.0 0.0", "x ", "1 ", "Yes "]
)
def test_a_column_of_flags_is_one_class(read, cells):
    bags = read(table("jay", cells.split(" ")), labels="jay")
    assert bags.class_names == ("jay",) and bags.label_sets == [{"jay"}, set()]


@pytest.mark.parametrize("cells", ["N T", "x y", "f m", "1 2"])
def test_letters_and_numbers_that_are_no_flags_stay_classes(read, cells):
    assert read(table("kind", cells.split()), labels="kind").class_names == tuple(cells.split())


@pytest.mark.parametrize(
    ("cells", "classes"),
    [("Co CO", ("CO", "Co")), ("NA EU", ("EU", "NA")), ("yes no", ("no", "yes"))],
)
def test_verbatim_labels(read, cells, classes):
    bags = read(table("kind", cells.split()), labels="kind", verbatim_labels=True)
    assert bags.class_names == classes and not bags.unknown.any()


@pytest.mark.parametrize(("suffix", "default"), [("csv", "012"), ("npz", "12")])
def test_the_label_zero_among_others(tmp_path, suffix, default):
    (tmp_path / "a.csv").write_text(table("labels", [0, 1, 2]))
    np.savez(tmp_path / "a.npz", X=np.ones((3, 2)), offsets=[0, 1, 2, 3], labels=[0, 1, 2])
    path = tmp_path / f"a.{suffix}"
    with pytest.warns(DataNotice, match="--verbatim-labels.*--negative-label"):
        assert read_bags(path).class_names == tuple(default)
    assert read_bags(path, verbatim_labels=True).label_sets == [{"0"}, {"1"}, {"2"}]
    assert read_bags(path, negative_label=0).label_sets == [set(), {"1"}, {"2"}]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("0.000000\t1.250000\t1\n2.500000\t3.100000\t2\n4.2\t5.0\t1\n", {}, "nothing names a bag"),
        ("1,0.31,5\n0,0.77,6\n1,0.52,7\n", {"format": "headerless"}, "nothing names a bag"),
        ("0.3,1,5\n0.3,1,6\n0.7,2,7\n0.7,2,8\n", {"format": "headerless"}, "as measurements"),
        ("7,1,5\n8,1,6\n9,0,7\n", {"format": "headerless"}, "Conflicting bags"),
        ("1,1,0,0\n7,7,8,8\n0.5,0.25,0.75,1.5\n0.2,0.1,0.3,2\n", {}, "measurements"),
        ("bag,a,b,c\nlabels,1,0,1\npitch,0.5,1.5,2.5\n", {}, "transposed"),
        ("bag,a,a,b\nlabels,jay,jay,owl\npitch,0.5,1.5,2.5\n", {}, "transpose the table"),
        (table("labels", np.linspace(0.1, 9, 30)), {}, "30 different numbers.*--verbatim"),
        (table("age", range(31, 71)), {"labels": "age"}, "40 different numbers"),
        ("bag,labels,0,1\nx,a,1,2\nbag,labels,1,0\ny,b,2,3\n", {}, "line 3: a second header"),
        (table("labels", ["jay wren", "jay", "wren"]), {}, "'jay wren' looks like a list"),
        (table("labels", ['"jay,wren"', "owl"]), {}, "'jay,wren' looks like a list"),
        (table("labels", ["16 0", "5"]), {}, "'16 0' looks like a list"),
        ("bag,x\n1.23457E+11,5\n", {}, "rounded the ids.*--verbatim-ids"),
        ("bag,x\n#REF!,1\n#REF!,2\n", {}, "line 2: the column 'bag' is #REF!"),
    ],
)
def test_a_guess_that_the_data_contradicts_is_refused(read, content, options, message):
    with pytest.raises(DataError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["ill", "normal_tissue"], {"negative_label": "normal"}, "none of the labels"),
        *((["jay", word], {}, "as a class.*--negative-label") for word in ("None", "nocall")),
    ],
)
def test_a_doubtful_class_is_announced(read, cells, options, message):
    with pytest.warns(DataNotice, match=message):
        read(table("kind", cells), labels="kind", **options)


def test_instance_labels_that_are_flags_or_negative(read):
    content = "bag,jay,instance_label,a\nx,{0},{0},1\nx,{0},{1},2\ny,{1},,3\n"
    for words in (("1", "0"), ("yes", "no")):
        assert read(content.format(*words), labels="jay").truth.tolist() == ["jay", "novel", None]
    bags = read(content.format("ill", "well"), labels="jay", negative_label="well")
    assert bags.truth.tolist() == ["ill", "novel", None]


@pytest.mark.parametrize("first", [0, 1])
def test_numbered_labels_get_the_names_of_their_classes(tmp_path, first):
    arrays = {"X": np.ones((2, 2)), "offsets": [0, 1, 2], "labels": [first + 1, first]}
    np.savez(tmp_path / "a.npz", class_names=["LUAD", "LUSC"], **arrays)
    assert read_bags(tmp_path / "a.npz").label_sets == [{"LUSC"}, {"LUAD"}]
    np.savez(tmp_path / "a.npz", class_names=["LUAD", "LUSC"], **arrays | {"labels": [1, 7]})
    with pytest.warns(DataNotice, match="as '1', '7', and not as 'LUAD', 'LUSC'"):
        read_bags(tmp_path / "a.npz")


def test_bags_of_one_instance_and_many_numbered_classes_still_read(read):
    assert read("1,1,0.5\n0,2,0.7\n1,3,0.1\n").ids == ("1", "2", "3")
    assert read("1,a,0.5\n0,b,0.7\n1,c,0.1\n").ids == ("a", "b", "c")
    assert len(read(table("labels", range(1, 41))).class_names) == 40
    assert read(table("labels", [0.5, 1.5] * 3)).class_names == ("0.5", "1.5")


@pytest.mark.parametrize(
    ("content", "message", "features", "carried"),
    [
        ('"X","bag","a"\n2,"x",1.5\n3,"x",2.5\n7,"y",3.5\n', "'X', counts", "a", "X"),
        ('"","X.1","bag","a"\n1,5,"x",1.5\n2,9,"x",2.5\n', "'X.1', counts", "a", "X.1"),
        ("bag,level_0,level_1,row,col\na,0.5,1.5,7,3\n", "'level_0', 'row'", "level_1 col", ""),
        (",bag,a\n0.5,x,1\n0.7,y,2\n", "first column, which has no name", "a", ""),
        ("bag,a,wind\nx,1\ny,2,north\n", "'wind' hold remarks", "a", "wind"),
        ("bag,a,notes\nx,1,unsure\ny,2,faint\n", "'notes' hold remarks", "a", "notes"),
        ("bag,a,Patient\nx,1,7\ny,2,9\n", "'Patient' look like ids", "a", "Patient"),
        ("bag,Start (s),a\nx,0,1\n", "say where an instance is", "a", "Start (s)"),
    ],
)
def test_a_column_that_is_no_feature_is_named(read, content, message, features, carried):
    with pytest.warns(DataNotice, match=message):
        bags = read(content)
    assert bags.feature_names == tuple(features.split()) and " ".join(bags.columns) == carried


def test_x_beside_y_is_a_coordinate(read):
    assert read("X,Y,bag\n2,5,a\n9,7,a\n").feature_names == ("X", "Y")


def test_row_names_from_r(read):
    bags = read('"bag"\t"labels"\t"a"\n"2"\t"x"\t"jay"\t1.5\n"5"\t"y"\t"wren"\t2.5\n')
    assert bags.ids == ("x", "y") and bags.instances.tolist() == [[1.5], [2.5]]
    with pytest.raises(DataError, match="line 2: it has 4 cells"):
        read("bag,labels,a\nx,jay,1,5\ny,wren,2,5\n")


def test_a_selection_table_as_the_data(read):
    content = (
        "Selection\tBegin File\tBegin Time (s)\tLow Freq (Hz)\tSpecies\tnotes\n"
        "1\ta.wav\t0.5\t1200\tjay\n2\ta.wav\t2.5\t3100\twren\tfaint\n"
    )
    options = {"name": "raven.txt", "bag_column": "Begin File", "labels": "Species"}
    with pytest.warns(DataNotice), pytest.raises(DataError, match="--union-labels"):
        read(content, **options)
    with pytest.warns(DataNotice):
        bags = read(content, union_labels=True, **options)
    assert bags.label_sets == [{"jay", "wren"}] and bags.columns["notes"].tolist() == ["", "faint"]
    assert bags.feature_names == ("Low Freq (Hz)",)


def test_a_line_that_ends_before_its_labels(read):
    with pytest.warns(DataNotice, match="lines 3 end before their labels"):
        assert read("bag,a,labels\nx,1,jay\ny,2\n").label_sets == [{"jay"}, set()]


def test_a_line_that_ends_before_its_vector(read):
    with pytest.raises(DataError, match="line 3: it ends before the column 'e'"):
        read('bag,e\nx,"1,2,3"\ny\n')
    bags = read('bag,e,note\nx,"1,2,3",faint\ny,\n', keep="note")
    np.testing.assert_array_equal(bags.instances, [[1, 2, 3], [np.nan] * 3])


def test_a_label_with_a_decimal_comma(read):
    bags = read("1,0;7;0,5\n1,0;7;1,5\n0,0;8;2,5\n")
    assert bags.label_sets == [{"1"}, set()] and bags.instances.tolist() == [[0.5], [1.5], [2.5]]


def test_an_empty_column_of_labels(read, tmp_path):
    with pytest.warns(DataNotice, match="read as unknown"):
        assert read(table("jay", ["", ""]), labels="jay").class_names == ("jay",)
    (events := tmp_path / "events.csv").write_text("file,onset,offset,species\na,,,\n")
    assert read("bag,x\na,1\n", labels_file=events).class_names == ()


def test_an_index_that_parquet_stores_as_a_range(tmp_path):
    frame = pd.DataFrame({"bag": [10, 11, 12], "labels": ["a", "b", "a"], "x": [0.5, 1.5, 2.5]})
    for indexed in (frame.rename_axis("row"), frame.set_index("bag")):
        indexed.to_parquet(tmp_path / "a.parquet")
        with warnings.catch_warnings(action="ignore", category=DataNotice):
            bags = read_bags(tmp_path / "a.parquet")
        assert bags.ids == ("10", "11", "12") and bags.instances.tolist() == [[0.5], [1.5], [2.5]]
        assert bags.label_sets == [{"a"}, {"b"}, {"a"}]


def test_ids_that_are_bytes_stay_apart():
    ids = [b"\xff\x01", b"\xfe\x01", b"\x20\x01", b"\x09\x01", b"jay"]
    bags = read_bags(pd.DataFrame({"bag": ids, "x": 1.5}))
    assert bags.ids == ("ff01", "fe01", "2001", "0901", "jay")


def test_lists_of_labels():
    def labels_of(cells):
        return read_bags(pd.DataFrame({"bag": [*"abc"], "labels": cells, "x": 1.5}))

    assert labels_of(["[1, 3]", "[]", "[3]"]).label_sets == [{"1", "3"}, set(), {"3"}]
    with pytest.warns(DataNotice, match="as flags for the classes '1', '2', '3'"):
        assert labels_of([[1, 0, 1], [0, 0, 0], [0, 0, 1]]).label_sets == [{"1", "3"}, set(), {"3"}]
    with pytest.warns(DataNotice, match="the bags 'c' have labels that are missing"):
        assert labels_of([["jay"], [], None]).unknown.tolist() == [[False], [False], [True]]


def test_what_excel_leaves_in_cells(tmp_path):
    book = openpyxl.Workbook()
    for row in ("bag labels x", "a jay_x000D_ 1.5", "b #N/A 2", "c #REF! 3", "d jay 4"):
        book.active.append(row.split())
    book.save(tmp_path / "a.xlsx")
    with pytest.warns(DataNotice, match="the bags 'b', 'c' have labels that are missing"):
        assert read_bags(tmp_path / "a.xlsx").label_sets == [{"jay"}, set(), set(), {"jay"}]


@pytest.mark.parametrize(
    "rows",
    [
        'a,"1.5,0\\n2,-3\\n0,4",1,\nb,"5,6",0,\n',
        "a\t\"1.5\t0\\n2\t-3\\n0 4\"\t1\nb '5,6' 0 % why\n",
        '{0 a,1 "1.5,0\\n2,-3\\n0,4",2 1} % why\n{0 b,1 "5,6",},{1}\n',
    ],
)
def test_arff_rows_as_weka_reads_them(read, rows):
    bags = read(f"{ARFF_HEADER}@attribute class {{0,1}}\n@data\n{rows}", "a.arff")
    assert [bag.tolist() for bag in bags] == BAGS[:2] and bags.label_sets == [{"1"}, set()]


def test_arff_weights_are_not_passed_over_in_silence(read):
    with pytest.warns(DataNotice, match="weights are ignored"):
        assert len(read(TEXTS["weka.arff"].replace('4",1', '4",1, {2}'), "a.arff")) == 3


def test_arff_with_the_labels_first(read):
    header = ARFF_HEADER.replace("id string", "jay {0,1}\n@attribute wren {0,1}")
    bags = read(f'{header}@data\n1,0,"1,2"\n0,1,"3,4"\n', "a.arff")
    assert bags.ids == ("0", "1") and bags.label_sets == [{"jay"}, {"wren"}]


def test_a_folder_of_labels_that_holds_only_the_features(read, tmp_path):
    with pytest.raises(DataError, match="it holds no table of labels"):
        read("bag,x\na,1\n", labels_file=tmp_path)


def test_a_late_accent_and_a_late_change_of_encoding(read):
    start = "bag,labels,x\n" + "a,jay,1.5\n" * 30_000
    with pytest.warns(DataNotice, match="not UTF-8"):
        assert read(f"{start}b,mésange,2\n".encode("cp1252")).class_names == ("jay", "mésange")
    with pytest.raises(DataError, match=r"not utf-8 text.*--encoding"):
        read(start.replace("jay", "é").encode() + "b,é,2\n".encode("cp1252"))


@pytest.mark.parametrize("seed", range(6))
def test_blocks_of_any_size_give_the_table_that_was_written(read, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", int(rng.integers(20, 600)))
    notes = rng.choice(
        ["", "a, b", 'say "hi"', "two\nlines", "NA", "007"], 120, p=[0.7] + [0.06] * 5
    )
    values = np.where(rng.random((120, 2)) < 0.05, np.nan, rng.normal(size=(120, 2)))
    values[:30] = values[:30].round()
    frame = pd.DataFrame(values, columns=["u", "v"]).assign(bag=rng.integers(9, size=120), n=notes)
    sep, decimal = [",.", ";,", "\t."][seed % 3]
    content = frame.to_csv(sep=sep, decimal=decimal, float_format="%.17g", index=False)
    bags = read(content, keep="n")
    np.testing.assert_array_equal(bags.instances, values[bags.source_rows])
    assert bags.columns["n"].tolist() == notes[bags.source_rows].tolist()
    with pytest.raises(DataError, match=f"line {content.count(chr(10)) + 1}: the column 'v'"):
        read(content + sep.join(["1", "loud", "3", "\n"]), keep="n")


@pytest.mark.parametrize(("suffix", "compress"), [("gz", gzip.compress), ("xz", lzma.compress)])
def test_the_limits_hold_for_compressed_text(read, monkeypatch, suffix, compress):
    content = b"bag,x\n" + b"a,1\n" * 50_000
    assert read(compress(content), f"a.csv.{suffix}").sizes.tolist() == [50_000]
    with pytest.raises(DataError, match="damaged"):
        read(compress(content)[:-9], f"a.csv.{suffix}")
    monkeypatch.setattr(common, "_ALWAYS_ALLOWED_BYTES", 2**10)
    with pytest.raises(DataError, match="over the limit"):
        read(compress(content), f"a.csv.{suffix}")
    monkeypatch.undo()
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", 2**8)
    monkeypatch.setattr(text, "_MAX_LINE_CHARACTERS", 2**10)
    with pytest.raises(DataError, match="too long"):
        read(compress(b"bag,x\n" + b"1," * 2**11), f"a.csv.{suffix}")


def fitted(bags, y=None):
    return mimljax.MILBoostClassifier(n_rounds=3, positive_label=y and "yes").fit(bags, y)


@pytest.mark.slow
def test_a_model_of_yes_and_no_predicts_from_their_column(command, read, tmp_path):
    words = ["yes", "no"] * 6
    rows = (f"{7 * n},b{n},{word},{word},{n % 2 + n / 50}\n" for n, word in enumerate(words))
    content = "X,bag,jay,instance_label,a\n" + "".join(rows)
    before = read(content, labels="jay", verbatim_labels=True, features=["X", "a"])
    (model := fitted(before, words)).save(tmp_path / "model")
    with pytest.warns(DataNotice, match="counts the rows"):
        now = read(content, labels="jay")
    assert (now.class_names, now.feature_names) == (("jay",), ("a",))
    assert model.score(now) == model.score(before) == 1
    expected = model.log_likelihood(before)
    np.testing.assert_array_equal(mimljax.annotate(model, now).log_likelihoods, expected)
    assert mimljax.annotate(model, now).bags.truth.tolist() == words
    outputs = ["-o", tmp_path / "out.csv", "--bags", tmp_path / "bags.csv", "--use-labels"]
    command("predict", tmp_path / "model", tmp_path / "data.csv", "--labels", "jay", *outputs)
    found = pd.read_csv(tmp_path / "bags.csv")
    assert found.given_labels.tolist() == words
    np.testing.assert_allclose(found.log_likelihood, expected, rtol=1e-6)


@pytest.mark.slow
def test_a_model_of_marks_predicts_from_their_column(read):
    content = "bag,jay,a\n" + "".join(f"b{n},{'x' * (n % 2)},{n % 2 + n / 50}\n" for n in range(12))
    before, now = (read(content, labels="jay", verbatim_labels=own) for own in (True, False))
    assert (before.class_names, now.class_names) == (("x",), ("jay",))
    model = fitted(before)
    np.testing.assert_array_equal(model.log_likelihood(now), model.log_likelihood(before))
    other = read(content.replace("x", "2"), labels="jay")
    assert mimljax.annotate(model, other, likelihoods=False).bags.class_names == ("2",)


def test_a_model_reads_files_with_and_without_the_label_as_a_feature(tmp_path):
    labels = np.arange(12) % 2
    rows = np.column_stack([labels + np.arange(12) / 50, labels])
    np.savez(tmp_path / "with.npz", X=rows, offsets=np.arange(13), labels=labels)
    np.savez(tmp_path / "without.npz", X=rows, offsets=np.arange(13))
    with pytest.warns(DataNotice, match="last feature"):
        narrow, wide = read_bags(tmp_path / "with.npz"), read_bags(tmp_path / "without.npz")
    with pytest.warns(UserWarning, match="Leaving out the last feature"):
        model = fitted(narrow)
        np.testing.assert_array_equal(model.predict_proba(wide), model.predict_proba(narrow))
    model = fitted(wide.with_labels(narrow.labels))
    np.testing.assert_array_equal(model.predict_proba(wide), model.predict_proba(narrow))
