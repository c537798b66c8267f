"""The two tables that `python -m proofs` prints."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple


class Outcome(NamedTuple):
    result: str
    source: str
    cases: int
    worst_error: float
    twin_rejected: bool
    passed: bool


def print_outcomes(outcomes: Iterable[Outcome]) -> list[bool]:
    """Each as it arrives. Returns which passed."""
    row = "{:<50} {:<14} {:>5} {:>12}  {:<20} {}"
    print(
        row.format("Result", "Against", "Cases", "Worst error", "Wrong twin rejected", "").rstrip()
    )
    passed = []
    for result, source, cases, error, rejected, holds in outcomes:
        cells = cases, f"{error:.1e}", "yes" if rejected else "NO", "" if holds else "FAILED"
        print(row.format(result, source, *cells).rstrip(), flush=True)
        passed.append(holds)
    return passed


def print_answers(counts: Counter[tuple[str, str]]) -> list[str]:
    """Returns the solvers that answered no bag."""
    row, unreached = "{:<50} {:>9} {:>9}", []
    print("\n" + row.format("Bags answered by", "float64", "float32"))
    for name in dict.fromkeys(name for name, _ in counts):
        bags = [counts[name, dtype] for dtype in ("float64", "float32")]
        print(row.format(name, *bags))
        unreached += [] if any(bags) else [name]
    return unreached
