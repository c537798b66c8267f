"""Exact multi-instance multi-label learning on JAX: bags have labels, and instances get them."""

import importlib
from typing import TYPE_CHECKING, Any

from mimljax import scorers
from mimljax.bags import Bags, Batch
from mimljax.likelihood.binary import (
    milboost_weights,
    noisy_or_log_likelihood,
    per_class_log_likelihood,
)
from mimljax.likelihood.label_set import (
    bp_converged,
    label_probabilities,
    log_likelihood,
    most_likely_labels,
    posterior,
    sample_labels,
)
from mimljax.likelihood.one_of_k import one_of_k_log_likelihood
from mimljax.training.boosting import boost
from mimljax.training.driver import FitResult, fit
from mimljax.training.screening import BagWarning
from mimljax.training.steps import make_train_step

if TYPE_CHECKING:
    from mimljax import datasets, metrics, plots
    from mimljax.estimators.bamic import BAMIC
    from mimljax.estimators.bmcl import BMCL, SD
    from mimljax.estimators.discem import DiscEMClassifier
    from mimljax.estimators.evaluation import annotate, cross_validate
    from mimljax.estimators.m3ic import M3IC
    from mimljax.estimators.milboost import MILBoostClassifier
    from mimljax.estimators.miml import MIMLClassifier
    from mimljax.estimators.novel_groups import group_novel
    from mimljax.io.models import load
    from mimljax.io.read import read_bags

__version__ = "0.1.0"

__all__ = [
    "BAMIC",
    "BMCL",
    "M3IC",
    "SD",
    "BagWarning",
    "Bags",
    "Batch",
    "DiscEMClassifier",
    "FitResult",
    "MILBoostClassifier",
    "MIMLClassifier",
    "annotate",
    "boost",
    "bp_converged",
    "cross_validate",
    "datasets",
    "fit",
    "group_novel",
    "label_probabilities",
    "load",
    "log_likelihood",
    "make_train_step",
    "metrics",
    "milboost_weights",
    "most_likely_labels",
    "noisy_or_log_likelihood",
    "one_of_k_log_likelihood",
    "per_class_log_likelihood",
    "plots",
    "posterior",
    "read_bags",
    "sample_labels",
    "scorers",
]

# These need scikit-learn, pandas, matplotlib or an extra, so they load on first use.
_LAZY_MODULES = ("datasets", "metrics", "plots", "vision")
_LAZY_NAMES = {
    "BAMIC": "estimators.bamic",
    "BMCL": "estimators.bmcl",
    "M3IC": "estimators.m3ic",
    "SD": "estimators.bmcl",
    "DiscEMClassifier": "estimators.discem",
    "MILBoostClassifier": "estimators.milboost",
    "MIMLClassifier": "estimators.miml",
    "annotate": "estimators.evaluation",
    "cross_validate": "estimators.evaluation",
    "group_novel": "estimators.novel_groups",
    "load": "io.models",
    "read_bags": "io.read",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _LAZY_NAMES:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY_NAMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
