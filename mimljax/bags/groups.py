"""Which bags come from one patient or one site, and so must be held out together."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np

from mimljax.bags import words
from mimljax.bags.checks import plain, some_of
from mimljax.bags.labels import is_missing
from mimljax.bags.ragged import Bags
from mimljax.bags.screening import BagWarning

NO_GROUPS = "none"
_ID = r"((submitter)?ids?|no|nr|num|number|name|code|barcode|uuid|#)?"
_PERSON = re.compile(rf"(bcr)?(patient|case|subject|participant|donor){_ID}|ptid|mrn|u?subjid")
_SITE = re.compile(
    rf"(study|recording|survey|source|tissuesource|medical)?"
    rf"(site|hospital|institution|clinic|cent(er|re)|station){_ID}"
)
_TURN_OFF = 'groups="none" (--group none)'


Members = dict[str, list[int]]
"""The bags that have each value of a carried column."""


class Groups(NamedTuple):
    numbers: np.ndarray
    """`[bags]`: from 0, with no gaps."""
    columns: tuple[str, ...] = ()
    """The carried columns that they come from, if any."""

    @property
    def n_groups(self) -> int:
        return int(self.numbers.max(initial=-1)) + 1


def names_a_person(column: str) -> bool:
    return bool(_PERSON.fullmatch(words.name_key(column)))


def names_a_group(column: str) -> bool:
    return names_a_person(column) or bool(_SITE.fullmatch(words.name_key(column)))


def group_key(value: Any) -> str | None:
    """A key under which `P01` and `p01` are one group. None for a value that is missing."""
    text = "" if is_missing(value) else str(value).strip()
    return None if not text or words.says_missing(text) else words.spelling_key(text)


def _members(bags: Bags, values: np.ndarray) -> Members:
    owners = bags.bag_of_instance
    is_change = np.diff(owners, prepend=-1) > 0
    is_change[1:] |= values[1:] != values[:-1]
    changes = values[is_change].tolist()
    keys = {value: group_key(value) for value in set(changes)}
    members: Members = {}
    for bag, value in zip(owners[is_change].tolist(), changes, strict=True):
        key = keys[value]
        if key is not None:
            members.setdefault(key, []).append(bag)
    return members


def _linked(bags: Bags, columns: dict[str, Members]) -> Groups:
    """Bags that share a value in any of the columns are in one group."""
    leaders = list(range(len(bags)))

    def leader_of(bag: int) -> int:
        while leaders[bag] != bag:
            leaders[bag] = leaders[leaders[bag]]
            bag = leaders[bag]
        return bag

    for members in columns.values():
        for first, *others in members.values():
            for bag in others:
                leaders[leader_of(bag)] = leader_of(first)
    numbers = np.array([leader_of(bag) for bag in range(len(bags))], int)
    # An empty bag has no row to carry its group. Nothing is learned from it, so any will do.
    numbers[bags.sizes == 0] = numbers[bags.sizes.argmax()]
    return Groups(np.unique(numbers, return_inverse=True)[1], tuple(columns))


def _is_shared(column: str, members: Members) -> bool:
    """Whether the column puts some bags together, and is not a result such as case or control."""
    is_result = words.name_key(column) == "case" and all(
        key in ("case", "control") or words.as_flag(key) is not None for key in members
    )
    is_shared = any(len(set(bags)) > 1 for bags in members.values())
    return is_shared and not is_result


def _in_columns(bags: Bags) -> Groups | None:
    """The groups that the carried columns name. A site that would hold every bag is passed over."""
    named = {
        name: _members(bags, values) for name, values in bags.columns.items() if names_a_group(name)
    }
    columns = {name: members for name, members in named.items() if _is_shared(name, members)}
    people = {name: members for name, members in columns.items() if names_a_person(name)}
    for chosen in filter(None, (columns, people)):
        groups = _linked(bags, chosen)
        if groups.n_groups > 1:
            return groups
    return None


def group_columns(bags: Bags, groups: str | None) -> tuple[str, ...]:
    """The carried columns that the argument `groups` selects."""
    if groups is not None:
        return () if groups == NO_GROUPS else (groups,)
    found = _in_columns(bags)
    return () if found is None else found.columns


def carried_column(bags: Bags, column: str, purpose: str) -> str:
    """The column's name as the bags spell it."""
    found = [name for name in bags.columns if words.name_key(name) == words.name_key(column)]
    if column in found:
        found = [column]
    if len(found) != 1:
        raise ValueError(
            f"There is no column {column!r} {purpose}. Give a table with that column, and carry "
            "it along with keep=; or in Python, give one value for each bag."
        )
    return found[0]


def on_both_sides(bags: Bags, groups: Any, folds: np.ndarray) -> list[Any]:
    """The values, of a carried column or given for each bag, whose bags are in several folds."""
    if not isinstance(groups, str):
        values = np.array(list(map(plain, groups)), object).repeat(bags.sizes)
    elif groups == NO_GROUPS:
        return []
    else:
        values = bags.columns[carried_column(bags, groups, "to group by")]
    members = _members(bags, values)
    if isinstance(groups, str) and not _is_shared(groups, members):
        return []
    return [values[bags.offsets[own[0]]] for own in members.values() if np.ptp(folds[own])]


def _of_column(bags: Bags, column: str) -> Groups:
    column = carried_column(bags, column, "to group by")
    for name, values in zip(bags.ids, bags.split(bags.columns[column]), strict=True):
        distinct = set(values.tolist())
        if len(distinct) > 1 or "" in distinct:
            raise ValueError(
                f"Bag {name!r} has {some_of(sorted(distinct))} in the column {column!r}. "
                "Give each bag exactly one value."
            )
    firsts = bags.columns[column][bags.offsets[:-1][bags.sizes > 0]]
    of_bags = np.full(len(bags), max(firsts, default=""), object)  # Any will do for an empty bag.
    of_bags[bags.sizes > 0] = firsts
    return Groups(_numbered(bags, of_bags), (column,))


def _numbered(bags: Bags, groups: Any) -> np.ndarray:
    values = np.asarray(groups, object)
    if values.ndim != 1:
        raise ValueError("groups must hold one value for each bag, such as its site.")
    bags.check_one_each(values, "groups")
    for name, value in zip(bags.ids, values, strict=True):
        if is_missing(value):
            raise ValueError(f"Bag {name!r} has no group. Give it one; a value of its own will do.")
    return np.unique(np.array(list(map(plain, values))), return_inverse=True)[1]


def _leaves_nothing_to_learn(bags: Bags, groups: Groups) -> bool:
    """Whether the labels vary, but stop varying once some group is held out."""
    present = bags.require_labels() & (bags.sizes > 0)[:, None]
    absent = ~bags.require_labels() & ~bags.unknown & (bags.sizes > 0)[:, None]
    counts = np.zeros((groups.n_groups, 2, present.shape[1]), int)
    np.add.at(counts, groups.numbers, np.stack([present, absent], 1))
    varies_in_all = counts.sum(0).all(0).any()
    varies_without_each = (counts.sum(0) - counts).all(1).any(1)
    return bool(varies_in_all and not varies_without_each.all())


def chosen_groups(bags: Bags, groups: Any, *, scoring: bool) -> Groups | None:
    """The groups that `groups` gives: None for the carried columns, a column's name, or values.

    If groups that were found in the columns determine the labels, a fit warns and ignores them.
    With `scoring` that is an error, because no held-out score would be fair.
    """
    if isinstance(groups, str):
        return None if groups == NO_GROUPS else _of_column(bags, groups)
    if groups is not None:
        return Groups(_numbered(bags, groups))
    found = _in_columns(bags)
    if found is None:
        return None
    columns = some_of(found.columns)
    if not _leaves_nothing_to_learn(bags, found):
        message = (
            f"Bags that share a value in {columns} are held out together, in {found.n_groups} "
            f"groups. To hold out each bag on its own, set {_TURN_OFF}."
        )
        warnings.warn(message, BagWarning, stacklevel=3)
        return found
    confounded = (
        f"With one of the {found.n_groups} groups in {columns} held out, the other bags all have "
        "the same labels, so a model may learn the group in place of the class."
    )
    if scoring:
        raise ValueError(
            f"{confounded} Add each class to another group; or, for scores that flatter the model, "
            f"name a finer column or set {_TURN_OFF}."
        )
    warnings.warn(f"{confounded} Each bag is held out on its own.", BagWarning, stacklevel=3)
    return None
