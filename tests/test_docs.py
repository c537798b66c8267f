"""Every example in the README and the docs runs."""

import gzip
import json
import re
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io

from mimljax.vision import dinov2
from tests import drawn, samples

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def supply_photos():
    try:
        dinov2.find_files(None)
    except ValueError as error:
        pytest.skip(str(error))
    rng = np.random.default_rng(0)
    for folder, kind in [("photos/red", "red"), ("photos/blue", "blue"), ("new-photos", "red")]:
        Path(folder).mkdir(parents=True)
        for number in range(4):
            drawn.picture(rng, kind)[0].save(f"{folder}/{number}.png")


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_run(page, command, tmp_path, monkeypatch):
    """The README's two set-up commands are run by .ci/run, and the benchmarks by hand."""
    text, names = page.read_text("utf-8"), {}
    monkeypatch.chdir(tmp_path)
    if "mimljax discover photos" in text:
        supply_photos()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", text, re.M | re.S):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for line in re.findall(r"^mimljax (.*)", code, re.M):
            outcome = command(*shlex.split(line))
            assert outcome.code == 0, outcome.err


def test_each_kind_of_data_reads_with_its_command(command, tmp_path, monkeypatch):
    """On the files that the page itself shows."""
    text = (ROOT / "docs" / "data.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    cases, embeddings, events = re.findall(r"^```text\n(.*?)^```", text, re.M | re.S)
    segments = re.search(r'"""\\\n(.*?)"""', text, re.S)[1]
    Path("segments.csv").write_text(segments)
    Path("segments.csv.gz").write_bytes(gzip.compress(segments.encode()))
    Path("cases.csv").write_text(cases)
    Path("embeddings.csv").write_text(embeddings)
    Path("events.csv").write_text(events)
    scipy.io.savemat("bags.mat", {"bags": samples.cell_array(samples.BAGS), "Y": samples.LABELS})
    Path("slides").mkdir()
    for name, bag in zip("abc", samples.BAGS, strict=True):
        with h5py.File(f"slides/{name}.h5", "w") as file:
            file["features"] = bag
    lines = re.findall(r"`mimljax (inspect .*?)`", text)
    counts = [json.loads(command(*shlex.split(line), "--json").out)["bags"] for line in lines]
    assert counts == [2, 3, 2, 1, 1, 2, 3]
