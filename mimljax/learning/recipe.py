"""What `learn` needs to know about a kind of classifier, and what it hands to its scorer's fit."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from jax.sharding import Mesh

from mimljax.bags import Bags
from mimljax.bags.screening import label_frequencies
from mimljax.likelihood.inputs import check_miss_rate
from mimljax.likelihood.models import BAG_MODELS, BagModel
from mimljax.likelihood.models.label_set import approximating
from mimljax.likelihood.models.protocol import configured
from mimljax.model.scorers import Scorer
from mimljax.model.task import Task
from mimljax.progress import Progress
from mimljax.storage import StrPath

AUTO = "auto"


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Arguments:
    """Those that every classifier takes. Each estimator inherits its constructor from a subclass.

    So the commands have the estimators' own defaults, and need not wait for scikit-learn to load.
    """

    novel: bool = True
    miss_rate: Any = 0.0
    false_alarm_rate: float | None = None
    novel_label: Any = None
    positive_label: Any = None
    approximate_above: int | None = None
    impute: bool = False
    unusable: str = "warn"
    random_state: Any = 0


def as_dict(arguments: Arguments) -> dict[str, Any]:
    """Unlike `dataclasses.asdict`, it copies nothing."""
    return {field.name: getattr(arguments, field.name) for field in dataclasses.fields(arguments)}


class Run(NamedTuple):
    """On which devices the last run trains, and with what checkpoint."""

    mesh: Mesh | None = None
    checkpoint: StrPath | None = None
    checkpoint_every: float = 60.0


class Job(NamedTuple):
    """One scorer to fit. The bags are screened, and in the model's columns and classes."""

    bags: Bags
    weights: np.ndarray
    """0 for a bag that is held out or unusable."""
    groups: np.ndarray | None
    task: Task
    bag_model: BagModel
    seed: int
    progress: Progress
    run: Run
    positions: np.ndarray
    """Each bag's position in the order that the user gave."""
    fingerprints: np.ndarray

    def on_some(self, chosen: np.ndarray) -> Self:
        """For a mask of the bags, or their numbers."""
        return self._replace(
            bags=self.bags[chosen],
            weights=self.weights[chosen],
            groups=None if self.groups is None else self.groups[chosen],
            positions=self.positions[chosen],
            fingerprints=self.fingerprints[chosen],
        )


class Fitted(NamedTuple):
    scorer: Scorer
    bag_model: BagModel
    """With the settings that were chosen."""
    report: Mapping[str, Any]
    """What training found, as JSON values and arrays. The commands draw its `"history"`."""
    repeat: "Callable[[Job], Fitted]"
    """Fits another scorer with the same choices, and no search."""


class Recipe(NamedTuple):
    estimator: str
    """The class that `mimljax.load` gives for the model's file."""
    arguments: Arguments
    task: Task
    bag_model: BagModel
    fit_scorer: Callable[[Job], Fitted]
    is_scalable: bool = False
    """Whether `fit_scorer` takes bags on disk, a mesh and a checkpoint."""
    size_discount: float = 0.0
    """The model's `Sizes.discount`."""


def task_of(arguments: Arguments, bags: Bags, y: Any = None) -> Task:
    if not len(bags):
        raise ValueError("There are no bags to train on.")
    return Task.of(bags, y, with_thresholds=arguments.false_alarm_rate is not None)


def named_bag_model(name: str, arguments: Arguments, task: Task, **options: Any) -> BagModel:
    """From `BAG_MODELS`, with whichever of the arguments and the options it has a field for."""
    miss_rate = float(arguments.miss_rate) if check_miss_rate(arguments.miss_rate) else None
    model = configured(
        BAG_MODELS[name],
        novel=bool(arguments.novel),
        miss_rate=miss_rate,
        # A missed label would leave such a bag with none, which a softmax cannot give.
        one_class=task.is_one_of_many and miss_rate is None,
        **options,
    )
    if miss_rate is not None and not model.limits.may_miss:
        raise ValueError(f"The bag model {name!r} does not allow for a miss_rate. Leave it out.")
    return approximating(model, arguments.approximate_above)


def initial_logits(model: BagModel, bags: Bags, weights: np.ndarray) -> np.ndarray:
    return model.init(label_frequencies(bags, weights), bags.sizes[weights > 0].mean())
