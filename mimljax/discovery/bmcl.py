"""`BMCL`, and `SD`, which it starts from."""

from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

from mimljax.arguments import check_choice, check_number
from mimljax.bags import Bags
from mimljax.bags.evidence import blanked, has_evidence, is_measured, warn_of_no_verdict
from mimljax.discovery import detectors, starts
from mimljax.discovery.clusterer import BagClusterer
from mimljax.discovery.partitions import by_size
from mimljax.discovery.reassignment import Search
from mimljax.likelihood.models import PerClass


class SD(BagClusterer):
    r"""k-means on each bag's first instance: in a photo's bag, the most salient window.

    With :math:`x_{b1}` the first instance of bag :math:`b` in the projected features, it seeks the
    centres :math:`\mu_k` that minimise

    .. math:: \sum_b \min_k \|x_{b1} - \mu_k\|^2

    Args:
        n_clusters: The number of clusters.
        n_components: The principal components to keep; None keeps all.
        scaling: `"standard"`, `"rank"` or `"shared"`, as in `MIMLClassifier`.
        impute: Replace missing features with their training median, in place of an error.
        random_state: Seeds k-means.

    Attributes:
        labels_: Each bag's cluster, `[bags]`. 0 is the largest, and -1 marks an empty bag.
        n_features_in_: The number of features.
        feature_names_in_: Their names, if the training bags had any.

    Examples:
        >>> import mimljax
        >>> bags = [[[0.0], [9.0]], [[0.2]], [[5.0], [0.1]]]
        >>> mimljax.SD(2).fit_predict(bags).tolist()
        [0, 0, 1]

    References:
        Zhu, Wu, Wei, Chang and Tu, *Unsupervised object class discovery via saliency-guided
        multiple class learning*, CVPR 2012.
    """

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        n_components: int | None = 32,
        scaling: str = "standard",
        impute: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_components = n_components
        self.scaling = scaling
        self.impute = impute
        self.random_state = random_state

    def _cluster(self, bags: Bags, negatives: Bags) -> np.ndarray:
        found = starts.k_means(starts.first_instances(bags), self.n_clusters, self._seed())
        self._centres = found.cluster_centers_[by_size(found.labels_, self.n_clusters)]
        return self._assign(bags)

    def _assign(self, bags: Bags) -> np.ndarray:
        return cdist(starts.first_instances(bags), self._centres).argmin(1)

    def _learned(self) -> dict[str, Any]:
        return {"centres": self._centres}

    def _restore_learned(self, state: dict[str, Any]) -> None:
        self._centres = state["centres"]


class BMCL(BagClusterer):
    r"""Bottom-up multiple class learning: finds classes without labels, and a detector for each.

    Each bag holds instances of exactly one class, among others that belong to none. Detector
    :math:`k` gives instance :math:`j` the logit :math:`h_k(x_j)`, and the bag a noisy-OR
    probability :math:`q_k`:

    .. math::

        q_k = 1 - \prod_j \left( 1 - \sigma(h_k(x_j)) \right), \qquad
        p(k \mid X) \propto q_k \prod_{t \ne k} (1 - q_t)

    Each round trains the detectors on the bags' classes, and reassigns each bag by detectors that
    did not see it. It follows the paper in outline.

    Args:
        n_clusters: The number of classes. 1 needs negative bags.
        scorer: `"linear"`, or `"boosted"` for MIL-Boost with stumps.
        penalty: The linear scorer's L2 penalty. A weak one memorises the start.
        init: A class from 0 to `n_clusters - 1` for each bag, `[bags]`, to start from. By default
            there are six starts: k-means and spectral clustering of each bag's first instance, of
            its mean, and of its oddest instance. The spectral ones need 20 to 10,000 bags.
        n_rounds: The most reassignments from each start.
        cv: The number of folds that bags are held out in, to be reassigned.
        n_components: The principal components to keep; None keeps all.
        scaling: `"standard"`, `"rank"` or `"shared"`, as in `MIMLClassifier`.
        impute: Replace missing features with their training median, in place of an error.
        random_state: Seeds k-means and the folds.

    Attributes:
        labels_: Each bag's class, `[bags]`. 0 is the largest, and -1 marks an empty bag.
        start_: The name of the start that won.
        merits_: For each start's name, each round's held-out log-likelihood, with a bonus for even
            and compact classes. The round with the highest is kept.
        n_features_in_: The number of features.
        feature_names_in_: Their names, if the training bags had any.

    Examples:
        >>> import numpy as np
        >>> import mimljax
        >>> bags = np.random.default_rng(0).normal(size=(12, 4, 3))
        >>> bags[:8, 2, 0] += 12  # In each bag, only instance 2 shows the class.
        >>> bags[8:, 2, 1] += 12
        >>> model = mimljax.BMCL(2, scaling="shared").fit(bags)
        >>> model.labels_.tolist()
        [0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1]
        >>> (model.predict_instance_proba(bags)[0] > 0.5).astype(int).tolist()
        [[0, 0], [0, 0], [1, 0], [0, 0]]

    References:
        Zhu, Wu, Wei, Chang and Tu, *Unsupervised object class discovery via saliency-guided
        multiple class learning*, CVPR 2012.
    """

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        scorer: str = "linear",
        penalty: float = 0.03,
        init: Any = None,
        n_rounds: int = 10,
        cv: int = 3,
        n_components: int | None = 32,
        scaling: str = "standard",
        impute: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.scorer = scorer
        self.penalty = penalty
        self.init = init
        self.n_rounds = n_rounds
        self.cv = cv
        self.n_components = n_components
        self.scaling = scaling
        self.impute = impute
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, negatives: Any = None) -> Self:
        """Find the classes of the bags, and learn their detectors.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.
            y: Ignored, as are any labels that `X` holds.
            negatives: More bags, in the same form, that hold none of the classes.

        Returns:
            The clusterer itself, with the class of each bag of `X` in `labels_`.

        Raises:
            ValueError: If there are fewer bags with instances than classes, or one class and no
                negatives.
        """
        check_choice("scorer", self.scorer, ["linear", "boosted"])
        check_number("penalty", self.penalty, 0)
        check_number("n_rounds", self.n_rounds, 0, whole=True)
        check_number("cv", self.cv, 2, whole=True)
        return self._fit(X, negatives)

    def _starts(self, bags: Bags, seed: int) -> dict[str, np.ndarray]:
        if self.init is None:
            return {
                guess.name: guess.clusters for guess in starts.guesses(bags, self.n_clusters, seed)
            }
        given = np.asarray(self.init)
        if (
            given.shape != self._is_filled.shape
            or not np.isin(given[self._is_filled], range(self.n_clusters)).all()
        ):
            raise ValueError(
                f"init must hold a class from 0 to {self.n_clusters - 1} for each of the "
                f"{len(self._is_filled)} bags."
            )
        return {"init": given[self._is_filled].astype(int)}

    def _cluster(self, bags: Bags, negatives: Bags) -> np.ndarray:
        if self.n_clusters == 1 and not len(negatives):
            raise ValueError("One class needs bags that lack it: call fit(X, negatives=...).")
        both = Bags.from_arrays(
            np.concatenate([bags.instances, negatives.instances]),
            np.concatenate([bags.sizes, negatives.sizes]),
        )
        learner = detectors.Learner(self.scorer, float(self.penalty), self._seed())
        search = Search(both, len(bags), self.n_clusters, learner, self.cv)
        climbs = {
            name: search.climb(classes, self.n_rounds)
            for name, classes in self._starts(bags, learner.seed).items()
        }
        self.merits_ = {name: [found.merit for found in rounds] for name, rounds in climbs.items()}
        self.start_ = max(climbs, key=lambda name: max(self.merits_[name]))
        best = max(climbs[self.start_], key=lambda found: found.merit)
        self._detectors = best.detectors
        return best.classes

    def _posterior(self, bags: Bags) -> np.ndarray:
        logits = detectors.logits_of(self._detectors, bags.instances)
        return PerClass().predict_bags(logits, bags, one_label=True)

    def _assign(self, bags: Bags) -> np.ndarray:
        return self._posterior(bags).argmax(1)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class in each bag, given that it holds exactly one.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.

        Returns:
            `[bags, n_clusters]`. Rows sum to 1, or are NaN for a bag that is empty or holds no
            valid number.
        """
        bags = self._conformed(X)
        warn_of_no_verdict(bags)
        projected = Bags.from_arrays(self._projection.apply(bags.instances), bags.sizes)
        return blanked(self._posterior(projected), has_evidence(bags))

    def predict_instance_proba(self, X: Any) -> list[np.ndarray]:
        """Each detector's probability for each instance.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.

        Returns:
            `[n, n_clusters]` for each bag. Rows need not sum to 1.
        """
        bags = self._conformed(X)
        logits = detectors.logits_of(self._detectors, self._projection.apply(bags.instances))
        return bags.split(blanked(expit(logits.astype(float)), is_measured(bags)))

    def _learned(self) -> dict[str, Any]:
        return {
            "detectors": self._detectors._asdict(),
            "start": self.start_,
            "merits": self.merits_,
        }

    def _restore_learned(self, state: dict[str, Any]) -> None:
        self._detectors = detectors.from_state(state["detectors"])
        self.start_ = state["start"]
        self.merits_ = state["merits"]
