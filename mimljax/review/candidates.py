"""Candidate new classes among the instances that a model calls novel."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from mimljax.arguments import check_number
from mimljax.bags import Bags, memory
from mimljax.bags.rows import as_rows, draw
from mimljax.bags.screening import BagWarning, as_bags
from mimljax.estimators.novel_groups import NovelGroups
from mimljax.model.columns import Columns
from mimljax.model.predictions import Predictions
from mimljax.model.scaling import Scaling
from mimljax.review.recurrence import ranked_groups


def rank_scaler(bags: Bags) -> Callable[[np.ndarray], np.ndarray]:
    """A function from row numbers to their features' ranks. Missing values count as the median."""
    features = as_rows(Columns.learn(bags, impute=True).conform(bags).instances)
    scaling = Scaling.learn(features.affordable(), "rank")
    return lambda rows: scaling.apply(features.take(rows))


def _typical(bags: Bags, members: np.ndarray, count: int) -> list[tuple[str, int]]:
    """The first members, at most one from each bag."""
    owners = bags.bag_of_instance[members]
    firsts = np.sort(np.unique(owners, return_index=True)[1])[:count]
    return [(bags.ids[owners[i]], int(members[i] - bags.offsets[owners[i]])) for i in firsts]


def _fitting_in_memory(bags: Bags, novel: np.ndarray, seed: int) -> np.ndarray:
    most = memory.floats_for(memory.CANDIDATES) // bags.instances.shape[1]
    if not as_rows(bags.instances).is_on_disk or len(novel) <= most:
        return novel
    warnings.warn(
        f"The features are on disk, so only {most:,} of the {len(novel):,} novel instances, drawn "
        "at random, get a group. To group all, read them with on_disk=False (--in-memory).",
        BagWarning,
        stacklevel=3,
    )
    return draw(novel, most, seed)


def group_novel(
    X: Any,
    novelty: Any,
    *,
    n_groups: int | None = None,
    ranked: bool = True,
    threshold: float = 0.5,
    n_examples: int = 5,
    seed: int = 0,
) -> NovelGroups:
    """Cluster the novel instances, so that a person can name a group and not each instance.

    It is k-means on the features' ranks. Groups are suggestions: look at their examples.

    Args:
        X: An `[n, features]` array for each bag, or `Bags`.
        novelty: An `[n]` array of scores for each bag, as from `novelty_scores`, or one flat
            `[instances]` array.
        n_groups: By default it is chosen, up to 48.
        ranked: Put first the groups that look most like a class: those that recur within a few
            bags. False puts the largest first, which is often background.
        threshold: An instance is novel if its score is above this.
        n_examples: The most examples for each group, each from another bag.
        seed: Seeds k-means.

    Returns:
        `NovelGroups`, with each group's examples and an `[n]` array of groups for each bag. An
        instance that is not novel has the group -1.

    Raises:
        ValueError: If there is not one score for each instance.

    Examples:
        >>> import mimljax
        >>> bags = [[[0.0], [5.0], [9.0]], [[0.1], [5.1], [0.2]]]
        >>> novelty = [[0.9, 0.1, 0.8], [0.7, 0.2, 0.9]]
        >>> groups, examples = mimljax.group_novel(bags, novelty, n_groups=2, n_examples=1)
        >>> [in_bag.tolist() for in_bag in groups]
        [[0, -1, 1], [0, -1, 0]]
        >>> examples
        [[('1', 0)], [('0', 2)]]
    """
    bags = as_bags(X)
    if n_groups is not None:
        check_number("n_groups", n_groups, 1, whole=True)
    scores = (
        novelty
        if isinstance(novelty, np.ndarray) and novelty.ndim == 1
        else np.concatenate(list(novelty))
    )
    if scores.shape != (len(bags.instances),):
        raise ValueError(
            f"There are {len(scores)} novelty scores for {len(bags.instances)} instances. "
            "Give one each."
        )
    groups = np.full(len(scores), -1)
    examples = []
    novel = _fitting_in_memory(bags, np.flatnonzero(scores > threshold), seed)
    if len(novel):
        rows = rank_scaler(bags)(novel)
        bag_of_row = bags.bag_of_instance[novel]
        clusters, distances, recurrence = ranked_groups(
            rows, bag_of_row, bags.sizes, n_groups, seed
        )
        merits = recurrence if ranked else np.bincount(clusters)
        found = np.unique(clusters)
        for number, cluster in enumerate(found[np.argsort(-merits[found], kind="stable")]):
            members = novel[clusters == cluster]
            groups[members] = number
            nearest_first = members[np.argsort(distances[clusters == cluster])]
            examples.append(_typical(bags, nearest_first, n_examples))
    return NovelGroups(bags.split(groups), examples)


def candidates_of(
    predictions: Predictions, count: int | None = None, seed: int = 0
) -> NovelGroups | None:
    """The groups of novel instances, or None if the model has no novel class."""
    if predictions.novelty is None:
        return None
    return group_novel(predictions.bags, predictions.novelty, n_groups=count, seed=seed)
