"""What the first release offered and wrote still works."""

import functools
import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import mimljax
from tests import version1_runs

FILES = Path(__file__).parent / "files"


@pytest.mark.parametrize(
    "name",
    ["lbfgs", "minibatches", *(pytest.param(n, marks=pytest.mark.slow) for n in ("em", "adam"))],
)
def test_a_checkpoint_of_version_1_resumes(name, tmp_path):
    expected = json.loads((FILES / "version1-checkpoints.json").read_text())[name]
    path = shutil.copy(FILES / f"version1-{name}.checkpoint", tmp_path)
    done = mimljax.storage.read(path)["checkpoint"]["history"]
    result = version1_runs.train(name, checkpoint=path)
    assert 0 < len(done) < len(result.history)
    np.testing.assert_array_equal(result.history[: len(done)], done)
    np.testing.assert_allclose(result.history, expected["history"], rtol=1e-5)
    # L-BFGS gets to where the loss is flat to rounding: within sqrt(2 eps / penalty) of the best.
    within = 5e-3 if name == "lbfgs" else 1e-4
    np.testing.assert_allclose(result.params["weights"].ravel(), expected["weights"], atol=within)


def test_every_released_name_and_argument_is_still_there():
    """The file lists a name on each line, and then its arguments; after `*` they are keywords."""
    for line in (FILES / "version1-names.txt").read_text().splitlines():
        name, *arguments = line.split()
        owner, *members = name.split(".")
        found = functools.reduce(inspect.getattr_static, members, getattr(mimljax, owner))
        if arguments:
            now = list(inspect.signature(getattr(found, "__func__", found)).parameters)
            positional = arguments[: [*arguments, "*"].index("*")]
            assert now[: len(positional)] == positional, name
            assert set(arguments) - {"*"} <= set(now), name
