"""The model file of an estimator that is not a classifier: its arguments, and what it learned."""

import abc
from typing import Any, Self

from mimljax.arguments import seed_of
from mimljax.estimators.base import Estimator
from mimljax.model.files import Record, packed_arguments, unpacked_arguments


class SavedEstimator(Estimator):
    random_state: Any
    _fitted = False

    @abc.abstractmethod
    def _content(self) -> Record:
        """All that was learned, as JSON values and arrays."""

    @abc.abstractmethod
    def _restore_content(self, content: Record) -> None: ...

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted

    def _seed(self) -> int:
        return seed_of(self.random_state)

    def _saved_arguments(self) -> dict[str, Any]:
        return dict(self.get_params(deep=False))

    def _record(self) -> Record:
        settings = packed_arguments(self._saved_arguments())
        return self._content() | {"estimator": type(self).__name__, "settings": settings}

    @classmethod
    def _restore(cls, record: Record) -> Self:
        estimator = cls(**unpacked_arguments(record["settings"]))
        estimator._restore_content(record)
        estimator._fitted = True
        return estimator
