"""What every scikit-learn estimator here shares: its seed, its columns and its model file."""

import abc
import numbers
from typing import IO, Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, check_random_state

from mimljax import storage
from mimljax.bags import Bags
from mimljax.estimators.features import Columns
from mimljax.estimators.labels import as_bags


class Estimator(BaseEstimator, metaclass=abc.ABCMeta):  # type: ignore[misc]
    random_state: Any
    feature_names_in_: np.ndarray

    @abc.abstractmethod
    def _content(self) -> dict[str, Any]:
        """All that was learned, as JSON values and arrays."""

    @abc.abstractmethod
    def _restore_content(self, content: dict[str, Any]) -> None: ...

    def __sklearn_is_fitted__(self) -> bool:
        return getattr(self, "_fitted", False)

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _adopt_columns(self, columns: Columns) -> None:
        self._columns, self.n_features_in_ = columns, columns.count
        if hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        if columns.names is not None:
            self.feature_names_in_ = np.array(columns.names, object)

    def _conformed(self, X: Any) -> Bags:
        check_is_fitted(self)
        return self._columns.conform(as_bags(X))

    def _saved_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = self.get_params(deep=False)
        if not isinstance(settings["random_state"], numbers.Integral):
            settings["random_state"] = None
        # JSON would turn a dict's keys into text.
        return {
            name: {"items": list(value.items())} if isinstance(value, dict) else value
            for name, value in settings.items()
        }

    def _record(self) -> dict[str, Any]:
        return self._content() | {
            "estimator": type(self).__name__,
            "settings": self._saved_settings(),
        }

    def save(self, path: storage.StrPath | IO[bytes]) -> None:
        """Write one file, atomically, that `mimljax.load` reads. It holds no pickle."""
        storage.write(path, self._record())

    @classmethod
    def _restore(cls, record: dict[str, Any]) -> Self:
        def setting(value: Any) -> Any:
            if isinstance(value, dict):
                return dict(value["items"])
            return tuple(value) if isinstance(value, list) else value

        estimator = cls(**{name: setting(value) for name, value in record["settings"].items()})
        estimator._restore_content(record)
        estimator._fitted = True
        return estimator
