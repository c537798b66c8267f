"""The default model beside hand-picked settings and two plain baselines, on the same folds."""

import argparse
import functools
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks import baselines
from benchmarks.default_sets import SETS, Split
from benchmarks.timing import machine, print_table
from mimljax import Bags, BagWarning, MIMLClassifier

HAND_PICKED = {
    "Linear": {"scorer": "linear", "contexts": False},
    "Linear, tilt 5": {"scorer": "linear", "contexts": 5},
    "Kernel": {"scorer": "rbf", "contexts": False},
    "Kernel, tilt 3": {"scorer": "rbf", "contexts": 3},
    "Kernel, generalised mean": {"scorer": "rbf", "bag_model": "generalised_mean"},
}
BASELINES = {"Inherited": baselines.inherited_labels, "Forest": baselines.pooled_forest}
RESAMPLES = 100

Scores = tuple[np.ndarray, np.ndarray]
"""Of the test bags and of their instances, each with a column for each class."""


def classifier(settings: dict, train: Bags, test: Bags) -> Scores:
    model = MIMLClassifier(**settings).fit(train, train.labels.astype(int))
    instances = np.concatenate(model.predict_instance_proba(test))
    return model.predict_proba(test), instances[:, -len(train.class_names) :]


MODELS: dict[str, Callable[[Bags, Bags], Scores]] = {
    "Default": functools.partial(classifier, {}),
    **{
        name: functools.partial(classifier, settings | {"miss_rate": 0})
        for name, settings in HAND_PICKED.items()
    },
    **BASELINES,
}


def _curve(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> Scores:
    """For each row of weights, the positives and the negatives at each score from the top."""
    order = np.argsort(-scores)
    starts = np.flatnonzero(np.diff(scores[order], prepend=np.inf))
    positives, negatives = (
        np.add.reduceat(weights[:, order] * (truth[order] == value), starts, 1) for value in (1, 0)
    )
    return positives, negatives


def _auc(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    above = positives.cumsum(1) - positives / 2
    return (above * negatives).sum(1) / positives.sum(1) / negatives.sum(1)


def _ap(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    precision = positives.cumsum(1) / np.maximum((positives + negatives).cumsum(1), 1)
    return (precision * positives).sum(1) / positives.sum(1)


def _over_classes(area, truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # A class that a draw lacks is left out of its mean.
        columns = zip(truth.T, scores.T, strict=True)
        return np.nanmean([area(*_curve(*column, weights)) for column in columns], 0)


class Measured(NamedTuple):
    """Each is on the test bags as they are, and then on each draw of them with replacement."""

    auc: np.ndarray
    ap: np.ndarray
    seconds: float


def measure(model: Callable[[Bags, Bags], Scores], split: Split, fold: int) -> Measured:
    start = time.perf_counter()
    of_bags, of_instances = model(split.train, split.test)
    seconds, count = time.perf_counter() - start, len(split.test)
    draws = np.random.default_rng(fold).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    weights = np.vstack([np.ones(count), draws]).astype(np.float32)
    auc, ap = (
        _over_classes(_auc, split.test.labels, of_bags, weights),
        np.full(len(weights), np.nan),
    )
    if split.truth is not None:
        ap = _over_classes(_ap, split.truth, of_instances, weights[:, split.test.bag_of_instance])
    return Measured(auc, ap, seconds)


def _cells(by_model: dict[str, np.ndarray]) -> list[str]:
    """Beside a baseline stands the standard error of its difference from the default."""

    def cell(name: str) -> str:
        text = f"{by_model[name][0]:.3f}"
        if name not in BASELINES or "Default" not in by_model:
            return text
        return f"{text} ({np.nanstd((by_model[name] - by_model['Default'])[1:]):.3f})"

    return list(map(cell, by_model))


def rows(names: list[str], models: list[str]):
    yield "Data", "Score", *models
    for name in names:
        splits = list(SETS[name]())
        means = {}
        for model in models:
            folds = [measure(MODELS[model], split, fold) for fold, split in enumerate(splits)]
            means[model] = Measured(*(np.nanmean(part, 0) for part in zip(*folds, strict=True)))
        yield name, "Bag AUC", *_cells({model: mean.auc for model, mean in means.items()})
        if splits[0].truth is not None:
            yield "", "Instance AP", *_cells({model: mean.ap for model, mean in means.items()})
        yield "", "Seconds", *(f"{mean.seconds:.0f}" for mean in means.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    chosen = parser.parse_args()
    warnings.simplefilter("ignore", BagWarning)  # Five bags of Birds are left out of training.
    warnings.filterwarnings("ignore", "Mean of empty slice")
    print(machine())
    print_table(rows(chosen.data, chosen.models))


if __name__ == "__main__":
    main()
