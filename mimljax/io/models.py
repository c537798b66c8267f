"""Loading saved models."""

from mimljax import storage
from mimljax.estimators.classifier import BagClassifier
from mimljax.estimators.milboost import MILBoostClassifier
from mimljax.estimators.miml import MIMLClassifier

_ESTIMATORS: dict[str, type[BagClassifier]] = {
    "MILBoostClassifier": MILBoostClassifier,
    "MIMLClassifier": MIMLClassifier,
}


def load(path: storage.StrPath) -> BagClassifier:
    """Read a model that `save` wrote. This runs no code from the file."""
    content = storage.read(path)
    if "checkpoint" in content:
        raise ValueError(f"{path}: this is a checkpoint. Resume it with fit(..., checkpoint=path).")
    try:
        return _ESTIMATORS[content["estimator"]]._restore(content)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path}: this model is damaged, or needs a newer mimljax ({error!r}). "
            "Upgrade mimljax, or train the model again."
        ) from None
