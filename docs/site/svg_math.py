"""Draws mathematics as SVG when the site is built, so a page needs no script, font or network."""

import functools
import html
from typing import Any
from xml.etree import ElementTree

import ziamath
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.writers.html5 import HTML5Translator

# Pixels to draw at, and pixels in an em of the page: the maths font is the smaller for its size.
_SIZE, _EM = 18, 16
_TALLEST = 30  # In ems.


@functools.cache
def _svg(latex: str, inline: bool) -> str:
    drawing = ziamath.Latex(latex, size=_SIZE, inline=inline, color="currentColor")
    if unknown := [text for text in drawing.mathml.itertext() if text[:1] == "\\" and text[1:]]:
        raise ValueError(f"{unknown[0]} is not a known command")
    svg = drawing.svgxml()
    _, top, width, height = (float(number) / _EM for number in svg.attrib["viewBox"].split())
    if height > _TALLEST:
        raise ValueError(r"ziamath overstretches \left and \right around a sum; use \Big")
    svg.attrib |= {"width": f"{width:.3f}em", "height": f"{height:.3f}em", "role": "img"}
    svg.attrib |= {"aria-label": latex, "style": f"vertical-align: {-top - height:.3f}em"}
    return ElementTree.tostring(svg, encoding="unicode")


def _visit(translator: HTML5Translator, node: nodes.Element) -> None:
    inline, latex = isinstance(node, nodes.math), " ".join(node.astext().split())
    try:
        body = _svg(latex, inline)
    except Exception as error:  # The LaTeX parser's errors have no class in common.
        logging.getLogger(__name__).warning("cannot draw %s: %s", latex, error, location=node)
        body = html.escape(latex)
    tag = "span" if inline else "div"
    translator.body.append(f"{translator.starttag(node, tag, '', CLASS='math')}{body}</{tag}>")
    raise nodes.SkipNode


def setup(app: Sphinx) -> dict[str, Any]:
    ziamath.config.svg2 = False  # Plain paths: shared glyphs would repeat their ids on a page.
    ziamath.config.precision = 2
    app.add_html_math_renderer("svg", (_visit, None), (_visit, None))
    return {"parallel_read_safe": True}
