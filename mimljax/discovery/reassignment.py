"""bMCL (Zhu et al., 2012): DiscEM over the hidden class of each bag.

Train a detector for each class on its own bags against all the others, reassign, and repeat.
Detectors would memorise their start, so each bag is reassigned by ones that did not see it.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.stats import entropy

from mimljax.bags import Bags
from mimljax.bags.folds import assign_folds
from mimljax.discovery.detectors import ONE_OF_K, Detectors, Learner, logits_of
from mimljax.discovery.partitions import cheapest, renumbered
from mimljax.discovery.starts import best_rows
from mimljax.likelihood.models import PerClass, ragged

_FRACTION_KEPT = 0.75


class Round(NamedTuple):
    classes: np.ndarray
    detectors: Detectors
    """Trained on all the bags, with those classes."""
    posterior: np.ndarray
    """The probability of each class for each positive bag, from detectors that did not see it."""
    merit: float
    """The held-out log-likelihood, plus the classes' entropy, minus the log of their looseness.

    Without the entropy, one class that takes every bag would be the easiest to predict. Without
    the looseness, two classes merged would be as easy as two apart.
    """


def _looseness(bags: Bags, classes: np.ndarray, detectors: Detectors) -> float:
    """The fraction of the variance among the bags' detected instances that lies within classes."""
    columns = np.repeat(classes, bags.sizes)[:, None]
    scores = np.take_along_axis(logits_of(detectors, bags.instances), columns, 1)[:, 0]
    found = bags.instances[best_rows(bags, scores)]
    within = sum(found[classes == k].var(0).sum() * np.mean(classes == k) for k in set(classes))
    return float(within / (found.var(0).sum() or 1))


@dataclasses.dataclass
class Search:
    bags: Bags
    """The positive bags, and then the negative ones."""
    n_positive: int
    n_clusters: int
    learner: Learner
    n_folds: int

    def __post_init__(self) -> None:
        self._rounds: dict[bytes, Round] = {}

    def _round(self, classes: np.ndarray) -> Round:
        labels = np.zeros((len(self.bags), self.n_clusters), bool)
        labels[np.arange(self.n_positive), classes] = True
        bags = self.bags.with_labels(labels)
        n_folds = min(self.n_folds, len(self.bags))
        folds = assign_folds(labels, n_folds, seed=self.learner.seed)
        weightings = [(folds != fold).astype(float) for fold in range(-1, n_folds)]
        whole, *partial = self.learner.train(bags, weightings)

        logits = np.zeros((len(bags.instances), self.n_clusters), np.float32)
        for fold, detectors in enumerate(partial):
            rows = np.repeat(folds == fold, bags.sizes)
            logits[rows] = logits_of(detectors, bags.instances[rows])
        posterior = PerClass().predict_bags(logits, bags, one_label=True)
        likelihood = ragged.log_likelihoods(ONE_OF_K, logits, bags).sum() / self.n_positive
        looseness = _looseness(bags[: self.n_positive], classes, whole)
        merit = float(likelihood + entropy(np.bincount(classes)) - np.log(looseness + 1e-3))
        return Round(classes, whole, posterior[: self.n_positive], merit)

    def climb(self, classes: np.ndarray, n_rounds: int) -> list[Round]:
        """The rounds from one start, until they repeat."""
        rounds: dict[bytes, Round] = {}
        while len(rounds) <= n_rounds:
            classes = renumbered(classes, self.n_clusters)
            key = classes.tobytes()
            if key in rounds:
                break
            if key not in self._rounds:
                self._rounds[key] = self._round(classes)
            rounds[key] = self._rounds[key]
            # Each class keeps most of its size in a round. A class that starts mixed has a weak
            # detector, and would lose all its bags before that could improve.
            fewest = np.ceil(_FRACTION_KEPT * np.bincount(classes, minlength=self.n_clusters))
            classes = cheapest(-np.log(rounds[key].posterior + 1e-30), fewest.astype(int))
        return list(rounds.values())
