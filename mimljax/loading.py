"""Loading saved models."""

import importlib
from collections.abc import Callable
from typing import Any

from mimljax import storage
from mimljax.estimators.predictor import SavedClassifier

_MODULES = {
    "BAMIC": "discovery.bamic",
    "BMCL": "discovery.bmcl",
    "M3IC": "discovery.m3ic",
    "MILBoostClassifier": "estimators.milboost",
    "MIMLClassifier": "estimators.miml",
    "ObjectDiscovery": "vision.objects",
    "SD": "discovery.bmcl",
}


def _open(path: storage.StrPath, restore: Callable[[dict[str, Any]], Any]) -> Any:
    record = storage.read(path)
    if "checkpoint" in record:
        raise ValueError(f"{path}: this is a checkpoint. Resume it with fit(..., checkpoint=path).")
    try:
        return restore(record)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path}: this model is damaged, or needs a newer mimljax ({error!r}). "
            "Upgrade mimljax, or train the model again."
        ) from None


def _estimator(record: dict[str, Any]) -> Any:
    module = importlib.import_module(f"mimljax.{_MODULES[record['estimator']]}")
    return getattr(module, record["estimator"])._restore(record)


def load(path: storage.StrPath) -> Any:
    """Read a model that `save` or a command wrote. This runs no code from the file.

    Every release opens the files of earlier ones.

    Args:
        path: The model file.

    Returns:
        The fitted estimator, of the class that was saved. That is `MIMLClassifier`,
        `MILBoostClassifier`, `BMCL`, `SD`, `BAMIC`, `M3IC` or `vision.ObjectDiscovery`.

    Raises:
        ValueError: If the file is damaged, is not a model, or needs a newer mimljax.

    Examples:
        >>> import tempfile
        >>> import mimljax
        >>> model = mimljax.SD(2).fit([[[0.0]], [[0.2]], [[5.0]]])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/model.mimljax")
        ...     loaded = mimljax.load(f"{folder}/model.mimljax")
        >>> loaded.predict([[[4.8]], [[0.1]]]).tolist()
        [1, 0]
    """
    return _open(path, _estimator)


def load_to_predict(path: storage.StrPath) -> Any:
    """`load`, but a classifier comes as a `SavedClassifier`, which is quicker to import."""

    def restore(record: dict[str, Any]) -> Any:
        is_classifier = record["estimator"] in SavedClassifier.SCORERS
        return SavedClassifier(record) if is_classifier else _estimator(record)

    return _open(path, restore)
