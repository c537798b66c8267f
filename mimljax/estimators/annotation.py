"""`annotate`: all of a classifier's answers at once."""

from typing import Any

from mimljax.bags.screening import as_bags
from mimljax.estimators.classifier import BagClassifier, fitted_model
from mimljax.model.predictions import Predictions
from mimljax.progress import Progress, ignore_progress

__all__ = ["Predictions", "annotate"]


def annotate(
    model: BagClassifier,
    bags: Any,
    *,
    use_labels: bool = False,
    likelihoods: bool = True,
    progress: Progress = ignore_progress,
) -> Predictions:
    """Gather all of a classifier's answers for some bags in one record.

    Args:
        model: A fitted `MIMLClassifier`, `MILBoostClassifier` or `DiscEMClassifier`.
        bags: `Bags`, with or without labels, or a list of `[n, features]` arrays.
        use_labels: Label the instances given their bag's labels, which `bags` must then hold.
        likelihoods: False leaves out the likelihood of the given labels, and the wait to compile
            it.
        progress: Called with the share of the work done and what is under way.

    Returns:
        `Predictions`, with `[bags, C]` answers for the bags and `[instances, C]` for the instances.

    Examples:
        >>> import mimljax
        >>> train, test = mimljax.datasets.digit_bags()
        >>> model = mimljax.MIMLClassifier("linear", penalty=0.03, novel_weight=0.9).fit(train)
        >>> predictions = mimljax.annotate(model, test, likelihoods=False)
        >>> names, _ = predictions.instance_labels()
        >>> test.split(names)[1].tolist()
        ['novel', 'novel', 'novel', '9', 'novel', '9', '3', '2', 'novel', '3']
    """
    return fitted_model(model).predict(
        as_bags(bags), use_labels=use_labels, likelihoods=likelihoods, progress=progress
    )
