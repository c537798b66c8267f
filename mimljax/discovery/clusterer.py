"""What the clusterers share: checks, one projection of the features, and model files."""

import abc
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from mimljax.arguments import check_choice, check_number
from mimljax.bags import Bags
from mimljax.bags.evidence import has_evidence, warn_of_no_verdict
from mimljax.bags.screening import BagWarning, as_bags
from mimljax.discovery.saving import SavedEstimator
from mimljax.model.columns import Columns
from mimljax.model.files import packed, unpacked
from mimljax.model.scaling import SCALINGS, Projection, Scaling

NO_CLUSTER = -1
_OUTCOME = f"They get the cluster {NO_CLUSTER}."


def _with_evidence(bags: Bags) -> Bags:
    return bags if has_evidence(bags).all() else bags[has_evidence(bags)]


class BagClusterer(ClusterMixin, SavedEstimator):  # type: ignore[misc]
    n_clusters: int
    n_components: int | None
    scaling: str
    impute: bool

    @abc.abstractmethod
    def _cluster(self, bags: Bags, negatives: Bags) -> np.ndarray:
        """Learn from projected bags, none of them empty, and return their clusters."""

    @abc.abstractmethod
    def _assign(self, bags: Bags) -> np.ndarray: ...

    @abc.abstractmethod
    def _learned(self) -> dict[str, Any]:
        """What `_cluster` learned, as JSON values and arrays."""

    @abc.abstractmethod
    def _restore_learned(self, state: dict[str, Any]) -> None: ...

    def _adopt_columns(self, columns: Columns) -> None:
        self._columns = columns
        self._show_columns(columns)

    def _conformed(self, X: Any) -> Bags:
        check_is_fitted(self)
        return self._columns.conform(as_bags(X))

    def _filled(self, bags: Bags) -> Bags:
        """The bags that hold a valid number, in the projected features."""
        bags = _with_evidence(bags)
        return Bags.from_arrays(self._projection.apply(bags.instances), bags.sizes)

    def _check_count(self, count: int) -> None:
        if count < self.n_clusters:
            raise ValueError(
                f"{self.n_clusters} clusters need at least as many bags with instances, but there "
                f"are {count}. Ask for fewer clusters, or give more bags."
            )

    def _fit(self, X: Any, negatives: Any = None) -> Self:
        self._fitted = False
        check_number("n_clusters", self.n_clusters, 1, whole=True)
        check_choice("scaling", self.scaling, SCALINGS)
        if self.n_components is not None:
            check_number("n_components", self.n_components, 1, whole=True)
        bags = as_bags(X)
        self._check_count(int(np.count_nonzero(bags.sizes)))
        self._adopt_columns(Columns.learn(bags, self.impute))
        parts = [
            self._columns.conform(as_bags(part))
            for part in (bags, [] if negatives is None else negatives)
        ]
        self._is_filled = has_evidence(parts[0])
        self._check_count(int(self._is_filled.sum()))
        warn_of_no_verdict(parts[0], _OUTCOME)
        self._projection = Projection.learn(
            [_with_evidence(part).instances for part in parts], self.scaling, self.n_components
        )
        self.labels_ = np.full(len(bags), NO_CLUSTER)
        clusters = self._cluster(*map(self._filled, parts))
        self.labels_[self._is_filled] = clusters
        found = len(set(clusters))
        if found < self.n_clusters:
            message = f"The bags fall into only {found} of the {self.n_clusters} clusters."
            warnings.warn(message, BagWarning, stacklevel=3)
        self._fitted = True
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the bags.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.
            y: Ignored, as are any labels that `X` holds.

        Returns:
            The clusterer itself, with each bag's cluster in `labels_`.

        Raises:
            ValueError: If there are fewer bags with instances than clusters.
        """
        return self._fit(X)

    def predict(self, X: Any) -> np.ndarray:
        """The cluster of each new bag.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.

        Returns:
            Integer `[bags]`, with -1 for a bag that is empty or holds no valid number.
        """
        bags = self._conformed(X)
        clusters = np.full(len(bags), NO_CLUSTER)
        warn_of_no_verdict(bags, _OUTCOME)
        if has_evidence(bags).any():
            clusters[has_evidence(bags)] = self._assign(self._filled(bags))
        return clusters

    def _content(self) -> dict[str, Any]:
        check_is_fitted(self)
        return {
            "columns": packed(self._columns),
            "scaling": packed(self._projection.scaling),
            "axes": self._projection.axes,
            "labels": self.labels_,
            "learned": self._learned(),
        }

    def _restore_content(self, content: dict[str, Any]) -> None:
        self._adopt_columns(unpacked(Columns, content["columns"]))
        self._projection = Projection(unpacked(Scaling, content["scaling"]), content["axes"])
        self.labels_ = content["labels"]
        self._restore_learned(content["learned"])
