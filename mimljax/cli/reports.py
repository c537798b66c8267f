"""The report that `fit`, `predict` and `evaluate` may write. Importing this takes seconds."""

from collections.abc import Sequence
from typing import Any

from mimljax.cli.outputs import Writer
from mimljax.estimators.annotation import Predictions
from mimljax.estimators.novel_groups import NovelGroups
from mimljax.report.page import render
from mimljax.review.question_table import ranked_groups


def writer(
    predictions: Predictions,
    models: Sequence[Any],
    title: str,
    caveat: str,
    notices: Sequence[str],
    groups: NovelGroups | None = None,
) -> Writer:
    histories, groups = [model.history_ for model in models], groups or ranked_groups(predictions)
    page = render(predictions, histories, groups, title=title, caveat=caveat, notices=notices)
    return lambda file: file.write(page.encode(errors="replace"))
