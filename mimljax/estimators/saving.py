"""An estimator's settings, seed and model file, without scikit-learn."""

import abc
import inspect
import numbers
from typing import IO, Any, Self

import numpy as np

from mimljax import storage


class Saved(abc.ABC):
    random_state: Any

    @abc.abstractmethod
    def _content(self) -> dict[str, Any]:
        """All that was learned, as JSON values and arrays."""

    def _seed(self) -> int:
        """`random_state` is read as scikit-learn reads it."""
        state = self.random_state
        if isinstance(state, numbers.Integral):
            state = np.random.RandomState(int(state))
        elif not (state is None or state is np.random or isinstance(state, np.random.RandomState)):
            raise ValueError(f"random_state is {state!r}. Give a whole number, or a RandomState.")
        return int((state or np.random).randint(2**31 - 1))

    def _saved_settings(self) -> dict[str, Any]:
        names = sorted(inspect.signature(type(self)).parameters)
        settings = {name: getattr(self, name) for name in names}
        if not isinstance(self.random_state, numbers.Integral):
            settings["random_state"] = None
        # JSON would turn a dict's keys into text.
        return {
            name: {"items": list(value.items())} if isinstance(value, dict) else value
            for name, value in settings.items()
        }

    @classmethod
    def _with_saved_settings(cls, settings: dict[str, Any]) -> Self:
        def setting(value: Any) -> Any:
            if isinstance(value, dict):
                return dict(value["items"])
            return tuple(value) if isinstance(value, list) else value

        return cls(**{name: setting(value) for name, value in settings.items()})

    def _saved_name(self) -> str:
        return type(self).__name__

    def _record(self) -> dict[str, Any]:
        return self._content() | {
            "estimator": self._saved_name(),
            "settings": self._saved_settings(),
        }

    def save(self, path: storage.StrPath | IO[bytes]) -> None:
        """Write one file that `mimljax.load` reads. It holds no pickle.

        Args:
            path: A path, which is written atomically, or a file that is open for writing bytes.

        Raises:
            TypeError: For a `DiscEMClassifier`, whose classifier only pickle can store.
        """
        storage.write(path, self._record())
