"""Candidate new classes among the instances that a model calls novel."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

from mimljax.arguments import check_number
from mimljax.bags import Bags, disk
from mimljax.bags.screening import BagWarning
from mimljax.estimators.novel_groups import NovelGroups
from mimljax.model.scaling import Columns, Scaling
from mimljax.model.task import as_bags
from mimljax.review.recurrence import SMALLEST_TYPICAL_GROUP, kmeans, ranked_groups

_MOST_GROUPS = 10
_SAMPLE = 3000
_MOST_ENTRIES_READ = 2**24
_WEAKEST_SILHOUETTE = 0.1


def _best_clustering(rows: np.ndarray, n_groups: int | None, seed: int) -> KMeans:
    sample = np.random.default_rng(seed).permutation(rows)[:_SAMPLE]
    if n_groups is not None:
        return kmeans(sample, min(n_groups, len(sample)), seed)
    best, best_score = kmeans(sample, 1, seed), _WEAKEST_SILHOUETTE
    for count in range(2, min(_MOST_GROUPS, len(sample) // SMALLEST_TYPICAL_GROUP) + 1):
        candidate = kmeans(sample, count, seed)
        if (
            len(set(candidate.labels_)) > 1
            and (score := silhouette_score(sample, candidate.labels_)) > best_score
        ):
            best, best_score = candidate, score
    return best


def rank_scaler(bags: Bags) -> Callable[[np.ndarray], np.ndarray]:
    """From row numbers to the ranks of their features. A missing one counts as the median."""
    values = Columns.learn(bags, impute=True).conform(bags).instances
    scaling = Scaling.learn(disk.sample(values), "rank")
    return lambda rows: scaling.apply(values[rows])


def _typical(bags: Bags, members: np.ndarray, count: int) -> list[tuple[str, int]]:
    """The first members, at most one from each bag."""
    owners = bags.bag_of_instance[members]
    firsts = np.sort(np.unique(owners, return_index=True)[1])[:count]
    return [(bags.ids[owners[i]], int(members[i] - bags.offsets[owners[i]])) for i in firsts]


def _fitting_in_memory(bags: Bags, novel: np.ndarray, seed: int) -> np.ndarray:
    most = _MOST_ENTRIES_READ // bags.instances.shape[1]
    if not isinstance(bags.instances, disk.DiskArray) or len(novel) <= most:
        return novel
    warnings.warn(
        f"The features are on disk, so only {most:,} of the {len(novel):,} novel instances, drawn "
        "at random, get a group. To group all, read them with on_disk=False (--in-memory).",
        BagWarning,
        stacklevel=3,
    )
    return np.sort(np.random.default_rng(seed).permutation(novel)[:most])


def group_novel(
    X: Any,
    novelty: Any,
    *,
    n_groups: int | None = None,
    ranked: bool = False,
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
        n_groups: By default the number, up to ten, with the best silhouette; if `ranked`, up to 48.
        ranked: Use the bags too, and put first the groups that look most like a class: those that
            recur within a few bags. Without it the largest comes first, which is often background.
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
        >>> [own.tolist() for own in groups]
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
    novel, groups, examples = np.flatnonzero(scores > threshold), np.full(len(scores), -1), []
    if len(novel := _fitting_in_memory(bags, novel, seed)):
        rows = rank_scaler(bags)(novel)
        if ranked:
            owners = bags.bag_of_instance[novel]
            nearest, distance, merits = ranked_groups(rows, owners, bags.sizes, n_groups, seed)
        else:
            distances = _best_clustering(rows, n_groups, seed).transform(rows)
            nearest, distance = distances.argmin(1), distances.min(1)
            merits = np.bincount(nearest)
        found = np.unique(nearest)
        for number, cluster in enumerate(found[np.argsort(-merits[found], kind="stable")]):
            members = novel[nearest == cluster]
            groups[members] = number
            examples.append(
                _typical(bags, members[np.argsort(distance[nearest == cluster])], n_examples)
            )
    return NovelGroups(bags.split(groups), examples)
