"""Every example in the README and the docs runs."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from mimljax.vision import dinov2
from tests import drawn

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
