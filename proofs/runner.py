"""Runs the checks, a few processes at a time."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence

from proofs import compiling, report
from proofs.report import Outcome

_PAPERS = (
    "zhu_theorem1", "zhu_theorem2", "pham_surrogate", "pham_proposition1", "symbolic", "saturated",
    "one_class", "one_of_k", "recursion", "certificate", "louis", "errata",
)  # fmt: skip
# The longest come first, so that the workers finish together.
_LIBRARY = "solvers", "imperfect", "packed", "bag_models", "predictions", "assignments", "per_class"
MODULES = (*_PAPERS, *_LIBRARY)


def _run(optimised: bool, modules: Sequence[str]) -> tuple[list[Outcome], Counter[tuple[str, str]]]:
    import mimljax.compiling
    from proofs import tally
    from proofs.harness import checks_in

    if not optimised:  # Or `host_jit` would override the flags. The process is ours alone.
        mimljax.compiling._compiler_options = dict
    with tally.counting() as counts:
        outcomes = [check.run() for module in modules for check in checks_in(module)]
    return outcomes, counts.copy()


def run(modules: Sequence[str], optimised: bool) -> bool:
    """Prints the report, and returns whether all is well."""
    # The papers' checks share compiled programs, so they share a process.
    groups = [_PAPERS, *([module] for module in _LIBRARY)]
    tasks = [own for group in groups if (own := [name for name in group if name in modules])]
    counts: Counter[tuple[str, str]] = Counter()

    def outcomes() -> Iterator[Outcome]:
        with compiling.workers(optimised) as pool:
            for some, more in pool.map(functools.partial(_run, optimised), tasks):
                counts.update(more)
                yield from some

    passed = report.print_outcomes(outcomes())
    unreached = report.print_answers(counts)
    print(f"\n{sum(passed)} passed, {passed.count(False)} failed")
    if unreached and set(modules) == set(MODULES):
        print(f"FAILED: no check reaches {'; '.join(unreached)}. Add one with a shape that does.")
        return False
    return all(passed)
