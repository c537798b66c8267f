"""Results for QuPath and for Raven: a file for each slide or recording."""

import dataclasses
import json
from pathlib import Path

import crowsetta
import h5py
import numpy as np
import pandas as pd
import pytest

import mimljax
from mimljax.results.folders import file_names
from mimljax.results.tables import everyday_table
from tests.planted import QUICK, birds

pytestmark = [
    pytest.mark.filterwarnings("ignore::mimljax.io.common.DataNotice"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:crowsetta"),
]

JAY, OWL, NOTHING = [5, 0, 0], [0, 5, 0], [-3, -3, -3]
GRID = np.array([[2, 1], [3, 1], [2, 2]])
CORNERS = (512 * GRID).tolist()


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "birds.mimljax"
    bags = dataclasses.replace(birds(), feature_names=None)
    mimljax.MIMLClassifier(**QUICK, size_neutral=False, miss_rate=0).fit(bags).save(path)
    return path


@pytest.fixture
def predict(command, model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *flags: command("predict", model_file, *flags, "-o", "out.csv")


def write_slide(path, coords, attributes, of_file=False):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["features"], file["coords"] = np.float32([JAY, NOTHING, OWL]), coords
        (file if of_file else file["coords"]).attrs.update(attributes)


def tiles_in(path):
    collection = json.loads(Path(path).read_text(), parse_constant=pytest.fail)
    assert collection["type"] == "FeatureCollection"
    return collection["features"]


def squares(path):
    """Each tile's top left corner and side. Its ring must be a closed square."""
    found = []
    for tile in tiles_in(path):
        (ring,) = np.array(tile["geometry"]["coordinates"])
        side = np.ptp(ring[:, 0])
        assert (ring[0] == ring[-1]).all() and (np.abs(np.diff(ring, axis=0)).sum(1) == side).all()
        found.append((ring.min(0).tolist(), side))
    return [corner for corner, _ in found], {side for _, side in found}


@pytest.mark.parametrize(
    "attributes",
    [
        {"patch_size": 512, "patch_level": 0},
        {"patch_size": 128, "patch_level": 1, "downsample": [3.9998, 4.0001]},
        {"patch_size": 256, "patch_size_level0": 512, "target_magnification": 20},
    ],
    ids=["CLAM", "CLAM at level 1", "TRIDENT"],
)
def test_tiles_are_in_full_resolution_pixels(predict, attributes):
    write_slide("slides/TCGA-1.ab.h5", 512 * GRID, attributes)
    assert predict("slides", "--geojson", "new/maps").code == 0
    assert squares("new/maps/TCGA-1.ab.geojson") == (CORNERS, {512})
    properties = [tile["properties"] for tile in tiles_in("new/maps/TCGA-1.ab.geojson")]
    assert [one["classification"]["name"] for one in properties] == ["jay", "novel", "owl"]
    measured = pd.DataFrame(one["measurements"] for one in properties)
    assert {"p_jay", "novelty"} <= set(measured)
    np.testing.assert_allclose(measured, pd.read_csv("out.csv")[measured.columns], rtol=1e-12)


@pytest.mark.parametrize(
    ("coords", "attributes", "question", "answer"),
    [
        (512 * GRID, {}, "They are 512 apart", "--tile-size 512"),
        (512 * GRID, {"patch_size": 128, "patch_level": 1}, "Nothing records", "--tile-size 512"),
        (GRID, {}, "go in steps of 1", "--tile-size 512 --coordinate-scale 512"),
        (GRID, {"patch_size_level0": 512}, "go in steps of 1", "--coordinate-scale 512"),
        (GRID / 4, {}, "not whole numbers", "--tile-size 512 --coordinate-scale 2048"),
        (128 * GRID, {"unit": "um", "tile_size_um": 128}, "are in um", "--coordinate-scale 4"),
    ],
)
def test_a_missing_size_or_another_unit_is_asked_for(predict, coords, attributes, question, answer):
    write_slide("slides/a.h5", coords, attributes, of_file="unit" in attributes)
    outcome = predict("slides", "--geojson", "maps")
    message = " ".join(outcome.err.split())
    assert outcome.code == 1 and question in message
    assert all(flag in message for flag in answer.split()[::2])
    assert not Path("maps").exists() and not Path("out.csv").exists()
    assert predict("slides", "--geojson", "maps", *answer.split()).code == 0
    assert squares("maps/a.geojson") == (CORNERS, {512})


def test_clams_size_is_in_the_file_of_patches_if_its_tiles_are_the_same(predict):
    recorded = {"patch_size": 512, "patch_level": 0}
    write_slide("clam/h5_files/a.h5", 512 * GRID, {})
    write_slide("clam/patches/a.h5", 1024 * GRID, recorded)
    assert "Nothing records" in predict("clam/h5_files", "--geojson", "maps").err
    write_slide("clam/patches/a.h5", 512 * GRID, recorded)
    assert predict("clam/h5_files", "--geojson", "maps").code == 0
    assert squares("maps/a.geojson") == (CORNERS, {512})


def test_a_patients_slides_get_a_file_each_with_sizes_from_the_sheet(predict):
    for name in "ab":
        Path("slides").mkdir(exist_ok=True)
        np.save(f"slides/{name}.npy", np.float32([JAY, NOTHING, OWL]))
        np.savez(f"slides/{name}.index.npz", 512 * GRID + 256)  # Slideflow's are centres.
    Path("sheet.csv").write_text("patient,slide,side\np,a,512\np,b,256\n")
    flags = "--labels-file", "sheet.csv", "--join-by", "patient", "--tile-size", "side"
    assert predict("slides", "--geojson", "maps", *flags).code == 0
    assert squares("maps/a.geojson") == (CORNERS, {512})
    assert squares("maps/b.geojson") == ((512 * GRID + 128).tolist(), {256})
    assert predict("slides", "--geojson", "apart", *flags[:2], *flags[4:]).code == 0
    assert Path("apart/b.geojson").read_bytes() == Path("maps/b.geojson").read_bytes()


def test_a_persons_outlines_are_never_replaced(predict):
    write_slide("slides/a.h5", 512 * GRID, {"patch_size_level0": 512})
    assert predict("slides", "--geojson", "slides").code == 0
    assert predict("slides", "--geojson", "slides").code == 0
    outlines = '{"type":"FeatureCollection","features":[]}'
    Path("slides/a.geojson").write_text(outlines)
    assert "would be lost" in " ".join(predict("slides", "--geojson", "slides").err.split())
    assert Path("slides/a.geojson").read_text() == outlines


def test_a_tile_with_no_valid_number_has_no_class_and_no_nan(tmp_path):
    model = mimljax.MIMLClassifier(**QUICK, size_neutral=False, miss_rate=0, impute=True)
    bags = mimljax.Bags.from_list([[JAY, [np.nan] * 3]], ids=['</a>"'])
    bags = dataclasses.replace(bags, columns={"x": np.array([0, 64]), "y": np.zeros(2)})
    with pytest.warns(mimljax.BagWarning):
        predictions = mimljax.annotate(model.fit(birds()), bags, likelihoods=False)
    (path,) = mimljax.write_geojson(predictions, tmp_path, tile_size=64)
    assert path == tmp_path / "%3C" / "a%3E%22.geojson"
    assert tiles_in(path)[1]["properties"] == {"objectType": "tile", "measurements": {}}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["north/a.wav", "south/a.wav", "b.1"], ["north/a.x", "south/a.x", "b.1.x"]),
        (["a.wav", "a.flac", "c.wav"], ["a.wav.x", "a.flac.x", "c.x"]),
        (["/d/n/a.wav", "/d/s/a.wav"], ["n/a.x", "s/a.x"]),
        (["C:\\d\\a.wav", "D:\\d\\b.wav"], ["d/a.x", "d/b.x"]),
        (["../a", "n/../../../b", "/c", ".."], ["%2E/a.x", "n/%2E/%2E/%2E/b.x", "c.x", "%2E.x"]),
    ],
)
def test_every_file_stays_in_its_folder(names, expected):
    assert file_names(names, Path("out"), ".x") == [Path("out", name) for name in expected]


def test_names_that_a_disk_may_not_tell_apart():
    with pytest.raises(ValueError, match="'a', 'A' would share one file"):
        file_names(["a", "A"], Path("out"), ".x")


def test_a_table_of_events_for_each_recording(predict, model_file):
    bags = mimljax.Bags.from_list(
        [[JAY, JAY, NOTHING, OWL], [NOTHING] * 2, [NOTHING, OWL]],
        [set()] * 3,
        ids=["north/a.wav", "quiet.wav", "south/a.wav"],
    )
    table = pd.DataFrame(everyday_table(bags)).drop(columns="labels")
    starts = 3 * table.groupby("bag").cumcount()
    table.assign(start=starts, end=starts + 3).to_csv("x.csv", index=False)
    assert predict("x.csv", "--events", "events").code == 0

    def events_of(name):
        path = f"events/{name}.mimljax.selections.txt"
        track = crowsetta.formats.bbox.Raven.from_file(path, annot_col="Class")
        assert track.df.Selection.tolist() == list(range(1, len(track.df) + 1))
        return [(box.onset, box.offset, box.label) for box in track.to_bbox()]

    assert events_of("north/a") == [(0, 6, "jay"), (9, 12, "owl")]
    assert events_of("south/a") == [(3, 6, "owl")]
    assert pd.read_csv("events/quiet.mimljax.selections.txt", sep="\t").shape == (0, 13)

    again = mimljax.read_bags("x.csv", labels_file="events", truth_file="events")
    assert again.label_sets == [{"jay", "owl"}, set(), {"owl"}]
    assert again.truth.tolist() == ["jay", "jay", "novel", "owl", *["novel"] * 3, "owl"]
    outcome = predict("x.csv", "--truth-file", "events", "--events", "events")
    assert outcome.code == 1 and "also an input" in outcome.err

    path = Path("events/north/a.mimljax.selections.txt")
    ours = path.read_bytes()
    header, first, second = ours.splitlines(keepends=True)
    added = b"3" + second[1:].rpartition(b"\t")[0] + b"\t\r\n"
    for edited in (header + second, ours + added, ours.replace(b"9.0\t", b"9.000000000\t")):
        path.write_bytes(edited)
        assert "have been edited" in " ".join(predict("x.csv", "--events", "events").err.split())
        assert path.read_bytes() == edited
    path.write_bytes(header + first)
    assert predict("x.csv", "--events", "events").code == 0 and path.read_bytes() == ours

    mimljax.event_table(mimljax.annotate(mimljax.load(model_file), again), "python")
    for path in Path("events").rglob("*.txt"):
        assert Path("python", *path.parts[1:]).read_bytes() == path.read_bytes()


def test_a_lone_table_with_the_models_columns_is_one_bag(predict):
    np.savetxt("slide.csv", [JAY, OWL], delimiter=",")
    assert predict("slide.csv").code == 0
    assert pd.read_csv("out.csv")[["bag", "label"]].values.tolist() == [
        ["slide", "jay"],
        ["slide", "owl"],
    ]
