"""What the classifiers share: each supplies logits, and the bag model does the rest."""

import abc
import dataclasses
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mimljax import metrics
from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.estimators.common import (
    Estimator,
    Progress,
    check_choice,
    check_number,
    ignore_progress,
)
from mimljax.estimators.features import Columns
from mimljax.estimators.labels import LabelCoding, as_bags, names_array
from mimljax.likelihood.bag_models import BuiltIn, LabelSet, PerClass, approximating
from mimljax.likelihood.binary import POOLINGS
from mimljax.training import inference
from mimljax.training.screening import (
    BagWarning,
    refuse_large_label_sets,
    refuse_same_labels,
    training_weights,
    warn_of_approximation,
)


def _has_novel_class(estimator: "BagClassifier") -> bool:
    is_fitted = estimator.__sklearn_is_fitted__()
    expected = estimator.bag_model in ("label_set", "auto") and estimator.novel
    if not (estimator._model.novel if is_fitted else expected):
        raise AttributeError('Only bag_model="label_set" with novel=True has a novel class.')
    return True


class BagClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    bag_model: str
    novel: bool
    novel_weight: Any
    novel_label: Any
    positive_label: Any
    approximate_above: int | None
    impute: bool
    unusable: str

    @abc.abstractmethod
    def _train(self, bags: Bags, weights: np.ndarray, progress: Progress) -> None:
        """Learn the scorer from bags whose labels and columns are in the model's order."""

    @abc.abstractmethod
    def _logits(self, instances: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def _scorer_state(self) -> dict[str, Any]:
        """What `_train` learned, as JSON values and arrays."""

    @abc.abstractmethod
    def _restore_scorer(self, state: dict[str, Any]) -> None: ...

    def _bag_model_name(self, is_binary: bool) -> str:
        check_choice("bag_model", self.bag_model, ["label_set", *POOLINGS])
        return self.bag_model

    def _untuned_bag_model(self, is_binary: bool) -> BuiltIn:
        if (name := self._bag_model_name(is_binary)) != "label_set":
            sharpness: Any = getattr(self, "sharpness", PerClass.sharpness)
            check_number("sharpness", sharpness, 1e-6)
            return PerClass(name, float(sharpness))
        check_number("novel_weight", self.novel_weight, 1e-6, auto=True)
        return LabelSet(
            bool(self.novel), 1.0 if self.novel_weight == "auto" else float(self.novel_weight)
        )

    def _adopt(self, coding: LabelCoding, columns: Columns, model: BuiltIn) -> None:
        self._coding, self._model = coding, model
        self._novel_name = coding.novel_name(self.novel_label) if model.novel else None
        self.classes_ = names_array(coding.classes)
        self._adopt_columns(columns)

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, progress: Progress | None = None
    ) -> Self:
        """Learn from bags and their labels.

        Args:
            X: A list of `(instances, features)` arrays, or `Bags`.
            y: A set for each bag, a 0/1 or -1/+1 matrix, or one label for each bag. By default
                the labels that `X` holds, which count as a 0/1 matrix.
            sample_weight: A weight for each bag.
            progress: Called with the share of the work done and what is under way.
        """
        self._fitted = False
        bags = as_bags(X)
        if not len(bags):
            raise ValueError("There are no bags to train on.")
        coding = LabelCoding.learn(bags, y)
        model = approximating(self._untuned_bag_model(coding.is_binary), self.approximate_above)
        if isinstance(model, PerClass):
            coding = coding.for_per_class_model(self.positive_label)
        columns = Columns.learn(bags, self.impute)
        bags = dataclasses.replace(coding.encode(columns.conform(bags), y), truth=None)
        weights = training_weights(bags, model, sample_weight, self.unusable)
        refuse_same_labels(bags.require_labels()[weights > 0])
        self._adopt(coding, columns, model)
        self._train(bags, weights, progress or ignore_progress)
        inference.warn_if_unconverged(self._model, bags, self._logits)
        self._fitted = True
        return self

    @property
    def predicts_one_label(self) -> bool:
        """Whether the model was given, and so predicts, exactly one label for each bag."""
        return self._coding.form == "single"

    @property
    def gives_instances_one_label(self) -> bool:
        """False under a per-class bag model, unless the labels are binary."""
        return isinstance(self._model, LabelSet) or self._coding.positive is not None

    def _bag_probabilities(self, logits: np.ndarray, bags: Bags) -> np.ndarray:
        if self.predicts_one_label and self._coding.positive is None:
            return inference.sole_label_probabilities(self._model, logits, bags)
        return self._coding.widen(inference.bag_probabilities(self._model, logits, bags))

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_` in each bag."""
        bags = self._conformed(X)
        return self._bag_probabilities(self._logits(bags.instances), bags)

    def predict(self, X: Any) -> Any:
        """Each bag's labels, in the form that `fit` was given."""
        probabilities = self.predict_proba(X)
        return self._coding.decode(probabilities)

    def _labelled(self, bags: Bags, y: Any) -> Bags:
        known = set(self._coding.classes)
        if unknown := set().union(*self._coding.label_sets(bags, y)) - known:
            warnings.warn(
                f"The model has no class {some_of(sorted(unknown, key=str))}; "
                "those labels are ignored.",
                BagWarning,
                stacklevel=4,
            )
        labelled = self._coding.encode(bags, y)
        refuse_large_label_sets(labelled, self._model)
        warn_of_approximation(labelled, self._model)
        inference.warn_if_unconverged(self._model, labelled, self._logits)
        return labelled

    def _instance_probabilities(self, bags: Bags, y: Any) -> np.ndarray:
        logits = self._logits(bags.instances)
        probabilities = self._model.instance_probabilities(logits.astype(np.float64))
        if y is not None:
            posteriors = inference.posteriors(self._model, logits, self._labelled(bags, y))
            unexplained = (posteriors.sum(1) == 0) & isinstance(self._model, LabelSet)
            if unexplained.any():
                names = some_of(
                    bags.ids[bag] for bag in np.unique(bags.bag_of_instance[unexplained])
                )
                warnings.warn(
                    f"No assignment gives the bags {names} their labels, so their instances are "
                    "predicted from the features alone.",
                    BagWarning,
                    stacklevel=3,
                )
            probabilities = np.where(unexplained[:, None], probabilities, posteriors)
        return self._coding.widen(probabilities)

    def predict_instance_proba(self, X: Any, y: Any = None) -> list[np.ndarray]:
        """For each bag, its instances' probabilities; given the bags' labels `y`, the posterior.

        The columns are the novel class, if the model has one, and then `classes_`.
        """
        bags = self._conformed(X)
        return bags.split(self._instance_probabilities(bags, y))

    def predict_instances(self, X: Any, y: Any = None) -> list[np.ndarray]:
        """For each bag, each instance's most probable class.

        Where an instance may have several labels, or none, this is a 0/1 matrix instead.
        """
        bags = self._conformed(X)
        probabilities = self._instance_probabilities(bags, y)
        if not self.gives_instances_one_label:
            return bags.split((probabilities > 0.5).astype(int))
        novel = (self._novel_name,) if self._model.novel else ()
        return bags.split(names_array(novel + self._coding.classes)[probabilities.argmax(1)])

    @available_if(_has_novel_class)  # type: ignore[untyped-decorator]
    def novelty_scores(self, X: Any) -> list[np.ndarray]:
        """For each bag, the probability that each instance belongs to no known class."""
        return [probabilities[:, 0] for probabilities in self.predict_instance_proba(X)]

    def log_likelihood(self, X: Any, y: Any = None) -> np.ndarray:
        """log p(labels | instances) of each bag. The lowest are the labels to check first."""
        bags = self._conformed(X)
        model = self._model
        if isinstance(model, LabelSet):
            model = dataclasses.replace(model, novel_weight=1.0)
        return inference.log_likelihoods(
            model, self._logits(bags.instances), self._labelled(bags, y)
        )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy for single labels, and otherwise one minus the Hamming loss."""
        bags = self._conformed(X)
        truth, predicted = self._coding.label_sets(bags, y), self.predict(bags)
        guesses = self._coding.label_sets(bags, predicted)
        if self.predicts_one_label:
            right = [guess == true for guess, true in zip(guesses, truth, strict=True)]
            return float(np.average(right, weights=sample_weight))
        return 1 - metrics.hamming_loss(
            truth, guesses, classes=self._coding.classes, sample_weight=sample_weight
        )

    def _content(self) -> dict[str, Any]:
        check_is_fitted(self)
        model = dataclasses.asdict(self._model)
        model.pop("safety_net", None)
        return {
            "scorer": self._scorer_state(),
            "labels": dataclasses.asdict(self._coding),
            "columns": dataclasses.asdict(self._columns),
            "bag_model": model,
        }

    def _restore_content(self, content: dict[str, Any]) -> None:
        kind = PerClass if "pooling" in content["bag_model"] else LabelSet
        coding = LabelCoding(**content["labels"] | {"classes": tuple(content["labels"]["classes"])})
        self._adopt(coding, Columns(**content["columns"]), kind(**content["bag_model"]))
        self._restore_scorer(content["scorer"])
