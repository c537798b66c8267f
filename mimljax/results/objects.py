"""Tables of objects in photos: the findings that we write, and the truth that we read."""

import math
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from mimljax.bags.checks import some_of
from mimljax.bags.words import name_key
from mimljax.io.cells import as_number, as_text
from mimljax.io.common import DataError, Options, notice
from mimljax.io.tables.delimited import Delimited
from mimljax.io.tables.headers import header_position
from mimljax.results.tables import Table, text_column
from mimljax.vision.findings import Findings, Truth

_CORNERS = ("x0", "y0", "x1", "y1")


def object_table(findings: Findings) -> Table:
    objects = findings.objects
    corners = np.array([found.box or [np.nan] * 4 for found in objects], float).reshape(-1, 4)
    return {
        "image": text_column(found.image for found in objects),
        "class": np.array([found.cluster for found in objects], int),
        **dict(zip(_CORNERS, corners.T, strict=True)),
        "score": np.array([found.score for found in objects], float).round(4),
    }


def _rows(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, and its cells by column."""
    options = Options(bag_column="image")
    file = Delimited(path, options)
    table = None if header_position(file.head, options) is None else file.table()
    header = list(map(name_key, table.header)) if table else []
    wanted = ["image", "class", *(_CORNERS if set(_CORNERS) & set(header) else ())]
    if table is None or any(header.count(name) != 1 for name in wanted):
        raise DataError(
            f"{path}: it needs the columns image and class, and for boxes x0, y0, x1 and y1."
        )
    for line, *cells in (row for chunk in table.chunks for row in chunk.itertuples()):
        if any(map(as_text, cells)):
            yield f"{path}, line {line}", dict(zip(header, map(as_text, cells), strict=True))


def _box(cells: dict[str, str], place: str) -> list[tuple[float, ...]]:
    texts = [cells.get(name, "") for name in _CORNERS]
    if not any(texts):
        return []
    numbers = [as_number(text, "," if "," in text else ".") for text in texts]
    x0, y0, x1, y1 = (math.nan if number is None else number for number in numbers)
    if not (-math.inf < x0 < x1 < math.inf and -math.inf < y0 < y1 < math.inf):
        raise DataError(f"{place}: {texts} is no box. Give four numbers, x0 < x1 and y0 < y1.")
    return [(x0, y0, x1, y1)]


def read_truth(path: Path, photos: Collection[str]) -> dict[str, Truth]:
    """`image,class,x0,y0,x1,y1`, a row for each box. An image is a path, or a unique file name."""
    spellings = {name: unicodedata.normalize("NFC", name).strip() for name in photos}
    bare = Counter(text.rpartition("/")[2] for text in spellings.values())
    known = {text.rpartition("/")[2]: name for name, text in spellings.items()}
    known = {text: name for text, name in known.items() if bare[text] == 1}
    known |= {text: name for name, text in spellings.items()}
    truth: dict[str, Truth] = {}
    classes: dict[str, str] = {}
    unknown = []
    for place, cells in _rows(path):
        image = cells["image"] if cells["image"] in known else cells["image"].replace("\\", "/")
        if not cells["class"]:
            raise DataError(f"{place}: it has no class. Fill it in, or remove the line.")
        if image not in known:
            if bare[image]:
                raise DataError(f"{place}: several photos are named {image!r}. Give its subfolder.")
            unknown.append(image)
            continue
        name = classes.setdefault(" ".join(cells["class"].casefold().split()), cells["class"])
        if name != cells["class"]:
            notice(f"{path}: {cells['class']!r} is taken for the class {name!r}.")
        photo = truth.setdefault(known[image], Truth(name, []))
        if photo.name != name:
            raise DataError(
                f"{place}: {image!r} already has the class {photo.name!r}. Give each photo one."
            )
        photo.boxes.extend(_box(cells, place))
    if not truth:
        raise DataError(f"{path}: it names none of the photos. Give their paths from the folder.")
    if unknown:
        notice(f"{path}: these photos are not in the folder: {some_of(dict.fromkeys(unknown))}.")
    unscored = [name for name in photos if name not in truth]
    if unscored:
        notice(f"{path}: it does not name {some_of(unscored)}, so they are not scored.")
    return truth
