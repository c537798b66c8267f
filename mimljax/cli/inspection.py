"""The work of `inspect`."""

import json
import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mimljax.bags import NOVEL, Bags, evidence
from mimljax.bags.checks import some_of
from mimljax.bags.groups import group_columns
from mimljax.bags.rows import as_rows
from mimljax.bags.screening import (
    BagWarning,
    Limits,
    never_absent,
    refuse_contradictions,
    refuse_large_label_sets,
    refuse_same_labels,
    unusable_bags,
    without_evidence,
)
from mimljax.cli import terminal
from mimljax.cli.inputs import read_data
from mimljax.cli.options import ReadFlags
from mimljax.io.common import option
from mimljax.model.columns import Columns, missing_fractions

_LABEL_SET = Limits(bounds_labels=True, exclusive=True)


def _refusal(check: Callable[[], object]) -> list[str]:
    try:
        check()
    except ValueError as error:
        return [str(error)]
    return []


def _label_problems(bags: Bags) -> list[str]:
    if bags.labels is None:
        return [
            *without_evidence(bags),
            "There are no labels to train on. "
            f"Point to them with {option('labels')} or {option('labels_file')}.",
        ]
    labels = bags.labels
    problems = unusable_bags(bags, _LABEL_SET)[1]
    problems += _refusal(lambda: refuse_large_label_sets(bags, _LABEL_SET))
    problems += _refusal(lambda: refuse_same_labels(bags, np.ones(len(bags), bool)))
    problems += _refusal(lambda: refuse_contradictions(bags, _LABEL_SET))
    problems += never_absent(bags, np.ones(len(bags), bool))
    rare = [name for name, count in zip(bags.class_names, labels.sum(0), strict=True) if count < 2]
    if rare:
        problems.append(
            f"Fewer than two bags have the classes {some_of(rare)}, too few to learn and test them."
        )
    if NOVEL in bags.class_names:
        problems.append(
            "A class is named 'novel', the name of the novel class. Leave it out of the labels."
        )
    truth = set() if bags.truth is None else set(bags.truth)
    strangers = truth - {None, NOVEL, *bags.class_names}
    if strangers and bags.true_events is None:  # Timed events often mark other sounds too.
        problems.append(
            f"The instance labels {some_of(sorted(strangers, key=str))} are in no bag's label set. "
            "Check their spelling."
        )
    return problems


def _feature_problems(bags: Bags) -> list[str]:
    def refusal(impute: bool) -> list[str]:
        return _refusal(lambda: Columns.learn(bags, impute).with_bounds(bags))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", BagWarning)
        problems = refusal(impute=False)
        if problems:
            refusal(impute=True)  # A missing value must not hide the warning of a glitch.
    return problems + [str(warning.message) for warning in caught if warning.category is BagWarning]


def _problems(bags: Bags) -> list[str]:
    problems = _feature_problems(bags) + _label_problems(bags)
    if len(bags) > 1 and bags.sizes.max() == 1:
        problems.append(
            f"Every bag has one instance. Check that {option('bag_column')} is the right column."
        )
    return problems


def _facts(bags: Bags) -> dict[str, Any]:
    labels = np.zeros((len(bags), 0), bool) if bags.labels is None else bags.labels
    unknown = labels if bags.labels is None else bags.unknown
    is_constant = np.ones(math.prod(bags.instances.shape[1:]), bool)
    for _, rows in as_rows(bags.instances).chunks():
        is_constant &= (rows == bags.instances[:1]).all(0).ravel()
    return {
        "bags": len(bags),
        "instances": len(bags.instances),
        "features": len(is_constant),
        "classes": len(bags.class_names),
        "bag_sizes": {
            "smallest": int(bags.sizes.min()),
            "median": float(np.median(bags.sizes)),
            "largest": int(bags.sizes.max()),
        },
        "most_labels": int(labels.sum(1).max()),
        "bags_without_labels": int((~(labels | unknown).any(1)).sum()),
        "unknown_labels": int(unknown.sum()),
        "known_instances": int(bags.is_known.sum()),
        "missing_values": evidence.imputed_count(bags),
        "constant_features": int(is_constant.sum()),
        "instances_with_truth": 0
        if bags.truth is None
        else sum(name is not None for name in bags.truth),
        "label_counts": dict(zip(map(str, bags.class_names), labels.sum(0).tolist(), strict=True)),
        "feature_names": list(bags.feature_names or ()),
        "carried_columns": list(bags.columns),
        "grouped_by": list(group_columns(bags, None)),
    }


def _show(title: str, rows: dict[str, Any]) -> None:
    if rows:
        print(f"\n{title}")
        terminal.show({f"  {name}": value for name, value in rows.items()})


def run(data: Path, flags: ReadFlags, as_json: bool) -> None:
    with terminal.notices() as notices:
        reading = read_data(data, flags.options())
    bags = reading.bags
    how = reading.how
    bags = evidence.with_imputed(bags, missing_fractions(bags.instances))
    facts = _facts(bags)
    problems = _problems(bags)
    if as_json:
        print(
            json.dumps(facts | {"read_as": how, "notices": notices, "problems": problems}, indent=2)
        )
        return
    counts = facts.pop("label_counts")
    sizes = facts.pop("bag_sizes")
    facts["bag_sizes"] = "{smallest} to {largest}, median {median:g}".format(**sizes)
    terminal.show(
        {
            name.replace("_", " "): some_of(value) if isinstance(value, list) else value
            for name, value in facts.items()
            if value != []
        }
    )
    _show("Read as", how)
    _show("Bags with each label", counts)
    print("\nProblems" if problems else "\nNo problems found.")
    for problem in problems:
        print(f"  {terminal.printable(problem)}")
