"""`MILBoostClassifier`: boosted trees as the scorer."""

from collections.abc import Iterator
from typing import Any, Self, cast

import numpy as np

from mimljax.bags import Bags
from mimljax.estimators.classifier import BagClassifier, fitted_model, labels_from
from mimljax.learning import boosting
from mimljax.learning.recipe import Recipe
from mimljax.model.fitted import Model
from mimljax.model.inference import Scored
from mimljax.model.scorers import Forest, forest_logits
from mimljax.model.task import Task
from mimljax.scorers import trees


def _after_each_round(model: Model, bags: Bags) -> Iterator[Scored]:
    scaling, (forest, bias) = cast(Forest, model.scorer)
    rows = scaling.apply(bags.instances)
    logits = np.broadcast_to(bias, (len(rows), len(bias)))
    for number in range(len(forest.leaves)):
        one_round = trees.Trees(*(part[number : number + 1] for part in forest))
        logits = logits + forest_logits(trees.Params(one_round, 0 * bias), rows)
        yield Scored(model.task, model.bag_model, bags, logits, model.seen.sizes)


class MILBoostClassifier(BagClassifier, boosting.BoostArguments):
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

    def _recipe(self, task: Task) -> Recipe:
        return boosting.recipe(self, task)

    def _adopt(self, model: Model, y: Any = None) -> Self:
        report = model.origin.report
        self.history_, self.held_out_history_ = report["history"], report["held_out"]
        return super()._adopt(model, y)

    @property
    def n_rounds_(self) -> int:
        """The number of rounds that were kept."""
        return len(fitted_model(self).origin.report["history"])

    @property
    def depth_(self) -> int:
        """The depth that was used."""
        return boosting.depth_of(cast(Forest, fitted_model(self).scorer).params)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the gain from all the splits, `[features]`."""
        gains = fitted_model(self).origin.report["gains"]
        return gains / (gains.sum() or 1)

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """`predict_proba` after each round that was kept.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.

        Yields:
            `[bags, C]` probabilities, `n_rounds_` times.
        """
        for scored in _after_each_round(fitted_model(self), self._for_verdicts(X)):
            yield scored.bag_probabilities()

    def staged_predict(self, X: Any) -> Iterator[Any]:
        """`predict` after each round that was kept.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.

        Returns:
            An iterator of `n_rounds_` predictions, each in the form that `fit()` was given.
            Every round uses the last one's `thresholds_`.
        """
        model, bags = fitted_model(self), self._for_verdicts(X)
        return (labels_from(model, scored) for scored in _after_each_round(model, bags))
