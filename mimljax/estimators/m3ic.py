"""`M3IC`: maximum margin multiple instance clustering."""

from typing import Any

import numpy as np

from mimljax.bags import Bags
from mimljax.discovery import margins, starts
from mimljax.discovery.partitions import by_size
from mimljax.estimators.clusterer import BagClusterer
from mimljax.estimators.common import check_number


class M3IC(BagClusterer):
    """Maximum margin multiple instance clustering (Zhang et al., 2009), from `BMCL`'s starts.

    `n_components`, `scaling`, `impute` and `random_state` are as in `BMCL`.

    Args:
        n_clusters: The number of clusters; at least 2.
        C: The weight of the mean hinge loss, against half the squared weights.
        balance: In training, each cluster holds at least this share of an even split.

    Attributes:
        labels_: Each bag's cluster: that of its widest margin. -1 marks an empty bag.
        objective_: The value that the best run reached, in the projected features.
    """

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        C: float = 10.0,
        balance: float = 0.5,
        n_components: int | None = 32,
        scaling: str = "standard",
        impute: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.C = C
        self.balance = balance
        self.n_components = n_components
        self.scaling = scaling
        self.impute = impute
        self.random_state = random_state

    def _cluster(self, bags: Bags, negatives: Bags) -> np.ndarray:
        check_number("M3IC's n_clusters", self.n_clusters, 2, whole=True)
        check_number("C", self.C, 1e-9)
        check_number("balance", self.balance, 0, 1)
        count, fewest = self.n_clusters, max(int(self.balance * len(bags) / self.n_clusters), 1)
        solutions = (
            margins.descend(bags, guess.points, guess.clusters, count, self.C, fewest)
            for guess in starts.guesses(bags, count, self._seed())
        )
        best = min(solutions, key=lambda solution: solution.objective)
        self._weights = best.weights[:, by_size(best.clusters, count)]
        self.objective_ = best.objective
        return self._assign(bags)

    def _assign(self, bags: Bags) -> np.ndarray:
        return margins.bag_margins(self._weights, bags).argmax(1)

    def _learned(self) -> dict[str, Any]:
        return {"weights": self._weights, "objective": self.objective_}

    def _restore_learned(self, state: dict[str, Any]) -> None:
        self._weights, self.objective_ = state["weights"], state["objective"]
