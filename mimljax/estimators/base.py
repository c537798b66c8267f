"""What every scikit-learn estimator here shares: its columns, and being restored."""

import abc
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mimljax.bags import Bags
from mimljax.estimators.saving import Saved
from mimljax.model.scaling import Columns
from mimljax.model.task import as_bags


class Estimator(BaseEstimator, Saved):  # type: ignore[misc]
    feature_names_in_: np.ndarray

    @abc.abstractmethod
    def _restore_content(self, content: dict[str, Any]) -> None: ...

    def __sklearn_is_fitted__(self) -> bool:
        return getattr(self, "_fitted", False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.allow_nan = bool(getattr(self, "impute", False))
        return tags

    def _adopt_columns(self, columns: Columns) -> None:
        self._columns, self.n_features_in_ = columns, columns.count
        if hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        if columns.names is not None:
            self.feature_names_in_ = np.array(columns.names, object)

    def _conformed(self, X: Any) -> Bags:
        check_is_fitted(self)
        return self._columns.conform(as_bags(X))

    @classmethod
    def _restore(cls, record: dict[str, Any]) -> Self:
        estimator = cls._with_saved_settings(record["settings"])
        estimator._restore_content(record)
        estimator._fitted = True
        return estimator
