"""`BAMIC`: k-medoids on bags, under a Hausdorff distance."""

from typing import Any

import numpy as np

from mimljax.arguments import check_choice, check_number
from mimljax.bags import Bags
from mimljax.discovery.clusterer import BagClusterer
from mimljax.discovery.hausdorff import DISTANCES, hausdorff
from mimljax.discovery.medoids import k_medoids
from mimljax.discovery.partitions import by_size

_MOST_BAGS = 20_000


class BAMIC(BagClusterer):
    r"""Bag-level multi-instance clustering: k-medoids under a Hausdorff distance.

    Take each instance's distance to the nearest one in the other bag, in the projected features.
    The average Hausdorff distance is the mean of those, over the instances of both bags:

    .. math::

        d(A, B) = \frac{\sum_{a \in A} \min_{b \in B} \|a - b\|
        + \sum_{b \in B} \min_{a \in A} \|a - b\|}{|A| + |B|}

    The minimal distance is the least of them, and the maximal one the greatest. Time is quadratic
    in instances, and `fit()` takes up to 20,000 bags. It follows the paper in outline.

    Args:
        n_clusters: The number of clusters.
        distance: The `"average"`, `"minimal"` or `"maximal"` Hausdorff distance.
        n_starts: The best of this many runs of k-medoids is kept.
        n_components: The principal components to keep; None keeps all.
        scaling: `"standard"`, `"rank"` or `"shared"`, as in `MIMLClassifier`.
        impute: Replace missing features with their training median, in place of an error.
        random_state: Seeds the starts.

    Attributes:
        labels_: Each bag's cluster, `[bags]`. 0 is the largest, and -1 marks an empty bag.
        medoid_indices_: The position of the bag at the centre of each cluster, `[n_clusters]`.
        inertia_: The summed distance from the bags to their medoids, in the projected features.
        n_features_in_: The number of features.
        feature_names_in_: Their names, if the training bags had any.

    Examples:
        >>> import mimljax
        >>> bags = [[[0.0], [4.0]], [[0.1], [4.1]], [[4.3], [0.3]], [[9.0]]]
        >>> model = mimljax.BAMIC(2).fit(bags)
        >>> model.labels_.tolist(), model.medoid_indices_.tolist()
        ([0, 0, 0, 1], [1, 3])

    References:
        Zhang and Zhou, 2009.
    """

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        distance: str = "average",
        n_starts: int = 10,
        n_components: int | None = 32,
        scaling: str = "standard",
        impute: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.distance = distance
        self.n_starts = n_starts
        self.n_components = n_components
        self.scaling = scaling
        self.impute = impute
        self.random_state = random_state

    def _cluster(self, bags: Bags, negatives: Bags) -> np.ndarray:
        check_choice("distance", self.distance, DISTANCES)
        check_number("n_starts", self.n_starts, 1, whole=True)
        if len(bags) > _MOST_BAGS:
            raise ValueError(
                f"BAMIC keeps a distance for each pair of bags, and takes up to {_MOST_BAGS:,} "
                f"bags, not {len(bags):,}. Fit it on a sample and predict the rest, or use BMCL."
            )
        distances = hausdorff(bags, bags, self.distance)
        medoids, self.inertia_ = k_medoids(distances, self.n_clusters, self.n_starts, self._seed())
        medoids = medoids[by_size(distances[medoids].argmin(0), self.n_clusters)]
        self._medoids = bags[medoids]
        self.medoid_indices_ = np.flatnonzero(self._is_filled)[medoids]
        return distances[medoids].argmin(0)

    def _assign(self, bags: Bags) -> np.ndarray:
        return hausdorff(bags, self._medoids, self.distance).argmin(1)

    def _learned(self) -> dict[str, Any]:
        return {
            "medoids": list(self._medoids),
            "indices": self.medoid_indices_,
            "inertia": self.inertia_,
        }

    def _restore_learned(self, state: dict[str, Any]) -> None:
        self._medoids = Bags.from_list(state["medoids"])
        self.medoid_indices_ = state["indices"]
        self.inertia_ = state["inertia"]
