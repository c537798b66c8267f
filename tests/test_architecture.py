import ast
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jaxtyping import TypeCheckError

import mimljax
from mimljax import storage
from mimljax.likelihood.exact import subsets
from mimljax.results.tables import everyday_table
from tests.planted import birds

PACKAGE = Path(mimljax.__file__).parent
LAYERS = [
    {"cli", "plots", "report", "__main__"},
    {"results", "review", "loading"},
    {"vision"},
    {"discovery"},
    {"estimators", "metrics", "event_matching", "datasets"},
    {"learning"},
    {"model"},
    {"training"},
    {"testing"},
    {"likelihood"},
]
# Each with the only parts of ours that it may import, and the only libraries beside NumPy.
FOUNDATIONS = {
    "audio": ({"bags", "storage"}, {"scipy", "soundfile", "threadpoolctl"}),
    "io": (
        {"audio", "bags", "storage"},
        {"chardet", "h5py", "openpyxl", "pandas", "pyarrow", "scipy"},
    ),
    "arguments": ({"bags"}, set()),
    "scorers": (set(), {"jax", "jaxtyping"}),
    "templates": (set(), {"jinja2"}),
    "compiling": (set(), {"jax"}),
    "pytrees": (set(), {"jax"}),
    **dict.fromkeys(["bags", "storage", "progress", "tuning"], (set(), set())),
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("part", sorted({path.stem for path in PACKAGE.glob("[!_]*")} - {"py"}))
def test_imports_point_down(part):
    files = [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]
    imports = [name for path in files for name in imported_by(path)]
    ours = {name[1] for name in imports if name[0] == "mimljax" and name[1:]} - {part}
    others = {name[0] for name in imports} - {"mimljax", "numpy", *sys.stdlib_module_names}
    assert not others & {"proofs", "tests", "benchmarks"}
    if part in FOUNDATIONS:
        assert ours <= FOUNDATIONS[part][0] and others <= FOUNDATIONS[part][1]
    else:
        (level,) = (level for level, layer in enumerate(LAYERS) if part in layer)
        public = {*mimljax.__all__, "__version__"} if level == 0 else set()
        assert ours <= set().union(*LAYERS[level:], FOUNDATIONS, public)


def test_no_folder_needs_more_than_twenty_files():
    counts = Counter(path.parent for path in PACKAGE.rglob("[!_]*.py"))
    assert max(counts.values()) <= 20


def test_commands_and_pages_use_no_private_member():
    for part in ("cli", "report", "results", "review", "plots"):
        for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/*.py")]:
            private = [
                ast.unparse(node)
                for node in ast.walk(ast.parse(path.read_text("utf-8")))
                if isinstance(node, ast.Attribute)
                and re.match(r"_(?!_|replace|asdict)", node.attr)
                and ast.unparse(node.value) not in ("self", "os")  # `os._exit` is public.
            ]
            assert private == [], path


def test_importing_is_light_and_leaves_jax_alone():
    script = (
        "import sys, jax; before = dict(jax.config.values); import mimljax\n"
        "mimljax.fit, mimljax.log_likelihood, mimljax.scorers.linear\n"
        "assert all(jax.config.values[name] == value for name, value in before.items())\n"
        "assert not {'sklearn', 'pandas', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=PACKAGE.parent, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["--help"], ["fit", "--help"], ["inspect", "bags.csv"]])
def test_commands_without_mathematics_load_neither_jax_nor_scikit_learn(arguments, tmp_path):
    (tmp_path / "bags.csv").write_text("bag,labels,x\na,jay,1\na,jay,2\nb,owl,3\n")
    assert not {"jax", "sklearn"} & packages_loaded_by(arguments, tmp_path)


@pytest.mark.slow
def test_predict_does_not_load_scikit_learn(tmp_path):
    (tmp_path / "bags.csv").write_text("bag,pitch,length,slope\na,1,2,3\n")
    model = Path(__file__).parent / "files" / "version1-rbf.mimljax"
    loaded = packages_loaded_by(["predict", model, "bags.csv", "-o", "out.csv"], tmp_path)
    assert "jax" in loaded and "sklearn" not in loaded


@pytest.mark.slow
def test_fit_writes_the_estimators_own_file_without_loading_scikit_learn(tmp_path):
    table = tmp_path / "bags.csv"
    pd.DataFrame(everyday_table(birds())).to_csv(table, index=False)
    arguments = ["fit", table, "-o", "command", "--model", "linear", "--seed", "3"]
    loaded = packages_loaded_by(arguments, tmp_path)
    assert "jax" in loaded and "sklearn" not in loaded
    estimator = mimljax.MIMLClassifier("linear", bag_model="label_set", random_state=3)
    estimator.fit(mimljax.read_bags(table)).save(tmp_path / "estimator")
    np.testing.assert_equal(*(storage.read(tmp_path / name) for name in ("command", "estimator")))


def packages_loaded_by(arguments, folder):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mimljax", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(PACKAGE.parent)},
        capture_output=True,
        text=True,
        check=True,
    )
    return set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.M))


def test_shape_annotations_are_checked_in_tests():
    with pytest.raises(TypeCheckError):
        subsets.take(jnp.zeros(4), np.arange(2))
