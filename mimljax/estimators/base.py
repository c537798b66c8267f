"""What every scikit-learn estimator here shares: its tags, its columns and `save`."""

import abc
from typing import IO

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from mimljax import storage
from mimljax.model.columns import Columns
from mimljax.model.files import Record


class Estimator(BaseEstimator, abc.ABC):  # type: ignore[misc]
    feature_names_in_: np.ndarray

    @abc.abstractmethod
    def _record(self) -> Record:
        """What its model file holds."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.allow_nan = bool(getattr(self, "impute", False))
        return tags

    def _show_columns(self, columns: Columns) -> None:
        self.n_features_in_ = columns.count
        if hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        if columns.names is not None:
            self.feature_names_in_ = np.array(columns.names, object)

    def save(self, path: storage.StrPath | IO[bytes]) -> None:
        """Write one file that `mimljax.load` reads. It holds no pickle.

        Args:
            path: A path, which is written atomically, or a file that is open for writing bytes.

        Raises:
            TypeError: For a `DiscEMClassifier`, whose classifier only pickle can store.
        """
        storage.write(path, self._record())
