"""The report that `fit`, `predict` and `evaluate` may write. Importing this takes seconds."""

from collections.abc import Sequence
from typing import Any

from mimljax.cli.outputs import Writer
from mimljax.estimators.annotation import Predictions
from mimljax.estimators.novel_groups import NovelGroups, group_novel
from mimljax.report.page import render


def novel_groups(predictions: Predictions, count: int | None = None) -> NovelGroups | None:
    if predictions.novelty is None:
        return None
    return group_novel(predictions.bags, predictions.novelty, n_groups=count)


def writer(
    predictions: Predictions,
    models: Sequence[Any],
    title: str,
    caveat: str,
    notices: Sequence[str],
    groups: NovelGroups | None = None,
) -> Writer:
    histories, groups = [model.history_ for model in models], groups or novel_groups(predictions)
    page = render(predictions, histories, groups, title=title, caveat=caveat, notices=notices)
    return lambda file: file.write(page.encode(errors="replace"))
