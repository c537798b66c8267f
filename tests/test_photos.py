"""Reading photos as people have them, and the parts that turn one into windows."""

import json
import re
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image
from safetensors.numpy import save_file
from scipy.special import erf, softmax

from mimljax import metrics
from mimljax.io.common import DataError, DataNotice
from mimljax.results.objects import read_truth
from mimljax.vision import classic, dinov2, saliency, tokens, windows
from mimljax.vision.findings import Truth
from mimljax.vision.photos import Unreadable, read_photo
from tests import drawn

PICTURE, (BOX,) = drawn.picture(np.random.default_rng(0), "red")
GREY = np.asarray(PICTURE.convert("L"))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_a_photo_is_read_as_displayed(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    undo = {3: "ROTATE_180", 6: "ROTATE_90", 7: "TRANSVERSE"}[orientation]
    PICTURE.transpose(Image.Transpose[undo]).save(tmp_path / f"a.{suffix}", exif=exif)
    picture, size = read_photo(tmp_path / f"a.{suffix}")
    assert size == drawn.SIZE and np.abs(np.subtract(picture, PICTURE, dtype=int)).mean() < 4


KINDS = {
    "cmyk.jpg": (PICTURE.convert("CMYK"), PICTURE),
    "grey.png": (Image.fromarray(GREY), GREY),
    "16-bit.png": (Image.fromarray(GREY.astype(np.uint16) * 257), GREY),
    "12-bit.tif": (Image.fromarray(GREY.astype(np.uint16) * 16), GREY / GREY.max() * 255),
    "float.tif": (Image.fromarray(GREY / np.float32(255)), GREY / GREY.max() * 255),
    "clear.png": (Image.new("RGBA", drawn.SIZE, (255, 0, 0, 0)), np.full_like(GREY, 255)),
}


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_pixel(tmp_path, name):
    KINDS[name][0].save(tmp_path / name)
    found = np.asarray(read_photo(tmp_path / name)[0], float)
    assert np.abs(found - np.atleast_3d(KINDS[name][1])).mean() < 3


SHOWN = np.random.default_rng(0).integers(0, 256, (20, 36, 3), np.uint8)
SHOWN[0, 0] = 255
# From the TIFF standard: the sides of the picture along which row 0 and column 0 are stored.
SIDES = ["top left", "top right", "bottom right", "bottom left"]
SIDES += ["left top", "right top", "right bottom", "left bottom"]


def as_stored(shown, orientation):
    sides = SIDES[orientation - 1]
    flipped = shown[:: -1 if "bottom" in sides else 1, :: -1 if "right" in sides else 1]
    return flipped.swapaxes(0, 1) if sides.startswith(("left", "right")) else flipped


def deepened(values, bits):
    return np.rint(values / 255 * (2**bits - 1)).astype(np.uint8 if bits == 8 else np.uint16)


def assert_shows(path, expected):
    picture, size = read_photo(path)
    assert size == (36, 20)
    np.testing.assert_array_equal(picture, np.broadcast_to(np.atleast_3d(expected), SHOWN.shape))


def write_deep_png(path, values, orientation=1):
    height, width, bands = values.shape
    exif = Image.Exif()
    exif[0x0112] = orientation
    chunks = [
        b"IHDR" + struct.pack(">IIBB3x", width, height, 16, {2: 4, 3: 2, 4: 6}[bands]),
        b"eXIf" + exif.tobytes().removeprefix(b"Exif\0\0"),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)),
        b"IEND",
    ]
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("bits", [8, 12, 16])
@pytest.mark.parametrize("shown", [SHOWN[..., 0], SHOWN], ids=["grey", "colour"])
def test_a_tiff_in_every_orientation(tmp_path, shown, bits, compression):
    for orientation in range(1, 9):
        for order in "<>":
            tifffile.imwrite(
                tmp_path / "a.tif",
                as_stored(deepened(shown, bits), orientation),
                byteorder=order,
                compression=compression,
                extratags=[(0x0112, "H", 1, orientation)],
            )
            assert_shows(tmp_path / "a.tif", shown)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("bits", [1, 8, 12, 16])
def test_a_white_is_zero_tiff(tmp_path, bits, order, compression):
    ink = SHOWN[..., 0] if bits > 1 else SHOWN[..., 0] // 128 * 255
    tifffile.imwrite(
        tmp_path / "a.tif",
        deepened(ink, bits) if bits > 1 else ink > 0,
        photometric="miniswhite",
        byteorder=order,
        compression=compression,
    )
    assert_shows(tmp_path / "a.tif", 255 - ink)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("tile", [None, (16, 16)])
def test_deep_colour_in_separate_planes(tmp_path, tile, bits):
    planes = np.moveaxis(deepened(SHOWN, bits), 2, 0)
    options = {"photometric": "rgb", "planarconfig": "separate", "tile": tile}
    for order in "<>":
        tifffile.imwrite(tmp_path / "a.tif", planes, byteorder=order, **options)
        assert_shows(tmp_path / "a.tif", SHOWN)
    tifffile.imwrite(tmp_path / "a.tif", planes, compression="zlib", **options)
    error = np.subtract(read_photo(tmp_path / "a.tif")[0], SHOWN, dtype=int)
    assert np.abs(error).max() <= 2 ** (16 - bits)


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("bits", [12, 16])
def test_deep_colour_in_a_png_keeps_its_balance(tmp_path, bits, orientation):
    shown = SHOWN // [1, 2, 8]
    write_deep_png(tmp_path / "a.png", as_stored(deepened(shown, bits), orientation), orientation)
    assert_shows(tmp_path / "a.png", shown)


@pytest.mark.parametrize("opaque", [4095, 65535])
def test_twelve_bits_with_transparency(tmp_path, opaque):
    alpha = np.full((20, 36, 1), opaque, np.uint16)
    alpha[10:] = 0
    for shown in (SHOWN[..., :1], SHOWN):
        values = np.dstack([deepened(shown, 12), alpha])
        write_deep_png(tmp_path / "a.png", values)
        assert_shows(tmp_path / "a.png", np.where(alpha, shown, 255))
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb", extrasamples=["unassalpha"])
    assert_shows(tmp_path / "a.tif", np.where(alpha, SHOWN, 255))


def test_dim_colour_that_needs_more_than_14_bits_is_not_brightened(tmp_path):
    write_deep_png(tmp_path / "a.png", deepened(SHOWN // 3, 16))
    assert_shows(tmp_path / "a.png", SHOWN // 3)


def test_deep_colour_that_is_too_large_or_cut_short_is_unreadable(tmp_path, monkeypatch):
    write_deep_png(tmp_path / "a.png", deepened(SHOWN, 12))
    tifffile.imwrite(tmp_path / "a.tif", deepened(SHOWN, 12))
    for path in tmp_path.iterdir():
        with monkeypatch.context() as patch, pytest.raises(Unreadable, match="exceeds limit"):
            patch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
            read_photo(path)
        path.write_bytes(path.read_bytes()[:1000])
        with pytest.raises(Unreadable):
            read_photo(path)


def test_a_large_photo_keeps_its_size_but_is_worked_on_small(tmp_path):
    Image.new("L", (8660, 5774)).save(tmp_path / "a.jpg")
    picture, size = read_photo(tmp_path / "a.jpg")
    assert size == (8660, 5774) and max(picture.size) == 640


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "bmp"])
def test_a_file_cut_short_is_unreadable(tmp_path, suffix):
    PICTURE.save(path := tmp_path / f"a.{suffix}")
    whole = path.read_bytes()
    for length in (0, 10, 100, len(whole) // 2):
        path.write_bytes(whole[:length])
        with pytest.raises(Unreadable):
            read_photo(path)


def test_both_kinds_of_saliency_find_a_lone_object():
    segments = classic.segment(PICTURE)
    boxes = windows.candidates(classic.GRID, classic.LARGEST_WINDOW)
    best = boxes[saliency.composition(segments, boxes).argmax()] * np.tile(drawn.SIZE, 2)
    assert metrics.iou(best, BOX) > 0.4
    x, y = segments.centres[saliency.region_contrast(segments).argmax()] * drawn.SIZE
    assert BOX[0] < x < BOX[2] and BOX[1] < y < BOX[3]


@pytest.mark.parametrize("size", [(1, 1), (900, 3)])
def test_a_blank_or_thin_photo_has_finite_features(size):
    scene = classic.Classic()(Image.new("RGB", size, "grey"))
    assert all(np.isfinite(part).all() and part.size for part in scene.values())


def test_a_striking_background_is_not_salient():
    kinds = np.zeros((8, 8), int)
    kinds[:, :3], kinds[3:5, 4:6] = 1, 2  # The first reaches the border, and has more attention.
    found = tokens.saliency_of(np.eye(3)[kinds.ravel()], np.array([1, 9, 5])[kinds.ravel()])
    np.testing.assert_allclose(found, kinds == 2, atol=1e-4)


def tiny_network(folder, width=8, grid=3, patch=2):
    layers = {"norm1": (width,), "norm2": (width,), "mlp.fc1": (16, width), "mlp.fc2": (width, 16)}
    for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
        layers[f"attention.{name}"] = (width, width)
    layers = {f"encoder.layer.{i}.{name}": shape for i in (0, 1) for name, shape in layers.items()}
    layers |= {
        "layernorm": (width,),
        "embeddings.patch_embeddings.projection": (width, 3, patch, patch),
    }
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    shapes |= {
        f"encoder.layer.{i}.layer_scale{j}.lambda1": (width,) for i in (0, 1) for j in (1, 2)
    }
    shapes |= {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.position_embeddings": (1, grid**2 + 1, width),
    }
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    config = {
        "model_type": "dinov2",
        "use_swiglu_ffn": False,
        "num_attention_heads": 2,
        "num_hidden_layers": 2,
    }
    (folder / "config.json").write_text(json.dumps(config))
    return weights


def test_the_transformer_against_plain_numpy(tmp_path):
    w, pixels = tiny_network(tmp_path), np.asarray(PICTURE.resize((6, 6)))

    def layer(name, x):
        if "norm" not in name:
            return x @ w[f"{name}.weight"].reshape(-1, x.shape[1]).T + w[f"{name}.bias"]
        standard = (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-6)
        return standard * w[f"{name}.weight"] + w[f"{name}.bias"]

    colours = ((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)
    patches = [colours[:, y : y + 2, x : x + 2].ravel() for y in (0, 2, 4) for x in (0, 2, 4)]
    x = layer("embeddings.patch_embeddings.projection", np.array(patches))
    x = np.vstack([w["embeddings.cls_token"][0], x]) + w["embeddings.position_embeddings"][0]
    for at in ("encoder.layer.0", "encoder.layer.1"):
        normal = layer(f"{at}.norm1", x)
        q, k, v = (
            np.hsplit(layer(f"{at}.attention.attention.{n}", normal), 2)
            for n in ("query", "key", "value")
        )
        looks = [softmax(q[head] @ k[head].T / 2, 1) for head in (0, 1)]
        mixed = np.hstack([looks[head] @ v[head] for head in (0, 1)])
        x = x + w[f"{at}.layer_scale1.lambda1"] * layer(f"{at}.attention.output.dense", mixed)
        h = layer(f"{at}.mlp.fc1", layer(f"{at}.norm2", x))
        x = x + w[f"{at}.layer_scale2.lambda1"] * layer(
            f"{at}.mlp.fc2", h * (1 + erf(h / 2**0.5)) / 2
        )
    x = layer("layernorm", x)
    found = dinov2.encode(dinov2.load(dinov2.find_files(tmp_path), 3), pixels)
    for own, expected in zip(found, (x[0], x[1:], np.array(looks)[:, 0, 1:]), strict=True):
        np.testing.assert_allclose(own, expected, atol=5e-6)
    assert np.isfinite(tokens.Dinov2(tmp_path)(PICTURE)["salient"]).all()


def test_with_no_network_or_bad_weights_the_error_names_classic_features(tmp_path, monkeypatch):
    def offline(*_, revision):
        asked.append(revision)
        raise ConnectionError

    asked = []
    monkeypatch.setattr(
        "huggingface_hub.try_to_load_from_cache", lambda *_, revision: asked.append(revision)
    )
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    for folder in (None, tmp_path):
        with pytest.raises(ValueError, match="--features classic"):
            tokens.Dinov2(folder)
    assert len(asked) == 3 and all(re.fullmatch("[0-9a-f]{40}", revision) for revision in asked)
    tiny_network(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ValueError, match="--features classic"):
        tokens.Dinov2(tmp_path)(PICTURE)


PHOTOS = ["a/é.jpg", "a/same.jpg", "b/same.jpg"]


def test_truth_as_a_spreadsheet_saves_it(tmp_path):
    text = "Boxes\r\nImage;Class;X0;Y0;X1;Y1\r\né.jpg;Cat;1;2;3,5;4\r\n\r\na\\same.jpg;cat;;;;\r\n"
    (tmp_path / "truth.csv").write_bytes(text.encode("cp1252"))
    with pytest.warns(DataNotice):
        truth = read_truth(tmp_path / "truth.csv", PHOTOS)
    assert truth == {"a/é.jpg": Truth("Cat", [(1, 2, 3.5, 4)]), "a/same.jpg": Truth("Cat", [])}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("same.jpg,cat,,,,", "line 2: several photos"),
        ("é.jpg,cat,5,1,3,4", "line 2: .* is no box"),
        ("é.jpg,cat,1,1,3,", "line 2: .* is no box"),
        ("é.jpg,cat,,,,\né.jpg,dog,,,,", "line 3: .* already has"),
        ("other.jpg,cat,,,,", "names none"),
    ],
)
def test_bad_truth(tmp_path, rows, message):
    (tmp_path / "truth.csv").write_text(f"image,class,x0,y0,x1,y1\n{rows}\n", "utf-8")
    with pytest.raises(DataError, match=message):
        read_truth(tmp_path / "truth.csv", PHOTOS)
