"""`DiscEMClassifier`: the exact posterior, alternated with any scikit-learn classifier."""

from typing import Any, NoReturn

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from mimljax.arguments import check_choice, check_number
from mimljax.bags import Bags
from mimljax.bags.folds import fold_masks
from mimljax.bags.known import known_columns, ruled_out
from mimljax.estimators.classifier import BagClassifier
from mimljax.estimators.learner import initial_logits
from mimljax.likelihood.models import PredictiveModel
from mimljax.likelihood.models import ragged as prediction
from mimljax.model.scaling import Scaling
from mimljax.progress import Progress

# Trees give probabilities of exactly 0, which would make a bag impossible for ever.
_SMALLEST_PROBABILITY = 1e-6
_NEGLIGIBLE_POSTERIOR = 1e-4
_PATIENCE = 3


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


class _SoftFit:
    """A classifier fitted to soft labels: each instance once for each class, by its weight."""

    def __init__(
        self, estimator: Any, rows: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> None:
        row, column = np.nonzero((targets > _NEGLIGIBLE_POSTERIOR) & (weights > 0)[:, None])
        self._width, self._seen, self._fitted = targets.shape[1], np.unique(column), None
        if len(self._seen) > 1:
            options = {_weight_argument(estimator): targets[row, column] * weights[row]}
            self._fitted = clone(estimator).fit(rows[row], column, **options)

    def log_probabilities(self, rows: np.ndarray) -> np.ndarray:
        probabilities = np.zeros((len(rows), self._width))
        probabilities[:, self._seen] = (
            self._fitted.predict_proba(rows) if self._fitted is not None and len(rows) else 1
        )
        return np.log(np.maximum(probabilities, _SMALLEST_PROBABILITY))


class _Scorer:
    """One classifier for the label-set model, or one for each class under noisy-OR."""

    def __init__(
        self,
        estimator: Any,
        model: PredictiveModel,
        rows: np.ndarray,
        posterior: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self._exclusive = model.limits.exclusive
        targets = (
            [posterior] if self._exclusive else [np.column_stack([1 - p, p]) for p in posterior.T]
        )
        self._fits = [
            _SoftFit(estimator, rows, target, own)
            for target, own in zip(targets, weights.T, strict=True)
        ]

    def logits(self, rows: np.ndarray) -> np.ndarray:
        parts = [fit.log_probabilities(rows) for fit in self._fits]
        return (
            parts[0] if self._exclusive else np.hstack([np.diff(part) for part in parts])
        ).astype(np.float32)


def _row_weights(bags: Bags, weights: np.ndarray, model: PredictiveModel) -> np.ndarray:
    """A column for each classifier. That of one class ignores the bags not checked for it."""
    owner = bags.bag_of_instance
    if model.limits.exclusive:
        return weights[owner, None]
    counts = ~bags.unknown[owner]
    if (known := known_columns(bags)) is not None:
        own, columns = known[:, None], 1 + np.arange(counts.shape[1])
        counts |= (own == 0) | (own == columns) | (own == ruled_out(columns))
    return weights[owner, None] * counts


class DiscEMClassifier(BagClassifier):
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

    def __init__(
        self,
        estimator: Any,
        *,
        bag_model: str = "auto",
        n_rounds: int = 20,
        cv: int | None = 3,
        tolerance: float = 1e-3,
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
        self.estimator = estimator
        self.bag_model = bag_model
        self.n_rounds = n_rounds
        self.cv = cv
        self.tolerance = tolerance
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

    def _bag_model_name(self, is_binary: bool) -> str:
        check_choice("bag_model", self.bag_model, ["auto", "label_set", "noisy_or"])
        if self.bag_model != "auto":
            return self.bag_model
        return "noisy_or" if is_binary else "label_set"

    def _seeded_estimator(self, seed: int) -> Any:
        _weight_argument(self.estimator)
        settings = self.estimator.get_params()
        unseeded = [
            name for name in settings if name.endswith("random_state") and settings[name] is None
        ]
        return clone(self.estimator).set_params(**dict.fromkeys(unseeded, seed))

    def _folds(
        self, bags: Bags, weights: np.ndarray, seed: int
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each fold, the instances to learn from and the instances to score."""
        if self.cv is None:
            return [(np.ones(len(bags.instances), bool),) * 2]
        check_number("cv", self.cv, 2, whole=True)
        if self.cv > (count := np.count_nonzero(weights)):
            raise ValueError(f"Cannot make {self.cv} folds from {count} bags. Lower cv.")
        masks = fold_masks(bags, weights > 0, self.cv, seed, self._groups)
        return [(~rows, rows) for rows in (mask[bags.bag_of_instance] for mask in masks)]

    def _train(self, bags: Bags, weights: np.ndarray, progress: Progress) -> None:
        check_number("n_rounds", self.n_rounds, 1, whole=True)
        check_number("tolerance", self.tolerance, 0)
        check_number("novel_weight", self.novel_weight, 1e-6)
        model, seed, used = self._model, self._seed(), weights > 0
        estimator, folds = self._seeded_estimator(seed), self._folds(bags, weights, seed)
        self._scaling = Scaling.learn(bags.instances, "standard")
        rows, row_weights = self._scaling.apply(bags.instances), _row_weights(bags, weights, model)
        start = initial_logits(model, bags, 1.0 * used)
        logits = np.tile(start.astype(np.float32), (len(rows), 1))
        best = posterior = prediction.posteriors(model, logits, bags)
        history: list[float] = []
        self.converged_ = False
        while len(history) < self.n_rounds and not self.converged_:
            progress(len(history) / (self.n_rounds + 1), f"Round {len(history) + 1}")
            for seen, scored in folds:
                scorer = _Scorer(estimator, model, rows, posterior, row_weights * seen[:, None])
                logits[scored] = scorer.logits(rows[scored])
            history.append(
                float(
                    np.average(
                        prediction.log_likelihoods(model, logits, bags)[used], weights=weights[used]
                    )
                )
            )
            posterior = prediction.posteriors(model, logits, bags)
            if history[-1] >= max(history):
                best = posterior
            self.converged_ = (
                len(history) > _PATIENCE
                and max(history[-_PATIENCE:]) < max(history[:-_PATIENCE]) + self.tolerance
            )
        self.log_likelihoods_, self.best_round_ = np.array(history), int(np.argmax(history))
        self._scorer = _Scorer(estimator, model, rows, best, row_weights)
        progress(1.0, "Trained")

    def _logits(self, instances: np.ndarray) -> np.ndarray:
        return self._scorer.logits(self._scaling.apply(instances))

    def _scorer_state(self) -> NoReturn:
        raise TypeError(
            f"This model wraps a {type(self.estimator).__name__}, which only pickle can store, and "
            "model files hold no pickle because loading one runs code. Use joblib.dump for a file "
            "that you alone will open, or train a MIMLClassifier or MILBoostClassifier."
        )

    def _restore_scorer(self, state: dict[str, Any]) -> NoReturn:
        self._scorer_state()
