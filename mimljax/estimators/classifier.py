"""What the classifiers share as scikit-learn estimators: checks, `fit`, `score` and their files."""

import abc
import dataclasses
from typing import Any, Self, cast

import numpy as np
from scipy.special import logit
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mimljax import metrics, prediction
from mimljax.bags import Bags
from mimljax.bags.screening import refuse_same_labels, usable_weights
from mimljax.estimators.common import (
    Estimator,
    Progress,
    check_choice,
    check_number,
    ignore_progress,
)
from mimljax.estimators.features import Columns
from mimljax.estimators.labels import LabelCoding, as_bags
from mimljax.estimators.predictor import Predictor, restore_parts
from mimljax.likelihood.binary import POOLINGS
from mimljax.likelihood.models import LabelSet, PerClass, PredictiveModel


def _may_have_several_labels(estimator: "BagClassifier") -> bool:
    return not (estimator.__sklearn_is_fitted__() and estimator.predicts_one_label)


def _has_novel_class(estimator: "BagClassifier") -> bool:
    is_fitted = estimator.__sklearn_is_fitted__()
    expected = estimator.bag_model in ("label_set", "auto") and estimator.novel
    if not (estimator._model.novel_columns if is_fitted else expected):
        raise AttributeError('Only bag_model="label_set" with novel=True has a novel class.')
    return True


class BagClassifier(ClassifierMixin, Estimator, Predictor):  # type: ignore[misc]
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

    @abc.abstractmethod
    def _restore_scorer(self, state: dict[str, Any]) -> None: ...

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

    def _adopt(self, coding: LabelCoding, columns: Columns, model: PredictiveModel) -> None:
        super()._adopt(coding, columns, model)
        self._adopt_columns(columns)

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

    @available_if(_has_novel_class)  # type: ignore[untyped-decorator]
    def novelty_scores(self, X: Any) -> list[np.ndarray]:
        """For each bag, the probability that each instance belongs to no known class."""
        return [probabilities[:, 0] for probabilities in self.predict_instance_proba(X)]

    def _label_log_odds(self, X: Any) -> np.ndarray:
        """The log-odds of each of `classes_` in each bag, for labels given as sets or a matrix."""
        limits = np.finfo(np.float64)
        return logit(self.predict_proba(X).clip(limits.tiny, 1 - limits.epsneg))

    # scikit-learn takes one or two `classes_` to mean a binary problem, and then drops a column
    # or flips the sign. It does so by the method's own name, so under this one it does neither.
    decision_function = available_if(_may_have_several_labels)(_label_log_odds)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy for single labels, and otherwise one minus the Hamming loss."""
        bags = self._conformed(X)
        truth, predicted = self._coding.label_sets(bags, y), self.predict(bags)
        guesses = self._coding.label_sets(bags, predicted)
        if self.predicts_one_label:
            right = [guess == true for guess, true in zip(guesses, truth, strict=True)]
            return float(np.average(right, weights=sample_weight))
        return 1 - metrics.hamming_loss(
            truth, guesses, classes=self._coding.classes, sample_weight=sample_weight
        )

    def _content(self) -> dict[str, Any]:
        check_is_fitted(self)
        return {
            "scorer": self._scorer_state(),
            "labels": dataclasses.asdict(self._coding),
            "columns": dataclasses.asdict(self._columns),
            "bag_model": dataclasses.asdict(cast(Any, self._model)),
        }

    def _restore_content(self, content: dict[str, Any]) -> None:
        self._adopt(*restore_parts(content))
        self._restore_scorer(content["scorer"])
