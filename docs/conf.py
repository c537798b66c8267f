"""The site's settings. The sources are read from the repository's root, as GitHub reads them."""

import shutil
import sys
from pathlib import Path

from sphinx.application import Sphinx

import mimljax

sys.path.insert(0, str(Path(__file__).parent / "site"))

project = html_title = "mimljax"
release = mimljax.__version__
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "api_reference",
    "svg_math",
]

root_doc = "README"
include_patterns = [
    "README.md",
    "CHANGELOG.md",
    "docs/*.md",
    "docs/reference/*.rst",
    "notebooks/*.ipynb",
]
exclude_patterns = [".*", "build"]  # Or Sphinx would walk through every virtual environment.
nitpicky = True
nitpick_ignore_regex = [("py:exc", r"\w+(Error|Warning)")]  # Other projects' have no page here.

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
nb_execution_mode = "off"

default_role = "code-or-link"
autodoc_typehints = "none"  # The docstrings give shapes, which say more.
autodoc_member_order = "bysource"
autosummary_generate = False
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_numpy_docstring = napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_math_renderer = "svg"
html_static_path = ["site/static"]
html_css_files = ["mimljax.css"]
html_copy_source = html_show_copyright = html_domain_indices = False
copybutton_prompt_text = r">>> |\.\.\. "
copybutton_prompt_is_regexp = True


def add_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    """The README cannot hold it, since GitHub would show it as code."""
    if name == root_doc:
        source[0] += "\n" + (app.srcdir / "docs/site/navigation.txt").read_text("utf-8")


def add_index_page(app: Sphinx, error: Exception | None) -> None:
    if error is None and app.builder.name == "html":
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
    app.connect("build-finished", add_index_page)
