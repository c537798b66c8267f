"""How a classifier is fitted. It needs no scikit-learn, which takes seconds to import."""

import abc
import dataclasses
from typing import Any, Self, cast

import numpy as np

from mimljax import prediction
from mimljax.bags import Bags
from mimljax.bags.screening import refuse_same_labels, usable_weights
from mimljax.estimators.common import Progress, check_choice, check_number, ignore_progress
from mimljax.estimators.features import Columns
from mimljax.estimators.labels import LabelCoding, as_bags
from mimljax.estimators.predictor import Predictor
from mimljax.likelihood.binary import POOLINGS
from mimljax.likelihood.models import LabelSet, PerClass, PredictiveModel


class Learner(Predictor):
    """Checks and encodes the bags and labels, and leaves the scorer to a subclass."""

    bag_model: str
    novel: bool
    novel_weight: Any
    positive_label: Any
    approximate_above: int | None
    impute: bool
    unusable: str

    @abc.abstractmethod
    def _train(self, bags: Bags, weights: np.ndarray, progress: Progress) -> None:
        """Learn the scorer from bags whose labels and columns are in the model's order."""

    @abc.abstractmethod
    def _scorer_state(self) -> dict[str, Any]:
        """What `_train` learned, as JSON values and arrays."""

    def _bag_model_name(self, is_binary: bool) -> str:
        check_choice("bag_model", self.bag_model, ["label_set", *POOLINGS])
        return self.bag_model

    def _untuned_bag_model(self, is_binary: bool) -> PredictiveModel:
        if (name := self._bag_model_name(is_binary)) != "label_set":
            sharpness: Any = getattr(self, "sharpness", PerClass.sharpness)
            check_number("sharpness", sharpness, 1e-6)
            return PerClass(name, float(sharpness))
        check_number("novel_weight", self.novel_weight, 1e-6, auto=True)
        return LabelSet(
            bool(self.novel), 1.0 if self.novel_weight == "auto" else float(self.novel_weight)
        )

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, progress: Progress | None = None
    ) -> Self:
        """Learn from bags and their labels.

        Args:
            X: A list of `(instances, features)` arrays, or `Bags`.
            y: A set for each bag, a 0/1 or -1/+1 matrix (which may be sparse), or one label for
                each bag. By default the labels that `X` holds, which count as a 0/1 matrix.
            sample_weight: A weight for each bag.
            progress: Called with the share of the work done and what is under way.
        """
        self._fitted = False
        bags = as_bags(X)
        if not len(bags):
            raise ValueError("There are no bags to train on.")
        coding = LabelCoding.learn(bags, y)
        model = self._untuned_bag_model(coding.is_binary).approximating(self.approximate_above)
        if not model.limits.exclusive:
            coding = coding.for_per_class_model(self.positive_label)
        columns = Columns.learn(bags, self.impute)
        bags = dataclasses.replace(coding.encode(columns.conform(bags), y), truth=None)
        weights = usable_weights(bags, model.limits, sample_weight, self.unusable)
        refuse_same_labels(bags.require_labels()[weights > 0])
        self._adopt(coding, columns, model)
        self._train(bags, weights, progress or ignore_progress)
        prediction.warn_if_unconverged(self._model, bags, self._logits)
        self._fitted = True
        return self

    def _learned(self) -> dict[str, Any]:
        return {
            "scorer": self._scorer_state(),
            "labels": dataclasses.asdict(self._coding),
            "columns": dataclasses.asdict(self._columns),
            "bag_model": dataclasses.asdict(cast(Any, self._model)),
        }
