"""The table of what is most worth checking, for a person to fill in."""

import numpy as np
import pandas as pd

from mimljax.arguments import check_number
from mimljax.estimators.novel_groups import NovelGroups
from mimljax.model.predictions import Predictions, require_predictions
from mimljax.results.tables import Table, as_frame, text_column, with_carried
from mimljax.review import questions
from mimljax.review.answer_places import check_codes
from mimljax.review.candidates import candidates_of
from mimljax.storage import StrPath


def question_table(
    predictions: Predictions, groups: NovelGroups | None, count: int, seed: int = 0
) -> Table:
    """The questions, sorted by group so that a person can check similar instances in a row."""
    bags = predictions.bags
    asked = questions.choose(predictions, groups, count, seed)
    of_row = np.full(len(bags.instances), -1) if groups is None else np.concatenate(groups.groups)

    def group(question: questions.Question) -> int:
        return 0 if question.row == questions.WHOLE_BAG else int(of_row[question.row]) + 1

    asked.sort(key=lambda question: group(question) or np.inf)
    owners = np.array([question.bag for question in asked], int)
    rows = np.array([question.row for question in asked], int)
    is_whole = rows == questions.WHOLE_BAG

    def carried(values: np.ndarray) -> np.ndarray:
        """A carried column's cells. A whole bag gets a value only if all its instances have it."""
        cells = values[rows].astype(object)
        for number in np.flatnonzero(is_whole):
            bag = owners[number]
            shared = set(values[bags.offsets[bag] : bags.offsets[bag + 1]])
            cells[number] = shared.pop() if len(shared) == 1 else ""
        return text_column(cells)

    table = {
        "bag": text_column(bags.ids[bag] for bag in owners),
        "instance": text_column(np.where(is_whole, "", (rows - bags.offsets[owners]).astype(str))),
        "novel_group": text_column(group(question) or "" for question in asked),
        "why": text_column(question.why for question in asked),
        "guess": text_column(question.guess for question in asked),
        "probability": np.array([question.probability for question in asked], float).round(3),
        "answer": text_column("" for _ in asked),
    }
    codes = np.full(len(rows), "", object)
    codes[~is_whole] = check_codes(bags, rows[~is_whole])
    others = ((name, carried(values)) for name, values in bags.columns.items())
    table = with_carried(table | {"check": codes}, others)
    table["check"] = table.pop("check")  # Last, since it is not for people.
    return table


def review_table(
    predictions: Predictions,
    path: StrPath | None = None,
    *,
    n_questions: int = 100,
    groups: NovelGroups | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """What is most worth checking, with a column to fill in. `with_answers` takes it back.

    It asks about members of each group of novel instances, bag labels that the model contradicts,
    finds in bags that were not checked for the class, and unfamiliar and uncertain instances. It
    does not ask about known instances.

    Args:
        predictions: From `annotate`, with `use_labels=True` where the bags have labels; or from
            `cross_validate`.
        path: Also write the table to this .csv or .tsv file.
        n_questions: The most rows.
        groups: From `group_novel`; by default with its defaults.
        seed: Seeds the groups, and the choice among their members.

    Returns:
        A row for each question, with an empty `answer`. `instance` is the position in the `bag`, or
        empty for a question on the whole bag. `guess` is the class that a yes or a no is about.
        `check` ties the row to its instance's features.

    Raises:
        ValueError: If `path` already holds answers, or cannot be read and so may hold some.

    Examples:
        >>> import mimljax
        >>> train, _ = mimljax.datasets.digit_bags()
        >>> model = mimljax.MIMLClassifier("linear", penalty=0.03, novel_weight=0.9).fit(train)
        >>> predictions = mimljax.annotate(model, train, likelihoods=False)
        >>> table = mimljax.review_table(predictions, n_questions=20)
        >>> len(table), table.loc[0, ["novel_group", "why", "guess", "answer"]].tolist()
        (20, ['1', 'typical of its group', '', ''])
    """
    require_predictions(predictions)
    check_number("n_questions", n_questions, 1, whole=True)
    if groups is not None and list(map(len, groups.groups)) != predictions.bags.sizes.tolist():
        raise ValueError("groups are of other bags than the predictions. Give those of the same.")
    groups = groups or candidates_of(predictions, seed=seed)
    return as_frame(question_table(predictions, groups, n_questions, seed), path)
