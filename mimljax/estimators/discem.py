"""`DiscEMClassifier`: the exact posterior, alternated with any scikit-learn classifier."""

from typing import Any, NoReturn, Self

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from mimljax.estimators.classifier import BagClassifier
from mimljax.learning import discem
from mimljax.learning.recipe import Recipe
from mimljax.model.fitted import Model
from mimljax.model.task import Task


def _weight_argument(estimator: Any) -> str:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_argument(last)}"
    if not (hasattr(estimator, "predict_proba") and has_fit_parameter(estimator, "sample_weight")):
        raise TypeError(
            f"DiscEM needs a classifier with predict_proba and with sample_weight in fit, which "
            f"{estimator!r} is not. Try LogisticRegression or RandomForestClassifier."
        )
    return "sample_weight"


class DiscEMClassifier(BagClassifier, discem.DiscEMArguments):
    r"""DiscEM: retrain a strong classifier on the posterior, round by round.

    Each round takes the exact posterior of instance :math:`j`'s label, given its bag's label set
    :math:`L_i`:

    .. math:: q_{ij}(c) = p(y_{ij} = c \mid L_i, X_i)

    It then fits the classifier anew on each instance once for each class :math:`c`, with the sample
    weight :math:`q_{ij}(c)`. Under noisy-OR, each class has a yes-or-no classifier of its own.

    A flexible classifier would memorise its first posterior and hand it straight back. So each
    bag's posterior comes from a classifier that did not see that bag.

    `save` refuses this model, since only pickle can store the classifier.

    Args:
        estimator: A scikit-learn classifier with `predict_proba`, whose `fit()` takes
            `sample_weight`; or a pipeline that ends in one. It sees standardised features.
        bag_model: `"label_set"` or `"noisy_or"`. `"auto"` is noisy-OR for binary labels, and
            otherwise the label-set model.
        n_rounds: The most rounds.
        cv: The number of folds for those held-out posteriors. None trains on all the bags at once,
            which is plain EM and suits only a classifier that cannot memorise.
        tolerance: Stop after three rounds that fail to raise the best likelihood by this much.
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
        random_state: Seeds the folds, and the classifier if it has no seed of its own.

    Attributes:
        classes_: The known classes, `[C]`.
        log_likelihoods_: After each round, the mean log-likelihood of a bag, `[rounds]`; held out,
            unless `cv` is None. It includes `novel_weight`.
        best_round_: The position of the best of those. The final classifier learns its posterior.
        converged_: Whether the likelihood stopped rising before `n_rounds`.
        n_features_in_: The number of features.
        feature_names_in_: Their names, if the training bags had any.

    Examples:
        >>> import numpy as np
        >>> from sklearn.linear_model import LogisticRegression
        >>> import mimljax
        >>> bags = np.random.default_rng(0).normal(size=(60, 6, 5))
        >>> y = np.arange(60) % 2
        >>> bags[y == 1, 0, 3] += 8  # In a positive bag, instance 0 stands out in feature 3.
        >>> model = mimljax.DiscEMClassifier(LogisticRegression(), n_rounds=5).fit(bags, y)
        >>> model.predict_instances(bags)[1].tolist()
        [1, 0, 0, 0, 0, 0]
        >>> bool(model.log_likelihoods_[-1] > model.log_likelihoods_[0])
        True

    References:
        Zhu, Wu, Wei, Chang and Tu, *Unsupervised object class discovery via saliency-guided
        multiple class learning*, CVPR 2012.
    """

    def _fit_classifier(
        self, rows: np.ndarray, classes: np.ndarray, weights: np.ndarray, seed: int
    ) -> Any:
        unseeded = [
            name
            for name, value in self.estimator.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        estimator = clone(self.estimator).set_params(**dict.fromkeys(unseeded, seed))
        return estimator.fit(rows, classes, **{_weight_argument(estimator): weights})

    def _recipe(self, task: Task) -> Recipe:
        _weight_argument(self.estimator)  # An unfit classifier is refused before any work.
        return discem.recipe(self, task, self._fit_classifier)

    def _adopt(self, model: Model, y: Any = None) -> Self:
        report = model.origin.report
        self.log_likelihoods_, self.best_round_ = report["log_likelihoods"], report["best_round"]
        self.converged_ = report["converged"]
        return super()._adopt(model, y)

    def _record(self) -> NoReturn:
        raise TypeError(
            f"This model wraps a {type(self.estimator).__name__}, which only pickle can store, and "
            "model files hold no pickle because loading one runs code. Use joblib.dump for a file "
            "that you alone will open, or train a MIMLClassifier or MILBoostClassifier."
        )
