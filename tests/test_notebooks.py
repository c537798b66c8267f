"""Every notebook runs from the top, so each assertion in it is a test."""

import json
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat.v4 import new_code_cell, new_notebook

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
MOST_BYTES = 150_000

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Runs a notebook in an empty folder with this interpreter, whatever kernels are installed."""
    kernel = tmp_path / "jupyter" / "kernels" / "python3"
    kernel.mkdir(parents=True)
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (kernel / "kernel.json").write_text(json.dumps({"argv": argv, "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)  # It would replace the inline figures.
    monkeypatch.delenv("PYTHONOPTIMIZE", raising=False)  # It would skip the assertions.
    folder = tmp_path / "empty"
    folder.mkdir()
    return lambda notebook: NotebookClient(notebook, timeout=600).execute(cwd=folder)


def read(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    return notebook


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def count_figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def test_the_notebooks_are_found():
    assert len(NOTEBOOKS) >= 7


@pytest.mark.slow
@each_notebook
def test_notebook_runs_and_draws_its_figures(path, execute):
    assert count_figures(execute(read(path))) == count_figures(read(path))


@each_notebook
def test_saved_notebook_is_small_clean_and_shows_figures(path):
    notebook = read(path)
    assert path.stat().st_size < MOST_BYTES
    assert count_figures(notebook) > 0
    assert notebook.metadata.kernelspec.name == "python3"
    assert not [output for output in outputs(notebook) if output.output_type == "error"]
    assert not [output for output in outputs(notebook) if output.get("name") == "stderr"]


@pytest.mark.slow
def test_a_failed_assertion_fails_the_run(execute):
    cells = [
        new_code_cell(f"import sys; assert sys.prefix == {sys.prefix!r}"),
        new_code_cell("assert 1 + 1 == 3"),
    ]
    with pytest.raises(CellExecutionError, match=r"assert 1 \+ 1 == 3"):
        execute(new_notebook(cells=cells))
