"""A person's answers about some instances and bags, merged into the bags' labels."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mimljax.bags.known import NOVEL
from mimljax.bags.ragged import Bags
from mimljax.model.task import has_single_labels


class Answer(NamedTuple):
    """That a bag, or one of its instances, has a class or lacks it."""

    bag: int
    row: int | None
    """Among all the instances; None for the bag as a whole."""
    name: Any
    has: bool
    place: str
    """Where it was said, for messages."""


def _refuse(first: Answer, second: Answer, cure: str = "Correct one of them.") -> None:
    raise ValueError(
        f"{second.place}: this answer cannot stand beside that at {first.place}. {cure}"
    )


def _of_instances(answers: Sequence[Answer]) -> dict[int, Answer]:
    """One answer for each instance. An answer that gives its class beats one that rules one out."""
    settled: dict[int, Answer] = {}
    for answer in sorted(answers, key=lambda answer: not answer.has):
        if answer.row is not None:
            first = settled.setdefault(answer.row, answer)
            if (first.name == answer.name) != (first.has == answer.has):
                _refuse(first, answer, "Keep one answer, which says what the instance is.")
    return settled


def _of_bags(answers: Sequence[Answer]) -> dict[tuple[int, Any], Answer]:
    settled: dict[tuple[int, Any], Answer] = {}
    for answer in answers:
        first = settled.setdefault((answer.bag, answer.name), answer)
        if first.has != answer.has:
            _refuse(first, answer)
    return settled


def _settle_single_labels(
    labels: np.ndarray, unknown: np.ndarray, said: dict[tuple[int, int], bool]
) -> None:
    """Keep one label for each bag, in place. A yes replaces the bag's label.

    After a no to its label, the bag gets the only class left, or is unknown if several are left.
    """
    for bag in {bag for bag, _ in said}:
        replies = np.array(
            [said.get((bag, column), np.nan) for column in range(labels.shape[1])], float
        )
        if (replies == 1).any():
            labels[bag] = replies == 1
            unknown[bag] = False
        elif not labels[bag].any():
            is_settled = np.isnan(replies).sum() <= 1
            labels[bag] = np.isnan(replies) & is_settled
            unknown[bag] = not is_settled


def _as_yes_or_no(answer: Answer, positive: Any, negative: Any) -> Answer:
    """Restate an answer as one about the positive class, whose absence is the negative class."""
    if answer.name not in (positive, negative, NOVEL):
        raise ValueError(
            f"{answer.place}: each bag is either {positive!r} or {negative!r}, so there is no room "
            f"for a class {answer.name!r}. Correct it; or, to add classes, read the data with "
            f"negative_label={negative!r} (--negative-label)."
        )
    return answer._replace(name=positive, has=answer.has == (answer.name == positive))


def merged(bags: Bags, answers: Sequence[Answer], positive: int | None = None) -> Bags:
    """Answers overrule the labels. A new class is unknown wherever no answer speaks of it.

    `positive` is for bags that each have one of two labels.
    """
    if positive is not None:
        pair = bags.class_names[positive], bags.class_names[1 - positive]
        answers = [_as_yes_or_no(answer, *pair) for answer in answers]
    named = dict.fromkeys(answer.name for answer in answers if answer.name != NOVEL)
    classes = tuple(dict.fromkeys([*bags.class_names, *named]))
    column_of = {name: column for column, name in enumerate(classes)}
    n_old = len(bags.class_names)
    labels = np.zeros((len(bags), len(classes)), bool)
    unknown = np.ones((len(bags), len(classes)), bool)
    if bags.labels is not None:
        labels[:, :n_old] = bags.labels
        unknown[:, :n_old] = bags.unknown
    is_single = bags.labels is not None and 1 < n_old == len(classes) and has_single_labels(bags)

    of_instances = _of_instances(answers)
    of_bags = [answer for answer in answers if answer.row is None]
    of_bags += [answer for answer in of_instances.values() if answer.has and answer.name != NOVEL]
    settled = _of_bags(of_bags)
    for (bag, name), answer in settled.items():
        labels[bag, column_of[name]] = answer.has
        unknown[bag, column_of[name]] = False
    if is_single:
        said = {
            (bag, column_of[name]): answer.has
            for (bag, name), answer in settled.items()
            if answer.row is None or positive is not None
        }
        _settle_single_labels(labels, unknown, said)

    known = np.full(len(bags.instances), None) if bags.known is None else bags.known.astype(object)
    for row, answer in of_instances.items():
        if answer.has or known[row] in (None, answer.name):
            known[row] = answer.name if answer.has else f"not {answer.name}"
    return dataclasses.replace(
        bags,
        labels=labels,
        unknown=unknown,
        class_names=classes,
        known=known if of_instances else bags.known,
    )
