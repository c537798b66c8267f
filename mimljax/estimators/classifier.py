"""What the classifiers share as scikit-learn estimators: `score`, its conventions, and loading."""

import abc
import dataclasses
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mimljax import metrics
from mimljax.bags.screening import in_classes
from mimljax.estimators.base import Estimator
from mimljax.estimators.features import Columns
from mimljax.estimators.labels import LabelCoding
from mimljax.estimators.learner import Learner
from mimljax.likelihood.models import PredictiveModel


def _may_have_several_labels(estimator: "BagClassifier") -> bool:
    return not (estimator.__sklearn_is_fitted__() and estimator.predicts_one_label)


def _has_novel_class(estimator: "BagClassifier") -> bool:
    is_fitted = estimator.__sklearn_is_fitted__()
    expected = estimator.bag_model in ("label_set", "auto") and estimator.novel
    if not (estimator._model.novel_columns if is_fitted else expected):
        raise AttributeError('Only bag_model="label_set" with novel=True has a novel class.')
    return True


class BagClassifier(ClassifierMixin, Estimator, Learner):  # type: ignore[misc]
    @abc.abstractmethod
    def _restore_scorer(self, state: dict[str, Any]) -> None: ...

    def _adopt(self, coding: LabelCoding, columns: Columns, model: PredictiveModel) -> None:
        super()._adopt(coding, columns, model)
        self._adopt_columns(columns)

    @available_if(_has_novel_class)  # type: ignore[untyped-decorator]
    def novelty_scores(self, X: Any) -> list[np.ndarray]:
        """The probability that each instance belongs to no known class.

        Only a model with `bag_model="label_set"` and `novel=True` has this method.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.

        Returns:
            An `[n]` array for each bag.
        """
        return [probabilities[:, 0] for probabilities in self.predict_instance_proba(X)]

    def _label_log_odds(self, X: Any) -> np.ndarray:
        """The log-odds of each of `classes_` in each bag.

        A model that was given one label for each bag does not have this method.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.

        Returns:
            The logit of `predict_proba`, `[bags, C]`, kept finite.
        """
        limits = np.finfo(np.float64)
        return logit(self.predict_proba(X).clip(limits.tiny, 1 - limits.epsneg))

    # scikit-learn takes one or two `classes_` to mean a binary problem, and then drops a column
    # or flips the sign. It does so by the method's own name, so under this one it does neither.
    decision_function = available_if(_may_have_several_labels)(_label_log_odds)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy for single labels, and otherwise one minus the Hamming loss.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.
            y: The bags' labels, in any form that `fit()` takes; by default those that `X` holds.
                Unknown labels are not scored. A label that the model has no class for is a miss.
            sample_weight: A weight for each bag, `[bags]`; by default 1.

        Returns:
            A number from 0 to 1. Higher is better.
        """
        bags = self._conformed(X)
        given, classes = self._coding.labelled(bags, y), self._coding.classes
        classes += tuple(name for name in set().union(*given.label_sets) if name not in classes)
        given = in_classes(given, classes)
        bare = dataclasses.replace(bags, unknown=None)
        guessed = in_classes(self._coding.labelled(bare, self.predict(bags)), classes)
        truth = np.where(given.unknown, np.nan, given.require_labels())
        if not self.predicts_one_label:
            return 1 - metrics.hamming_loss(truth, guessed.labels, sample_weight=sample_weight)
        return metrics.bag_accuracy(truth, guessed.labels, sample_weight=sample_weight)

    def _content(self) -> dict[str, Any]:
        check_is_fitted(self)
        return Learner._content(self)

    def _restore_content(self, content: dict[str, Any]) -> None:
        self._adopt_saved(content)
        self._restore_scorer(content["scorer"])
