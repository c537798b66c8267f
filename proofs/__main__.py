"""Runs every check, prints a table, and exits non-zero if any fails."""

import importlib
import sys
from collections.abc import Iterable

from proofs.harness import Check

MODULES = (
    "zhu_theorem1", "zhu_theorem2", "pham_surrogate", "pham_proposition1", "symbolic", "saturated",
    "one_class", "one_of_k", "recursion", "certificate", "louis", "imperfect", "errata",
)  # fmt: skip


def checks_in(module: str) -> list[Check]:
    values = vars(importlib.import_module(f"proofs.{module}")).values()
    members = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return [member for member in members if isinstance(member, Check)]


def main(checks: Iterable[Check]) -> int:
    row = "{:<44} {:<14} {:>5} {:>12}  {:<20} {}"
    print(
        row.format("Result", "Equation", "Cases", "Worst error", "Wrong twin rejected", "").rstrip()
    )
    passed = []
    for check in checks:
        outcome = check.run()
        cells = (
            outcome.cases,
            f"{outcome.worst_error:.1e}",
            "yes" if outcome.twin_rejected else "NO",
        )
        print(
            row.format(
                check.result, check.source, *cells, "" if outcome.passed else "FAILED"
            ).rstrip(),
            flush=True,
        )
        passed.append(outcome.passed)
    print(f"\n{sum(passed)} passed, {passed.count(False)} failed")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(check for module in MODULES for check in checks_in(module)))
