"""The field's formats: their samples, their ambiguities, their limits, and damage to them."""

import gzip
import io
import struct
import warnings
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io

from mimljax import read_bags
from mimljax.io.common import DataError, DataNotice
from tests import samples
from tests.samples import BAGS, LABELS, POSITIVE, TEXTS, cell_array
from tests.test_tables import CLEAN, FRAME, SEMICOLONS


@pytest.fixture
def folder(tmp_path):
    samples.write_samples(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", samples.MULTI_LABEL + samples.BINARY)
def test_every_format_gives_the_same_bags(folder, name):
    bags = read_bags(folder / name)
    assert [bag.tolist() for bag in bags] == BAGS
    np.testing.assert_array_equal(
        bags.labels, LABELS if name in samples.MULTI_LABEL else np.transpose([POSITIVE])
    )


def test_names_ids_and_truth(folder):
    weka, miml, song = (read_bags(folder / name) for name in ("weka.arff", "miml.arff", "song"))
    assert weka.ids == ("a, b", "007", "it's") and weka.feature_names == ("low pitch", "f1")
    assert (
        miml.class_names == ("jay", "wren")
        and miml.columns["site"].tolist() == ["south"] * 3 + ["north"] * 3
    )
    assert song.truth.tolist() == ["JAY - Blue Jay", None, "WREN", None, "WREN", "WREN"]
    assert read_bags(folder / "novel.mat").truth.tolist() == ["1", "novel", "2", "novel", "2", "2"]


def test_question_marks_in_arff(folder):
    (folder / "weka.arff").write_text(
        TEXTS["weka.arff"].replace("'5,6'", "?").replace("2,-3", "2,?")
    )
    bags = read_bags(folder / "weka.arff")
    assert bags.sizes.tolist() == [3, 0, 2] and np.argwhere(np.isnan(bags.instances)).tolist() == [
        [1, 1]
    ]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("weka.arff", '4",1', '4",2', "line 10: the label 'class' is '2'"),
        ("weka.arff", "2,-3", "2", "line 10, inside the bag: it has 1 values"),
        ("weka.arff", "007", "'a, b'", "ids repeat"),
        ("weka.arff", "f1 real", "f1 relational", "only one relational"),
        ("miml.arff", "{0 b,", "{999999999 b,", "no attribute 999999999"),
        ("miml.xml", "jay", "owl", "no attributes for the labels 'owl'"),
        ("miml.xml", "<labels", '<!DOCTYPE a [<!ENTITY b "c">]><labels', "entities"),
        ("sparse.data", "6 2", "6 1000000000", "1,000,000,000 features"),
        ("sparse.data", "6 2", "900000 900000", "over the limit"),
        ("sparse.data", "6 2", "7 2", "declares 7 rows"),
        ("sparse.data", "6 2\n0:a:1 1:", "0:a:1 999999999:", "999,999,999 features"),
        ("sparse.data", "2:-3", "1:-3", "line 3: a feature is given twice"),
        ("sparse.data", "1:a:1", "1:a:-1", "Conflicting bags: 'a'"),
        ("song/x_instance_labels.txt", "2,-1", "3,-1", "line 5: expected bag '2'"),
        ("embeddings/labels.csv", "bag2", "bag3", "'bag2'.*'bag3'"),
    ],
)
def test_faults_are_named(folder, name, old, new, message):
    (folder / name).write_text(TEXTS[name].replace(old, new))
    with pytest.raises(DataError, match=message):
        read_bags(folder / name.split("/")[0].replace(".xml", ".arff"))


@pytest.mark.parametrize(
    ("variables", "option", "value", "expected"),
    [
        (
            {"bags": cell_array([np.full((4, 2), 2)] * 3), "Y": LABELS},
            "orientation",
            "columns",
            (6, 4),
        ),
        (
            {
                "train_bags": cell_array(BAGS),
                "train_target": LABELS,
                "test_bags": cell_array(BAGS[1:]),
                "test_target": [1, 0],
            },
            "variable",
            "test_bags",
            (3, 2),
        ),
        ({"bags": cell_array(BAGS), "A": LABELS, "B": 1 - LABELS}, "labels", "B", (6, 2)),
        ({"bags": cell_array(BAGS), "Y": np.tri(3)}, "label_orientation", "columns", (6, 2)),
    ],
)
def test_an_ambiguous_mat_file_names_the_option_that_settles_it(
    tmp_path, variables, option, value, expected
):
    scipy.io.savemat(tmp_path / "data.mat", variables)
    with pytest.raises(DataError, match=f" {option}="):
        read_bags(tmp_path / "data.mat")
    bags = read_bags(tmp_path / "data.mat", **{option: value})
    first = {
        "orientation": [1, 1],
        "variable": [1],
        "labels": [0, 0],
        "label_orientation": [1, 1, 1],
    }
    assert bags.instances.shape == expected and bags.labels[0].tolist() == first[option]


def test_a_label_kept_as_the_last_feature_is_left_out(tmp_path):
    bags = [np.column_stack([np.arange(n) + 2.0, np.full(n, n % 2)]) for n in range(1, 11)]
    scipy.io.savemat(
        tmp_path / "data.mat", {"bags": cell_array(bags), "labels": np.arange(1, 11) % 2}
    )
    with pytest.warns(DataNotice, match="last feature"):
        assert read_bags(tmp_path / "data.mat").instances.shape == (55, 1)


@pytest.mark.parametrize("name", ["miml.arff", "nested.mat", "offsets.npz", "embeddings"])
def test_columns_are_chosen_in_every_format(folder, name):
    first, second = ("low pitch", "f1") if name == "miml.arff" else ("f1", "f2")
    for options in ({"features": second}, {"truth_column": first}, {"keep": first}):
        bags = read_bags(folder / name, **options)
        np.testing.assert_array_equal(bags.instances, np.concatenate(BAGS)[:, 1:])
    assert bags.columns[first].tolist() == ["1.5", "2", "0", "5", "7", "0"]
    with pytest.raises(DataError, match="lacks the columns 'site2'"):
        read_bags(folder / name, keep="site2")


def test_labels_of_an_arff_file(folder):
    (folder / "labels.csv").write_text("bag,labels\nc,owl\nb,\na,jay\n")
    joined = read_bags(folder / "miml.arff", labels_file=folder / "labels.csv")
    assert joined.label_sets == [{"jay"}, set(), {"owl"}]
    assert read_bags(folder / "miml.arff", labels=["JAY", "w*"]).class_names == ("jay", "wren")
    (folder / "weka.arff").write_text(TEXTS["weka.arff"].replace("f1", "instance_label"))
    with pytest.warns(DataNotice, match="'instance_label' look like"):
        assert read_bags(folder / "weka.arff").feature_names == ("low pitch",)


def test_a_table_of_labels_may_list_file_names(folder):
    (folder / "embeddings/labels.csv").write_text("bag,labels\nbag1.npy,a\nbag2.npy,\nbag10.npy,b")
    assert read_bags(folder / "embeddings").label_sets == [{"a"}, set(), {"b"}]


def test_birdsong_truth_as_a_spreadsheet_saves_it(folder):
    name = "song/x_instance_labels.txt"
    (folder / name).write_text(TEXTS[name].replace("-", "\u2212").replace("\n", ".0,\n"), "utf-8")
    truth = read_bags(folder / "song").truth
    assert truth.tolist() == ["JAY - Blue Jay", None, "WREN", None, "WREN", "WREN"]


def test_labels_in_matlab_cells(tmp_path):
    path, sets = tmp_path / "data.mat", [cell_array(["jay", "wren"]), "", "wren"]
    scipy.io.savemat(path, {"bags": cell_array(BAGS), "labels": cell_array(sets)})
    assert read_bags(path).label_sets == [{"jay", "wren"}, set(), {"wren"}]
    scipy.io.savemat(path, {"bags": cell_array(BAGS), "labels": cell_array([[1, 2], [], [2]])})
    assert read_bags(path).label_sets == [{"1", "2"}, set(), {"2"}]
    scipy.io.savemat(path, {"bags": cell_array(BAGS), "labels": cell_array([[1.5, 2], [], [2]])})
    with pytest.warns(DataNotice, match="not read as labels"):
        assert read_bags(path, variable="bags").labels is None
    scipy.io.savemat(path, {"train_bags": cell_array(BAGS), "test_target": LABELS})
    with pytest.raises(DataError, match="not clear that 'test_target' holds labels"):
        read_bags(path)


@pytest.mark.parametrize("owners", [[3, 1, 2], [3, 1, 2, 1]])
def test_labels_for_each_row_follow_their_rows(tmp_path, owners):
    for labels in (owners, np.eye(3)[np.subtract(owners, 1)]):
        np.savez(tmp_path / "data.npz", X=np.ones((len(owners), 2)), bag=owners, y=labels)
        bags = read_bags(tmp_path / "data.npz")
        assert bags.label_sets == [{name} for name in bags.ids]


def test_small_files_that_declare_vast_arrays_are_refused(tmp_path):
    scipy.io.savemat(tmp_path / "data.mat", {"bags": cell_array(BAGS)})
    content = (tmp_path / "data.mat").read_bytes()
    (tmp_path / "data.mat").write_bytes(
        content.replace(struct.pack("<ii", 1, 3), struct.pack("<ii", 10**9, 3), 1)
    )
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 9)}
    )
    with zipfile.ZipFile(tmp_path / "data.npz", "w") as archive:
        archive.writestr("X.npy", header.getvalue())
    for path in tmp_path.iterdir():
        with pytest.raises(DataError, match="declares"):
            read_bags(path)


def test_deep_nesting_and_pickles_are_refused(tmp_path):
    nested = {"bags": cell_array(BAGS)}
    for _ in range(40):
        nested = {"inner": nested}
    scipy.io.savemat(tmp_path / "deep.mat", nested)
    np.savez(tmp_path / "pickled.npz", bags=cell_array(BAGS))
    for name, message in (("deep.mat", "nests deeper"), ("pickled.npz", "pickled")):
        with pytest.raises(DataError, match=message):
            read_bags(tmp_path / name)


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        at, span = rng.integers(len(content) + 1), rng.integers(1, 12)
        edits = [
            b"",
            content[at : at + span] * 2,
            bytes(rng.choice(list(b",;:'\"\n{}?@%-.\\ 0919e"), span).tolist()),
        ]
        if rng.random() < 0.5:
            content[at : at + 1] = rng.bytes(1)
        else:
            content[at : at + span] = edits[rng.integers(3)]
    return content


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *TEXTS,
        "clean.csv",
        "german.csv",
        "novel.mat",
        "nested.mat",
        "prtools.mat",
        "offsets.npz",
        "data.xlsx",
        "data.parquet",
        "clean.csv.gz",
        "slide.h5",
    ],
)
def test_any_damage_gives_bags_or_a_clear_error(folder, name):
    (folder / "clean.csv").write_text(CLEAN, "utf-8")
    (folder / "german.csv").write_text(SEMICOLONS, "utf-16")
    FRAME.to_excel(folder / "data.xlsx")
    FRAME.to_parquet(folder / "data.parquet")
    (folder / "clean.csv.gz").write_bytes(gzip.compress(CLEAN.encode(), mtime=0))
    with h5py.File(folder / "slide.h5", "w") as file:
        file.update(features=np.float16(BAGS[0]), coords=np.arange(6).reshape(3, 2))
    original, rng = (folder / name).read_bytes(), np.random.default_rng(0)
    for _ in range(150):
        (folder / name).write_bytes(mutated(original, rng))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)
                bags = read_bags(folder / name.split("/")[0].replace(".xml", ".arff"))
        except DataError as error:
            assert str(folder) in str(error)
            # Our own parsers must explain themselves, and not fall back on "it is damaged".
            assert name not in (*TEXTS, "clean.csv", "german.csv") or "it is damaged" not in str(
                error
            )
        else:
            assert bags.offsets[-1] == len(bags.instances) and len(bags.ids) == len(bags)
            assert bags.labels is None or bags.labels.shape == (len(bags), len(bags.class_names))


PUBLIC = {
    "miml/hja_novel.mat": (548, 4998, 38, 8),
    "miml/letter_frost_novel.mat": (141, 562, 16, 20),
    "miml/hja_birdsong": (548, 10232, 38, 13),
    "miml/birds/miml_birds.arff": (257, 2062, 38, 19),
    "miml/birds/miml_birds.csv": (257, 2062, 38, 19),
    "miml/scene/miml_03_data.arff": (2000, 18000, 15, 5),
    "miml/MIMLprotein_test.mat": (152, 463, 216, 234),
    "mil/musk1.data": (92, 476, 166, 1),
    "mil/musk1.csv": (92, 476, 166, 1),
    "mil/musk1.arff": (92, 476, 166, 1),
    "mil/musk2.csv": (102, 6598, 166, 1),
    "mil/elephant.csv": (200, 1391, 230, 1),
    "mil/elephant.mat": (200, 1391, 230, 1),
    "mil/fox.data": (200, 1320, 230, 1),
    "mil/thioredoxin.arff": (193, 26611, 8, 1),
    "mil/sival.data": (360, 11410, 30, 3),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_data_sets(data_folder, name):
    bags = read_bags(data_folder / name, variable="train_bags" if "protein" in name else None)
    assert (len(bags), *bags.instances.shape, len(bags.class_names)) == PUBLIC[name]


def test_a_matlab_object_gets_a_clear_message(data_folder):
    with pytest.raises(DataError, match="only MATLAB can decode"):
        read_bags(data_folder / "mil/musk1_opaque.mat")
