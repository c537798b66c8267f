"""The columns that a model was trained on, and how new data is brought into them."""

import dataclasses
import functools
import warnings
from typing import Self

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.checks import column_order
from mimljax.bags.evidence import imputed, with_imputed
from mimljax.bags.rows import as_rows
from mimljax.bags.screening import BagWarning
from mimljax.bags.sound import Frontend
from mimljax.model.fingerprints import fingerprints
from mimljax.model.glitches import Bounds

_CURE = "Remove it, or ask for the column's median in its place with impute=True (--impute)."


def _is_usable(values: np.ndarray) -> np.ndarray:
    """A number that is too large for float32 is as good as infinite, as RDKit's Ipc may be."""
    return np.abs(values) <= np.finfo(np.float32).max


def _filled(medians: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where(_is_usable(values), values, medians)


def _chosen(columns: list[int], values: np.ndarray) -> np.ndarray:
    return values[:, columns]


def missing_fractions(values: np.ndarray) -> np.ndarray | None:
    """Of each row, in one pass over rows that may be on disk. None if no value is missing."""
    fractions = np.zeros(len(values))
    for place, chunk in as_rows(values).chunks() if values.size else ():
        fractions[place] = (~_is_usable(chunk)).reshape(len(chunk), -1).mean(1)
    return fractions if fractions.any() else None


@dataclasses.dataclass(frozen=True)
class Columns:
    count: int
    names: list[str] | None
    medians: np.ndarray | None
    """Stand-ins for missing values, if imputation was asked for."""
    bounds: Bounds | None = None
    """What tells a glitch. A clusterer has none, nor has a model from an older file."""
    frontend: Frontend | None = None
    """What made the features, if they came from sound files."""

    @classmethod
    def learn(cls, bags: Bags, impute: bool) -> Self:
        if bags.instances.ndim != 2 or not bags.instances.shape[1]:
            raise ValueError(
                f"Each instance has shape {bags.instances.shape[1:]}, but the estimators need a "
                "vector of features. Flatten them; a scorer of your own can shape them again."
            )
        medians = None
        if impute:
            sample = as_rows(bags.instances).affordable()
            known = (column[_is_usable(column)] for column in sample.T)
            medians = np.array([np.median(column) if len(column) else 0 for column in known], float)
        names = None if bags.feature_names is None else list(bags.feature_names)
        frontend = None if bags.sound is None else bags.sound.frontend
        return cls(bags.instances.shape[1], names, medians, frontend=frontend)

    def _with_carried(self, bags: Bags) -> Bags:
        """A reader may carry along as text a column that the model has as a feature."""
        given = bags.feature_names or [f"f{n + 1}" for n in range(bags.instances.shape[1])]
        wanted = (bags.feature_names and self.names) or [f"f{n + 1}" for n in range(self.count)]
        lacking = [name for name in wanted if name in bags.columns and name not in given]
        if not lacking:
            return bags
        try:
            added = [np.asarray(bags.columns[name], float) for name in lacking]
        except ValueError:
            return bags
        values, names = np.column_stack([bags.instances, *added]), (*given, *lacking)
        return dataclasses.replace(
            bags, instances=values, feature_names=bags.feature_names and names
        )

    def _without_label(self, bags: Bags) -> Bags:
        """A reader leaves out a last feature that repeats the label, but only if it has labels."""
        values, names = bags.instances, bags.feature_names
        if values.shape[1] != self.count + 1 or bags.labels is not None:
            return bags
        if set(np.unique(values[:, -1])) not in ({0, 1}, {-1, 1}, {0}, {-1}, {1}):
            return bags
        if names and self.names and set(names[:-1]) != set(self.names):
            return bags
        warnings.warn(
            "Leaving out the last feature: the model lacks it, and it holds only flags, as a "
            "copy of the label would.",
            BagWarning,
            stacklevel=1,  # One place, so that it is shown once.
        )
        return dataclasses.replace(
            bags, instances=values[:, :-1], feature_names=names and names[:-1]
        )

    def _check_frontend(self, bags: Bags) -> None:
        """At another rate or window the features are as many, and mean something else."""
        if self.frontend is not None and bags.sound is not None:
            difference = bags.sound.frontend.difference_from(self.frontend)
            if difference:
                raise ValueError(f"{difference} Read them with read_bags(folder, like=model).")

    def _arranged(self, bags: Bags) -> Bags:
        self._check_frontend(bags)
        if bags.instances.ndim == 2 and bags.instances.shape[1] != self.count:
            bags = self._without_label(self._with_carried(bags))
        values, names = bags.instances, bags.feature_names
        if not len(values):
            values, names = np.zeros((0, self.count), np.float32), None
        elif self.names is not None and names is not None and list(names) != self.names:
            order = column_order(names, self.names, "The data")
            values = as_rows(values).map(functools.partial(_chosen, order)).array
            names = tuple(self.names)
        if values.shape[1:] != (self.count,):
            raise ValueError(
                f"The instances have {' x '.join(map(str, values.shape[1:]))} features, but the "
                f"model was trained on {self.count}. Give the same features."
            )
        fractions = imputed(bags)  # Bags that were conformed before keep their record.
        if self.medians is not None:
            fractions = missing_fractions(values) if fractions is None else fractions
            values = as_rows(values).map(functools.partial(_filled, self.medians)).array
        conformed = dataclasses.replace(bags, instances=values, feature_names=names)
        return with_imputed(conformed, fractions)

    def match(self, bags: Bags) -> Bags:
        """The bags with exactly these columns, in order, and every value finite."""
        matched = self._arranged(bags)
        matched.check_finite(_CURE)
        return matched

    def mend(self, matched: Bags) -> Bags:
        """The bags with no glitch. Unfamiliarity is scored before this, or it would miss them."""
        return matched if self.bounds is None else self.bounds.mend(matched)

    def conform(self, bags: Bags) -> Bags:
        """The bags as a scorer takes them."""
        return self.mend(self.match(bags))

    def with_bounds(self, bags: Bags) -> tuple[Self, Bags, np.ndarray]:
        """With the bounds of these training bags; the bags, conformed; and their fingerprints.

        Clean bags are read only once, since they may be on a slow disk.
        """
        bags = self._arranged(bags)
        extremes = np.tile([[np.inf], [-np.inf]], self.count)

        def look(rows: np.ndarray) -> None:
            np.minimum(extremes[0], rows.min(0), out=extremes[0])
            np.maximum(extremes[1], rows.max(0), out=extremes[1])

        hashes = fingerprints(bags, look)
        if not len(bags.instances):
            return self, bags, hashes
        if not (np.abs(extremes) <= np.finfo(np.float32).max).all():
            bags.check_finite(_CURE)
        bounds, has_glitch = Bounds.learn(as_rows(bags.instances), extremes)
        if has_glitch:
            bags = bounds.mend(bags)
            hashes = fingerprints(bags)
        return dataclasses.replace(self, bounds=bounds), bags, hashes
