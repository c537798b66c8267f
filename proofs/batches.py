"""Seeded batches of bags, and what the label-set model must say of them, by `unions`."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

import mimljax
from proofs import unions


class Expected(NamedTuple):
    value: np.ndarray
    posterior: np.ndarray
    prior: np.ndarray
    """Each instance's probabilities without the bag's labels."""

    @property
    def gradient(self) -> np.ndarray:
        """Theorem 1, which `zhu_theorem1` and `imperfect` check by autodiff."""
        return (self.posterior - self.prior) * np.isfinite(self.value)[:, None, None]


@dataclasses.dataclass(frozen=True)
class Batch:
    """The arguments of `log_likelihood`. Column 0 is the novel class."""

    logits: np.ndarray
    labels: np.ndarray
    mask: np.ndarray
    novel_weight: float = 1.0
    unknown: Any = None
    allowed: Any = None
    miss_rate: float = 0.0
    contexts: Any = None

    @property
    def keywords(self) -> dict[str, Any]:
        given = {"unknown": self.unknown, "allowed": self.allowed, "contexts": self.contexts}
        return given | ({"miss_rate": self.miss_rate} if self.miss_rate else {})

    def take(self, bags: np.ndarray) -> "Batch":
        names = "logits", "labels", "mask", "unknown", "allowed"
        given = {name: part for name in names if (part := getattr(self, name)) is not None}
        return dataclasses.replace(self, **{name: part[bags] for name, part in given.items()})

    def possible(self) -> "Batch":
        return self.take(np.isfinite(self.expected.value))

    def as_bags(self) -> "mimljax.Bags":
        """Ragged, with each instance's logits as its features."""
        names, known = ["novel", *map(str, range(self.labels.shape[1]))], None
        if self.allowed is not None:
            rows = (allowed[mask] for allowed, mask in zip(self.allowed, self.mask, strict=True))
            known = [[None if row.all() else names[row.argmax()] for row in own] for own in rows]
        instances = [logits[mask] for logits, mask in zip(self.logits, self.mask, strict=True)]
        return mimljax.Bags.from_list(
            instances, self.labels, class_names=names[1:], unknown=self.unknown, known=known
        )

    @property
    def padded_with_nan(self) -> np.ndarray:
        return np.where(self.mask[..., None], self.logits, np.nan)

    @property
    def p(self) -> np.ndarray:
        return softmax(self.logits, 2) * self.mask[..., None]

    @property
    def factors(self) -> np.ndarray:
        """What an instance's taking a label multiplies the likelihood by."""
        weighted = self.p * np.append(self.novel_weight, np.ones(self.labels.shape[1]))
        return weighted if self.allowed is None else weighted * self.allowed

    @property
    def shown(self) -> np.ndarray:
        """`[unions, C]`"""
        return unions.members(self.logits.shape[2])[:, 1:]

    @property
    def _checked(self) -> np.ndarray:
        return np.ones_like(self.labels) if self.unknown is None else ~self.unknown

    def union_weights(self) -> np.ndarray:
        """`[bags, unions]`: the total weight of the contexts that can show each union."""
        if self.contexts is None:
            return np.ones((len(self.labels), len(self.shown)))
        sets, log_weights = self.contexts
        strays = self.shown[:, None] & ~sets & self._checked[:, None, None]
        return ~strays.any(3) @ np.exp(log_weights)

    def report_chances(self) -> np.ndarray:
        """`[bags, unions]`: p(a labeller lists the bag's labels | the union)."""
        true, labels = self.shown & self._checked[:, None], self.labels[:, None]
        left_out, invented = (true & ~labels).sum(2), (labels & ~true).any(2)
        odds = self.miss_rate / (1 - self.miss_rate)
        return ((left_out == 0) + odds * (left_out == 1)) * ~invented / (1 + odds * true.sum(2))

    def _plain(self) -> unions.Sum:
        """Any other class makes a term 0, so the sum needs only column 0 and each bag's labels."""
        counts = self.labels.sum(1, keepdims=True)
        first = np.argsort(~self.labels, 1)[:, : counts.max()]
        columns = np.pad(first + 1, ((0, 0), (1, 0)))[:, None]
        is_label_set = np.arange(2 ** columns.shape[2]) >> 1 == 2**counts - 1
        own = np.take_along_axis(self.factors, columns, 2)
        value, by_column = unions.weighted_sum(own, self.mask, is_label_set)
        posterior = np.zeros(self.logits.shape)
        np.put_along_axis(posterior, columns, by_column, 2)
        return unions.Sum(value, posterior)

    @functools.cached_property
    def expected(self) -> Expected:
        if self.unknown is None and self.contexts is None and not self.miss_rate:
            return Expected(*self._plain(), self.p)
        weights = self.union_weights()
        joint = unions.weighted_sum(self.factors, self.mask, weights * self.report_chances())
        anything = unions.weighted_sum(self.p, self.mask, weights)
        return Expected(joint.log_total - anything.log_total, joint.posterior, anything.posterior)

    @functools.cached_property
    def label_probabilities(self) -> np.ndarray:
        weights = self.union_weights()
        total, *with_class = (
            unions.weighted_sum(self.p, self.mask, weights * counts).log_total
            for counts in (True, *self.shown.T)
        )
        return np.exp(with_class - total).T


def rounded(values: np.ndarray) -> np.ndarray:
    """To float32, so that both precisions and the witness start from the same numbers."""
    return values.astype(np.float32).astype(float)


def draw(
    bags: int,
    n: int,
    classes: int,
    most: int,
    *,
    spread: tuple[float, ...] = (1, 3, 20),
    seed: int = 0,
) -> Batch:
    """Bags of up to n instances and `most` labels. The first has both, and some are impossible.

    A wide spread of logits makes some labels so improbable that they underflow in float32.
    """
    rng = np.random.default_rng(seed)
    sizes = np.append(n, rng.integers(0, n + 1, bags - 1))
    counts = np.append(most, rng.integers(0, most + 1, bags - 1))
    labels = rng.permuted(np.arange(classes) < counts[:, None], axis=1)
    logits = rng.normal(size=(bags, n, classes + 1)) * np.resize(spread, bags)[:, None, None]
    return Batch(rounded(logits), labels, rng.permuted(np.arange(n) < sizes[:, None], axis=1))


def mostly_novel(batch: Batch, each_class: float) -> Batch:
    """About `each_class` instances of each class, or else every long bag would have them all."""
    logits = batch.logits.copy()
    logits[..., 0] = np.log(np.exp(logits[..., 1:]).sum(1).mean(1) / each_class)[:, None]
    return dataclasses.replace(batch, logits=rounded(logits))


def with_contexts(batch: Batch) -> Batch:
    """One of them has every class, and one has none."""
    sets = np.array([[1, 1, 1], [0, 0, 0], [1, 0, 1], [0, 1, 0], [1, 1, 0]], bool)
    log_weights = np.array([-1.5, 0.5, 0, 1, -0.25])
    return dataclasses.replace(batch, contexts=mimljax.Contexts(sets, log_weights))


def with_partial_labels(batch: Batch) -> Batch:
    """Unknown classes, and in most bags one instance whose label is known."""
    rng, (bags, n, columns) = np.random.default_rng(1), batch.logits.shape
    unknown = (rng.random(batch.labels.shape) < 0.3) & ~batch.labels
    known = (rng.random((bags, columns)) * np.insert(batch.labels, 0, True, 1)).argmax(1)
    is_known = np.arange(n) == rng.integers(0, n, (bags, 1))
    allowed = ~is_known[..., None] | (np.arange(columns) == known[:, None, None])
    return dataclasses.replace(batch, unknown=unknown, allowed=allowed)


def with_clear_instance(batch: Batch) -> Batch:
    """One instance is so clearly of its bag's first class that the others' chances underflow."""
    logits = batch.logits.copy()
    logits[0, 0, 1 + batch.labels[0].argmax()] += 800
    return dataclasses.replace(batch, logits=rounded(logits))


def with_rival_instances(batch: Batch) -> Batch:
    """Two clear instances that no context holds together, so in float32 all contexts underflow."""
    logits, (sets, log_weights) = batch.logits.copy(), batch.contexts
    logits[0, [0, 1], [2, 3]] += 100
    contexts = mimljax.Contexts(sets, np.where(sets.all(1), -np.inf, log_weights))
    return dataclasses.replace(batch, logits=rounded(logits), contexts=contexts)
