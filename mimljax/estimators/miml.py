"""`MIMLClassifier`: a linear, kernel or neural scorer, trained on the exact likelihood."""

from typing import Any

from mimljax.estimators.classifier import BagClassifier
from mimljax.estimators.fitted_scorers import Layers
from mimljax.estimators.miml_learner import MIMLLearner


class MIMLClassifier(BagClassifier, MIMLLearner):
    """Learns the classes of instances, and which are novel, from the label sets of their bags.

    Settings left at `"auto"` are chosen on held-out training bags, from bag labels alone.

    Args:
        scorer: `"linear"`, `"rbf"` (Nystrom features) or `"mlp"`.
        novel: Whether an instance may belong to no known class.
        bag_model: `"label_set"` gives each instance one label. `"noisy_or"`,
            `"generalised_mean"` and `"log_sum_exp"` model each class apart, so that an instance
            may have several labels or none; they have no novel class.
        penalty: The L2 penalty, beside the mean negative log-likelihood of a bag.
        width: The kernel's delta, as a multiple of the mean squared distance between instances.
        novel_weight: Multiplies p(novel) in training and in the posterior. 1 is the model of
            Pham et al.; lower values keep the novel class from taking known instances.
            With contexts, `"auto"` is 1.
        contexts: Learn which classes come together, and that a class recurs within a bag. A
            number is the tilt: the log weight that each class costs a context. False is none.
            `"auto"` is none with a number for `novel_weight`, a per-class bag model, or `"em"`.
        miss_rate: The chance that the labeller leaves out a bag's only class. At most one class
            of a bag is missed.
        scaling: `"standard"`, `"rank"` (percentiles), or `"shared"` (one scale for all columns).
            `"auto"` tries the first two for `"rbf"` and `"mlp"`, and is standard for `"linear"`.
        n_landmarks: The size of the kernel's basis.
        hidden: The widths of the MLP's hidden layers.
        solver: `"lbfgs"`, or the paper's generalised EM, `"em"`.
        max_steps: The most steps of one training run.
        tolerance: See `mimljax.fit`.
        novel_label: The novel class's name: by default `"novel"`, or -1 among numbers.
        positive_label: With two single labels under a per-class bag model, the one that a
            single instance is enough to give a bag.
        approximate_above: Use belief propagation for just the bags with more labels than this.
            A warning says how many those are. By default every bag is exact.
        impute: Replace missing features with their training median, in place of an error.
        unusable: For empty and impossible bags, `"warn"` leaves them out and `"error"` raises.
        random_state: Seeds the folds, the landmarks and the MLP.

    Attributes:
        classes_: The known classes.
        settings_: The penalty, width, scaling, novel weight and contexts that were used.
        trials_: The settings that were tried, each with its held-out Brier score.
        history_: The loss at each step of the final run.
        converged_: Whether that run converged.
    """

    def _restore_scorer(self, state: dict[str, Any]) -> None:
        self._scorer = Layers.from_state(state)
        self.settings_, self.trials_ = state["settings"], state["trials"]
        self.history_, self.converged_ = state["history"], state["converged"]
