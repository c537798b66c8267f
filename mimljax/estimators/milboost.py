"""`MILBoostClassifier`: boosted trees as the scorer."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from sklearn.utils.validation import check_is_fitted

from mimljax.arguments import check_number
from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.estimators.classifier import BagClassifier
from mimljax.estimators.learner import initial_logits
from mimljax.learning import selection
from mimljax.likelihood.models import ragged as prediction
from mimljax.model.scaling import Scaling
from mimljax.model.scorers import Forest
from mimljax.model.task import renumbering_hint
from mimljax.progress import Progress
from mimljax.scorers import trees
from mimljax.training.boosting import BoostResult, Rates, boost_checked


class MILBoostClassifier(BagClassifier):
    r"""MIL-Boost: boosted trees on the likelihood of bag labels.

    Instance :math:`j` of bag :math:`i` has a class with probability
    :math:`p_{ij} = \sigma(h(x_{ij}))`, where :math:`h` is a bias plus a sum of trees. Under
    noisy-OR, the bag has the class with probability

    .. math:: p_i = 1 - \prod_j (1 - p_{ij})

    Each round fits a tree to the gradient of the log-likelihood, on 64 bins of each feature, and
    searches along it. Under noisy-OR, with the bag's label :math:`y_i`, that gradient is

    .. math:: \frac{\partial \log p(y_i)}{\partial h(x_{ij})} = \frac{y_i - p_i}{p_i}\, p_{ij}

    Args:
        bag_model: `"noisy_or"`, `"generalised_mean"` or `"log_sum_exp"`, one for each class;
            or `"label_set"`, which gives each instance one label.
        n_rounds: The most rounds. Each adds one tree for each class.
        depth: The depth of the trees, up to 8; 1 gives stumps. `"auto"` tries 1 and 2 on the
            held-out bags, and is 2 without early stopping.
        learning_rate: Shrinks the step that the line search finds; up to 1.
        feature_share: The share of the features that each round may use; at least 8 of them.
        damping: Adds this many instances of average weight, and no opinion, to every leaf.
        early_stopping: Keep the rounds up to the last whose score on held-out training bags is
            within 5% of the best. It is off with fewer than ten bags.
        patience: Stop after this many rounds without a better held-out score.
        class_weight: `"balanced"`, a dict of a weight for each class, or None. A bag weighs the
            mean of its labels' weights. `"auto"` is balanced where each bag has one class or none.
        sharpness: The r of the generalised mean and of log-sum-exp.
        novel: Whether the label-set model has a novel class.
        novel_weight: Multiplies p(novel), as in `MIMLClassifier`. It cannot be `"auto"` here.
        miss_rate: The chance that the labeller leaves out a bag's only class. At most one class
            of a bag is missed.
        false_alarm_rate: Set each class's threshold so that about this share of the bags without
            the class is flagged. It takes five more training runs. By default thresholds are 0.5.
        novel_label: The novel class's name: by default `"novel"`, or -1 among numbers.
        positive_label: With two single labels under a per-class bag model, the one that a
            single instance is enough to give a bag. By default it is the larger number, or the
            name that is not a word such as "no" or "healthy"; in doubt, a warning names it.
        approximate_above: Use belief propagation for just the bags with more labels than this.
            A warning says how many those are. By default every bag is exact.
        impute: Replace missing features with their training median, in place of an error.
        unusable: For empty and impossible bags, `"warn"` leaves them out and `"error"` raises.
        random_state: Seeds the folds and the choice of features.

    Attributes:
        classes_: The known classes, `[C]`.
        history_: The training loss after each round that was kept, `[n_rounds_]`.
        held_out_history_: The held-out Brier score after each round that was run. It is empty
            without early stopping.
        n_features_in_: The number of features.
        feature_names_in_: Their names, if the training bags had any.

    Examples:
        >>> import numpy as np
        >>> import mimljax
        >>> bags = np.random.default_rng(0).normal(size=(60, 6, 5))
        >>> y = np.arange(60) % 2
        >>> bags[y == 1, 0, 3] += 8  # In a positive bag, instance 0 stands out in feature 3.
        >>> model = mimljax.MILBoostClassifier(n_rounds=20, depth=1, early_stopping=False)
        >>> model.fit(bags, y).predict(bags[:4]).tolist()
        [0, 1, 0, 1]
        >>> model.predict_instances(bags)[1].tolist()
        [1, 0, 0, 0, 0, 0]
        >>> int(model.feature_importances_.argmax())
        3
        >>> len(list(model.staged_predict(bags))) == model.n_rounds_ == 20
        True

    References:
        Viola, Platt and Zhang, 2006.
    """

    def __init__(
        self,
        *,
        bag_model: str = "noisy_or",
        n_rounds: int = 400,
        depth: int | str = "auto",
        learning_rate: float = 0.15,
        feature_share: float = 0.1,
        damping: float = 5.0,
        early_stopping: bool = True,
        patience: int = 150,
        class_weight: str | Mapping[Any, float] | None = "auto",
        sharpness: float = 5.0,
        novel: bool = True,
        novel_weight: float = 0.9,
        miss_rate: float = 0.0,
        false_alarm_rate: float | None = None,
        novel_label: Any = None,
        positive_label: Any = None,
        approximate_above: int | None = None,
        impute: bool = False,
        unusable: str = "warn",
        random_state: Any = 0,
    ) -> None:
        self.bag_model = bag_model
        self.n_rounds = n_rounds
        self.depth = depth
        self.learning_rate = learning_rate
        self.feature_share = feature_share
        self.damping = damping
        self.early_stopping = early_stopping
        self.patience = patience
        self.class_weight = class_weight
        self.sharpness = sharpness
        self.novel = novel
        self.novel_weight = novel_weight
        self.miss_rate = miss_rate
        self.false_alarm_rate = false_alarm_rate
        self.novel_label = novel_label
        self.positive_label = positive_label
        self.approximate_above = approximate_above
        self.impute = impute
        self.unusable = unusable
        self.random_state = random_state

    def _check_settings(self) -> None:
        check_number("n_rounds", self.n_rounds, 1, whole=True)
        check_number("depth", self.depth, 1, 8, whole=True, auto=True)
        check_number("learning_rate", self.learning_rate, 1e-6, 1)
        check_number("feature_share", self.feature_share, 1e-6, 1)
        check_number("damping", self.damping, 0)
        check_number("patience", self.patience, 1, whole=True)
        check_number("novel_weight", self.novel_weight, 1e-6)

    def _class_weights(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each bag's weight. The last column stands for having no label."""
        marks = np.column_stack([labels, ~labels.any(1)])
        if isinstance(self.class_weight, Mapping):
            if unknown := [name for name in self.class_weight if name not in self._coding.classes]:
                raise ValueError(
                    f"class_weight names {some_of(unknown)}, "
                    f"but the classes are {some_of(self._coding.classes)}."
                    + renumbering_hint(self._coding.classes)
                )
            negative = [name for name in self._coding.classes if name not in self._coding.modelled]
            by_class = np.array(
                [
                    self.class_weight.get(name, 1)
                    for name in [*self._coding.modelled, *(negative or [None])]
                ],
                float,
            )
            for weight in by_class:
                check_number("Each class weight", weight, 1e-9)
        elif self.class_weight == "balanced" or (
            self.class_weight == "auto" and marks.sum(1).max() == 1
        ):
            by_class = 1 / np.maximum(weights @ marks, 1e-30)
        elif self.class_weight in ("auto", None):
            return weights
        else:
            raise ValueError(
                f'class_weight must be "auto", "balanced", None or a dict, '
                f"not {self.class_weight!r}."
            )
        weighted = weights * (marks @ by_class) / marks.sum(1)
        return weighted / weighted.mean()

    def _train(self, bags: Bags, weights: np.ndarray, progress: Progress) -> None:
        self._check_settings()
        seed, labels = self._seed(), bags.require_labels()
        weights = self._class_weights(labels, weights)
        # Trees ignore scale, but they compare in float32, which a large offset would defeat.
        scaling = Scaling.learn(bags.instances, "standard")
        folds = []
        if self.early_stopping:
            folds = selection.held_out_masks(bags, weights, seed, self._groups)
        depths = [int(self.depth)] if self.depth != "auto" else [1, 2] if folds else [2]
        scaled = dataclasses.replace(bags, instances=scaling.apply(bags.instances))
        bias = initial_logits(self._model, bags, weights)
        results: list[BoostResult] = []
        for depth in depths:
            progress(len(results) / len(depths), f"Boosting trees of depth {depth}")
            results.append(
                boost_checked(
                    scaled,
                    self._model,
                    weights,
                    folds,
                    bias,
                    jax.random.key(seed),
                    n_rounds=int(self.n_rounds),
                    depth=depth,
                    feature_share=self.feature_share,
                    rates=Rates(float(self.learning_rate), float(self.damping), int(self.patience)),
                )
            )
        result = min(results, key=lambda result: result.held_out.min(initial=np.inf))
        params, self.history_, self.held_out_history_, self._gains = result
        self._scorer = Forest(scaling, params)
        progress(1.0, "Trained")

    def _chosen_settings(self) -> dict[str, Any]:
        depth = self._scorer.params.trees.features.shape[-1].bit_length()
        return {"depth": depth, "n_rounds": len(self.history_), "early_stopping": False}

    @property
    def n_rounds_(self) -> int:
        """The number of rounds that were kept."""
        check_is_fitted(self)
        return len(self.history_)

    @property
    def depth_(self) -> int:
        """The depth that was used."""
        check_is_fitted(self)
        return self._chosen_settings()["depth"]

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the gain from all the splits, `[features]`."""
        check_is_fitted(self)
        return self._gains / (self._gains.sum() or 1)

    def _logits(self, instances: np.ndarray) -> np.ndarray:
        return self._scorer.logits(instances)

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """`predict_proba` after each round that was kept.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.

        Yields:
            `[bags, C]` probabilities, `n_rounds_` times.
        """
        self._warn_of(bags := self._conformed(X))
        for logits in self._staged_logits(bags):
            yield self._bag_probabilities(logits, bags)

    def _staged_logits(self, bags: Bags) -> Iterator[np.ndarray]:
        rows, (forest, bias) = self._scorer.scaling.apply(bags.instances), self._scorer.params
        logits = np.broadcast_to(bias, (len(rows), len(bias)))
        for number in range(self.n_rounds_):
            one_round = trees.Trees(*(part[number : number + 1] for part in forest))
            logits = logits + prediction.forest_logits(trees.Params(one_round, 0 * bias), rows)
            yield logits

    def staged_predict(self, X: Any) -> Iterator[Any]:
        """`predict` after each round that was kept.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.

        Returns:
            An iterator of `n_rounds_` predictions, each in the form that `fit()` was given.
            Every round uses the last one's `thresholds_`.
        """
        self._warn_of(bags := self._conformed(X))
        return (self._labels_from(logits, bags) for logits in self._staged_logits(bags))

    def _scorer_state(self) -> dict[str, Any]:
        return self._scorer.state() | {
            "gains": self._gains,
            "history": self.history_,
            "held_out": self.held_out_history_,
        }

    def _restore_scorer(self, state: dict[str, Any]) -> None:
        self._scorer, self._gains = Forest.from_state(state), state["gains"]
        self.history_, self.held_out_history_ = state["history"], state["held_out"]
