"""No file is passed over, and no two bags or classes are mistaken for one another."""

import h5py
import numpy as np
import pandas as pd
import pytest

from mimljax import read_bags
from mimljax.io.common import DataError, DataNotice
from tests.planted import needles


def write(folder, *names):
    """Each file's one feature is its position among the names."""
    for number, name in enumerate(names):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".h5"):
            with h5py.File(path, "w") as file:
                file["features"] = [[1.0 * number]]
        else:
            with path.open("wb") as file:
                np.save(file, [[1.0 * number]])


def by_id(bags):
    return {name: bag[0, 0] for name, bag in zip(bags.ids, bags, strict=True)}


@pytest.mark.parametrize("on_disk", [False, True])
def test_files_in_subfolders_are_bags_too(tmp_path, on_disk):
    write(tmp_path, "a.h5", "north/b.h5", "north/2024/c.npy", "south/b.h5", ".cache/d.h5")
    (tmp_path / "north" / "loop").symlink_to(tmp_path)
    (tmp_path / "alias").symlink_to(tmp_path / "south")
    table = "slide,label\na.svs,w\nnorth/b.svs,x\nc.svs,y\nsouth\\b.svs,z\n"
    (tmp_path / "labels.csv").write_text(table)
    bags = read_bags(tmp_path, on_disk=on_disk)
    assert by_id(bags) == {"a": 0, "north/b": 1, "north/2024/c": 2, "south/b": 3}
    assert bags.label_sets == [{"w"}, {"x"}, {"y"}, {"z"}]


def test_a_folder_of_nothing_but_subfolders_and_a_table_with_their_names(tmp_path):
    write(tmp_path, "north/rec1.npy", "south/rec1.npy")
    (tmp_path / "labels.csv").write_text(
        "site,file,label\nsouth,rec1.wav,owl\nnorth,rec1.wav,jay\n"
    )
    with pytest.raises(DataError, match=r"line 3: bag 'rec1.wav' has 'north'.*site,file"):
        read_bags(tmp_path)
    assert read_bags(tmp_path, bag_column=["site", "file"]).label_sets == [{"jay"}, {"owl"}]


def test_what_is_not_read_is_named(tmp_path):
    write(tmp_path, "features/a.npy", "masks/a.npy", "pt_files/a.pt", "pt_files/b.pt")
    with pytest.warns(DataNotice) as caught:
        assert by_id(read_bags(tmp_path)) == {"features/a": 0}
    first, second = (str(own.message) for own in caught)
    assert "subfolders 'masks' are not read" in first and ": 'pt_files/b.pt' are not" in second
    (tmp_path / "tables" / "more").mkdir(parents=True)
    for name in ("a.csv", "more/b.csv"):
        (tmp_path / "tables" / name).write_text("bag,f\na,1\n")
    with pytest.raises(DataError, match=r"holds 'a.csv', 'more/b.csv'"):
        read_bags(tmp_path / "tables")


@pytest.mark.filterwarnings("ignore:.*look like ids")
@pytest.mark.parametrize("keep", [None, "Site"])
def test_one_id_at_two_sites(keep, command, tmp_path):
    frame = pd.DataFrame({"bag": ["rec1", "rec2", "rec2", "rec1"], "labels": "jay", "f": range(4)})
    frame = frame.assign(Site=["north", "north", "NA", "south"])
    with pytest.raises(DataError, match=r"row 3: bag 'rec1' has 'south'.*'north' on row 0"):
        read_bags(frame, keep=keep)
    assert read_bags(frame, keep=keep, verbatim_ids=True).sizes.tolist() == [2, 2]
    assert read_bags(frame[:3], keep=keep).sizes.tolist() == [1, 2]
    frame = frame.replace("NA", "north")
    bags = read_bags(frame, bag_column=["site", "bag"])
    assert by_id(bags) == {"north/rec1": 0, "north/rec2": 1, "south/rec1": 3}
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert (
        '"bags": 3'
        in command("inspect", tmp_path / "a.csv", "--bag-column", "site,bag", "--json").out
    )


def test_patients_of_two_hospitals_are_not_joined(tmp_path):
    write(tmp_path, "a.h5", "b.h5")
    (tmp_path / "labels.csv").write_text("centre,case_id,slide_id,label\nH1,1,a,x\nH2,1,b,x\n")
    with pytest.raises(DataError, match=r"line 3: bag '1' has 'H2'.*different ids"):
        read_bags(tmp_path, join_by="case_id")
    assert read_bags(tmp_path, join_by="case_id", verbatim_ids=True).ids == ("1",)


@pytest.mark.parametrize(
    "typed",
    [
        "blue jay.",
        "blue jay,",
        "Blue-Jay",
        "blue_jay!",
        "\uff42\uff4c\uff55\uff45\u3000jay",
        "blue jay\u200b",
    ],
)
def test_a_slip_in_typing_makes_no_new_class(typed):
    frame = pd.DataFrame(
        {"bag": [*"abc"], "labels": [typed, f"owl\uff1b{typed}", "blue jay;blue jay"]}
    )
    with pytest.warns(DataNotice, match="differ only in case, spacing or punctuation"):
        bags = read_bags(frame.assign(instance_label=typed, f=0.5))
    (name,) = set(bags.class_names) - {"owl"}
    assert bags.label_sets == [{name}, {name, "owl"}, {name}] and set(bags.truth) == {name}


def test_marks_that_mean_something_keep_classes_apart():
    names = ["CD4+", "CD4-", "CD4", "1.5", "15", "1-5"]
    bags = read_bags(pd.DataFrame({"bag": range(6), "labels": names, "f": 0.5}))
    assert bags.label_sets == [{name} for name in names]


@pytest.mark.parametrize("second", [range(60), [f"i{n}" for n in range(60)]], ids=["1", "i1"])
@pytest.mark.parametrize("options", [{}, {"format": "headerless"}], ids=str)
def test_a_headerless_table_of_bags_and_instances_is_refused(tmp_path, second, options):
    frame = pd.DataFrame({"bag": np.arange(60) // 6 + 1, "instance": second, "f": 0.5})
    frame.to_csv(tmp_path / "a.csv", header=False, index=False)
    with pytest.raises(DataError, match=r"every bag would have one instance.*Add a header"):
        read_bags(tmp_path / "a.csv", **options)
    assert len(read_bags(tmp_path / "a.csv", verbatim_ids=True, **options)) == 60


@pytest.mark.slow
def test_our_own_tables_are_never_taken_for_labels(command, tmp_path):
    instances, y = needles(12)
    (folder := tmp_path / "slides").mkdir()
    for number, bag in enumerate(instances):
        with h5py.File(folder / f"s{number}.h5", "w") as file:
            file["features"], file["coords"] = bag, np.arange(12).reshape(6, 2)
    sheet = pd.DataFrame({"slide": [f"s{n}" for n in range(12)], "ill": y})
    sheet.to_csv(tmp_path / "sheet.csv", index=False)
    training = "--labels-file", tmp_path / "sheet.csv", "--model", "linear", "--penalty", 0.01
    assert command("fit", folder, *training, "-o", tmp_path / "model").code == 0
    names = {"-o": "a.csv", "--bags": "labels.csv", "--review": "b.tsv", "--events": "c.tsv"}
    outputs = [own for flag, name in names.items() for own in (flag, folder / name)]
    for _ in range(2):
        assert command("predict", tmp_path / "model", folder, *outputs, "--times", "x,1").code == 0
    assert command("cluster", folder, "-k", 2, "--method", "sd", "-o", folder / "d.csv").code == 0
    pd.read_csv(folder / "labels.csv").to_excel(folder / "e.xlsx")
    assert read_bags(folder).labels is None
    sheet.to_csv(folder / "sheet.csv", index=False)
    with pytest.warns(DataNotice, match="labels from 'ill'"):
        assert read_bags(folder).labels.ravel().tolist() == y.tolist()
    with pytest.warns(DataNotice) as caught:
        read_bags(folder, labels_file=folder / "labels.csv")
    assert "a model's guesses" in str(caught[0].message)


def test_a_feature_that_repeats_the_label_is_left_out():
    owner = np.arange(32) // 2
    frame = pd.DataFrame({"bag": owner, "labels": np.where(owner % 2, "ill", ""), "f": owner / 7})
    with pytest.warns(DataNotice, match="'healthy' give away every bag's label"):
        bags = read_bags(frame.assign(healthy=1 - owner % 2))
    assert bags.feature_names == ("f",) and list(bags.columns) == ["healthy"]
    with pytest.warns(DataNotice, match="'sex' are 0/1 and constant"):
        assert read_bags(frame.assign(sex=owner // 8)).feature_names == ("f", "sex")
