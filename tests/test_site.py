"""The README's command builds a whole site that needs no network, and fails on a broken link."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from nbformat.v4 import new_markdown_cell, new_notebook

from tests import public

ROOT = Path(__file__).parents[1]


def build(root: Path, site: Path) -> subprocess.CompletedProcess[str]:
    (line,) = re.findall(r"^\S*sphinx-build (.*)", (ROOT / "README.md").read_text("utf-8"), re.M)
    command = [sys.executable, "-m", "sphinx", "-q", *shlex.split(line)[:-1], site]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)


class Page(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.ids: set[str] = set()
        self.links: list[tuple[str, str]] = []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.ids |= {value for name, value in attrs if name == "id" and value}
        self.links += [(tag, value) for name, value in attrs if name in ("href", "src") and value]


def bad_links(site: Path) -> Iterator[str]:
    """Those that lead nowhere, and those that a browser would fetch from the network unasked."""
    pages = {path.resolve(): Page(path) for path in site.rglob("*.html")}
    links = {path: page.links for path, page in pages.items()}
    for path in site.rglob("*.css"):
        found = re.findall(r"""(?:url\(|@import (?=["']))["']?([^"')]+)""", path.read_text("utf-8"))
        links[path] = [("style", link) for link in found]
    for path, own in links.items():
        for tag, link in own:
            url = urlsplit(link)
            if url.scheme or url.netloc:
                is_good = tag == "a" or url.scheme == "data"
            else:
                target = (path.parent / unquote(url.path)).resolve() if url.path else path
                has_anchor = target in pages and unquote(url.fragment) in pages[target].ids
                is_good = target.is_file() and (has_anchor or not url.fragment)
            if not is_good:
                yield f"{path.name}: {link}"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build") / "site"
    done = build(ROOT, folder)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.mark.slow
def test_every_link_leads_somewhere_and_nothing_is_fetched(site):
    assert (site / "index.html").is_file()
    assert list(bad_links(site)) == []


@pytest.mark.slow
def test_every_public_name_has_an_entry(site):
    expected = set()
    for name, value in public.names().items():
        expected |= {name, *(f"{name}.{member}" for member in public.members(value))}
    entries = set().union(*(Page(path).ids for path in site.glob("docs/reference/*.html")))
    assert expected - entries == set()
    assert not [name for name in entries if name.endswith(("_request", "get_metadata_routing"))]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", ["docs/likelihood", "docs/reference/likelihoods", "notebooks/1_theorem1"]
)
def test_mathematics_is_drawn_and_the_page_can_be_found(site, page):
    text = (site / f"{page}.html").read_text("utf-8")
    assert re.search(r'<div class="math"><svg [^>]*aria-label="[^"]*\\sum', text)
    index = json.loads((site / "searchindex.js").read_text("utf-8").partition("(")[2][:-1])
    assert index["docnames"].index(page) in index["terms"]["softmax"]


@pytest.mark.slow
def test_each_mistake_fails_the_build(tmp_path):
    shutil.copytree(ROOT / "docs/site", tmp_path / "docs/site")
    shutil.copy(ROOT / "docs/conf.py", tmp_path / "docs")
    (tmp_path / "notebooks").mkdir()
    navigation = "```{toctree}\ndocs/page\nnotebooks/book\n```\n"
    (tmp_path / "docs/site/navigation.txt").write_text(navigation)
    (tmp_path / "README.md").write_text("# Front\n\n## A heading\n")

    def build_with(in_page: str, in_notebook: str) -> subprocess.CompletedProcess[str]:
        sound = "# Title\n\n[good](../README.md#a-heading), $x^2$ "
        (tmp_path / "docs/page.md").write_text(sound + in_page)
        notebook = new_notebook(cells=[new_markdown_cell(sound + in_notebook)])
        nbformat.write(notebook, tmp_path / "notebooks/book.ipynb")
        return build(tmp_path, tmp_path / "build/site")

    done = build_with("", "")
    assert done.returncode == 0, done.stderr
    mistakes = [
        "[a](../NAME.md)",
        "[a](../notebooks/NAME.ipynb)",
        "[a](../README.md#NAME)",
        "[a](#NAME)",
        "![a](NAME.png)",
        r"$\NAME$",
    ]
    named = {
        f"{place}{letter}": mistake.replace("NAME", f"{place}{letter}")
        for place in ("inpage", "innotebook")
        for letter, mistake in zip("abcdef", mistakes, strict=True)
    }
    texts = list(named.values())
    done = build_with(" ".join(texts[: len(mistakes)]), " ".join(texts[len(mistakes) :]))
    assert done.returncode != 0
    assert [name for name in named if not re.search(f"WARNING.*{name}", done.stderr)] == []


@pytest.mark.parametrize(
    ("markup", "style", "bad"),
    [
        ('<a href="gone.html">', "", "page.html: gone.html"),
        ('<a href="page.html#gone">', "", "page.html: page.html#gone"),
        ('<img src="gone.png">', "", "page.html: gone.png"),
        ('<script src="//host.invalid/a.js"></script>', "", "page.html: //host.invalid/a.js"),
        ("", "src: url(https://host.invalid/a.woff)", "style.css: https://host.invalid/a.woff"),
        ("", '@import "https://host.invalid/a.css";', "style.css: https://host.invalid/a.css"),
    ],
)
def test_a_bad_link_is_noticed(markup, style, bad, tmp_path):
    sound = '<link href="style.css"><a id="top" href="#top"><a href="https://host.invalid">'
    (tmp_path / "page.html").write_text(sound + markup)
    (tmp_path / "style.css").write_text(style)
    assert list(bad_links(tmp_path)) == [bad]
