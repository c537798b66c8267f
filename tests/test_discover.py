"""`discover` and `detect`, from folders to files."""

import csv
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

import mimljax
from mimljax import metrics
from mimljax.vision import classic, objects
from tests import drawn

NAMES = ["=1+1.png", "<script>é.png", *(f"deep/er/{i}.png" for i in range(10))]
CLASSES = ["red", "blue"] * 6


class Place(NamedTuple):
    root: object
    boxes: dict
    command: object

    def run(self, *arguments, out):
        return self.command(*arguments, "-o", self.root / out, "--cache", self.root / "cache")

    def discover(self, *arguments, out, folder="photos", k=2):
        return self.run(
            "discover", self.root / folder, "-k", k, "--features", "classic", *arguments, out=out
        )

    def rows(self, out):
        with open(self.root / out / "objects.csv", encoding="utf-8") as file:
            return list(csv.DictReader(file))


def box_of(row):
    return [int(row[name]) for name in ("x0", "y0", "x1", "y1")]


@pytest.fixture(scope="module")
def place(tmp_path_factory, command):
    root, rng, boxes = tmp_path_factory.mktemp("photos"), np.random.default_rng(0), {}
    (root / "photos/deep/er").mkdir(parents=True)
    for name, kind in zip(NAMES, CLASSES, strict=True):
        picture, (boxes[name],) = drawn.picture(rng, kind)
        picture.save(root / "photos" / name)
    (root / "photos/notes.txt").write_text("no photo")
    rows = (",".join(map(str, [n, c, *boxes[n]])) for n, c in zip(NAMES, CLASSES, strict=True))
    (root / "truth.csv").write_text("\n".join(["image,class,x0,y0,x1,y1", *rows]), "utf-8")
    return Place(root, boxes, command)


@pytest.fixture(scope="module")
def first_run(place):
    return place.discover("--truth", place.root / "truth.csv", out="photos/out")


def test_discover_writes_classes_boxes_maps_and_a_harmless_gallery(place, first_run):
    assert first_run.code == 0 and "Skipped notes.txt" in first_run.err
    assert (
        "Clustering accuracy  1.000" in first_run.out
        and "CorLoc               1.000" in first_run.out
    )
    rows = place.rows("photos/out")
    assert list(rows[0]) == ["image", "class", "x0", "y0", "x1", "y1", "score"]
    assert [row["image"] for row in rows[:2]] == ["<script>é.png", "'=1+1.png"]
    page = (place.root / "photos/out/gallery.html").read_text("utf-8")
    assert "<script" not in page and page.count('<rect class="box"') == page.count("<img") == 12
    shown = Image.open(place.root / "photos/out/co-saliency/deep/er/0.png.png")
    assert shown.size == drawn.SIZE
    assert np.sum(shown.crop(place.boxes["deep/er/0.png"])) > 0.8 * np.sum(shown)


def test_names_carry_no_weight_and_features_are_not_computed_again(place, first_run, monkeypatch):
    monkeypatch.setattr(classic.Classic, "__call__", None)
    (place.root / "renamed").mkdir()
    for number, name in enumerate(sorted(NAMES)):
        shutil.copy(place.root / "photos" / name, place.root / "renamed" / f"{99 - number}")
    assert place.discover(out="again", folder="renamed").code == 0
    before, after = (
        [list(row.values())[1:] for row in place.rows(out)] for out in ("photos/out", "again")
    )
    assert after[::-1] == before


def test_detect_finds_none_one_or_several(place, first_run):
    rng, contents = (
        np.random.default_rng(1),
        {"both": ("red", "blue"), "none": (), "one": ("blue",)},
    )
    (place.root / "new").mkdir()
    red = next(row["class"] for row in place.rows("photos/out") if row["image"] == "'=1+1.png")
    expected = {}
    for name, kinds in contents.items():
        picture, boxes = drawn.picture(rng, *kinds)
        picture.save(place.root / "new" / name, "PNG")
        expected |= {(name, kind == "red"): box for kind, box in zip(kinds, boxes, strict=True)}
    assert place.run("detect", place.root / "photos/out", place.root / "new", out="found").code == 0
    found = {(row["image"], row["class"] == red): box_of(row) for row in place.rows("found")}
    assert found.keys() == expected.keys()
    assert all(metrics.iou(found[key], expected[key]) > 0.5 for key in found)


def test_a_version_1_model_still_detects(tmp_path):
    picture, boxes = drawn.picture(np.random.default_rng(1), "red", "blue")
    (tmp_path / "photos").mkdir()
    picture.save(tmp_path / "photos/a.png")
    model = mimljax.load(Path(__file__).parent / "files/version1-photos.mimljax")
    found = model.set_params(cache=tmp_path / "cache").detect(tmp_path / "photos").objects
    assert {own.cluster for own in found} == {0, 1}
    assert all(metrics.iou(own.box, boxes).max() > 0.5 for own in found)


@pytest.mark.slow
def test_one_class_with_photos_that_lack_it(place, first_run):
    for name, kind in zip(NAMES[2:], CLASSES[2:], strict=True):
        (place.root / kind).mkdir(exist_ok=True)
        shutil.copy(place.root / "photos" / name, place.root / kind)
    model = mimljax.vision.ObjectDiscovery(1, features="classic", cache=place.root / "cache")
    with pytest.raises(ValueError, match="discover first"):
        model.detect(place.root / "red")
    found = model.discover(place.root / "red", negatives=place.root / "blue").objects
    assert (
        metrics.corloc(
            [[place.boxes[f"deep/er/{own.image}"]] for own in found], [own.box for own in found]
        )
        == 1
    )
    assert model.detect(place.root / "blue").objects == []


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sd", "bamic", "m3ic", "unsl"])
def test_the_other_methods(place, first_run, method):
    outcome = place.discover("--method", method, "--truth", place.root / "truth.csv", out=method)
    assert "Clustering accuracy  1.000" in outcome.out
    assert [bool(row["x0"]) for row in place.rows(method)] == [method == "sd"] * 12
    page = (place.root / method / "gallery.html").read_text("utf-8")
    assert ("<path d" in page) == ("pairs" in outcome.err) == (method == "unsl")
    refused = place.run("detect", place.root / method, place.root / "photos", out="none")
    assert refused.code == 1 and "no detectors" in refused.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((), {"k": 13}, "13 classes need.* 12 that can be read"),
        ((), {"folder": "missing"}, "no such folder"),
        ((), {"out": "photos"}, "also an input"),
        ((), {"out": "truth.csv/inside"}, "this is a file"),
        (("--method", "sd", "--scorer", "boosted"), {}, "no use for"),
        (("--method", "unsl"), {}, "stops at 5 photos"),
    ],
)
def test_refusals_leave_nothing_behind(place, first_run, monkeypatch, arguments, options, message):
    monkeypatch.setattr(objects, "MOST_UNSL_PHOTOS", 5)
    outcome = place.discover(*arguments, **{"out": "refused"} | options)
    assert re.search(message, outcome.err)
    assert outcome.code == 1 and not (place.root / "refused").exists()


def test_a_damaged_cache_is_mended(place, first_run):
    record = next((place.root / "cache/classic-1-reader-2").glob("*.npz"))
    size = len(record.read_bytes())
    record.write_bytes(record.read_bytes()[:1000])
    assert place.discover("--method", "sd", out="mended").code == 0
    assert len(record.read_bytes()) == size
