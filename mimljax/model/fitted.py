"""`Model`: what `learn` returns, and what a model file holds."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.evidence import (
    blanked,
    has_evidence,
    imputed,
    is_measured,
    warn_of_no_verdict,
    with_imputed,
)
from mimljax.bags.rows import as_rows
from mimljax.bags.screening import in_classes
from mimljax.likelihood.models import BagModel
from mimljax.model.columns import Columns
from mimljax.model.fingerprints import fingerprints
from mimljax.model.inference import Scored
from mimljax.model.predictions import Predictions, for_scoring
from mimljax.model.scorers import Scorer
from mimljax.model.sizes import Sizes
from mimljax.model.task import Task
from mimljax.model.thresholds import Decisions, Thresholds
from mimljax.model.unfamiliarity import Centres
from mimljax.progress import Progress, between, ignore_progress


class Seen(NamedTuple):
    """What a model keeps of its training data. An older file may lack any of it."""

    centres: Centres | None
    fingerprints: np.ndarray | None
    sizes: Sizes | None


class Origin(NamedTuple):
    """How a model was made. No prediction depends on it."""

    estimator: str
    arguments: Mapping[str, Any]
    report: Mapping[str, Any]
    """What training found, such as its `"history"` of losses."""


def logits_of(scorer: Scorer, bags: Bags, progress: Progress = ignore_progress) -> np.ndarray:
    """A chunk at a time, since the instances may be on disk."""
    rows, parts = as_rows(bags.instances), []
    for place, chunk in rows.chunks():
        progress(place.start / len(rows), "Predicting")
        parts.append(scorer.logits(chunk))
    return np.concatenate(parts or [scorer.logits(rows.take(slice(0)))])


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    task: Task
    columns: Columns
    scorer: Scorer
    bag_model: BagModel
    thresholds: Thresholds | None
    seen: Seen
    origin: Origin

    @property
    def has_novel_class(self) -> bool:
        return self.bag_model.limits.has_novel_class or self.task.adds_novel

    @property
    def is_exclusive(self) -> bool:
        """Whether each instance gets exactly one class, which may be novel."""
        return self.bag_model.limits.exclusive or self.task.positive is not None

    @property
    def negative_class(self) -> int | None:
        """Of two single labels, the one that only says that the other is absent."""
        positive = self.task.positive if self.thresholds is None else self.thresholds.positive
        return None if positive is None else 1 - positive

    def in_own_classes(self, bags: Bags) -> Bags:
        """The bags, with their labels read as this model's training labels were.

        A class that answers added is unknown in data that never names it, and not absent.
        """
        bags = self.task.from_flag(self.task.respelled(bags))
        is_seldom_checked = self.bag_model.limits.seldom_checked
        if bags.labels is None or is_seldom_checked is None or self.task.one_label:
            return bags
        seldom_checked = itertools.compress(self.task.classes, is_seldom_checked)
        added = tuple(name for name in seldom_checked if name not in bags.class_names)
        if not added:
            return bags
        wider = in_classes(bags, bags.class_names + added)
        is_added = np.arange(len(wider.class_names)) >= len(bags.class_names)
        return dataclasses.replace(wider, unknown=wider.unknown | is_added)

    def warn_of(self, bags: Bags) -> None:
        """Name the conformed bags whose verdicts are missing, or not to be trusted."""
        warn_of_no_verdict(bags)
        if self.seen.sizes is not None:
            self.seen.sizes.warn_of(bags)

    def score(self, bags: Bags, progress: Progress = ignore_progress) -> Scored:
        """For bags that `columns` has conformed."""
        logits = logits_of(self.scorer, bags, progress)
        return Scored(self.task, self.bag_model, bags, logits, self.seen.sizes)

    def decide(self, scored: Scored, probabilities: np.ndarray) -> Decisions:
        """From the bags' probabilities. A bag with no evidence is flagged for nothing."""
        if self.thresholds is None:
            flagged, thresholds = self.task.decide(probabilities), None
        else:
            flagged, thresholds = self.thresholds.decide(probabilities, scored.bags.sizes)
        return Decisions(flagged & has_evidence(scored.bags)[:, None], thresholds)

    def _by_section(self, scored: Scored, flagged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each instance's section, counted within its bag, and what that section is flagged for."""
        bags, owner = scored.bags, scored.bags.bag_of_instance
        sections = scored.sections
        if sections is None:
            return np.zeros(len(owner), int), flagged[owner]
        cut, numbers = scored.regrouped(sections.rows, sections.sizes), sections.of_instance
        firsts = np.searchsorted(sections.bags, np.arange(len(bags)))
        return numbers - firsts[owner], self.decide(cut, cut.bag_probabilities()).flagged[numbers]

    def unfamiliarity(self, bags: Bags) -> np.ndarray | None:
        """Of each instance of bags that `columns` has matched."""
        if self.seen.centres is None:
            return None
        return blanked(self.seen.centres.scores(as_rows(bags.instances)), is_measured(bags))

    def predict(
        self,
        bags: Bags,
        *,
        use_labels: bool = False,
        likelihoods: bool = True,
        progress: Progress = ignore_progress,
    ) -> Predictions:
        """Every answer, from one pass of the scorer. `annotate` describes the arguments."""
        classes, matched = self.task.classes, self.columns.match(bags)
        conformed = self.columns.mend(matched)
        self.warn_of(conformed)
        bags = self.in_own_classes(with_imputed(bags, imputed(conformed)))
        scored = self.score(self.in_own_classes(conformed), between(progress, 0, 0.5))
        bag_probabilities = scored.bag_probabilities()
        flagged, thresholds = self.decide(scored, bag_probabilities)
        given = bags.label_sets if use_labels or bags.labels is not None else None
        probabilities, outputs = scored.instances(given if use_labels else None)
        sections = section_labels = None
        if self.thresholds is not None:
            sections, section_labels = self._by_section(scored, flagged)

        progress(0.5, "Scoring unfamiliarity")
        if bags.labels is not None and bags.unknown.any():  # Further classes may be unknown too.
            bags = in_classes(bags, tuple(dict.fromkeys(bags.class_names + classes)))
        log_likelihoods = trained_on = None
        if likelihoods and given is not None:
            log_likelihoods = scored.log_likelihoods(given)
        if self.seen.fingerprints is not None:
            trained_on = np.isin(fingerprints(conformed), self.seen.fingerprints)
        return Predictions(
            bags=for_scoring(bags),
            classes=classes,
            bag_probabilities=bag_probabilities,
            bag_labels=flagged,
            probabilities=probabilities[:, self.has_novel_class :],
            novelty=probabilities[:, 0] if self.has_novel_class else None,
            exclusive=self.is_exclusive,
            log_likelihoods=log_likelihoods,
            unfamiliarity=self.unfamiliarity(matched),
            thresholds=thresholds,
            sections=sections,
            section_labels=section_labels,
            negative=self.negative_class,
            single_labels=self.task.one_label,
            used_labels=use_labels,
            trained_on=trained_on,
            seldom_checked=None if self.task.one_label else self.bag_model.limits.seldom_checked,
            outputs=outputs,
        )
