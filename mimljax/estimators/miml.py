"""`MIMLClassifier`: a linear, kernel or neural scorer, trained on the exact likelihood."""

import copy
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from mimljax.estimators.classifier import BagClassifier
from mimljax.learning.miml import fitting
from mimljax.learning.miml.arguments import MIMLArguments
from mimljax.learning.recipe import Recipe
from mimljax.model.fitted import Model
from mimljax.model.task import Task


def _has_attention(estimator: "MIMLClassifier") -> bool:
    if estimator.bag_model != "attention":
        raise AttributeError('Only bag_model="attention" has attention weights.')
    return True


class MIMLClassifier(BagClassifier, MIMLArguments):
    r"""Learns the classes of instances, and which are novel, from the label sets of their bags.

    A scorer gives instance :math:`i` the probability :math:`p_i(c)` of each class, where 0 is
    novel. The label-set bag model sums over the instance labels that give the bag its label set
    :math:`L`:

    .. math:: p(L \mid X) = \sum_{y:\ \{y_1, \dots, y_n\} \setminus \{0\} = L}\ \prod_i p_i(y_i)

    Training minimises the mean negative log-likelihood of a bag, weighted by `sample_weight`, plus
    the penalty :math:`\alpha` on the scorer's weights :math:`W`:

    .. math:: -\frac{\sum_b w_b \log p(L_b \mid X_b)}{\sum_b w_b} + \frac{\alpha}{2} \|W\|^2

    `novel_weight`, `contexts` and `miss_rate` change the likelihood as they do in
    `mimljax.log_likelihood`. Settings left at `"auto"` are chosen on held-out training bags, from
    bag labels alone. With fewer than ten bags they keep their starting values. Large data is
    sampled for this, and bags that `read_bags` left on disk are trained on from there.

    Args:
        scorer: `"linear"`, `"rbf"` (Nystrom features) or `"mlp"`. `"auto"` chooses between the
            first two, and is `"rbf"` with a number for `width`. Or a net of your own: anything
            with `init(key, n_features, n_outputs)` and `apply(params, x)`, as `scorers.linear` has.
        novel: Whether an instance may belong to no known class.
        bag_model: `"label_set"` gives each instance one label. `"noisy_or"`,
            `"generalised_mean"` and `"log_sum_exp"` model each class apart, so that an instance
            may have several labels or none; they have no novel class. Nor has `"attention"`, under
            which a bag's logit is a weighted mean of its instances' logits. `"auto"` is the
            label-set model. But for two labels it is noisy-OR, if `positive_label` or a name such
            as "normal" tells which is the finding, and no argument needs the label-set model.
        penalty: The L2 penalty :math:`\alpha`, or `"auto"`.
        width: The :math:`\delta` of the kernel :math:`\exp(-\|x - x'\|^2 / \delta)`, as a multiple
            of the mean squared distance between instances; or `"auto"`.
        novel_weight: Multiplies p(novel) in training and in the posterior. 1 is the model of
            Pham et al.; lower values keep the novel class from taking known instances.
            With contexts, `"auto"` is 1.
        contexts: Learn which classes come together, and that a class recurs within a bag. A
            number from 0 to 50 is the tilt: the log weight that each class costs a context. False
            is none. `"auto"` is none with a number for `novel_weight`, a per-class bag model, or
            `solver="em"`.
        size_neutral: Whether a bag's size says nothing of its labels. If so, an instance's odds of
            a class are divided by its bag's size. `"auto"` tries that where sizes vary, under
            noisy-OR or the label-set model with its novel class.
        sharpness: The :math:`r` of `"generalised_mean"` and `"log_sum_exp"`, or `"auto"`. They
            approach the maximum as it grows.
        miss_rate: The chance that the labeller leaves out a bag's only class. At most one class
            of a bag is missed. `"auto"` estimates it on held-out bags, and trains with the absences
            that it doubts as unknown. It is 0 unless those bags clearly show misses.
        scaling: `"standard"`, `"rank"` (percentiles), or `"shared"` (one scale for all columns).
            `"auto"` tries the first two, but is standard for the linear scorer.
        n_landmarks: The size of the kernel's basis.
        hidden: The widths of the MLP's hidden layers.
        solver: `"lbfgs"`, or the paper's generalised EM, `"em"`.
        max_steps: The most steps of one training run.
        tolerance: The change in the loss at which a run has converged. See `mimljax.fit`.
        false_alarm_rate: Set each class's threshold so that about this share of the bags without
            the class is flagged. It takes five more training runs. By default thresholds are 0.5.
        novel_label: The novel class's name: by default `"novel"`, or -1 among numbers
            other than -1 and 1.
        positive_label: With two single labels under a per-class bag model, the one that a
            single instance is enough to give a bag. By default it is the larger number, or the
            name that is not a word such as "no" or "healthy"; in doubt, a warning names it.
        approximate_above: Use belief propagation for just the bags with more labels than this.
            A warning says how many those are. By default every bag is exact.
        impute: Replace missing features with their training median, in place of an error.
        unusable: For empty and impossible bags, `"warn"` leaves them out and `"error"` raises.
        random_state: Seeds the folds, the landmarks and a net's first parameters.

    Attributes:
        classes_: The known classes, `[C]`.
        settings_: The penalty, width, scaling, novel weight and contexts that were used, as a dict
            of arguments for the constructor. Where they apply, it also has the sharpness and
            `size_neutral`; and where they were left at `"auto"`, the scorer and the miss rate.
        trials_: A dict for each choice of settings that was tried, with its held-out scores as
            `"log_loss"` and `"auc"`, which decide, and `"brier"`.
        history_: The loss at each step of the final run, `[steps]`.
        converged_: Whether that run converged.
        n_features_in_: The number of features.
        feature_names_in_: Their names, if the training bags had any.

    Examples:
        The bags' labels name the digits from 2 to 9, so 0 and 1 are novel. Fixed settings skip the
        search.

        >>> import mimljax
        >>> train, test = mimljax.datasets.digit_bags()
        >>> model = mimljax.MIMLClassifier("linear", penalty=0.03, novel_weight=0.9, miss_rate=0)
        >>> model = model.fit(train, train.label_sets)
        >>> sorted(model.predict(test)[1])
        ['2', '3', '9']
        >>> model.predict_instances(test)[1].tolist()
        ['novel', 'novel', 'novel', '9', 'novel', '9', '3', '2', 'novel', '3']
        >>> mimljax.metrics.novelty_auc(test.truth, model.novelty_scores(test)) > 0.95
        True

    References:
        Pham, Raich, Fern and Perez Arriaga, *Multi-instance multi-label learning in the presence
        of novel class instances*, ICML 2015.
    """

    def _recipe(self, task: Task) -> Recipe:
        return fitting.recipe(self, task)

    def _adopt(self, model: Model, y: Any = None) -> Self:
        report = model.origin.report
        self.settings_, self.trials_ = report["settings"], report["trials"]
        self.history_, self.converged_ = report["history"], report["converged"]
        return super()._adopt(model, y)

    def __sklearn_clone__(self) -> Self:
        """A net is shared, not copied: it may be a module, and compiled programs go by it."""
        without_net = copy.copy(self)
        without_net.scorer = "rbf"
        cloned: Self = super(MIMLClassifier, without_net).__sklearn_clone__()
        cloned.scorer = self.scorer
        return cloned

    @available_if(_has_attention)  # type: ignore[untyped-decorator]
    def attention_weights(self, X: Any) -> list[np.ndarray]:
        """Each instance's share in its bag's logit. These are not probabilities of a label.

        They sum to 1 in every bag, so they are high somewhere even in a bag without the class, and
        they shrink as a bag grows. To compare instances across bags, use `predict_instance_proba`.
        Only a model with `bag_model="attention"` has this method.

        Args:
            X: An `[n, features]` array for each bag, or `Bags`.

        Returns:
            An `[n, C]` array for each bag. Two single labels share one set of weights.
        """
        bags = self._conformed(X)
        return bags.split(self.model_.score(bags).instances().outputs["attention"])
