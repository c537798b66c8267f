"""Loading saved models."""

import importlib
from typing import Any

from mimljax import storage
from mimljax.model import files
from mimljax.model.scorers import Net, OwnScorer

# Each is imported only when a file names it, since `vision` needs an extra.
_MODULES = {
    "BAMIC": "discovery.bamic",
    "BMCL": "discovery.bmcl",
    "M3IC": "discovery.m3ic",
    "MILBoostClassifier": "estimators.milboost",
    "MIMLClassifier": "estimators.miml",
    "ObjectDiscovery": "vision.objects",
    "SD": "discovery.bmcl",
}


def load(path: storage.StrPath, *, scorer: Net | None = None) -> Any:
    """Read a model that `save` or a command wrote. This runs no code from the file.

    Every release opens the files of earlier ones.

    Args:
        path: The model file.
        scorer: For a model that was trained with a net of your own, that net. The file holds its
            parameters.

    Returns:
        The fitted estimator, of the class that was saved. That is `MIMLClassifier`,
        `MILBoostClassifier`, `BMCL`, `SD`, `BAMIC`, `M3IC` or `vision.ObjectDiscovery`.

    Raises:
        ValueError: If the file is damaged, is not a model, or needs a newer mimljax; or if
            `scorer` is not the one that the model was trained with.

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
    with files.opened(path) as record:
        name = record["estimator"]
        kind = getattr(importlib.import_module(f"mimljax.{_MODULES[name]}"), name)
        model = files.from_record(record, scorer) if files.holds_model(record) else None
        if scorer is not None and not (model and isinstance(model.scorer, OwnScorer)):
            raise files.WrongScorer("this model has no scorer of your own. Leave scorer out.")
        if model is None:
            return kind._restore(record)
        return kind(**model.origin.arguments)._adopt(model)
