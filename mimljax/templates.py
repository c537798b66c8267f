"""Jinja escapes every value that fills a page, so users' text stays text."""

import math
from typing import Any

import jinja2
import numpy as np


def _cell(value: Any) -> Any:
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else "impossible" if value == -math.inf else f"{value:.3f}"
    return value


def fill(template: str, **values: Any) -> str:
    """`template` is a path within the package."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mimljax", "."),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["cell"] = _cell
    return environment.get_template(template).render(**values).lstrip()
