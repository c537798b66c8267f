"""The questions as one page to answer on. It holds all that it shows, and needs no server."""

import base64
import hashlib
import itertools
import json
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from mimljax.io.cells import escape
from mimljax.model.predictions import Predictions
from mimljax.results.tables import Table, text_cells
from mimljax.review.answered_sounds import PATH, WINDOW
from mimljax.review.exhibits import Exhibit, Places, exhibits_for
from mimljax.review.questions import Question
from mimljax.templates import fill

MOST_QUESTIONS = 1000
_NOT_FACTS = {"bag", "novel_group", "why", "guess", "probability", "answer", "check", PATH}
_MOST_FACTS = 10
_LIKELIEST_SHOWN = 3


def is_page(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in (".html", ".htm")


def check_count(count: int) -> None:
    if count > MOST_QUESTIONS:
        raise ValueError(
            f"A page holds up to {MOST_QUESTIONS:,} questions, not {count:,}. Ask fewer, or write "
            "them to a .csv file."
        )


def _card(
    predictions: Predictions, question: Question, row: dict[str, Any], exhibit: Exhibit
) -> dict[str, Any]:
    bags = predictions.bags
    hidden = _NOT_FACTS | ({"instance", "file", WINDOW} if bags.sound else set())
    facts = [(name, cell) for name, cell in row.items() if name not in hidden and cell != ""]
    if bags.labels is not None and not bags.unknown[question.bag].all():
        given = itertools.compress(bags.class_names, bags.labels[question.bag])
        facts.insert(0, ("labels", "; ".join(map(str, given)) or "none"))
    likeliest = []
    if question.rows:
        probabilities = predictions.probabilities[question.rows].max(0)
        columns = np.argsort(-probabilities, kind="stable")[:_LIKELIEST_SHOWN]
        likeliest = [(predictions.classes[c], probabilities[c]) for c in columns]
    return {
        "row": row,
        "is_whole": not question.rows,
        "facts": facts[:_MOST_FACTS],
        "likeliest": [(name, chance) for name, chance in likeliest if chance >= 0.01],
        "exhibit": exhibit,
    }


def _class_answers(predictions: Predictions) -> list[tuple[str, str]]:
    """Each class, and the answer that names it. One that only earlier answers added is declared."""
    bags = predictions.bags
    listed = set(bags.class_names if bags.labels is not None else predictions.classes)
    if predictions.seldom_checked is not None:
        listed -= set(itertools.compress(predictions.classes, predictions.seldom_checked))
    return [
        (str(name), escape(str(name)) if name in listed else f"new: {name}")
        for name in predictions.classes
    ]


def render(
    predictions: Predictions,
    asked: Sequence[Question],
    table: Table,
    path: Path,
    places: Places,
) -> bytes:
    rows = [dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True)]
    exhibits = exhibits_for(predictions, asked, places)
    saved = {
        "header": list(map(escape, table)),
        "rows": list(zip(*map(text_cells, table.values()), strict=True)),
    }
    data = saved | {
        "key": hashlib.sha256(json.dumps(saved).encode()).hexdigest()[:16],
        "classes": _class_answers(predictions),
        "name": f"{path.stem}-answers.csv",
    }
    script = resources.files(__package__).joinpath("page.js").read_text("utf-8")
    text = fill(
        "review/page.html",
        cards=[_card(predictions, *parts) for parts in zip(asked, rows, exhibits, strict=True)],
        data=data,
        has_sound=any("audio" in exhibit for exhibit in exhibits),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return text.encode(errors="replace")
