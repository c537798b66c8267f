"""Instances whose labels are known, and whether they agree with their bags' labels."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mimljax.bags.checks import some_of

if TYPE_CHECKING:
    from mimljax.bags.ragged import Bags

NOVEL = "novel"
NOVEL_NAMES = (NOVEL, -1)
NOT_KNOWN = -1


def ruled_out(column: Any) -> Any:
    """The code for an instance that may take any column but this one. It is its own inverse."""
    return -2 - column


def ruled_out_names(classes: tuple[Any, ...]) -> dict[str, Any]:
    """How `known` says that an instance lacks a class. A class of that very name comes first."""
    return {f"not {name}": name for name in classes if f"not {name}" not in classes}


def place(bags: "Bags", row: int) -> str:
    bag = int(np.searchsorted(bags.offsets, row, side="right")) - 1
    return f"Bag {bags.ids[bag]!r} has its instance {row - bags.offsets[bag]}"


def known_columns(bags: "Bags") -> np.ndarray | None:
    """For each instance, 0 for novel, 1 + its class's position, or `ruled_out` of that.

    The rest are `NOT_KNOWN`, and the result is None if all are.
    """
    if bags.known is None:
        return None
    rows = np.flatnonzero(bags.is_known)
    if not len(rows):
        return None
    column_of = dict.fromkeys(NOVEL_NAMES, 0) | {c: 1 + i for i, c in enumerate(bags.class_names)}
    column_of |= {
        text: ruled_out(column_of[name]) for text, name in ruled_out_names(bags.class_names).items()
    }
    columns = np.full(len(bags.known), NOT_KNOWN, np.int32)
    strays = [row for row in rows.tolist() if bags.known[row] not in column_of]
    if strays:
        raise ValueError(
            f"{place(bags, strays[0])} known as {bags.known[strays[0]]!r}, which is not among the "
            f"classes {some_of(bags.class_names)}. Add it to that bag's labels, or write 'novel'."
        )
    columns[rows] = [column_of[name] for name in bags.known[rows]]
    return columns


def check_listed(bags: "Bags", columns: np.ndarray | None, may_miss: bool) -> None:
    """Raise at a known instance whose class its bag lacks. With `may_miss`, a bag may lack one."""
    if columns is None:
        return
    rows = np.flatnonzero(columns > 0)
    owners = bags.bag_of_instance[rows]
    lacked = ~(bags.require_labels() | bags.unknown)[owners, columns[rows] - 1]
    wrong = rows[lacked]
    owners = owners[lacked]
    if may_miss:
        first = wrong[np.searchsorted(owners, owners)]
        wrong = wrong[columns[wrong] != columns[first]]
    if len(wrong):
        limit = ", and only one may be missed" if may_miss else ""
        others = f" {len(wrong) - 1} more instances are like it." if len(wrong) > 1 else ""
        raise ValueError(
            f"{place(bags, wrong[0])} known as {np.asarray(bags.known)[wrong[0]]!r}, but the bag's "
            f"labels say that class is absent{limit}. "
            f"Add it to the bag's labels, or correct the instance.{others}"
        )


def check_capacity(bags: "Bags", columns: np.ndarray, exclusive: bool) -> None:
    """Raise if the known instances leave too few others to account for a bag's labels."""
    labels = bags.require_labels()
    owners = bags.bag_of_instance
    shown = np.zeros((len(bags), labels.shape[1] + 2), bool)
    shown[owners, np.maximum(columns, NOT_KNOWN)] = True
    needed = labels & ~shown[:, 1:-1]
    is_taken = columns >= 0 if exclusive else columns == 0
    free = bags.sizes - np.bincount(owners[is_taken], minlength=len(bags))

    def fits(labels: np.ndarray, instances: np.ndarray) -> np.ndarray:
        return labels.sum(1) <= instances if exclusive else ~labels.any(1) | (instances > 0)

    overfull = np.flatnonzero(fits(labels, bags.sizes) & ~fits(needed, free))
    if len(overfull):
        bag = overfull[0]
        row = int(np.flatnonzero(is_taken & (owners == bag))[-1])
        names = some_of(bags.class_names[column] for column in np.flatnonzero(needed[bag]))
        raise ValueError(
            f"{place(bags, row)} known as {np.asarray(bags.known)[row]!r}, which leaves too few "
            f"instances for the bag's labels {names}. Correct its known instances, or its labels."
        )
    rows = np.flatnonzero(columns < NOT_KNOWN)
    places = owners[rows], ruled_out(columns[rows]) - 1
    barred = np.zeros(labels.shape, int)
    np.add.at(barred, places, 1)
    blocking = rows[(needed & (barred == free[:, None]))[places]]
    if len(blocking):
        row = blocking[0]
        raise ValueError(
            f"{place(bags, row)} known as {np.asarray(bags.known)[row]!r}, which leaves no "
            "instance for that label of the bag. Correct its known instances, or its labels."
        )


def check_without_novel(bags: "Bags", columns: np.ndarray, may_miss: bool) -> None:
    """Raise at a known instance that could only be novel."""
    rows = np.flatnonzero(columns < NOT_KNOWN)
    possible = (bags.require_labels() | bags.unknown | may_miss)[bags.bag_of_instance[rows]]
    has_one = possible[np.arange(len(rows)), ruled_out(columns[rows]) - 1] & (possible.sum(1) == 1)
    only_novel = np.union1d(np.flatnonzero(columns == 0), rows[has_one])
    if len(only_novel):
        row = only_novel[0]
        known = NOVEL if columns[row] == 0 else repr(np.asarray(bags.known)[row])
        raise ValueError(
            f"{place(bags, row)} known as {known}, but the model has no novel class. "
            "Use novel=True (--novel), or correct the instance."
        )
