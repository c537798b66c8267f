"""The bags that hold nothing to judge them by, and the values that were filled in for others."""

import dataclasses
import math
import warnings

import numpy as np

from mimljax.bags.ragged import Bags
from mimljax.bags.screening import BagWarning, without_evidence

NO_VERDICT = "They get no verdict."
_WORST_SHOWN = 3


class EvidenceWarning(BagWarning):
    """A warning of empty or imputed bags. Cross-validation gives it once, not for each fold."""


def has_evidence(bags: Bags) -> np.ndarray:
    """Boolean `[bags]`: false for a bag that is empty, or holds no valid number."""
    return bags._has_evidence


def is_measured(bags: Bags) -> np.ndarray:
    """Boolean `[instances]`: false for an instance whose every value was filled in."""
    return bags._is_measured


def imputed(bags: Bags) -> np.ndarray | None:
    """The fraction of each instance's values that were filled in; None if there were none."""
    return bags._imputed


def with_imputed(bags: Bags, fractions: np.ndarray | None) -> Bags:
    return dataclasses.replace(bags, _imputed=fractions)


def blanked(values: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    """The values, with NaN in the rows that are not kept."""
    if is_kept.all():
        return values
    return np.where(is_kept.reshape(-1, *[1] * (values.ndim - 1)), values, np.nan)


def without_names(names: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    """The names, with None for the entries that are not kept."""
    return names if is_kept.all() else np.where(is_kept, names.astype(object), np.array(None))


def imputed_fractions(bags: Bags) -> np.ndarray:
    """The fraction of each bag's values that were filled in, `[bags]`."""
    if bags._imputed is None:
        return np.zeros(len(bags))
    totals = np.bincount(bags.bag_of_instance, bags._imputed, len(bags))
    return totals / np.maximum(bags.sizes, 1)


def imputed_count(bags: Bags) -> int:
    """The number of values that were filled in, over all the bags."""
    width = math.prod(bags.instances.shape[1:])
    return 0 if bags._imputed is None else round(float(bags._imputed.sum()) * width)


def warn_of_imputing(bags: Bags) -> None:
    fractions = imputed_fractions(bags)
    if not fractions.any():
        return
    filled = imputed_count(bags)
    total = bags.instances.size
    count = np.count_nonzero(fractions)
    worst = np.argsort(-fractions, kind="stable")[: min(count, _WORST_SHOWN)].tolist()
    warnings.warn(
        f"{filled:,} of {total:,} values ({100 * filled / total:.3g}%) are missing, and were "
        f"imputed, in {count:,} of {len(bags):,} bags. The most are in "
        + ", ".join(f"{bags.ids[bag]!r} ({100 * fractions[bag]:.3g}%)" for bag in worst)
        + ".",
        EvidenceWarning,
        stacklevel=4,
    )


def warn_of_no_verdict(bags: Bags, outcome: str = NO_VERDICT) -> None:
    """Warn of imputed values, and of the bags that are empty or hold no valid number."""
    warn_of_imputing(bags)
    found = without_evidence(bags)
    if found:
        warnings.warn(" ".join([*found, outcome]), EvidenceWarning, stacklevel=4)
