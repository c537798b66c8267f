"""From the logits of some bags to probabilities in the task's classes."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.evidence import blanked, has_evidence, is_measured
from mimljax.bags.known import ruled_out_names
from mimljax.bags.screening import (
    BagWarning,
    refuse_contradictions,
    refuse_large_label_sets,
    warn_of_approximation,
)
from mimljax.likelihood.models import BagModel, ragged
from mimljax.likelihood.models.label_set import warn_if_unconverged
from mimljax.likelihood.models.protocol import InstanceAnswers, configured
from mimljax.model.task import Task


@dataclasses.dataclass(frozen=True)
class Scored:
    """Bags and their logits. What has no valid number gets NaN in every answer."""

    task: Task
    bag_model: BagModel
    bags: Bags
    logits: np.ndarray

    def bag_probabilities(self) -> np.ndarray:
        classes_compete = self.task.one_label and self.task.positive is None
        found = self.bag_model.predict_bags(self.logits, self.bags, classes_compete)
        return blanked(self.task.widen(found), has_evidence(self.bags))

    def _labelled(self, bags: Bags, y: Any) -> Bags:
        """The bags with `y` in the modelled classes, once the bag model has accepted those."""
        given, classes = self.task.labelled(bags, y), set(self.task.classes)
        strays = set().union(*given.label_sets) - classes
        if strays:
            warnings.warn(
                f"The model has no class {some_of(sorted(strays, key=str))}; "
                "those labels are ignored.",
                BagWarning,
                stacklevel=4,
            )
        if bags.known is not None:
            ignored = set(given.class_names) - classes
            ignored |= ruled_out_names(tuple(ignored)).keys() - classes
            known = np.array([None if name in ignored else name for name in bags.known], object)
            bags = dataclasses.replace(bags, known=known)
        labelled, limits = self.task.encode(bags, y), self.bag_model.limits
        refuse_contradictions(labelled, limits)
        refuse_large_label_sets(labelled, limits)
        warn_of_approximation(labelled, limits)
        with_logits = dataclasses.replace(labelled, instances=self.logits)
        warn_if_unconverged(self.bag_model, with_logits, np.asarray)
        return labelled

    def _posteriors(self, priors: np.ndarray, y: Any) -> np.ndarray:
        posteriors = ragged.posteriors(self.bag_model, self.logits, self._labelled(self.bags, y))
        unexplained = (posteriors.sum(1) == 0) & self.bag_model.limits.exclusive
        if unexplained.any():
            impossible = np.unique(self.bags.bag_of_instance[unexplained])
            warnings.warn(
                f"No assignment gives the bags {some_of(self.bags.ids[bag] for bag in impossible)} "
                "their labels, so their instances are predicted from the features alone.",
                BagWarning,
                stacklevel=4,
            )
        return np.where(unexplained[:, None], priors, posteriors)

    def instances(self, y: Any = None) -> InstanceAnswers:
        """Given the bags' labels `y`, the probabilities are the posterior."""
        task, measured = self.task, is_measured(self.bags)
        probabilities, outputs = self.bag_model.predict_instances(self.logits, self.bags)
        if y is not None:
            probabilities = self._posteriors(probabilities, y)
        probabilities = task.widen(probabilities)
        if task.adds_novel:
            probabilities = np.pad(probabilities, ((0, 0), (1, 0)))
        outputs = {
            name: blanked(values if values.ndim == 1 else task.for_each_class(values), measured)
            for name, values in outputs.items()
        }
        return InstanceAnswers(blanked(probabilities, measured), outputs)

    def log_likelihoods(self, y: Any) -> np.ndarray:
        """Of the bags' labels alone: with no known instances, and no weight on the novel class."""
        labelled = self._labelled(dataclasses.replace(self.bags, known=None), y)
        unweighted = configured(self.bag_model, novel_weight=1.0)
        found = ragged.log_likelihoods(unweighted, self.logits, labelled)
        return blanked(found, has_evidence(self.bags))
