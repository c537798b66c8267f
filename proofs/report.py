"""The two tables that `python -m proofs` prints."""

from collections import Counter
from collections.abc import Iterable

from proofs.harness import Outcome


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


def print_answers(solvers: Iterable[str], counts: Counter[tuple[str, str]]) -> list[str]:
    """Returns the solvers that answered no bag."""
    row, unreached = "{:<50} {:>9} {:>9}", []
    print("\n" + row.format("Bags answered by", "float64", "float32"))
    for name in solvers:
        bags = [counts[name, dtype] for dtype in ("float64", "float32")]
        print(row.format(name, *bags))
        unreached += [] if any(bags) else [name]
    return unreached
