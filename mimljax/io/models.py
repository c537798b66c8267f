"""Loading saved models."""

import importlib
from typing import Any

from mimljax import storage

_MODULES = {
    "BAMIC": "estimators.bamic",
    "BMCL": "estimators.bmcl",
    "M3IC": "estimators.m3ic",
    "MILBoostClassifier": "estimators.milboost",
    "MIMLClassifier": "estimators.miml",
    "ObjectDiscovery": "vision.objects",
    "SD": "estimators.bmcl",
}


def load(path: storage.StrPath) -> Any:
    """Read a model that `save` wrote. This runs no code from the file."""
    record = storage.read(path)
    if "checkpoint" in record:
        raise ValueError(f"{path}: this is a checkpoint. Resume it with fit(..., checkpoint=path).")
    try:
        module = importlib.import_module(f"mimljax.{_MODULES[record['estimator']]}")
        return getattr(module, record["estimator"])._restore(record)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path}: this model is damaged, or needs a newer mimljax ({error!r}). "
            "Upgrade mimljax, or train the model again."
        ) from None
