"""The scores and class sizes that a command prints."""

from collections import Counter

from mimljax.cli import terminal
from mimljax.metrics import SCORE_NAMES


def show_scores(scores: dict[str, float]) -> None:
    terminal.show({SCORE_NAMES[name]: value for name, value in scores.items()})


def show_sizes(clusters: list[int], unit: str) -> None:
    sizes = sorted(Counter(clusters).items())
    terminal.show({f"Class {number}": f"{size} {unit}" for number, size in sizes if number >= 0})
