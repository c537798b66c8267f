"""Solvers: each has a pure `init` and `step`, and `base.step` compiles any of them."""

from mimljax.training.solvers.base import Solver
from mimljax.training.solvers.em import GeneralisedEM
from mimljax.training.solvers.lbfgs import LBFGS

SOLVERS: dict[str, Solver] = {"lbfgs": LBFGS(), "em": GeneralisedEM()}
