"""Scorers turn features into logits. Each module has a pure `init` and `apply`."""

from mimljax.scorers import linear, mlp, rbf, trees

__all__ = ["linear", "mlp", "rbf", "trees"]
