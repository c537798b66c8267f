import errno
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest.mock import MagicMock, patch

import numpy as np
import pytest
from PIL import Image

import mimljax
from mimljax import storage
from mimljax.cli import outputs, photos

FILES = Path(__file__).parent / "files"


@pytest.mark.parametrize("name", ["rbf", "milboost"])
def test_files_of_format_version_1_still_give_their_predictions(name):
    expected = json.loads((FILES / "version1.json").read_text())
    model = mimljax.load(FILES / f"version1-{name}.mimljax")
    np.testing.assert_allclose(
        model.predict_proba(expected["bags"]), expected[name]["probabilities"], atol=1e-5
    )
    posterior = np.concatenate(model.predict_instance_proba(expected["bags"], [{"jay"}, {"owl"}]))
    np.testing.assert_allclose(posterior, expected[name]["posterior"], atol=1e-5)
    assert model.classes_.tolist() == ["jay", "owl", "wren"]
    assert model.feature_names_in_.tolist() == ["pitch", "length", "slope"]


def test_truncated_and_foreign_files(tmp_path):
    whole, path = (FILES / "version1-rbf.mimljax").read_bytes(), tmp_path / "model"
    np.savez(tmp_path / "other.npz", x=1)
    foreign = [b"bag,labels\n", pickle.dumps({}), (tmp_path / "other.npz").read_bytes()]
    for content in foreign + [whole[:end] for end in range(0, len(whole), 211)]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="model: this is not a mimljax model"):
            mimljax.load(path)


def test_a_flipped_bit_is_noticed_or_harmless(tmp_path):
    whole, rng = (FILES / "version1-rbf.mimljax").read_bytes(), np.random.default_rng(0)
    expected = pickle.dumps(storage.read(FILES / "version1-rbf.mimljax"))
    for position in rng.integers(0, len(whole), 300):
        (tmp_path / "model").write_bytes(
            whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :]
        )
        try:
            assert pickle.dumps(storage.read(tmp_path / "model")) == expected
        except ValueError as error:
            assert "damaged" in str(error)


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    storage.write(tmp_path / "model", {"version": storage.FORMAT_VERSION + 1})
    with pytest.raises(ValueError, match=r"format version \d+.*Upgrade"):
        mimljax.load(tmp_path / "model")


def test_loading_runs_no_code(tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with (
        zipfile.ZipFile(FILES / "version1-rbf.mimljax") as original,
        zipfile.ZipFile(tmp_path / "model", "w") as copy,
    ):
        copy.writestr("header.json", original.read("header.json"))
        with copy.open("0.npy", "w") as member:
            np.save(member, np.array([Toucher()]))
    with pytest.raises(ValueError, match="pickled"):
        mimljax.load(tmp_path / "model")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_a_failed_write_leaves_the_earlier_file_whole(tmp_path, failure):
    (tmp_path / "out").write_text("earlier")
    with pytest.raises(type(failure)), storage.atomic_write(tmp_path / "out") as file:
        file.write(b"half")
        raise failure
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("locked", "abcd")
@pytest.mark.parametrize("failure", [KeyboardInterrupt(), PermissionError(errno.EACCES, "Locked")])
def test_several_outputs_are_all_replaced_or_none(
    tmp_path, monkeypatch, locked, has_links, failure
):
    for name in "abd":
        (tmp_path / name).write_text("earlier")
    writers = {tmp_path / name: lambda file: file.write(b"later") for name in "abcd"}
    replace = Path.replace

    def replace_unless_locked(source, target):
        if target.name == locked:
            raise failure
        return replace(source, target)

    def contents():
        return {path.name: path.read_text() for path in tmp_path.iterdir()}

    if not has_links:
        monkeypatch.setattr("os.link", MagicMock(side_effect=PermissionError))
    with patch.object(Path, "replace", replace_unless_locked), pytest.raises(type(failure)):
        outputs.write_all(writers)
    assert contents() == dict.fromkeys("abd", "earlier")
    outputs.write_all(writers)
    assert contents() == dict.fromkeys("abcd", "later")


LONG_NAMES = ["猫" * 82 + ".csv", "猫" * 85, "🐈" * 63, "a" * 255]


@pytest.mark.parametrize("name", LONG_NAMES, ids=range(4))
def test_any_legal_name_is_written(tmp_path, name):
    path = tmp_path / name
    outputs.check_output_folder(path, [path / "table.csv"], [tmp_path])
    outputs.check_outputs([path], [])
    outputs.write_all({path: lambda file: file.write(b"whole")})
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"whole"


def test_photos_with_the_longest_names_each_get_a_map(tmp_path):
    # Bytes that are not UTF-8 are spelled out in a photo's name, so a folder's name can grow too.
    names = [f"{first}{'猫' * 83}.jpeg" for first in "ab"] + ["\\xe9" * 100 + "/a.jpg"]
    model, findings = MagicMock(), MagicMock()
    model.co_saliency.return_value = [(name, Image.new("L", (1, 1))) for name in names]
    findings.album.photos = names
    outputs.write_all({}, photos._maps(model, findings, tmp_path))
    assert len(list(tmp_path.rglob("*.png"))) == 3


def test_a_killed_write_leaves_the_earlier_file_whole(tmp_path):
    (tmp_path / "out").write_text("earlier")
    script = (
        "import os, runpy, sys\n"
        "with runpy.run_path(sys.argv[1])['atomic_write'](sys.argv[2]) as file:\n"
        "    file.write(b'half'); file.flush(); os._exit(9)"
    )
    assert (
        subprocess.run(
            [sys.executable, "-c", script, storage.__file__, tmp_path / "out"]
        ).returncode
        == 9
    )
    assert (tmp_path / "out").read_text() == "earlier"
