"""The scores and class sizes that a command prints."""

import math
from collections import Counter

from mimljax.cli import terminal
from mimljax.metrics import SCORE_NAMES
from mimljax.model.predictions import Predictions
from mimljax.results.scores import Score, score_table


def _as_text(score: Score) -> str:
    spread = "" if math.isnan(score.spread) else f"sd over folds {score.spread:.3f}, "
    return f"{score.value:.3f}  ({spread}trivial guess {score.trivial:.3f})"


def show_score_table(predictions: Predictions, *, timed_only: bool = False) -> None:
    scores = score_table(predictions)
    if timed_only:
        scores = {name: scores[name] for name in scores if name.startswith(("window", "event"))}
    if not scores and not timed_only:
        terminal.say("The held-out bags have no labels to score by.")
    terminal.show({SCORE_NAMES[name]: _as_text(score) for name, score in scores.items()})


def show_scores(scores: dict[str, float]) -> None:
    terminal.show({SCORE_NAMES[name]: value for name, value in scores.items()})


def show_sizes(clusters: list[int], unit: str) -> None:
    sizes = sorted(Counter(clusters).items())
    terminal.show({f"Class {number}": f"{size} {unit}" for number, size in sizes if number >= 0})
