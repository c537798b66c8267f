"""`M3IC`: maximum margin multiple instance clustering."""

from typing import Any

import numpy as np

from mimljax.arguments import check_number
from mimljax.bags import Bags
from mimljax.discovery import margins, starts
from mimljax.discovery.clusterer import BagClusterer
from mimljax.discovery.partitions import by_size


class M3IC(BagClusterer):
    r"""Maximum margin multiple instance clustering, from `BMCL`'s starts.

    Each of the :math:`K` clusters has a weight vector :math:`w_k`. A bag's margin for a cluster is
    that of its best instance, in the projected features:

    .. math::

        m_{bk} = \frac{K}{K - 1} \max_j
        \Big( w_k^\top x_{bj} - \frac{1}{K} \sum_t w_t^\top x_{bj} \Big)

    Training alternates between the weights and the clusters :math:`k_b` of the :math:`B` bags, to
    lower

    .. math:: \frac{1}{2} \sum_k \|w_k\|^2 + \frac{C}{B} \sum_b \max(0, 1 - m_{b k_b})

    It follows the paper in outline.

    Args:
        n_clusters: The number of clusters; at least 2.
        C: The weight of the mean hinge loss, against half the squared weights.
        balance: In training, each cluster holds at least this fraction of an even split, 0 to 1.
        n_components: The principal components to keep; None keeps all.
        scaling: `"standard"`, `"rank"` or `"shared"`, as in `MIMLClassifier`.
        impute: Replace missing features with their training median, in place of an error.
        random_state: Seeds the starts.

    Attributes:
        labels_: Each bag's cluster, `[bags]`: that of its widest margin. -1 marks an empty bag.
        objective_: The value that the best run reached, in the projected features.
        n_features_in_: The number of features.
        feature_names_in_: Their names, if the training bags had any.

    Examples:
        >>> import numpy as np
        >>> import mimljax
        >>> bags = np.random.default_rng(0).normal(size=(12, 4, 3))
        >>> bags[:8, 2, 0] += 12  # In each bag, only instance 2 shows the cluster.
        >>> bags[8:, 2, 1] += 12
        >>> mimljax.M3IC(2, scaling="shared").fit_predict(bags).tolist()
        [0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1]

    References:
        Zhang et al., IJCAI 2009.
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
        count = self.n_clusters
        fewest = max(int(self.balance * len(bags) / count), 1)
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
        self._weights = state["weights"]
        self.objective_ = state["objective"]
