"""Features as other tools write them. The tests of .pt files skip without torch."""

import sys

import h5py
import numpy as np
import pandas as pd
import pytest

from mimljax import read_bags
from mimljax.io.common import DataError, DataNotice
from mimljax.io.tables import table as table_module

pytestmark = pytest.mark.filterwarnings("ignore::mimljax.io.common.DataNotice")

# Eighths are exact in every type of float.
BAGS = {
    name: np.random.default_rng(size).integers(-60, 60, (size, 4)) / 8 + 1 / 16
    for name, size in {"s1": 3, "s2": 1, "s10": 5}.items()
}
COORDS = {name: 512 * np.arange(2 * len(bag)).reshape(-1, 2) for name, bag in BAGS.items()}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def save_each(tmp_path, pattern, write, values=BAGS):
    for name, value in values.items():
        path = tmp_path / pattern.format(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path, value)


def assert_whole(bags, ids=tuple(BAGS)):
    assert bags.ids == ids and bags.sizes.tolist() == [3, 1, 5]
    np.testing.assert_array_equal(bags.instances, np.concatenate(list(BAGS.values())))


def assert_placed(bags, prefix=""):
    found = np.column_stack([bags.columns[prefix + axis] for axis in "xy"]).astype(int)
    np.testing.assert_array_equal(found, np.concatenate(list(COORDS.values())))


def save_patches(path, coords):
    with h5py.File(path, "w") as file:
        file["coords"] = coords
        file["coords"].attrs.update(patch_size=128, patch_level=1, downsample=(4.0002, 4.0001))


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("kind", ["float32", "float16", "bfloat16", "dict", "legacy", "view"])
def test_files_that_torch_wrote(torch, tmp_path, kind, on_disk):
    def write(path, bag):
        tensor = torch.tensor(bag, dtype=getattr(torch, kind, torch.float32))
        content = {
            "dict": {"features": tensor[None].requires_grad_(), "slide": "a", "size": 256},
            "view": tensor.T.contiguous().T,
        }.get(kind, tensor)
        torch.save(content, path, _use_new_zipfile_serialization=kind != "legacy")

    save_each(tmp_path, "pt/{}.pt", write)
    bags = read_bags("pt", on_disk=on_disk)
    assert_whole(bags)
    assert bags.instances.dtype == np.float32
    np.testing.assert_array_equal(bags.instances[[8, 4]], BAGS["s10"][[4, 0]])
    np.testing.assert_array_equal(read_bags("pt/s1.pt").instances, BAGS["s1"])


def test_clam_and_slideflow(torch, tmp_path):
    def save(path, bag):
        torch.save(torch.from_numpy(bag), path)

    save_each(tmp_path, "clam/pt_files/{}.pt", save)
    save_each(tmp_path, "clam/patches/{}.h5", save_patches, COORDS)
    bags = read_bags("clam/pt_files")
    assert_whole(bags)
    assert_placed(bags)
    assert set(bags.columns["tile_size"]) == {"512"}

    save_each(tmp_path, "flow/{}.pt", save)
    save_each(tmp_path, "flow/{}.index.npz", np.savez, COORDS)
    (tmp_path / "flow/bags_config.json").write_text("{}")
    (tmp_path / "flow/annotations.csv").write_text("slide,label\ns1,a\ns2,b\ns10,a\n")
    bags = read_bags("flow")
    assert_whole(bags)
    assert_placed(bags, "centre_")
    assert bags.label_sets == [{"a"}, {"b"}, {"a"}]


class Planted:
    def __reduce__(self):
        return open, ("planted", "w")


def test_a_pt_file_runs_no_code_and_fills_no_memory(torch, tmp_path):
    contents = {
        "could run code": {"features": Planted()},
        "over the limit": torch.zeros(1, 1).expand(10**7, 10**4),
        r"not among its tensors \('weight'\)": {"weight": torch.zeros(2, 2)},
        "not one vector for the slide": torch.ones(5),
    }
    for message, content in contents.items():
        torch.save(content, "a.pt")
        with pytest.raises(DataError, match=f"a.pt: .*{message}"):
            read_bags("a.pt")
    assert not (tmp_path / "planted").exists()


def test_without_torch_the_message_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    save_each(tmp_path, "pt/{}.pt", lambda path, _: path.touch())
    with pytest.raises(DataError, match=r's1\.pt: .*pip install "torch'):
        read_bags("pt")


def test_a_network_beside_a_table_is_no_bag(tmp_path):
    (tmp_path / "model.pt").touch()
    (tmp_path / "notes.txt").write_text("In May.")
    (tmp_path / "data.csv").write_text("bag,f\na,1\n")
    assert read_bags(".").ids == ("a",)


@pytest.fixture
def torchmil_folder(tmp_path):
    truth = {"s1": np.array([0, 1, -1]), "s2": np.zeros(1), "s10": np.eye(5)[4]}
    labels = {"s1": np.array([1]), "s2": np.float32(0), "s10": np.array([[1.0]])}
    save_each(tmp_path, "root/features/features_UNI/{}.npy", np.save)
    save_each(tmp_path, "root/coords/{}.npy", np.save, COORDS)
    save_each(tmp_path, "root/labels/{}.npy", np.save, labels)
    save_each(tmp_path, "root/patch_labels/{}.npy", np.save, truth)
    return tmp_path / "root"


@pytest.mark.parametrize("part", [".", "features", "features/features_UNI"])
def test_torchmils_folders(torchmil_folder, part):
    bags = read_bags(torchmil_folder / part)
    assert_whole(bags)
    assert_placed(bags)
    assert bags.label_sets == [{"1"}, set(), {"1"}]
    assert bags.truth.tolist() == ["novel", "1", None, *["novel"] * 5, "1"]


def test_torchmil_reads_the_same_bags(torchmil_folder):
    datasets = pytest.importorskip("torchmil.datasets")
    folders = "features/features_UNI", "labels", "patch_labels", "coords"
    bags = read_bags(torchmil_folder)
    theirs = datasets.ProcessedMILDataset(
        *(str(torchmil_folder / name) for name in folders), bag_keys=["X", "Y"], verbose=False
    )
    for name, bag in zip(theirs.bag_names, theirs, strict=True):
        np.testing.assert_array_equal(bags[bags.ids.index(name)], bag["X"])
        assert bags.labels[bags.ids.index(name), 0] == bag["Y"].item()


def test_labels_of_instances_are_not_taken_for_those_of_bags(torchmil_folder):
    save_each(torchmil_folder, "labels/{}.npy", lambda path, bag: np.save(path, bag[:, 0] > 0))
    with pytest.warns(DataNotice, match="a label for each instance"):
        assert read_bags(torchmil_folder).labels is None


def test_torchmil_with_a_split_a_gap_and_a_second_encoder(torchmil_folder):
    (torchmil_folder / "splits.csv").write_text("bag_name,split\ns1,train\ns2,test\ns10,test\n")
    (torchmil_folder / "labels/s10.npy").unlink()
    np.save(torchmil_folder / "coords/s2.npy", np.zeros((7, 2)))
    with pytest.warns(DataNotice) as caught:
        bags = read_bags(torchmil_folder, keep="split")
    assert "s2.npy: it is not used" in str(caught[0].message) and bags.columns["x"][3] == ""
    assert bags.unknown.ravel().tolist() == [False, False, True]
    assert bags.columns["split"][2:4].tolist() == ["train", "test"]
    save_each(torchmil_folder, "features/features_resnet/{}.npy", np.save)
    with pytest.raises(DataError, match=r"features in each of .*_UNI.*_resnet"):
        read_bags(torchmil_folder)


TABLES = {
    "pandas": lambda path, bag: pd.DataFrame(bag).to_csv(path, index=False),
    "with an index": lambda path, bag: pd.DataFrame(bag).to_csv(path),
    "named": lambda path, bag: pd.DataFrame(bag, columns=[*"abcd"]).to_csv(path, index=False),
    "european": lambda path, bag: pd.DataFrame(bag).to_csv(
        path, sep=";", decimal=",", index=False, header=False
    ),
    "numpy": lambda path, bag: np.savetxt(path, bag, delimiter=","),
    "spaces": np.savetxt,
    "tabs": lambda path, bag: np.savetxt(path, bag, delimiter="\t"),
}


@pytest.mark.parametrize("suffix", ["csv", "txt", "csv.gz"])
@pytest.mark.parametrize("kind", TABLES)
def test_a_table_for_each_bag(tmp_path, kind, suffix):
    save_each(tmp_path, f"bags/{{}}.{suffix}", TABLES[kind])
    (tmp_path / "bags/labels.csv").write_text("0,label\nx/s1.csv,a\nx/s2.csv,b\nx/s10.csv,a\n")
    bags = read_bags("bags")
    assert_whole(bags)
    assert bags.label_sets == [{"a"}, {"b"}, {"a"}]


@pytest.mark.parametrize("blank", ["\n", ",\n", "\r\n", ","])
def test_a_blank_line_is_no_instance_and_a_line_of_nan_is_one(tmp_path, blank):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(f"f,g\n1.5,2\nnan,nan\n3,4\n{blank}", newline="")
    assert read_bags(".").sizes.tolist() == [3, 3]


def test_dsmils_folder_and_the_places_of_tiles(tmp_path):
    def write(path, bag):
        pd.DataFrame(bag).assign(x=256, y=range(len(bag))).to_csv(path, index=False)

    save_each(tmp_path, "1-tumour/{}.csv", write)
    for name in ("1-tumour.csv", "all.csv"):
        (tmp_path / name).write_text("0,label\n" + "".join(f"d/1-tumour/{n}.csv,1\n" for n in BAGS))
    bags = read_bags(".", labels_file="all.csv")
    assert_whole(bags, tuple(f"1-tumour/{name}" for name in BAGS))
    assert bags.label_sets == [{"1"}] * 3 and bags.columns["y"][:4].tolist() == [*"0120"]


def test_a_table_with_no_rows_is_an_empty_bag(tmp_path):
    for name, content in {"a": "", "b": "label,f\nx,1\nx,2\n", "c": "label,f\n"}.items():
        (tmp_path / f"{name}.csv").write_text(content)
    bags = read_bags(".")
    assert bags.ids == ("a", "b", "c") and bags.sizes.tolist() == [0, 2, 0]
    assert bags.unknown.ravel().tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("g,f\n1,2\n", r"c\.csv: its columns are 'g', 'f', but those of a\.csv are 'f', 'g'"),
        ("f,g\n1,2\n3\n", r"line 3 of c\.csv: it has 1 cells where the table has 2"),
        ("f,g\n1,2\n3,oops\n", r"line 3 of c\.csv: the column 'g' holds 'oops'"),
    ],
)
def test_a_fault_in_one_bags_table(tmp_path, last, message):
    for name, content in {"a": "f,g\n1.5,2\n", "b": "f,g\n3,4\n", "c": last}.items():
        (tmp_path / f"{name}.csv").write_text(content)
    with pytest.raises(DataError, match=message):
        read_bags(".")


def test_a_row_of_units_in_each_bags_table(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("area,length\num^2,um\n1.5,2\n")
    with pytest.raises(DataError, match=r"a\.csv, line 2: .* row of units"):
        read_bags(".", missing="*")


def test_a_header_of_wavelengths_is_no_instance(tmp_path):
    columns = [400, 402, 404, 406]
    save_each(tmp_path, "{}.csv", lambda path, bag: pd.DataFrame(bag, None, columns).to_csv(path))
    with pytest.raises(DataError, match="every table starts with the same numbers"):
        read_bags(".")


def test_a_training_set_and_a_test_set_are_not_two_bags(tmp_path):
    for name in ("train", "test"):
        (tmp_path / f"{name}.csv").write_text("clip,f\n1,1\n2,2\n")
    with pytest.raises(DataError, match=r"holds 'test\.csv', 'train\.csv'\. Give one file"):
        read_bags(".")


def for_each_recording(path, bag):
    lines = (f"{3.0 * n}\t{3.0 * n + 3}\t{','.join(map(str, row))}\n" for n, row in enumerate(bag))
    path.with_name(f"{path.name}.birdnet.embeddings.txt").write_text("".join(lines))


def for_each_window(path, bag):
    for n, row in enumerate(bag):
        name = f"{path.name}.wav_{3.0 * n}_{3.0 * n + 3}.birdnet.embeddings.txt"
        path.with_name(name).write_text(",".join(map(str, row)))


@pytest.mark.parametrize(("write", "suffix"), [(for_each_recording, ""), (for_each_window, ".wav")])
def test_birdnets_text_beside_the_sound_and_its_annotations(tmp_path, write, suffix):
    save_each(tmp_path, "{}", write)
    save_each(tmp_path, "{}.wav", lambda path, _: path.touch())
    save_each(tmp_path, "{}.txt", lambda path, bag: path.write_text(f"0.0\t2.0\tn{len(bag)}\n"))
    bags = read_bags(".", labels_file=".")
    assert_whole(bags, tuple(name + suffix for name in BAGS))
    assert bags.feature_names[-1] == "embedding_3" and bags.label_sets == [{"n3"}, {"n1"}, {"n5"}]
    assert bags.columns["end"].astype(float).tolist() == [3, 6, 9, 3, 3, 6, 9, 12, 15]


def test_every_column_with_error_text_is_named_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(table_module, "CELLS_PER_CHUNK", 1)
    frame = pd.DataFrame(0.5, range(60), [f"d{n}" for n in range(30)], object)
    for n in range(0, 30, 2):
        frame.iloc[2 * n + 1, n] = f"max() arg is empty, in d{n}"
    frame.assign(bag=np.arange(60) // 2, labels="x").to_excel("d.xlsx", index=False)
    with pytest.raises(DataError, match=r"row 3: the column 'd0' .*--missing.* '\*'") as caught:
        read_bags("d.xlsx")
    assert [f"'d{n}'" in str(caught.value) for n in range(30)] == [True, False] * 15
    bags = read_bags("d.xlsx", missing="*")
    np.testing.assert_array_equal(np.isnan(bags.instances), frame != 0.5)
    assert bags.label_sets == [{"x"}] * 30


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("bag,labels,pitch,length\n,,Hz,s\na,x,1,2\n", r"line 2: .* row of units \('Hz', 's'\)"),
        ("bag,labels,pitch\n-,-,[kHz]\na,x,1\n", "line 2: .* row of units"),
        ('a.wav,0,3,"0.1,0.2"\nb.wav,0,3,"0.3,0.4"\n', "it has no header; line 1"),
        ("p1,0.5\np2,0.25\n", "it has no header; line 1"),
        ("p1,jay,0.5\np1,jay,0.6\np2,jay,0.25\n", "no header"),
        ("p1,0.1,0.5\np1,0.2,0.6\np2,0.3,0.25\n", "no header"),
        ("p1,,0.5\np1,,0.6\np2,jay,0.25\n", "no header"),
        ("bag,subtype,f\na,IDC,1\n", "No column is named 'labels'.*--labels"),
    ],
)
def test_a_refusal_names_the_cause(tmp_path, content, message):
    (tmp_path / "d.csv").write_text(content)
    with pytest.raises(DataError, match=message):
        read_bags("d.csv")
