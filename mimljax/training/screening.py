"""Which bags a bag model can be trained on, and how."""

import warnings
from typing import Any

import numpy as np

from mimljax.bags import Bags, Packed
from mimljax.bags.checks import some_of
from mimljax.bags.layout import Demand
from mimljax.likelihood.bag_models import BagModel
from mimljax.likelihood.inputs import refuse_large_label_set

_COMMON = 0.1


class BagWarning(UserWarning):
    """Some bags were left out, or treated differently from the rest."""


def demand_of(bags: Bags, model: BagModel) -> Demand:
    labels = bags.require_labels() if model.bounds_labels else None
    return Demand.of(bags.sizes, labels, model.approximate_above)


def pack(bags: Bags, model: BagModel, weights: np.ndarray | None = None) -> Packed:
    return bags.packed(
        weights=weights, bound_labels=model.bounds_labels, approximate_above=model.approximate_above
    )


def unusable_bags(bags: Bags, model: BagModel) -> tuple[np.ndarray, list[str]]:
    """The bags that the model cannot explain, and a sentence for each reason."""
    sizes, counts = bags.sizes, bags.require_labels().sum(1)
    unusable, sentences = np.zeros(len(bags), bool), []
    for reason, found in ({"are empty": sizes == 0} | model.impossible(sizes, counts)).items():
        named = np.flatnonzero(found & ~unusable).tolist()
        if len(named):
            names = some_of(bags.ids[bag] for bag in named)
            sentences.append(f"{len(named)} of {len(bags)} bags {reason}: {names}.")
        unusable |= found
    if np.mean(unusable & (counts > sizes) & (sizes > 0)) >= _COMMON:
        sentences.append(
            'The per-class noisy-OR bag model (bag_model="noisy_or", or --bag-model noisy_or) '
            "lets an instance carry several labels."
        )
    return unusable, sentences


def refuse_large_label_sets(bags: Bags, model: BagModel) -> None:
    demand = demand_of(bags, model)
    if len(counts := np.where(demand.approximate, 0, demand.counts)):
        bag = int(counts.argmax())
        refuse_large_label_set(int(counts[bag]), int(demand.sizes[bag]), f"Bag {bags.ids[bag]!r}")


def warn_of_approximation(bags: Bags, model: BagModel) -> None:
    demand = demand_of(bags, model)
    if approximated := np.count_nonzero(demand.approximate):
        which = f", those with more than {demand.most_exact} labels" * (demand.most_exact >= 0)
        warnings.warn(
            f"Belief propagation approximates {approximated} of {len(bags)} bags{which}.",
            BagWarning,
            stacklevel=4,
        )


def refuse_same_labels(labels: np.ndarray) -> None:
    if (labels == labels[0]).all():
        raise ValueError(
            "Every bag has the same labels, so nothing tells the classes apart. "
            "Add bags with other labels, or with none."
        )


def training_weights(bags: Bags, model: BagModel, weights: Any, unusable: str) -> np.ndarray:
    """The bags' weights, with 0 for those that are left out."""
    if unusable not in ("warn", "error"):
        raise ValueError(f'unusable must be "warn" or "error", not {unusable!r}.')
    if not len(bags):
        raise ValueError("There are no bags to train on.")
    refuse_large_label_sets(bags, model)
    left_out, sentences = unusable_bags(bags, model)
    kept = np.where(left_out, 0, bags.checked_weights(weights))
    if not kept.any():
        raise ValueError(" ".join(["No bag is left to train on.", *sentences]))
    if sentences and unusable == "error":
        raise ValueError(
            " ".join(
                [*sentences, 'Mend them, or leave them out with unusable="warn" (no --strict).']
            )
        )
    if sentences:
        warnings.warn(" ".join(["Left out of training:", *sentences]), BagWarning, stacklevel=3)
    warn_of_approximation(bags, model)
    return kept
