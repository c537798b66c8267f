"""Which bags a bag model can be trained on, and how."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mimljax.bags.batching import Packed
from mimljax.bags.checks import some_of
from mimljax.bags.known import (
    check_capacity,
    check_listed,
    check_without_novel,
    known_columns,
    ruled_out,
    ruled_out_names,
)
from mimljax.bags.labels import sets_to_matrix
from mimljax.bags.layout import Demand
from mimljax.bags.ragged import Bags

MAX_EXACT_LABELS = 20
_COMMON = 0.1
_SELDOM = 1 / 3


class BagWarning(UserWarning):
    """Some bags were left out, or treated differently from the rest.

    For example, a bag is empty, has more labels than instances, or is approximated by belief
    propagation. Filter it as you would any `UserWarning`.

    Examples:
        >>> import warnings
        >>> import numpy as np
        >>> import mimljax
        >>> bags = [np.zeros((2, 3)), np.ones((2, 3)), np.ones((0, 3))]
        >>> with warnings.catch_warnings(action="error", category=mimljax.BagWarning):
        ...     mimljax.SD(2).fit(bags)
        Traceback (most recent call last):
            ...
        mimljax.bags.evidence.EvidenceWarning: 1 of 3 bags are empty: '2'. They get the cluster -1.
    """


class Limits(NamedTuple):
    """What a bag model asks of a bag's labels."""

    bounds_labels: bool = False
    """The cost grows with their number, so each batch needs a bound on it."""
    exclusive: bool = False
    """Each instance has one class, so there cannot be more labels than instances."""
    needs_label: bool = False
    """There is no novel class."""
    approximate_above: int | None = None
    """Bags with more labels than this are approximated."""
    miss_rate: Any = None
    """The probability that a bag has one class more than it lists; None if it cannot."""
    contexts: Any = None
    """One of these must hold all of a bag's labels."""
    seldom_checked: Any = None
    """Boolean `[C]`, or None: the classes that are unknown in data that never names them."""
    attends: bool = False
    """After the classes' logits, the scorer gives an attention score for each class."""

    @property
    def may_miss(self) -> bool:
        return self.miss_rate is not None

    @property
    def has_novel_class(self) -> bool:
        """If so, it is the first column of the logits and of an instance's probabilities."""
        return self.exclusive and not self.needs_label

    def demand(self, bags: Bags) -> Demand:
        labels = bags.require_labels() if self.bounds_labels else None
        return Demand.of(bags.sizes, labels, self.approximate_above)

    def pack(self, bags: Bags, weights: np.ndarray | None = None) -> Packed:
        return bags.packed(
            weights=weights,
            bound_labels=self.bounds_labels,
            approximate_above=self.approximate_above,
            may_miss=self.may_miss,
        )


def as_bags(X: Any) -> Bags:
    if isinstance(X, Bags):
        return X
    if hasattr(X, "columns") or isinstance(X, str) or not hasattr(X, "__iter__"):
        raise TypeError(
            f"X is a {type(X).__name__}. Give a list with one (instances, features) array for "
            "each bag, or use mimljax.read_bags on a file or a DataFrame."
        )
    return Bags.from_list(X)


def require_bags(name: str, bags: Any) -> None:
    if not isinstance(bags, Bags):
        raise TypeError(
            f"{name} is a {type(bags).__name__}. Use Bags.from_list(instances, labels)."
        )


def check_trainable(name: str, bags: Any) -> None:
    require_bags(name, bags)
    if bags.labels is None:
        raise ValueError(f"{name}: these bags have no labels. Give a label set for each bag.")
    bags.check_finite()


def like_training(validation: Bags, bags: Bags) -> Bags:
    """The validation bags, with their classes in the order of the training bags'."""
    check_trainable("validation", validation)
    shapes = [part.instances.shape[1:] for part in (validation, bags)]
    names = [part.feature_names for part in (validation, bags)]
    if shapes[0] != shapes[1] or (None not in names and names[0] != names[1]):
        raise ValueError(
            f"The validation bags have the features {names[0] or shapes[0]}, and the training "
            f"bags {names[1] or shapes[1]}. Give both the same, in the same order."
        )
    if validation.class_names == bags.class_names:
        return validation
    unknown = [name for name in validation.class_names if name not in bags.class_names]
    if unknown:
        raise ValueError(
            f"The validation bags have the classes {some_of(unknown)}, which the training bags "
            "lack. Give both the same class_names."
        )
    return in_classes(validation, bags.class_names)


def in_classes(bags: Bags, classes: tuple[Any, ...]) -> Bags:
    """The bags with a column of labels for each of `classes`.

    A class that they lack is absent, except from a bag for which every class is unknown.
    """
    columns = sets_to_matrix([{name} for name in bags.class_names], classes)
    unknown = bags.unknown @ columns | (bags.unknown.all(1) & bags.unknown.any(1))[:, None]
    labels = bags.require_labels() @ columns
    return dataclasses.replace(bags, labels=labels, unknown=unknown, class_names=classes)


def without_features(bags: Bags) -> Bags:
    """Only the bags' sizes and labels, so that selecting some copies no instances."""
    nothing = np.empty((len(bags.instances), 0))
    return dataclasses.replace(bags, instances=nothing, columns={}, source_rows=None)


def renamed(bags: Bags, new_name: Callable[[Any], Any]) -> Bags:
    """The bags with other names for their classes, in their truth and known labels too."""
    lacked = ruled_out_names(bags.class_names)

    def of_instance(name: Any) -> Any:
        return f"not {new_name(lacked[name])}" if name in lacked else name and new_name(name)

    truth, known = (
        None if names is None else np.array(list(map(of_instance, names)), object)
        for names in (bags.truth, bags.known)
    )
    classes = tuple(map(new_name, bags.class_names))
    return dataclasses.replace(bags, class_names=classes, truth=truth, known=known)


def _outside_contexts(labels: np.ndarray, contexts: Any) -> np.ndarray:
    # Contexts of the wrong width pass here, because the likelihood raises a clear error for them.
    if contexts is None or np.shape(contexts.sets)[1] != labels.shape[1]:
        return np.zeros(len(labels), bool)
    sets = np.asarray(contexts.sets)[np.asarray(contexts.log_weights) > -np.inf]
    outside: np.ndarray = (labels @ ~sets.T).all(1)
    return outside


def _explained(bags: Bags, reasons: dict[str, np.ndarray]) -> tuple[np.ndarray, list[str]]:
    """The bags that any reason holds for, and sentences that name each under its first."""
    explained = np.zeros(len(bags), bool)
    sentences = []
    for reason, found in reasons.items():
        named = np.flatnonzero(found & ~explained).tolist()
        if len(named):
            names = some_of(bags.ids[bag] for bag in named)
            sentences.append(f"{len(named)} of {len(bags)} bags {reason}: {names}.")
        explained |= found
    return explained, sentences


def _lacking_evidence(bags: Bags) -> dict[str, np.ndarray]:
    return {"are empty": bags.sizes == 0, "hold no valid number": ~bags._has_evidence}


def without_evidence(bags: Bags) -> list[str]:
    """A sentence for each reason that some bags have nothing to be judged by."""
    return _explained(bags, _lacking_evidence(bags))[1]


def unusable_bags(bags: Bags, limits: Limits) -> tuple[np.ndarray, list[str]]:
    """The bags that no logits could explain, and a sentence for each reason."""
    sizes = bags.sizes
    labels = bags.require_labels()
    counts = labels.sum(1)
    is_bare = (counts == 0) & ~bags.unknown.any(1) & (not limits.may_miss)
    reasons = _lacking_evidence(bags) | {
        "have more labels than instances": (counts > sizes) & limits.exclusive,
        "have no labels, which needs the novel class": is_bare & limits.needs_label,
        "have labels that none of the contexts holds": _outside_contexts(labels, limits.contexts),
    }
    unusable, sentences = _explained(bags, reasons)
    if np.mean(unusable & (counts > sizes) & (sizes > 0)) >= _COMMON:
        sentences.append(
            'The per-class noisy-OR bag model (bag_model="noisy_or", or --bag-model noisy_or) '
            "lets an instance carry several labels."
        )
    return unusable, sentences


def refuse_large_label_set(count: int, size: int, holder: str = "A bag") -> None:
    if count > MAX_EXACT_LABELS:
        raise ValueError(
            f"{holder} has {count} labels. Exact inference would visit 2^{count} subsets for each "
            f"of its {size} instances ({size * 2**count / 2**28:,.1f} GiB in float32), and stops "
            f"at {MAX_EXACT_LABELS} labels. Ask for belief propagation, which is approximate, "
            'with method="bp" (in training, approximate_above=12 or --approximate-above 12), or '
            "use the per-class noisy-OR bag model."
        )


def refuse_large_label_sets(bags: Bags, limits: Limits) -> None:
    demand = limits.demand(bags)
    counts = np.where(demand.approximate, 0, demand.counts)
    if len(counts):
        bag = int(counts.argmax())
        refuse_large_label_set(int(counts[bag]), int(demand.sizes[bag]), f"Bag {bags.ids[bag]!r}")


def refuse_contradictions(bags: Bags, limits: Limits) -> None:
    """Raise at a known instance that its bag's labels, or the bag model, rule out."""
    columns = known_columns(bags)
    if columns is None:
        return
    check_listed(bags, columns, limits.may_miss)
    if limits.needs_label:
        check_without_novel(bags, columns, limits.may_miss)
    check_capacity(bags, columns, limits.exclusive)


def warn_of_approximation(bags: Bags, limits: Limits) -> None:
    demand = limits.demand(bags)
    approximated = np.count_nonzero(demand.approximate)
    if approximated:
        which = (
            f", those with more than {demand.most_exact} labels" if demand.most_exact >= 0 else ""
        )
        warnings.warn(
            f"Belief propagation approximates {approximated} of {len(bags)} bags{which}.",
            BagWarning,
            stacklevel=4,
        )


def refuse_same_labels(bags: Bags, used: np.ndarray) -> None:
    present = bags.require_labels()[used]
    unknown = bags.unknown[used]
    varies = present.any(0) & (~present & ~unknown).any(0)
    if not varies.any() and not bags.is_known.any():
        raise ValueError(
            "Every bag has the same labels, so nothing tells the classes apart. "
            "Add bags with other labels, or with none."
        )


def label_frequencies(bags: Bags, weights: np.ndarray) -> np.ndarray:
    """The weighted frequency of each class, among the bags that were checked for it."""
    checked = weights @ ~bags.unknown
    return np.asarray(weights @ bags.require_labels() / np.where(checked > 0, checked, 1))


def seldom_checked(bags: Bags, used: np.ndarray) -> np.ndarray:
    """The classes that few bags were checked for, such as one that answers have just named."""
    return (~bags.unknown[used]).mean(0) < _SELDOM


def never_absent(bags: Bags, used: np.ndarray) -> list[str]:
    """A warning, if some classes are present or unknown in every bag and so lack negatives."""
    unknown = bags.unknown[used]
    lacking = unknown.any(0) & (bags.require_labels()[used] | unknown).all(0)
    columns = known_columns(bags) if lacking.any() else None
    if columns is not None:
        # An instance that is known as something else, or as not the class, is a negative too.
        shown = np.unique(columns[used[bags.bag_of_instance]])
        codes = 1 + np.arange(len(lacking))
        lacking &= (shown[shown >= 0, None] == codes).all(0) & ~np.isin(ruled_out(codes), shown)
    if not lacking.any():
        return []
    names = some_of(bags.class_names[column] for column in np.flatnonzero(lacking))
    return [
        f"No bag is known to lack the classes {names}, so a model cannot learn where they are "
        "absent, and may find them everywhere. Mark them absent in some bags, or leave them out."
    ]


def usable_weights(
    bags: Bags, limits: Limits, weights: Any, unusable: str, *, validating: bool = False
) -> np.ndarray:
    """The bags' weights, with 0 for those that are left out."""
    verb, noun = ("validate", "validation") if validating else ("train", "training")
    if unusable not in ("warn", "error"):
        raise ValueError(f'unusable must be "warn" or "error", not {unusable!r}.')
    if not len(bags):
        raise ValueError(f"There are no bags to {verb} on.")
    refuse_large_label_sets(bags, limits)
    refuse_contradictions(bags, limits)
    left_out, sentences = unusable_bags(bags, limits)
    kept = np.where(left_out | bags.is_unlabelled, 0, bags.checked_weights(weights))
    if not kept.any():
        if bags.is_unlabelled.all():
            sentences.append("Every label is unknown.")
        raise ValueError(" ".join([f"No bag is left to {verb} on.", *sentences]))
    if sentences and unusable == "error":
        cure = 'Mend them, or leave them out with unusable="warn" (no --strict).'
        prefix = "In validation: " if validating else ""
        raise ValueError(prefix + " ".join([*sentences, cure]))
    if sentences:
        warnings.warn(" ".join([f"Left out of {noun}:", *sentences]), BagWarning, stacklevel=3)
    if not validating:
        for sentence in never_absent(bags, kept > 0):
            warnings.warn(sentence, BagWarning, stacklevel=3)
    warn_of_approximation(bags, limits)
    return kept
