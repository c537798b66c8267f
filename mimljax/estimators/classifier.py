"""What the classifiers share: each method checks its input, and asks `model_`."""

import abc
import dataclasses
from typing import Any, Self

import numpy as np
from jax.sharding import Mesh
from scipy.special import logit
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

from mimljax import metrics
from mimljax.bags import Bags
from mimljax.bags.evidence import (
    blanked,
    has_evidence,
    is_measured,
    warn_of_imputing,
    without_names,
)
from mimljax.bags.screening import as_bags, in_classes
from mimljax.bags.sound import Frontend
from mimljax.estimators.base import Estimator
from mimljax.learning.learn import learn
from mimljax.learning.recipe import AUTO, Arguments, Recipe, Run, task_of
from mimljax.model import files
from mimljax.model.fitted import Model
from mimljax.model.inference import Scored
from mimljax.model.task import Task, is_bare_matrix, names_array
from mimljax.model.unfamiliarity import NEEDS_REFITTING
from mimljax.progress import Progress, ignore_progress
from mimljax.storage import StrPath


def _as_columns(names: np.ndarray) -> np.ndarray:
    """The names of one or two columns of labels, which scikit-learn will not take for yes and no.

    Its scorers know nothing of a model but `classes_`, which is also all that a `Pipeline` or a
    search passes on. With under three distinct values there, they drop a column of the scores or
    flip their sign. They leave alone an array of objects that are not text, and they count text
    through the dtype's metadata where it has any.
    """
    if not isinstance(names[0], str):
        return names.astype(object)
    return names.view(np.dtype(names.dtype, metadata={"unique": np.resize(names, 3)}))


def _classes_for_scikit_learn(task: Task, y: Any) -> np.ndarray:
    classes = task.classes
    if len(classes) == 1 and is_bare_matrix(y):
        classes = (0,)  # Calibration looks for `classes_` among the values of y.
    names = names_array(classes)
    is_mistaken = len(classes) == 1 or (len(classes) == 2 and y is not None)
    return _as_columns(names) if is_mistaken and task.form != "names" else names


def _has_novel_class(estimator: "BagClassifier") -> bool:
    if estimator.__sklearn_is_fitted__():
        has_one = estimator.model_.has_novel_class
    else:
        has_one = estimator.bag_model in ("label_set", AUTO) and estimator.novel
    if not has_one:
        raise AttributeError('Only bag_model="label_set" with novel=True has a novel class.')
    return True


def fitted_model(estimator: "BagClassifier") -> Model:
    if not hasattr(estimator, "model_"):
        if not isinstance(estimator, BagClassifier):
            raise TypeError(f"model is a {type(estimator).__name__}. Give a fitted classifier.")
        check_is_fitted(estimator)
    return estimator.model_


def labels_from(model: Model, scored: Scored) -> Any:
    """The bags' labels, in the form that `fit` was given."""
    flagged = model.decide(scored, scored.bag_probabilities()).flagged
    return model.task.decode(flagged, has_evidence(scored.bags))


class BagClassifier(ClassifierMixin, Estimator, Arguments):  # type: ignore[misc]
    """A subclass also inherits its arguments, and names its recipe."""

    bag_model: str
    model_: Model

    @abc.abstractmethod
    def _recipe(self, task: Task) -> Recipe: ...

    def _adopt(self, model: Model, y: Any = None) -> Self:
        """Keep the model, and show it in the attributes that end in `_`."""
        self.model_, self.classes_ = model, _classes_for_scikit_learn(model.task, y)
        self._show_columns(model.columns)
        return self

    def _record(self) -> files.Record:
        return files.to_record(fitted_model(self))

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = True
        tags.target_tags.required = False  # `Bags` hold their own labels.
        return tags

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        known: Any = None,
        groups: Any = None,
        progress: Progress | None = None,
        checkpoint: StrPath | None = None,
        checkpoint_every: float = 60.0,
        mesh: Mesh | None = None,
    ) -> Self:
        """Learn from bags and their labels.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.
            y: A set for each bag, a 0/1 or -1/+1 matrix `[bags, C]` (which may be sparse), or one
                label for each bag. NaN in a matrix is unknown, and so is None in place of a set or
                a label. By default the labels that `X` holds are used, and predicted as a 0/1
                matrix. If every bag has exactly one of them, exactly one is predicted.
            sample_weight: A weight of at least 0 for each bag, `[bags]`; by default 1.
            known: For each bag, its instances' labels where they are known: a class, `"novel"`,
                `"not "` and a class, or None. By default those in `X.known`.
            groups: `[bags]`. Bags with the same value, such as a site or a patient, are held out
                together wherever a setting, a threshold or a scale is chosen. By default they come
                from the carried columns that name a patient, case, subject or site. Give the name
                of another such column, or `"none"` to hold out each bag on its own.
            progress: Called with the fraction of the work done and what is under way.
            checkpoint: A file to keep the chosen settings and the last run's state in. The same
                call resumes from it. Only `MIMLClassifier` takes this, or a `mesh`.
            checkpoint_every: The seconds between checkpoints.
            mesh: Devices of this process, among which the last run shares the bags.

        Returns:
            The classifier itself.

        Raises:
            ValueError: If a setting is out of range, a feature is missing without `impute`, or
                the labels cannot be learned from. The message says which.
        """
        if self.__sklearn_is_fitted__():
            del self.model_  # A fit that fails must not leave the last one's model.
        bags = as_bags(X)
        bags = bags if known is None else bags.with_known(known)
        task = task_of(self, bags, y)
        model = learn(
            task.labelled(bags, y),
            self._recipe(task),
            weights=sample_weight,
            groups=groups,
            run=Run(mesh, checkpoint, checkpoint_every),
            progress=progress or ignore_progress,
        )
        return self._adopt(model, y)

    @property
    def predicts_one_label(self) -> bool:
        """Whether the model was given, and so predicts, exactly one label for each bag."""
        return fitted_model(self).task.one_label

    @property
    def gives_instances_one_label(self) -> bool:
        """False under a per-class bag model, unless the labels are binary."""
        return fitted_model(self).is_exclusive

    @property
    def thresholds_(self) -> np.ndarray | None:
        """The probability above which a bag gets each class, `[C]`; None without a rate.

        They are for a bag of the mean training size. `annotate` gives those of each bag.
        """
        thresholds = fitted_model(self).thresholds
        return None if thresholds is None else thresholds.values

    @property
    def frontend_(self) -> Frontend | None:
        """The `encoder`, `sample_rate`, `window` and `hop` of the sound that it was trained on.

        None for other data. `read_bags(folder, like=model)` reads new recordings with them.
        """
        return fitted_model(self).columns.frontend

    def _conformed(self, X: Any) -> Bags:
        return fitted_model(self).columns.conform(as_bags(X))

    def _for_verdicts(self, X: Any) -> Bags:
        bags = self._conformed(X)
        self.model_.warn_of(bags)
        return bags

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_` in each bag.

        A bag that is larger than any in training needs more evidence for the same probability.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.

        Returns:
            `[bags, C]`. If `fit()` was given one label for each bag, each row sums to 1. The row
            is NaN for a bag that is empty or holds no valid number, and a warning names it.
        """
        return fitted_model(self).score(self._for_verdicts(X)).bag_probabilities()

    def predict(self, X: Any) -> Any:
        """Each bag's labels, in the form that `fit()` was given.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.

        Returns:
            A list of sets, or a `[bags, C]` matrix, of the classes whose probability is above 0.5.
            For single labels, each bag's most probable class, `[bags]`. With `false_alarm_rate`,
            `thresholds_` decide, adjusted to each bag's size. A bag that is empty or holds no valid
            number gets None, or a row of NaN.
        """
        model = fitted_model(self)
        return labels_from(model, model.score(self._for_verdicts(X)))

    def decision_function(self, X: Any) -> np.ndarray:
        """The log-odds of each of `classes_` in each bag.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.

        Returns:
            The logit of `predict_proba`, `[bags, C]`, kept finite. If `y` gave each bag one of two
            labels, it is `[bags]`, for the second of `classes_`.
        """
        limits = np.finfo(np.float64)
        log_odds = logit(self.predict_proba(X).clip(limits.tiny, 1 - limits.epsneg))
        if self.model_.task.form == "names":
            return log_odds[:, 1] if len(self.classes_) == 2 else log_odds
        if len(self.classes_) == 1 and type_of_target(self.classes_) == "binary":
            raise ValueError(
                "This scikit-learn would flip the sign of a lone class's scores. Fit with a flat y "
                "of 0 and 1, or use predict_proba."
            )
        return log_odds

    def _instance_probabilities(self, bags: Bags, y: Any) -> np.ndarray:
        warn_of_imputing(bags)
        return self.model_.score(bags).instances(y).probabilities

    def predict_instance_proba(self, X: Any, y: Any = None) -> list[np.ndarray]:
        """Each instance's probabilities; given the bags' labels, the posterior.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.
            y: The bags' labels, in any form that `fit()` takes. The posterior also follows any
                instance labels in `X.known`. Without `y`, no label that `X` holds is used.

        Returns:
            For each bag, `[n, 1 + C]`, with the novel class and then `classes_`. If the model has
            no novel class, `[n, C]`. Rows sum to 1 if `gives_instances_one_label`, and are NaN for
            an instance with no valid number.
        """
        bags = self._conformed(X)
        return bags.split(self._instance_probabilities(bags, y))

    def predict_instances(self, X: Any, y: Any = None) -> list[np.ndarray]:
        """Each instance's most probable class.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.
            y: The bags' labels, to predict from the posterior, as in `predict_instance_proba`.

        Returns:
            For each bag, `[n]` class names, where novel is `novel_label`. If an instance may have
            several labels, or none, it is a 0/1 matrix `[n, C]` instead. An instance with no valid
            number gets None, or a row of NaN.
        """
        bags, model = self._conformed(X), self.model_
        probabilities, measured = self._instance_probabilities(bags, y), is_measured(bags)
        if not model.is_exclusive:
            return bags.split(blanked((probabilities > 0.5).astype(int), measured))
        novel = (model.task.novel_name(),) if model.has_novel_class else ()
        names = names_array(novel + model.task.classes)[probabilities.argmax(1)]
        return bags.split(without_names(names, measured))

    @available_if(_has_novel_class)  # type: ignore[untyped-decorator]
    def novelty_scores(self, X: Any) -> list[np.ndarray]:
        """The probability that each instance belongs to no known class.

        It needs `novel=True`, and the label-set bag model or `MIMLClassifier`'s `"auto"`.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.

        Returns:
            An `[n]` array for each bag.
        """
        return [probabilities[:, 0] for probabilities in self.predict_instance_proba(X)]

    def unfamiliarity_scores(self, X: Any) -> list[np.ndarray]:
        """How far each instance is from all the training instances, whatever their classes.

        It finds things that were in no training bag. `novelty_scores` finds things like those that
        were there, but that no label named.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.

        Returns:
            An `[n]` array for each bag: the distance to the nearest of up to 256 centres of the
            training instances. One in a hundred instances of held-out training bags is above 1.

        Raises:
            ValueError: If the model's file is from before these scores, and needs refitting.
        """
        bags = fitted_model(self).columns.match(as_bags(X))
        scores = self.model_.unfamiliarity(bags)
        if scores is None:
            raise ValueError(NEEDS_REFITTING)
        return bags.split(scores)

    def log_likelihood(self, X: Any, y: Any = None) -> np.ndarray:
        """log p(labels | instances) of each bag. The lowest are the labels to check first.

        It leaves out `novel_weight`, any known instances, and the allowance for larger bags.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.
            y: The bags' labels, in any form that `fit()` takes; by default those that `X` holds.

        Returns:
            `[bags]`, with `-inf` for a bag that cannot have its labels, and NaN for one that is
            empty or holds no valid number.
        """
        return fitted_model(self).score(self._conformed(X)).log_likelihoods(y)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy for single labels, and otherwise one minus the Hamming loss.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.
            y: The bags' labels, in any form that `fit()` takes; by default those that `X` holds.
                Unknown labels are not scored, nor are bags with no verdict. A label that the model
                has no class for is a miss.
            sample_weight: A weight for each bag, `[bags]`; by default 1.

        Returns:
            A number from 0 to 1. Higher is better.
        """
        bags, task = self._conformed(X), self.model_.task
        given = task.labelled(bags, y)
        strays = set().union(*given.label_sets) - set(task.classes)
        classes = task.classes + tuple(strays)
        given = in_classes(given, classes)
        bare = dataclasses.replace(bags, unknown=None)
        guessed = in_classes(task.labelled(bare, self.predict(bags)), classes)
        is_unscored = given.unknown | ~has_evidence(bags)[:, None]
        truth = np.where(is_unscored, np.nan, given.require_labels())
        if task.one_label:
            return metrics.bag_accuracy(truth, guessed.labels, sample_weight=sample_weight)
        return 1 - metrics.hamming_loss(truth, guessed.labels, sample_weight=sample_weight)
