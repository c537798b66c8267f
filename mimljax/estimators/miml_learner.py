"""How `MIMLClassifier` learns: its settings, and the steps from them to a scorer."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from mimljax.arguments import check_choice, check_number
from mimljax.bags import Bags, mapped
from mimljax.bags.checks import plain, some_of
from mimljax.estimators.learner import Learner
from mimljax.estimators.resuming import Checkpoint, Run
from mimljax.learning import selection
from mimljax.learning.search import FIRST_PRECISION, first_settings, search
from mimljax.learning.selection import Settings
from mimljax.learning.trainer import Trainer
from mimljax.likelihood.binary import POOLINGS
from mimljax.likelihood.models import Attention, PerClass, PredictiveModel
from mimljax.model.scaling import SCALINGS
from mimljax.model.task import LabelCoding
from mimljax.progress import Progress
from mimljax.training.solvers import SOLVERS

_SOFT_MAXIMA = "generalised_mean", "log_sum_exp"
# The search's share of the work.
_SHARE_FOR_ALL, _SHARE_FOR_A_SAMPLE = 0.9, 0.3


def _as_arguments(settings: Settings) -> dict[str, Any]:
    arguments = settings._asdict()
    tilt = arguments.pop("tilt")
    if settings.sharpness is None:
        del arguments["sharpness"]
    return arguments | {"contexts": False if tilt is None else tilt}


class MIMLLearner(Learner):
    """`mimljax fit` uses this as it is, and so never waits for scikit-learn to load."""

    def __init__(
        self,
        scorer: str = "rbf",
        *,
        novel: bool = True,
        bag_model: str = "label_set",
        penalty: float | str = "auto",
        width: float | str = "auto",
        novel_weight: float | str = "auto",
        contexts: float | str = "auto",
        sharpness: float | str = "auto",
        miss_rate: float = 0.0,
        scaling: str = "auto",
        n_landmarks: int = 512,
        hidden: Sequence[int] = (64,),
        solver: str = "lbfgs",
        max_steps: int = 1000,
        tolerance: float = 1e-4,
        false_alarm_rate: float | None = None,
        novel_label: Any = None,
        positive_label: Any = None,
        approximate_above: int | None = None,
        impute: bool = False,
        unusable: str = "warn",
        random_state: Any = 0,
    ) -> None:
        self.scorer = scorer
        self.novel = novel
        self.bag_model = bag_model
        self.penalty = penalty
        self.width = width
        self.novel_weight = novel_weight
        self.contexts = contexts
        self.sharpness = sharpness
        self.miss_rate = miss_rate
        self.scaling = scaling
        self.n_landmarks = n_landmarks
        self.hidden = hidden
        self.solver = solver
        self.max_steps = max_steps
        self.tolerance = tolerance
        self.false_alarm_rate = false_alarm_rate
        self.novel_label = novel_label
        self.positive_label = positive_label
        self.approximate_above = approximate_above
        self.impute = impute
        self.unusable = unusable
        self.random_state = random_state

    def _checked(self, bags: Bags, run: Run) -> Bags:
        run.check()
        return dataclasses.replace(bags, instances=mapped.left_on_disk(bags.instances))

    def _fixed_sharpness(self) -> Any:
        return PerClass.sharpness  # `settings_` replaces it.

    def _untuned_bag_model(self, coding: LabelCoding) -> PredictiveModel:
        check_choice("bag_model", self.bag_model, ["label_set", *POOLINGS, "attention"])
        if self.bag_model != "attention":
            return super()._untuned_bag_model(coding)
        if self.solver == "em":
            raise ValueError('Attention has no hidden labels for solver="em". Use solver="lbfgs".')
        has_one = coding.form == "single" and not coding.is_binary and not self._miss_rate()
        return Attention(has_one, self._miss_rate())

    def _check_settings(self) -> None:
        check_number("sharpness", self.sharpness, 1e-6, auto=True)
        if self.sharpness != "auto" and self.bag_model not in _SOFT_MAXIMA:
            raise ValueError(
                f"sharpness is for the bag models {some_of(_SOFT_MAXIMA)}, not "
                f"{self.bag_model!r}. Leave it out."
            )
        check_choice("scorer", self.scorer, FIRST_PRECISION)
        check_choice("scaling", self.scaling, ["auto", *SCALINGS])
        check_choice("solver", self.solver, SOLVERS)
        check_number("penalty", self.penalty, 0, auto=True)
        check_number("width", self.width, 1e-9, auto=True)
        check_number("n_landmarks", self.n_landmarks, 1, whole=True)
        check_number("max_steps", self.max_steps, 1, whole=True)
        check_number("tolerance", self.tolerance, 0)
        if np.ndim(self.hidden) != 1 or not len(self.hidden):
            raise ValueError(
                f"hidden must list the layers' widths, as in (64,), not {self.hidden!r}."
            )
        for width in self.hidden:
            check_number("Each of hidden", width, 1, whole=True)

    def _contexts_setting(self) -> Any:
        """`"auto"`, a tilt, or None for no contexts."""
        given = plain(self.contexts)
        if given is False:
            return None
        if given != "auto" and (
            given is True or not isinstance(given, int | float) or not 0 <= given <= 50
        ):
            raise ValueError(
                f'contexts must be "auto", False, or a tilt from 0 to 50, not {self.contexts!r}.'
            )
        obstacle = None
        if not self._model.limits.exclusive:
            obstacle = f'bag_model="{self.bag_model}"'
        elif self.solver == "em":
            obstacle = 'solver="em"'
        if given == "auto":
            return None if obstacle or self.novel_weight != "auto" else given
        if obstacle:
            raise ValueError(f"contexts={given!r} cannot be used with {obstacle}. Leave one out.")
        return float(given)

    def _starting_point(self, sizes: np.ndarray) -> tuple[Settings, list[str]]:
        """Where the search starts, and the settings that it may change."""
        contexts = self._contexts_setting()
        tilt = None if contexts == "auto" else contexts
        matters = {
            "penalty": True,
            "width": self.scorer == "rbf",
            "scaling": self.scorer != "linear",
            "novel_weight": bool(self._model.novel_columns) and tilt is None,
            "sharpness": self.bag_model in _SOFT_MAXIMA,
        }
        given = {name: getattr(self, name) for name in matters if getattr(self, name) != "auto"}
        given = {
            name: value if name == "scaling" else float(value) for name, value in given.items()
        }
        free = [name for name in matters if matters[name] and name not in given]
        first = first_settings(self.scorer, sizes, free)._replace(tilt=tilt, **given)
        return first, free + ["tilt"] * (contexts == "auto")

    def _trainer(
        self, bags: Bags, weights: np.ndarray, folds: list[np.ndarray], may_tilt: bool, seed: int
    ) -> Trainer:
        return Trainer(
            bags,
            weights,
            folds,
            self._model,
            n_landmarks=self.n_landmarks if self.scorer == "rbf" else None,
            hidden=tuple(self.hidden) if self.scorer == "mlp" else (),
            solver=self.solver,
            max_steps=self.max_steps,
            tolerance=self.tolerance,
            seed=seed,
            together=self.scorer == "rbf" or jax.default_backend() != "cpu",
            may_tilt=may_tilt,
        )

    def _checkpoint(self, bags: Bags, weights: np.ndarray) -> Checkpoint | None:
        if (path := self._run.checkpoint) is None:
            return None
        settings = self._saved_settings()
        for name in ("false_alarm_rate", "novel_label"):  # The last run does not depend on them.
            del settings[name]
        others = weights, self._groups, jax.tree.map(plain, settings)
        return Checkpoint(path, self._run.checkpoint_every, bags, others)

    def _train(self, bags: Bags, weights: np.ndarray, progress: Progress) -> None:
        self._check_settings()
        seed, checkpoint = self._seed(), self._checkpoint(bags, weights)
        width = self.n_landmarks if self.scorer == "rbf" else bags.instances.shape[1]
        chosen = selection.sample(bags, weights, width, seed)
        settings, free = self._starting_point(bags.sizes[chosen & (weights > 0)])
        is_whole = bool(chosen.all())
        some, groups = bags if is_whole else bags[chosen], self._groups
        groups = None if groups is None else groups[chosen]
        folds = selection.held_out_masks(some, weights[chosen], seed, groups) if free else []
        may_tilt = settings.tilt is not None or ("tilt" in free and bool(folds))
        trainer = self._trainer(some, weights[chosen], folds, may_tilt, seed)
        share = bool(folds) * (_SHARE_FOR_ALL if is_whole else _SHARE_FOR_A_SAMPLE)
        if checkpoint is not None and "settings" in checkpoint.saved:
            settings, trials = Settings(*checkpoint.saved["settings"]), checkpoint.saved["trials"]
        else:
            settings, scores = search(
                trainer,
                settings,
                free,
                self.predicts_one_label,
                lambda done, doing: progress(share * done, doing),
            )
            trials = [_as_arguments(trial) | {"brier": score} for trial, score in scores.items()]
            if not is_whole and "penalty" in free:  # The same prior, over more bags.
                fraction = np.count_nonzero(weights[chosen]) / np.count_nonzero(weights)
                settings = settings._replace(penalty=float(f"{settings.penalty * fraction:.3g}"))
            if checkpoint is not None:
                checkpoint.keep(settings=settings, trials=trials)
        if not is_whole:
            del trainer  # Its inputs go before the next are made.
            trainer = self._trainer(bags, weights, [], settings.tilt is not None, seed)
        progress(share, "Training")
        self._scorer, self.history_, self.converged_ = trainer.train(
            settings,
            self._run.mesh,
            checkpoint,
            lambda done, doing: progress(share + (1 - share) * done, doing),
        )
        self._model = trainer.bag_model(settings)
        self.settings_, self.trials_ = _as_arguments(settings), trials
        progress(1.0, "Trained")
        if not self.converged_:
            from sklearn.exceptions import ConvergenceWarning

            warnings.warn(
                f"Training had not converged after {self.max_steps} steps. "
                "Raise max_steps or the penalty.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _chosen_settings(self) -> dict[str, Any]:
        return self.settings_

    def _logits(self, instances: np.ndarray) -> np.ndarray:
        return self._scorer.logits(instances)

    def _scorer_state(self) -> dict[str, Any]:
        return self._scorer.state() | {
            "settings": self.settings_,
            "trials": self.trials_,
            "history": self.history_,
            "converged": self.converged_,
        }

    def _saved_name(self) -> str:
        return "MIMLClassifier" if type(self) is MIMLLearner else super()._saved_name()
