"""What the classifiers share as scikit-learn estimators: `score`, its conventions, and loading."""

import abc
import dataclasses
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

from mimljax import metrics
from mimljax.bags.screening import in_classes
from mimljax.estimators.base import Estimator
from mimljax.estimators.learner import Learner
from mimljax.likelihood.models import PredictiveModel
from mimljax.model.scaling import Columns
from mimljax.model.task import LabelCoding, is_bare_matrix, names_array


def _as_columns(names: np.ndarray) -> np.ndarray:
    """The names of one or two columns of labels, which scikit-learn will not take for yes and no.

    Its scorers know nothing of a model but `classes_`, which is also all that a `Pipeline` or a
    search passes on. With under three distinct values there, they drop a column of the scores or
    flip their sign. They leave alone an array of objects that are not text, and they count text
    through the dtype's metadata where it has any.
    """
    if not isinstance(names[0], str):
        return names.astype(object)
    return names.view(np.dtype(names.dtype, metadata={"unique": np.resize(names, 3)}))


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
        self._name_classes(None)

    def _name_classes(self, y: Any) -> None:
        classes = self._coding.classes
        if len(classes) == 1 and is_bare_matrix(y):
            classes = (0,)  # Calibration looks for `classes_` among the values of y.
        names = names_array(classes)
        is_mistaken = len(classes) == 1 or (len(classes) == 2 and y is not None)
        self.classes_ = _as_columns(names) if is_mistaken and not self.predicts_one_label else names

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = True
        tags.target_tags.required = False  # `Bags` hold their own labels.
        return tags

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

    def decision_function(self, X: Any) -> np.ndarray:
        """The log-odds of each of `classes_` in each bag.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.

        Returns:
            The logit of `predict_proba`, `[bags, C]`, kept finite. If each bag has one of two
            labels it is `[bags]`, for the second of `classes_`.
        """
        limits = np.finfo(np.float64)
        log_odds = logit(self.predict_proba(X).clip(limits.tiny, 1 - limits.epsneg))
        if self.predicts_one_label:
            return log_odds[:, 1] if len(self.classes_) == 2 else log_odds
        if len(self.classes_) == 1 and type_of_target(self.classes_) == "binary":
            raise ValueError(
                "This scikit-learn would flip the sign of a lone class's scores. Fit with a flat y "
                "of 0 and 1, or use predict_proba."
            )
        return log_odds

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy for single labels, and otherwise one minus the Hamming loss.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.
            y: The bags' labels, in any form that `fit()` takes; by default those that `X` holds.
                Unknown labels are not scored, nor are bags with no verdict. A label that the model
                has no class for is a miss.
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
        is_unscored = given.unknown | ~bags._has_evidence[:, None]
        truth = np.where(is_unscored, np.nan, given.require_labels())
        if not self.predicts_one_label:
            return 1 - metrics.hamming_loss(truth, guessed.labels, sample_weight=sample_weight)
        return metrics.bag_accuracy(truth, guessed.labels, sample_weight=sample_weight)

    def _content(self) -> dict[str, Any]:
        check_is_fitted(self)
        return Learner._content(self)

    def _restore_content(self, content: dict[str, Any]) -> None:
        self._adopt_saved(content)
        self._restore_scorer(content["scorer"])
