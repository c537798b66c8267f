"""Runs the checks, prints a report, and exits non-zero if any fails."""

import argparse
import sys

from proofs.runner import MODULES, run

parser = argparse.ArgumentParser("python -m proofs", description=__doc__)
parser.add_argument("modules", nargs="*", help=f"any of {', '.join(MODULES)}; by default all")
parser.add_argument("--optimised", action="store_true", help="compile with XLA's own defaults")
options = parser.parse_args()
if unknown := sorted(set(options.modules) - set(MODULES)):
    parser.error(f"there is no module {unknown[0]!r}. Choose from {', '.join(MODULES)}.")
sys.exit(0 if run(options.modules or MODULES, options.optimised) else 1)
