"""From the logits of some bags to probabilities in the task's classes."""

import dataclasses
import functools
import warnings
from typing import Any

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.evidence import blanked, has_evidence, imputed, is_measured, with_imputed
from mimljax.bags.known import ruled_out_names
from mimljax.bags.screening import (
    BagWarning,
    refuse_contradictions,
    refuse_large_label_sets,
    warn_of_approximation,
    without_features,
)
from mimljax.io.chronology import has_times
from mimljax.likelihood import on_host
from mimljax.likelihood.models import BagModel, other_sets, ragged
from mimljax.likelihood.models.label_set import warn_if_unconverged
from mimljax.likelihood.models.protocol import InstanceAnswers, configured
from mimljax.model.sections import Sections, is_in_order, sections_of
from mimljax.model.sizes import Sizes
from mimljax.model.task import Task
from mimljax.model.thresholds import shifted


@dataclasses.dataclass(frozen=True)
class Scored:
    """Bags and their logits. What has no valid number gets NaN in every answer."""

    task: Task
    bag_model: BagModel
    bags: Bags
    logits: np.ndarray
    trained_on: Sizes | None
    """None for a model whose file is too old to know its sizes."""

    def _of_whole_bags(self) -> np.ndarray:
        model, bags = self.bag_model, without_features(self.bags)
        classes_compete = self.task.classes_compete
        if self.trained_on is None or bags.sizes.max(initial=0) <= self.trained_on.largest:
            found = model.predict_bags(self.logits, bags, classes_compete)
        else:
            largest = self.trained_on.largest
            is_larger = bags.sizes > largest
            rows = is_larger[bags.bag_of_instance]
            found = np.empty((len(bags), len(self.task.modelled)))
            found[is_larger] = model.predict_larger_bags(
                self.logits[rows], bags[is_larger], largest, classes_compete
            )
            if not is_larger.all():
                usual = bags[~is_larger]
                found[~is_larger] = model.predict_bags(self.logits[~rows], usual, classes_compete)
            found = shifted(found, self.trained_on.shifts(bags.sizes))
        return found

    def _of_sections(self, sections: Sections) -> np.ndarray:
        """A bag has a class if any of its k sections has it, each with its odds divided by k."""
        found = self.regrouped(sections.rows, sections.sizes)._of_whole_bags()
        counts = np.bincount(sections.bags)[sections.bags, None]
        lowered = found / (found + counts * (1 - found))
        offsets = np.searchsorted(sections.bags, np.arange(len(self.bags) + 1))
        return on_host.any_instance(lowered, offsets)

    def bag_probabilities(self) -> np.ndarray:
        found = self._of_whole_bags()
        has_contexts = self.bag_model.limits.contexts is not None
        if has_contexts and not self.task.classes_compete and self.sections is not None:
            # One context does not fit a long recording. But where the order of the rows says
            # nothing, the answer must not depend on it.
            is_cut = np.bincount(self.sections.bags, minlength=len(self.bags)) > 1
            if not has_times(self.bags):
                by_bag = self.bags.split(self.logits)
                is_cut[is_cut] = [is_in_order(by_bag[bag]) for bag in np.flatnonzero(is_cut)]
            found[is_cut] = self._of_sections(self.sections)[is_cut]
        return blanked(self.task.widen(found), has_evidence(self.bags))

    @functools.cached_property
    def sections(self) -> Sections | None:
        return sections_of(self.bags, self.logits, self.trained_on)

    def regrouped(self, rows: np.ndarray, sizes: np.ndarray) -> "Scored":
        """These rows, as unlabelled bags of these sizes."""
        fractions, bags = imputed(self.bags), Bags.from_arrays(np.empty((len(rows), 0)), sizes)
        bags = with_imputed(bags, None if fractions is None else fractions[rows])
        return dataclasses.replace(self, bags=bags, logits=self.logits[rows])

    def _priors(self) -> InstanceAnswers:
        """Each section of a long bag has a context of its own."""
        if self.bag_model.limits.contexts is None or self.sections is None:
            return self.bag_model.predict_instances(self.logits, self.bags)
        cut = self.regrouped(self.sections.rows, self.sections.sizes)
        restored = self.sections.restored
        probabilities, outputs = self.bag_model.predict_instances(cut.logits, cut.bags)
        outputs = {name: restored(values) for name, values in outputs.items()}
        return InstanceAnswers(restored(probabilities), outputs)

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
        probabilities, outputs = self._priors()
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
        found = other_sets.log_likelihoods(unweighted, self.logits, labelled)
        return blanked(found, has_evidence(self.bags))
