"""Where the search for `MIMLClassifier`'s settings starts, and the trials that it runs."""

from collections.abc import Collection

import numpy as np

from mimljax.estimators.learner import label_frequencies
from mimljax.learning import selection
from mimljax.learning.selection import Settings
from mimljax.learning.trainer import Trainer
from mimljax.progress import Progress

# The search starts at this over the number of bags: a Gaussian prior of this precision.
FIRST_PRECISION = {"linear": 3.0, "rbf": 0.1, "mlp": 3.0}
# In larger bags, the kernel's search starts lower by the root of their size over this.
_SMALL_BAGS = 50
# Only in small bags. Its pull grows with their size, and would swamp the labels.
_FIRST_NOVEL_WEIGHT = 0.9
# Times log(n). One instance in n gives a bag about 1 - log(n) / sharpness, which is then 0.8.
_FIRST_SHARPNESS = 5
_TYPICAL_TRIALS = {"scaling": 1, "tilt": 1}
_TRIALS_OF_A_WALK = 3


def first_settings(scorer: str, sizes: np.ndarray, free: Collection[str]) -> Settings:
    size = sizes.mean()
    dilution = max(size / _SMALL_BAGS, 1) ** 0.5 if scorer == "rbf" else 1
    sharpness = float(round(_FIRST_SHARPNESS * np.log(max(size, 3))))
    return Settings(
        penalty=float(f"{FIRST_PRECISION[scorer] / len(sizes) / dilution:.2g}"),
        width=1.0,
        scaling="standard",
        novel_weight=_FIRST_NOVEL_WEIGHT if "novel_weight" in free and size <= _SMALL_BAGS else 1.0,
        sharpness=sharpness if "sharpness" in free else None,
    )


def search(
    trainer: Trainer, start: Settings, free: Collection[str], one_label: bool, progress: Progress
) -> tuple[Settings, dict[Settings, float]]:
    """The best settings on the trainer's folds, and each trial's Brier score."""
    if not trainer.folds:
        return start, {}
    bags, weights, model = trainer.bags, trainer.weights, trainer.model
    expected = 2 + sum(_TYPICAL_TRIALS.get(name, _TRIALS_OF_A_WALK) for name in free)
    tried: dict[Settings, np.ndarray] = {}
    used = weights > 0
    are_large = bool(bags.sizes[used].mean() > _SMALL_BAGS)
    # A label such as "normal" has no instances of its own, so in large bags its probability is
    # noise. Which of the labels is likeliest is not.
    is_choice = are_large and one_label and model.limits.exclusive

    def errors(candidate: Settings) -> np.ndarray:
        if candidate not in tried:
            count = len(tried)
            progress(count / max(expected, count + 2), f"Trying settings ({count + 1})")
            near = selection.nearest(tried, candidate)
            chances = trainer.held_out_probabilities(candidate, near, of_sole_label=is_choice)
            scores = model.brier_scores(chances, bags.labels, bags.unknown)
            tried[candidate] = scores[used] * weights[used] / weights[used].mean()
        return tried[candidate]

    if "penalty" in free and are_large:
        frequencies = label_frequencies(bags, weights)[None]
        constant = model.brier_scores(frequencies, bags.labels, bags.unknown)
        start = selection.leave_plateau(errors, start, np.average(constant, weights=weights))
    best = selection.choose(errors, start, free)
    return best, {trial: float(error.mean()) for trial, error in tried.items()}
