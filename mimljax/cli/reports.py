"""The report that `fit`, `predict` and `evaluate` may write. Importing this takes seconds."""

from collections.abc import Sequence

from mimljax.cli.outputs import Writer
from mimljax.model.fitted import Model
from mimljax.model.predictions import Predictions
from mimljax.report.page import render
from mimljax.review.candidates import Candidates, candidates_of


def writer(
    predictions: Predictions,
    models: Sequence[Model],
    title: str,
    caveat: str,
    notices: Sequence[str],
    candidates: Candidates | None = None,
) -> Writer:
    histories = [model.origin.report["history"] for model in models]
    candidates = candidates or candidates_of(predictions)
    page = render(predictions, histories, candidates, title=title, caveat=caveat, notices=notices)
    return lambda file: file.write(page.encode(errors="replace"))
