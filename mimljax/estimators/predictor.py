"""What a fitted classifier answers. It needs no scikit-learn, which takes seconds to import."""

import abc
import dataclasses
import itertools
import warnings
from typing import Any, ClassVar

import numpy as np

from mimljax.bags import Bags, mapped
from mimljax.bags.checks import some_of
from mimljax.bags.evidence import blanked, warn_of_imputing, warn_of_no_verdict, without_names
from mimljax.bags.known import ruled_out_names
from mimljax.bags.screening import (
    BagWarning,
    in_classes,
    refuse_contradictions,
    refuse_large_label_sets,
    warn_of_approximation,
)
from mimljax.likelihood.contexts import Contexts
from mimljax.likelihood.models import Attention, LabelSet, PerClass, PredictiveModel
from mimljax.likelihood.models import ragged as prediction
from mimljax.model.fingerprints import fingerprints
from mimljax.model.scaling import Columns
from mimljax.model.scorers import Forest, Layers
from mimljax.model.sizes import Sizes
from mimljax.model.task import LabelCoding, as_bags, names_array
from mimljax.model.thresholds import Decisions, Thresholds
from mimljax.model.unfamiliarity import Centres, LazyCentres
from mimljax.progress import Progress, ignore_progress

NEEDS_REFITTING = (
    "This model comes from an older mimljax, and holds no summary of its training instances. "
    "Refit it to get unfamiliarity scores."
)


def _restore_parts(content: dict[str, Any]) -> tuple[LabelCoding, Columns, PredictiveModel]:
    coding = LabelCoding(**content["labels"] | {"classes": tuple(content["labels"]["classes"])})
    fields = content["bag_model"]
    kind = PerClass if "pooling" in fields else Attention if "one_class" in fields else LabelSet
    if fields.get("contexts") is not None:
        fields = fields | {"contexts": Contexts(*fields["contexts"])}
    return coding, Columns(**content["columns"]), kind(**fields)


class Predictor(abc.ABC):
    """A subclass supplies logits, and the bag model does the rest."""

    novel_label: Any
    # Files before format version 3 have none of these.
    _thresholds: Thresholds | None = None
    _centres: LazyCentres | None = None
    _fingerprints: np.ndarray | None = None
    # Nor have those before version 4 this.
    _sizes: Sizes | None = None

    @abc.abstractmethod
    def _logits(self, instances: np.ndarray) -> np.ndarray: ...

    def _logits_of(self, bags: Bags, progress: Progress = ignore_progress) -> np.ndarray:
        """A stretch at a time, since the instances may be on disk."""
        parts = []
        for start, rows in mapped.stretches(bags.instances):
            progress(start / len(bags.instances), "Predicting")
            parts.append(self._logits(rows))
        return np.concatenate(parts) if parts else self._logits(bags.instances)

    def _adopt(self, coding: LabelCoding, columns: Columns, model: PredictiveModel) -> None:
        self._coding, self._columns, self._model = coding, columns, model
        self._novel_name = coding.novel_name(self.novel_label) if model.novel_columns else None
        self.classes_ = names_array(coding.classes)

    def _adopt_saved(self, content: dict[str, Any]) -> None:
        """All that a classifier's model file holds beside its scorer."""
        self._adopt(*_restore_parts(content))
        thresholds, centres = content.get("thresholds"), content.get("centres")
        self._thresholds = None if thresholds is None else Thresholds(**thresholds)
        self._centres = None if centres is None else LazyCentres(Centres(**centres))
        self._fingerprints = content.get("fingerprints")
        self._sizes = content.get("sizes") and Sizes(*content["sizes"])

    def _conformed(self, X: Any) -> Bags:
        return self._columns.conform(as_bags(X))

    def _in_own_classes(self, bags: Bags) -> Bags:
        """A class that answers added is unknown in data that never names it, and not absent."""
        bags = self._coding.from_flag(bags)
        seldom = getattr(self._model, "seldom_checked", None)
        if bags.labels is None or seldom is None or self.predicts_one_label:
            return bags
        rare = itertools.compress(self._coding.classes, seldom)
        if not (added := tuple(name for name in rare if name not in bags.class_names)):
            return bags
        wider = in_classes(bags, bags.class_names + added)
        is_added = np.arange(len(wider.class_names)) >= len(bags.class_names)
        return dataclasses.replace(wider, unknown=wider.unknown | is_added)

    @property
    def predicts_one_label(self) -> bool:
        """Whether the model was given, and so predicts, exactly one label for each bag."""
        return self._coding.form == "single"

    @property
    def gives_instances_one_label(self) -> bool:
        """False under a per-class bag model, unless the labels are binary."""
        return self._model.limits.exclusive or self._coding.positive is not None

    @property
    def thresholds_(self) -> np.ndarray | None:
        """The probability above which a bag gets each class, `[C]`; None without a rate.

        They are for bags of the training sizes. `annotate` gives those of any other bag.
        """
        if not hasattr(self, "classes_"):
            raise AttributeError("This model has no thresholds_ until it is fitted.")
        return None if self._thresholds is None else self._thresholds.values

    @property
    def _negative_class(self) -> int | None:
        """Of two single labels, the one that only says that the other is absent."""
        positive = self._coding.positive if self._thresholds is None else self._thresholds.positive
        return None if positive is None else 1 - positive

    def _decisions(self, logits: np.ndarray, probabilities: np.ndarray, bags: Bags) -> Decisions:
        if self._thresholds is None:
            found = Decisions(self._coding.decide(probabilities), None)
        else:
            found = self._thresholds.decide(self._model, logits, probabilities, bags, self._sizes)
        return found._replace(flagged=found.flagged & bags._has_evidence[:, None])

    def _labels_from(self, logits: np.ndarray, bags: Bags) -> Any:
        decisions = self._decisions(logits, self._bag_probabilities(logits, bags), bags)
        return self._coding.decode(decisions.flagged, bags._has_evidence)

    def _warn_of(self, bags: Bags) -> None:
        """Name the bags whose verdicts are missing, or not to be trusted."""
        warn_of_no_verdict(bags)
        if self._sizes is not None:
            self._sizes.warn_of(bags, self._thresholds is not None)

    def _attention(self, logits: np.ndarray, bags: Bags) -> np.ndarray | None:
        if not isinstance(self._model, Attention):
            return None
        weights = blanked(self._model.weights(logits, bags.offsets), bags._is_measured)
        return weights if self._coding.positive is None else weights.repeat(2, 1)

    def _was_trained_on(self, bags: Bags) -> np.ndarray | None:
        if self._fingerprints is None:
            return None
        return np.isin(fingerprints(bags), self._fingerprints)

    def _bag_probabilities(self, logits: np.ndarray, bags: Bags) -> np.ndarray:
        if self.predicts_one_label and self._coding.positive is None:
            found = prediction.sole_label_probabilities(self._model, logits, bags)
        else:
            found = self._coding.widen(prediction.bag_probabilities(self._model, logits, bags))
        return blanked(found, bags._has_evidence)

    def _unfamiliarity(self, bags: Bags) -> np.ndarray | None:
        if self._centres is None:
            return None
        return blanked(self._centres.get().scores(bags.instances), bags._is_measured)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_` in each bag.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.

        Returns:
            `[bags, C]`. If `fit()` was given one label for each bag, each row sums to 1. The row
            is NaN for a bag that is empty or holds no valid number, and a warning names it.
        """
        self._warn_of(bags := self._conformed(X))
        return self._bag_probabilities(self._logits_of(bags), bags)

    def predict(self, X: Any) -> Any:
        """Each bag's labels, in the form that `fit()` was given.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.

        Returns:
            A list of sets, or a `[bags, C]` matrix, of the classes whose probability is above 0.5.
            For single labels, each bag's most probable class, `[bags]`. With `false_alarm_rate`,
            `thresholds_` decide. A bag that is empty or holds no valid number gets None, or a row
            of NaN.
        """
        self._warn_of(bags := self._conformed(X))
        return self._labels_from(self._logits_of(bags), bags)

    def unfamiliarity_scores(self, X: Any) -> list[np.ndarray]:
        """How far each instance is from all the training instances, whatever their classes.

        It finds things that were in no training bag. `novelty_scores` finds things like those that
        were there, but that no label named.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.

        Returns:
            An `[n]` array for each bag: the distance to the nearest of up to 256 centres of the
            training instances. One in a hundred instances of held-out training bags is above 1.

        Raises:
            ValueError: If the model's file is from before these scores, and needs refitting.
        """
        bags = self._conformed(X)
        if (scores := self._unfamiliarity(bags)) is None:
            raise ValueError(NEEDS_REFITTING)
        return bags.split(scores)

    def _labelled(self, bags: Bags, y: Any) -> Bags:
        given = self._coding.labelled(bags, y)
        if strays := set().union(*given.label_sets) - set(self._coding.classes):
            warnings.warn(
                f"The model has no class {some_of(sorted(strays, key=str))}; "
                "those labels are ignored.",
                BagWarning,
                stacklevel=4,
            )
        if bags.known is not None:
            ignored = set(given.class_names) - set(self._coding.classes)
            ignored |= ruled_out_names(tuple(ignored)).keys() - set(self._coding.classes)
            known = np.array([None if name in ignored else name for name in bags.known], object)
            bags = dataclasses.replace(bags, known=known)
        labelled = self._coding.encode(bags, y, self.novel_label)
        refuse_contradictions(labelled, self._model.limits)
        refuse_large_label_sets(labelled, self._model.limits)
        warn_of_approximation(labelled, self._model.limits)
        prediction.warn_if_unconverged(self._model, labelled, self._logits)
        return labelled

    def _instance_probabilities(self, logits: np.ndarray, bags: Bags, y: Any) -> np.ndarray:
        probabilities = prediction.instance_probabilities(self._model, logits, bags)
        if y is not None:
            # Given the whole label set, contexts say no more: one of them holds every class.
            model = self._model if self._model.limits.may_miss else self._model.with_contexts(None)
            posteriors = prediction.posteriors(model, logits, self._labelled(bags, y))
            unexplained = (posteriors.sum(1) == 0) & self._model.limits.exclusive
            if unexplained.any():
                names = some_of(
                    bags.ids[bag] for bag in np.unique(bags.bag_of_instance[unexplained])
                )
                warnings.warn(
                    f"No assignment gives the bags {names} their labels, so their instances are "
                    "predicted from the features alone.",
                    BagWarning,
                    stacklevel=3,
                )
            probabilities = np.where(unexplained[:, None], probabilities, posteriors)
        return blanked(self._coding.widen(probabilities), bags._is_measured)

    def predict_instance_proba(self, X: Any, y: Any = None) -> list[np.ndarray]:
        """Each instance's probabilities; given the bags' labels, the posterior.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.
            y: The bags' labels, in any form that `fit()` takes. The posterior also follows any
                instance labels in `X.known`. Without `y`, no label that `X` holds is used.

        Returns:
            For each bag, `[n, 1 + C]`, with the novel class and then `classes_`. If the model has
            no novel class, `[n, C]`. Rows sum to 1 if `gives_instances_one_label`, and are NaN for
            an instance with no valid number.
        """
        warn_of_imputing(bags := self._conformed(X))
        return bags.split(self._instance_probabilities(self._logits_of(bags), bags, y))

    def predict_instances(self, X: Any, y: Any = None) -> list[np.ndarray]:
        """Each instance's most probable class.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.
            y: The bags' labels, to predict from the posterior, as in `predict_instance_proba`.

        Returns:
            For each bag, `[n]` class names, where novel is `novel_label`. If an instance may have
            several labels, or none, it is a 0/1 matrix `[n, C]` instead. An instance with no valid
            number gets None, or a row of NaN.
        """
        warn_of_imputing(bags := self._conformed(X))
        probabilities = self._instance_probabilities(self._logits_of(bags), bags, y)
        if not self.gives_instances_one_label:
            return bags.split(blanked((probabilities > 0.5).astype(int), bags._is_measured))
        novel = (self._novel_name,) if self._model.novel_columns else ()
        names = names_array(novel + self._coding.classes)[probabilities.argmax(1)]
        return bags.split(without_names(names, bags._is_measured))

    def log_likelihood(self, X: Any, y: Any = None) -> np.ndarray:
        """log p(labels | instances) of each bag. The lowest are the labels to check first.

        It leaves out `novel_weight` and any known instances.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.
            y: The bags' labels, in any form that `fit()` takes; by default those that `X` holds.

        Returns:
            `[bags]`, with `-inf` for a bag that cannot have its labels, and NaN for one that is
            empty or holds no valid number.
        """
        bags = self._conformed(X)
        return self._log_likelihoods(self._logits_of(bags), bags, y)

    def _log_likelihoods(self, logits: np.ndarray, bags: Bags, y: Any) -> np.ndarray:
        labelled = self._labelled(dataclasses.replace(bags, known=None), y)
        found = prediction.log_likelihoods(self._model.with_novel_weight(1.0), logits, labelled)
        return blanked(found, bags._has_evidence)


class SavedClassifier(Predictor):
    """A classifier's model file, opened only to predict."""

    SCORERS: ClassVar[dict[str, Any]] = {"MIMLClassifier": Layers, "MILBoostClassifier": Forest}

    def __init__(self, record: dict[str, Any]) -> None:
        self.novel_label = record["settings"]["novel_label"]
        self._adopt_saved(record)
        self._scorer = self.SCORERS[record["estimator"]].from_state(record["scorer"])
        self.history_ = record["scorer"]["history"]
        self.feature_names = tuple(self._columns.names or ())
        self.has_novel_class = bool(self._model.novel_columns)

    def _logits(self, instances: np.ndarray) -> np.ndarray:
        return self._scorer.logits(instances)
