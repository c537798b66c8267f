"""Candidate new classes among the instances that a model calls novel."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mimljax.arguments import check_number
from mimljax.bags import Bags, memory
from mimljax.bags.rows import as_rows, draw
from mimljax.bags.screening import BagWarning, as_bags
from mimljax.estimators.novel_groups import NovelGroups
from mimljax.model.columns import Columns
from mimljax.model.predictions import Predictions
from mimljax.model.scaling import Scaling
from mimljax.review.background import Background, background_of
from mimljax.review.beside_known import NO_CLASS, UNNAMED, ranked_beside_known
from mimljax.review.recurrence import ranked_groups
from mimljax.review.sounds import Runs, sounds_of

_RUNS_AT_ONCE = 1024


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
    """`novel` are the numbers of instances, or of runs of them."""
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


class _Clustering(NamedTuple):
    runs: Runs
    clusters: np.ndarray
    distances: np.ndarray
    """From each run to the centre of its cluster."""
    merits: np.ndarray


def _by_recurrence(bags: Bags, is_novel: np.ndarray, count: int | None, seed: int) -> _Clustering:
    novel = _fitting_in_memory(bags, np.flatnonzero(is_novel), seed)
    rows, owners = rank_scaler(bags)(novel), bags.bag_of_instance[novel]
    return _Clustering(
        Runs(novel, novel, novel), *ranked_groups(rows, owners, bags.sizes, count, seed)
    )


def _apart_from(
    background: Background, bags: Bags, classes: np.ndarray, count: int | None, seed: int
) -> _Clustering | None:
    """`classes` numbers each instance's, or is `NO_CLASS` or `UNNAMED`."""
    runs = sounds_of(bags, background.salience, classes != NO_CLASS)
    runs = runs.select(_fitting_in_memory(bags, np.arange(len(runs.peaks)), seed))
    of_runs = runs.reduce(np.maximum, classes[runs.rows])
    is_unnamed = runs.reduce(np.minimum, classes[runs.rows]) == UNNAMED
    of_runs[is_unnamed & (of_runs == NO_CLASS)] = UNNAMED
    if NO_CLASS not in of_runs:
        return None
    starts = range(0, len(of_runs), _RUNS_AT_ONCE)
    parts = (runs.select(np.arange(len(of_runs))[start:][:_RUNS_AT_ONCE]) for start in starts)
    points = np.concatenate(
        [part.reduce(np.add, background.deviations(part.rows)) for part in parts]
    )
    found = ranked_beside_known(points, of_runs, count, seed)
    return _Clustering(runs.select(of_runs == NO_CLASS), *found)


def _grouped(
    bags: Bags, clustering: _Clustering | None, ranked: bool, n_examples: int
) -> NovelGroups:
    groups = np.full(len(bags.instances), -1)
    examples = []
    if clustering is not None:
        runs, clusters, distances, merits = clustering
        merits = merits if ranked else np.bincount(clusters, runs.sizes)
        found = np.unique(clusters)
        for number, cluster in enumerate(found[np.argsort(-merits[found], kind="stable")]):
            members = runs.select(clusters == cluster)
            groups[members.rows] = number
            nearest_first = members.peaks[np.argsort(distances[clusters == cluster])]
            examples.append(_typical(bags, nearest_first, n_examples))
    return NovelGroups(bags.split(groups), examples)


def _clustering(
    bags: Bags, classes: np.ndarray, background: Background | None, count: int | None, seed: int
) -> _Clustering | None:
    if background is not None:
        return _apart_from(background, bags, classes, count, seed)
    return _by_recurrence(bags, classes == NO_CLASS, count, seed) if NO_CLASS in classes else None


def _flat(values: Any, bags: Bags, what: str) -> np.ndarray:
    is_flat = isinstance(values, np.ndarray) and values.ndim == 1
    flat = values if is_flat else np.concatenate(list(values))
    if flat.shape != (len(bags.instances),):
        raise ValueError(
            f"There are {len(flat)} {what} for {len(bags.instances)} instances. Give one each."
        )
    return np.asarray(flat)


def _classes_of(bags: Bags, labels: Any) -> np.ndarray:
    """A number for each instance's class. Without `labels`, a bag's only label is taken for it."""
    if labels is not None:
        return np.unique(_flat(labels, bags, "labels").astype(str), return_inverse=True)[1]
    if bags.labels is None or not bags.class_names:
        return np.full(len(bags.instances), UNNAMED)
    is_single = (bags.labels.sum(1) == 1) & ~bags.unknown.any(1)
    return np.where(is_single, bags.labels.argmax(1), UNNAMED)[bags.bag_of_instance]


def group_novel(
    X: Any,
    novelty: Any,
    *,
    labels: Any = None,
    n_groups: int | None = None,
    background: bool = True,
    ranked: bool = True,
    threshold: float = 0.5,
    n_examples: int = 5,
    seed: int = 0,
) -> NovelGroups:
    """Cluster the novel instances, so that a person can name a group and not each instance.

    It is k-means. Groups are suggestions: look at their examples. Where most instances are novel,
    as in field sound, those that do not stand out from their bag's background get no group.

    Args:
        X: An `[n, features]` array for each bag, or `Bags`.
        novelty: An `[n]` array of scores for each bag, as from `novelty_scores`, or one flat
            `[instances]` array.
        labels: The instances' predicted classes in that form, as from `predict_instances`. Beside
            a background, they show how much a class varies, which makes better groups.
        n_groups: By default it is chosen.
        background: False looks for no background, and groups every novel instance.
        ranked: Put first the groups that look most like a class. False puts the largest first.
        threshold: An instance is novel if its score is above this.
        n_examples: The most examples for each group, each from another bag.
        seed: Seeds k-means.

    Returns:
        `NovelGroups`, with each group's examples and an `[n]` array of groups for each bag. An
        instance that is not novel, or is background, has the group -1.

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
    scores = _flat(novelty, bags, "novelty scores")
    classes = np.where(scores <= threshold, _classes_of(bags, labels), UNNAMED)
    classes[scores > threshold] = NO_CLASS
    found = background_of(bags, scores, threshold) if background else None
    return _grouped(bags, _clustering(bags, classes, found, n_groups, seed), ranked, n_examples)


class Candidates(NamedTuple):
    groups: NovelGroups | None
    """None if the model has no novel class."""
    background: Background | None


def candidates_of(
    predictions: Predictions,
    count: int | None = None,
    seed: int = 0,
    groups: NovelGroups | None = None,
) -> Candidates:
    """The groups are found unless they are given."""
    bags, novelty = predictions.bags, predictions.novelty
    if novelty is None:
        return Candidates(groups, None)
    background = background_of(bags, novelty)
    if groups is None:
        classes = np.where(novelty <= 0.5, predictions.probabilities.argmax(1), UNNAMED)
        classes[novelty > 0.5] = NO_CLASS
        groups = _grouped(bags, _clustering(bags, classes, background, count, seed), True, 5)
    return Candidates(groups, background)
