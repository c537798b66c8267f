"""How a classifier is fitted. It needs no scikit-learn, which takes seconds to import."""

import abc
import copy
import dataclasses
import warnings
from typing import Any, Self, cast

import numpy as np
from jax.sharding import Mesh

from mimljax.arguments import check_choice, check_number
from mimljax.bags import Bags
from mimljax.bags.disk import DiskArray
from mimljax.bags.evidence import warn_of_imputing
from mimljax.bags.folds import fold_masks
from mimljax.bags.groups import chosen_groups
from mimljax.bags.screening import BagWarning, refuse_same_labels, seldom_checked, usable_weights
from mimljax.estimators.predictor import Predictor
from mimljax.estimators.resuming import Run
from mimljax.estimators.saving import Saved
from mimljax.likelihood.binary import POOLINGS
from mimljax.likelihood.inputs import check_miss_rate
from mimljax.likelihood.models import LabelSet, PerClass, PredictiveModel
from mimljax.likelihood.models import ragged as prediction
from mimljax.model import fingerprints
from mimljax.model.scaling import Columns
from mimljax.model.sizes import Sizes
from mimljax.model.task import LabelCoding, as_bags
from mimljax.model.thresholds import HeldOut, Thresholds, check_rate
from mimljax.model.unfamiliarity import LazyCentres
from mimljax.progress import Progress, ignore_progress
from mimljax.storage import StrPath

# The final model's thresholds come from models of fewer bags, and more folds bring those nearer.
_THRESHOLD_FOLDS = 5
_SHARE_FOR_THRESHOLDS = 0.3


def label_frequencies(bags: Bags, weights: np.ndarray) -> np.ndarray:
    """Of each class, among the bags that were checked for it."""
    checked = weights @ ~bags.unknown
    return np.asarray(weights @ bags.require_labels() / np.where(checked > 0, checked, 1))


def initial_logits(model: PredictiveModel, bags: Bags, weights: np.ndarray) -> np.ndarray:
    return model.initial_logits(label_frequencies(bags, weights), bags.sizes[weights > 0].mean())


class Learner(Predictor, Saved):
    """Checks and encodes the bags and labels, and leaves the scorer to a subclass."""

    bag_model: str
    novel: bool
    novel_weight: Any
    miss_rate: float
    positive_label: Any
    approximate_above: int | None
    impute: bool
    unusable: str
    false_alarm_rate: float | None = None
    _groups: np.ndarray | None = None
    """During `fit`, the group of each bag that `_train` is given."""
    _run = Run()
    """And its devices and checkpoint."""

    @abc.abstractmethod
    def _train(self, bags: Bags, weights: np.ndarray, progress: Progress) -> None:
        """Learn the scorer from bags whose labels and columns are in the model's order."""

    @abc.abstractmethod
    def _scorer_state(self) -> dict[str, Any]:
        """What `_train` learned, as JSON values and arrays."""

    def _chosen_settings(self) -> dict[str, Any]:
        """The arguments that repeat what `_train` chose, with no search."""
        return {}

    def _name_classes(self, y: Any) -> None:
        """Lets `classes_` follow the `y` that `fit` was given."""
        return

    def _bag_model_name(self, is_binary: bool) -> str:
        check_choice("bag_model", self.bag_model, ["label_set", *POOLINGS])
        return self.bag_model

    def _checked(self, bags: Bags, run: Run) -> Bags:
        """The bags as `_train` takes them. Only `MIMLClassifier` trains from disk."""
        if run.mesh is not None or run.checkpoint is not None:
            raise ValueError(
                f"{type(self).__name__} takes no checkpoint and no mesh of devices. Leave them "
                "out, or use MIMLClassifier (--model rbf, linear or mlp)."
            )
        if not isinstance(bags.instances, DiskArray):
            return bags
        warnings.warn(
            f"{type(self).__name__} loads all {bags.instances.nbytes / 1e9:,.1f} GB of features "
            "into memory. MIMLClassifier (--model rbf, linear or mlp) trains from disk.",
            stacklevel=3,
        )
        return dataclasses.replace(bags, instances=np.asarray(bags.instances))

    def _miss_rate(self) -> float | None:
        return float(self.miss_rate) if check_miss_rate(self.miss_rate) else None

    def _fixed_sharpness(self) -> Any:
        return getattr(self, "sharpness", PerClass.sharpness)

    def _untuned_bag_model(self, coding: LabelCoding) -> PredictiveModel:
        miss_rate = self._miss_rate()
        if (name := self._bag_model_name(coding.is_binary)) != "label_set":
            check_number("sharpness", sharpness := self._fixed_sharpness(), 1e-6)
            return PerClass(name, float(sharpness), miss_rate)
        check_number("novel_weight", self.novel_weight, 1e-6, auto=True)
        weight = 1.0 if self.novel_weight == "auto" else float(self.novel_weight)
        return LabelSet(bool(self.novel), weight, miss_rate=miss_rate)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        known: Any = None,
        groups: Any = None,
        progress: Progress | None = None,
        checkpoint: StrPath | None = None,
        checkpoint_every: float = 60.0,
        mesh: Mesh | None = None,
    ) -> Self:
        """Learn from bags and their labels.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.
            y: A set for each bag, a 0/1 or -1/+1 matrix `[bags, C]` (which may be sparse), or one
                label for each bag. By default the labels that `X` holds, which count as a 0/1
                matrix. NaN in a matrix is unknown, and so is None in place of a set or a label.
            sample_weight: A weight of at least 0 for each bag, `[bags]`; by default 1.
            known: For each bag, its instances' labels where they are known: a class, `"novel"`,
                `"not "` and a class, or None. By default those in `X.known`.
            groups: `[bags]`. Bags with the same value, such as a site or a patient, are held out
                together wherever a setting, a threshold or a scale is chosen. By default they come
                from the carried columns that name a patient, case, subject or site. Give the name
                of another such column, or `"none"` to hold out each bag on its own.
            progress: Called with the share of the work done and what is under way.
            checkpoint: A file to keep the chosen settings and the last run's state in. The same
                call resumes from it. Only `MIMLClassifier` takes this, or a `mesh`.
            checkpoint_every: The seconds between checkpoints.
            mesh: Devices of this process, among which the last run shares the bags.

        Returns:
            The classifier itself.

        Raises:
            ValueError: If a setting is out of range, a feature is missing without `impute`, or
                the labels cannot be learned from. The message says which.
        """
        self._fitted = False
        run = Run(mesh, checkpoint, checkpoint_every)
        bags = self._checked(as_bags(X), run)
        if not len(bags):
            raise ValueError("There are no bags to train on.")
        coding = LabelCoding.learn(bags, y)
        model = self._untuned_bag_model(coding).approximating(self.approximate_above)
        if not model.limits.exclusive:
            coding = coding.for_per_class_model(self.positive_label)
        if (rate := self.false_alarm_rate) is not None:
            check_rate(rate, coding)
        bags = bags if known is None else bags.with_known(known)
        bags = dataclasses.replace(coding.encode(bags, y, self.novel_label), truth=None)
        weights = bags.checked_weights(sample_weight)
        found = chosen_groups(bags, groups, scoring=False)
        groups = None if found is None else found.numbers
        if 0 < (kept := ~bags.is_unlabelled).sum() < len(bags):  # Not even their features count.
            bags, weights = bags[kept], weights[kept]
            groups = None if groups is None else groups[kept]
        columns = Columns.learn(bags, self.impute)
        bags = columns.conform(bags)
        warn_of_imputing(bags)
        weights = usable_weights(bags, model.limits, weights, self.unusable)
        refuse_same_labels(bags, weights > 0)
        if groups is not None and len(set(groups[weights > 0])) == 1:
            warnings.warn(
                "All the training bags are in one group, so the held-out bags are from it too. "
                "What is chosen on them may not hold for another group.",
                BagWarning,
                stacklevel=2,
            )
        if model.novel_columns and (seldom := seldom_checked(bags, weights > 0)).any():
            model = dataclasses.replace(cast(LabelSet, model), seldom_checked=seldom)
        self._adopt(coding, columns, model)
        self._name_classes(y)
        self._groups, self._thresholds = groups, None
        report = progress or ignore_progress
        share = 1 if rate is None else 1 - _SHARE_FOR_THRESHOLDS
        try:
            self._run = run
            self._train(bags, weights, lambda done, doing: report(share * done, doing))
        finally:
            del self._run
        prediction.warn_if_unconverged(self._model, bags, self._logits)
        seed, used = self._seed(), weights > 0
        self._centres = LazyCentres.of(bags, used, groups, seed)
        self._fingerprints = fingerprints.sample_of(bags, used)
        self._sizes = Sizes.learn(bags.sizes[used])
        if rate is not None:
            folds = fold_masks(bags, used, _THRESHOLD_FOLDS, seed, groups)
            held_out = self._held_out(bags, weights, folds, model, report)
            none = np.zeros((0, len(self.classes_)), bool)
            chances = np.concatenate([none, *(fold.chances for fold in held_out)])
            lacks = np.concatenate([none, *(fold.lacks for fold in held_out)])
            self._thresholds = Thresholds.learn(
                chances.astype(float), lacks, rate, coding, self.positive_label
            ).following_size(self._model, held_out, self._sizes, rate, seed)
        self._groups, self._fitted = None, True
        return self

    def _held_out(
        self,
        bags: Bags,
        weights: np.ndarray,
        folds: list[np.ndarray],
        untuned: PredictiveModel,
        progress: Progress,
    ) -> list[HeldOut]:
        labels, held_out = bags.require_labels(), []
        for number, fold in enumerate(folds):
            progress(1 - _SHARE_FOR_THRESHOLDS * (1 - number / len(folds)), "Setting thresholds")
            twin = copy.copy(self)
            vars(twin).update(self._chosen_settings(), _model=untuned)
            twin._train(bags, rest := np.where(fold, 0, weights), ignore_progress)
            logits = twin._logits_of(own := bags[fold])
            chances = twin._bag_probabilities(logits, own)
            # A model that never saw a class raises no alarm for it, so it cannot show the rate.
            lacks = ~labels[fold] & ~own.unknown & labels[rest > 0].any(0)
            lacks = np.broadcast_to(lacks, chances.shape)
            held_out.append(HeldOut(logits, own.offsets, chances, lacks))
        progress(1.0, "Trained")
        return held_out

    def _content(self) -> dict[str, Any]:
        return {
            "scorer": self._scorer_state(),
            "labels": dataclasses.asdict(self._coding),
            "columns": dataclasses.asdict(self._columns),
            "bag_model": dataclasses.asdict(cast(Any, self._model)),
            "thresholds": None if self._thresholds is None else self._thresholds._asdict(),
            "centres": None if self._centres is None else self._centres.get()._asdict(),
            "fingerprints": self._fingerprints,
            "sizes": self._sizes,
        }
