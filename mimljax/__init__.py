"""Exact multi-instance multi-label learning on JAX: bags have labels, and instances get them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mimljax import datasets, metrics, plots, scorers, testing
    from mimljax.bags import Bags, Batch
    from mimljax.bags.screening import BagWarning
    from mimljax.estimators.annotation import annotate
    from mimljax.estimators.bamic import BAMIC
    from mimljax.estimators.bmcl import BMCL, SD
    from mimljax.estimators.discem import DiscEMClassifier
    from mimljax.estimators.evaluation import cross_validate
    from mimljax.estimators.m3ic import M3IC
    from mimljax.estimators.milboost import MILBoostClassifier
    from mimljax.estimators.miml import MIMLClassifier
    from mimljax.estimators.novel_groups import group_novel
    from mimljax.io.answers import with_answers
    from mimljax.io.events import event_table
    from mimljax.io.models import load
    from mimljax.io.read import read_bags
    from mimljax.io.review import review_table
    from mimljax.likelihood.binary import milboost_weights, noisy_or_log_likelihood
    from mimljax.likelihood.contexts import Contexts
    from mimljax.likelihood.label_set import (
        bp_converged,
        log_likelihood,
        most_likely_labels,
        posterior,
        sample_labels,
    )
    from mimljax.likelihood.one_of_k import one_of_k_log_likelihood
    from mimljax.likelihood.per_class import per_class_log_likelihood
    from mimljax.likelihood.unlabelled import instance_probabilities, label_probabilities
    from mimljax.training.boosting import boost
    from mimljax.training.fit import FitResult, fit
    from mimljax.training.steps import make_train_step

__version__ = "0.1.0"

__all__ = [
    "BAMIC",
    "BMCL",
    "M3IC",
    "SD",
    "BagWarning",
    "Bags",
    "Batch",
    "Contexts",
    "DiscEMClassifier",
    "FitResult",
    "MILBoostClassifier",
    "MIMLClassifier",
    "annotate",
    "boost",
    "bp_converged",
    "cross_validate",
    "datasets",
    "event_table",
    "fit",
    "group_novel",
    "instance_probabilities",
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
    "review_table",
    "sample_labels",
    "scorers",
    "testing",
    "with_answers",
]

# Everything loads on first use, so that `mimljax inspect` need not wait for JAX.
_NAMES_IN = {
    "bags": ("Bags", "Batch"),
    "bags.screening": ("BagWarning",),
    "estimators.annotation": ("annotate",),
    "estimators.bamic": ("BAMIC",),
    "estimators.bmcl": ("BMCL", "SD"),
    "estimators.discem": ("DiscEMClassifier",),
    "estimators.evaluation": ("cross_validate",),
    "estimators.m3ic": ("M3IC",),
    "estimators.milboost": ("MILBoostClassifier",),
    "estimators.miml": ("MIMLClassifier",),
    "estimators.novel_groups": ("group_novel",),
    "io.answers": ("with_answers",),
    "io.events": ("event_table",),
    "io.models": ("load",),
    "io.read": ("read_bags",),
    "io.review": ("review_table",),
    "likelihood.binary": ("milboost_weights", "noisy_or_log_likelihood"),
    "likelihood.contexts": ("Contexts",),
    "likelihood.label_set": (
        "bp_converged",
        "log_likelihood",
        "most_likely_labels",
        "posterior",
        "sample_labels",
    ),
    "likelihood.one_of_k": ("one_of_k_log_likelihood",),
    "likelihood.per_class": ("per_class_log_likelihood",),
    "likelihood.unlabelled": ("instance_probabilities", "label_probabilities"),
    "training.boosting": ("boost",),
    "training.fit": ("FitResult", "fit"),
    "training.steps": ("make_train_step",),
}
_MODULES = ("bags", "datasets", "metrics", "plots", "scorers", "storage", "testing", "vision")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    for module, names in _NAMES_IN.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
