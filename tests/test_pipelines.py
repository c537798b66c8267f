"""What slide pipelines, embedding tools, annotation tools and MATLAB 7.3 write."""

import h5py
import hdf5storage
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from mimljax import read_bags
from mimljax.io.common import DataError, DataNotice
from mimljax.io.labels.matching import match_ids
from tests.samples import BAGS, LABELS, cell_array


@pytest.fixture
def slides(tmp_path):
    (folder := tmp_path / "slides").mkdir()
    for number, (name, bag) in enumerate(zip("abc", BAGS, strict=True)):
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file["features"] = np.float16(bag)
            file["coords"] = [[256 * tile, number] for tile in range(len(bag))]
    return folder


@pytest.fixture
def join(slides, tmp_path):
    def join(content, **options):
        (tmp_path / "labels.txt").write_text(content)
        return read_bags(slides, labels_file=tmp_path / "labels.txt", **options)

    return join


def test_a_folder_of_slides_with_its_own_table(slides):
    (slides / "labels.csv").write_text(
        "slide_id,age,label\nc.svs,61,ill\na.svs,47,ill\nb.svs,50,\n"
    )
    with pytest.warns(DataNotice, match="ids from 'slide_id'.*not using 'age'"):
        bags = read_bags(slides)
    assert [bag.tolist() for bag in bags] == BAGS and bags.instances.dtype == np.float32
    assert bags.ids == ("a", "b", "c") and bags.label_sets == [{"ill"}, set(), {"ill"}]
    assert bags.columns["x"].tolist() == ["0", "256", "512", "0", "0", "256"]
    assert bags.columns["y"].tolist() == [*"000122"]
    assert read_bags(slides / "c.h5").instances.tolist() == BAGS[2]


def test_slides_are_joined_by_patient(join):
    content = "case_id,slide_id,label\np2,b,well\np1,c,ill\np1,a,ill\n"
    bags = join(content, join_by="case_id")
    assert bags.ids == ("p1", "p2") and bags.label_sets == [{"ill"}, {"well"}]
    assert [bag.tolist() for bag in bags] == [BAGS[0] + BAGS[2], BAGS[1]]
    assert bags.columns["slide_id"].tolist() == [*"aaaccb"]
    assert bags.columns["y"].tolist() == [*"000221"]
    with pytest.raises(DataError, match=r"line 4: bag 'p1' has the labels.*--union-labels"):
        join(content.replace("a,ill", "a,well"), join_by="case_id")
    with pytest.raises(DataError, match="'case_id' holds 'p3', but 'p1'"):
        join(content + "p3,a,ill\n", join_by="case_id")


def test_slides_that_cannot_be_read(slides):
    faults = {
        "coords": (np.zeros((5, 2)), r"'coords' has shape \(5, 2\) for 1 rows"),
        "features": (np.zeros(2), "not one vector for the slide"),
    }
    for name, (value, message) in faults.items():
        with h5py.File(slides / "b.h5", "a") as file:
            del file[name]
            file[name] = value
        with pytest.raises(DataError, match=rf"b\.h5: .*{message}"):
            read_bags(slides)
    with h5py.File(slides / "b.h5", "w") as file:
        file.create_dataset("features", (10**9, 768), "f2", chunks=(8, 768))
        file["linked"] = h5py.ExternalLink("a.h5", "features")
    with pytest.raises(DataError, match="over the limit"):
        read_bags(slides)
    with pytest.raises(DataError, match="'linked' is not among its arrays"):
        read_bags(slides / "b.h5", variable="linked")
    (slides / "b.h5").write_bytes((slides / "a.h5").read_bytes()[:900])
    with pytest.raises(DataError, match=r"b\.h5: it is damaged"):
        read_bags(slides)


EVENTS = {
    "DCASE": "filename\tonset\toffset\tevent_label\n"
    "a.wav\t0.5\t1\tjay\nc.wav\t0\t2\twren\na.wav\t3\t4\twren\nb.wav\t\t\t\n",
    "DCASE with no header": "audio/b.wav\naudio/a.wav\t0.5\t1\tjay\naudio/a.wav\t3\t4\twren\n"
    "audio/c.wav\t0\t2\twren\n",
    "Raven": "Begin Time (s)\tEnd Time (s)\tBegin File\tSpecies\n"
    "0.5\t1\ta.wav\tjay\n3\t4\ta.wav\twren\n0\t2\tc.wav\twren\n0\t9\tb.wav\n",
    "flags": "file,start,end,jay,wren\na,0,1,1,0\na,1,2,0,1\nb,0,1,0,0\nc,0,1,0,1\n",
}


@pytest.mark.parametrize("name", EVENTS)
def test_a_bag_has_the_labels_of_all_its_events(join, name):
    assert join(EVENTS[name]).label_sets == [{"jay", "wren"}, set(), {"wren"}]


def test_without_times_differing_rows_need_an_option(join):
    content = "file,label\na,jay\na,wren\nb,\nc,wren\n"
    with pytest.raises(DataError, match=r"line 3.*--union-labels"):
        join(content)
    assert join(content, union_labels=True).label_sets == [{"jay", "wren"}, set(), {"wren"}]
    assert join("bag,start,stop\na,1,0\nb,0,1\nc,0,0\n").class_names == ("start", "stop")


def test_a_table_that_covers_more_bags_or_fewer(join):
    with pytest.warns(DataNotice, match="its bags 'd' are not in"):
        assert join("bag,labels\na,jay\nb,\nc,jay\nd,owl\n").class_names == ("jay",)
    content = "bag,labels\na,jay\nc,owl\n"
    with pytest.raises(DataError, match=r"bags 'b' of .* no row.*'a', 'c'.*--unlabelled"):
        join(content)
    with pytest.warns(DataNotice, match="leaving out the bags 'b'"):
        assert [bag.tolist() for bag in join(content, unlabelled="drop")] == BAGS[::2]
    with pytest.warns(DataNotice, match="read as unknown"):
        assert join(content, unlabelled="unknown").unknown.all(1).tolist() == [False, True, False]
    assert join(content, unlabelled="empty").label_sets == [{"jay"}, set(), {"owl"}]
    with pytest.raises(DataError, match="no row"):
        join("bag,labels\nx,jay\n", unlabelled="empty")


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        ("a,b,x\nb,c,y\nc,a,z\n", "'slide_id' and 'case_id'"),
        ("a,b,x\nb,c,y\nc,d,z\n", "'case_id' and 'slide_id'"),
    ],
)
def test_two_columns_that_could_be_the_id(join, rows, columns):
    with pytest.raises(DataError, match=f"both {columns}.*--bag-column"):
        join("case_id,slide_id,label\n" + rows)


def test_an_id_that_could_mean_two_rows_is_not_taken_for_absent(join):
    with pytest.raises(DataError, match=r"'a' of .* 'n/a.svs', 's/a.svs' could be paired"):
        join("bag,labels\nn/a.svs,x\ns/a.svs,y\nb.svs,x\n", unlabelled="empty")


def test_patients_and_splits_are_no_labels(join):
    patients = "case_id,slide_id\np1,a\np2,b\np1,c\n"
    for content in (patients, "bag,train,test\na,1,0\nb,0,1\nc,1,0\n"):
        with pytest.raises(DataError, match="no column of labels"):
            join(content)
    bags = join(patients, join_by="case_id")
    assert bags.ids == ("p1", "p2") and bags.labels is None
    with pytest.raises(DataError, match="'NA', which would join unrelated bags"):
        join(patients.replace("p1", "NA"), join_by="case_id")
    assert join("bag,train,bus\na,1,0\nb,0,1\nc,1,0\n").class_names == ("train", "bus")
    with pytest.warns(DataNotice, match="ids from 'slide_id' and labels from 'site'"):
        join("slide_id,site\na,Leeds\nb,York\nc,York\n")


def test_events_of_the_classes_0_and_1(join):
    content = "file,onset,offset,event_label\na,0,1,0\na,1,2,1\nb,0,1,0\nc,0,1,1\n"
    assert join(content).label_sets == [{"0", "1"}, {"0"}, {"1"}]
    assert join(content.replace("c,0,1,1", "c,,,")).label_sets == [{"0", "1"}, {"0"}, set()]


def test_an_event_that_runs_on_into_the_next_file(join):
    content = "Begin File,End File,Begin Time (s),Species\na,b,9,jay\nb,b,3,owl\nc,c,1,jay\n"
    assert join(content).label_sets == [{"jay"}, {"owl"}, {"jay"}]


@pytest.mark.parametrize(
    ("bags", "listed", "expected"),
    [
        ("a b", "b.wav a.WAV", [1, 0]),
        ("12 7", "7.0 12.0", [1, 0]),
        ("007 1.10", "7 1.1", [-1, -1]),
        ("a", "a.wav a.flac", [-1]),
        ("a.wav a.flac", "a", [-1, -1]),
        ("a", "a.wav a", [1]),
        ("mol.a", "mol.b", [-1]),
        ("/d/n/a.wav /d/s/a.wav", r"s\a.wav n\a.wav", [1, 0]),
        ("n/a.wav", "s/a.wav", [-1]),
        ("features/a.npy", "audio/a.wav", [0]),
    ],
)
def test_ids_match_only_where_that_is_unambiguous(bags, listed, expected):
    assert match_ids(bags.split(), listed.split()).tolist() == expected


@pytest.mark.parametrize(
    "written",
    [
        list,
        np.float32,
        lambda vector: [vector],
        lambda vector: ",".join(map(str, vector)),
        lambda vector: ";".join(map(str, vector)).replace(".", ","),
        lambda vector: str(list(vector)),
        lambda vector: str(np.array(vector)),
    ],
)
def test_a_vector_in_a_cell(tmp_path, written):
    rows = [[0.5, -1.25, 3.0], [2.0, 0.0, 0.125], [4.5, 5.0, 6.0]]
    frame = pd.DataFrame({"file": [*"aab"], "start": [0, 3, 0], "e": list(map(written, rows))})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.csv.gz")
    for path in tmp_path.iterdir():
        with pytest.warns(DataNotice, match="the vectors in 'e', and not 'start'"):
            bags = read_bags(path, bag_column="file")
        assert bags.instances.tolist() == rows and bags.feature_names == ("e_0", "e_1", "e_2")
        assert bags.columns["start"].tolist() == ["0", "3", "0"]
        for features in ("e", "e_*", bags.feature_names):
            assert read_bags(path, bag_column="file", features=features).instances.tolist() == rows
        both = read_bags(path, bag_column="file", features=["start", "e"])
        assert both.instances[1].tolist() == [3, *rows[1]]


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["1,2,3", "1,2"], "row 1.*2 numbers"), (["[0.1 0.2 ... 0.9]"] * 2, "row 0.*in full")],
)
def test_a_vector_that_is_cut_short(cells, message):
    with pytest.raises(DataError, match=message):
        read_bags(pd.DataFrame({"bag": "a", "e": cells}))


def save_version_5(path, variables):
    scipy.io.savemat(path, variables)


def save_version_7_3(path, variables):
    hdf5storage.savemat(str(path), variables, store_python_metadata=False, truncate_existing=True)


@pytest.mark.parametrize("save", [save_version_5, save_version_7_3])
def test_matlab_files_of_either_version(tmp_path, save):
    path, classes = tmp_path / "a.mat", np.array(["jay", "wren"], object)
    lists = cell_array([np.array([[1.0, 2.0]]), np.zeros((0, 0)), np.array([[2.0]])])
    records = np.empty(3, [("bags", object), ("labels", object)])
    records["bags"], records["labels"] = cell_array(BAGS), lists
    for variables in (
        {"bags": cell_array(BAGS), "Y": LABELS},
        {"data": {"bags": cell_array(list(map(np.transpose, BAGS))), "target": LABELS.T}},
        {"bags": cell_array(BAGS), "labels": lists},
        {"data": records},
    ):
        save(path, variables | {"class_names": classes})
        bags = read_bags(path)
        assert [bag.tolist() for bag in bags] == BAGS
        assert bags.label_sets == [{"jay", "wren"}, set(), {"wren"}]


def test_sparse_labels_and_a_cell_that_holds_itself_in_version_7_3(tmp_path):
    save_version_7_3(path := tmp_path / "a.mat", {"bags": cell_array(BAGS)})
    sparse = scipy.sparse.csc_array(LABELS)
    with h5py.File(path, "a") as file:
        group = file.create_group("Y")
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=3)
        group.update(data=sparse.data, ir=np.uint64(sparse.indices), jc=np.uint64(sparse.indptr))
    np.testing.assert_array_equal(read_bags(path).labels, LABELS)
    with h5py.File(path, "a") as file:
        file["bags"][0, 0] = file["bags"].ref
    with pytest.raises(DataError, match="nests deeper"):
        read_bags(path)


def test_splits_beside_the_bags(tmp_path):
    splits = {"train_idx": [0, 2], "is_test": [0, 1, 0], "fold": [1, 2, 1]}
    folds = {"cv_indices": cell_array([[2, 3], [3]])}
    scipy.io.savemat(tmp_path / "a.mat", {"bags": cell_array(BAGS), "L": LABELS} | splits | folds)
    np.savez(tmp_path / "a.npz", *BAGS, labels=LABELS, **splits)
    for path in tmp_path.iterdir():
        with pytest.warns(DataNotice, match="'train_idx', 'is_test'.* look like splits"):
            bags = read_bags(path, keep="fold")
        assert [bag.tolist() for bag in bags] == BAGS and bags.columns["fold"].tolist() == [
            *"111211"
        ]
        np.testing.assert_array_equal(bags.labels, LABELS)
    np.savez(tmp_path / "a.npz", *BAGS, is_train=[1, 0, 1])
    with pytest.warns(DataNotice, match="look like splits"):
        assert read_bags(tmp_path / "a.npz").labels is None
