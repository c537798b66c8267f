"""The table of what is most worth checking, for a person to fill in."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from mimljax.arguments import check_number
from mimljax.bags import Bags
from mimljax.bags.sound import Sound
from mimljax.estimators.novel_groups import NovelGroups
from mimljax.model.predictions import Predictions, require_predictions
from mimljax.results.tables import Table, as_frame, text_column, with_carried
from mimljax.review import page, questions
from mimljax.review.answer_places import check_codes
from mimljax.review.answer_rows import refuse_overwriting
from mimljax.review.answered_sounds import PATH, WINDOW, recording_code, written_path
from mimljax.review.candidates import Candidates, candidates_of
from mimljax.review.exhibits import Places
from mimljax.review.questions import Question
from mimljax.storage import StrPath, atomic_write


def questions_for(
    predictions: Predictions, candidates: Candidates, count: int, seed: int = 0
) -> list[Question]:
    """Sorted by group, so that a person can check similar instances in a row."""
    asked = questions.choose(predictions, candidates, count, seed)
    groups = _group_numbers(candidates, asked)
    return [asked[i] for i in np.argsort(np.where(groups, groups, np.inf), kind="stable")]


def _group_numbers(candidates: Candidates, asked: Sequence[Question]) -> np.ndarray:
    """From 1, with 0 for a question that is in no group."""
    rows = np.array([question.row for question in asked], int)
    if candidates.groups is None:
        return np.zeros_like(rows)
    return np.where(
        rows == questions.WHOLE_BAG, 0, np.concatenate(candidates.groups.groups)[rows] + 1
    )


def _about_sounds(bags: Bags, sound: Sound, asked: Sequence[Question], files: np.ndarray) -> Table:
    """The times of each whole event, and its recording."""
    starts, ends = bags.columns["start"], bags.columns["end"]
    paths = [sound.recordings[file].path if file else None for file in files]
    return {
        "start": text_column(starts[one.rows[0]] if one.rows else "" for one in asked),
        "end": text_column(ends[one.rows[-1]] if one.rows else "" for one in asked),
        WINDOW: text_column(f"{sound.frontend.window:g}" for _ in asked),
        PATH: text_column(written_path(path) if path else "" for path in paths),
        "check": text_column(recording_code(path) if path else "" for path in paths),
    }


def question_table(bags: Bags, candidates: Candidates, asked: Sequence[Question]) -> Table:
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
        "novel_group": text_column(group or "" for group in _group_numbers(candidates, asked)),
        "why": text_column(question.why for question in asked),
        "guess": text_column(question.guess for question in asked),
        "probability": np.array([question.probability for question in asked], float).round(3),
        "answer": text_column("" for _ in asked),
    }
    codes = np.full(len(rows), "", object)
    codes[~is_whole] = check_codes(bags, rows[~is_whole])
    others = ((name, carried(values)) for name, values in bags.columns.items())
    table = with_carried(table | {"check": codes}, others)
    if bags.sound is not None:
        table |= _about_sounds(bags, bags.sound, asked, table["file"])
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
        path: Also write the table to this .csv or .tsv file, or as a page to answer on to this
            .html file.
        n_questions: The most rows.
        groups: From `group_novel`; by default it is given the predicted labels.
        seed: Seeds the groups, and the choice among their members.

    Returns:
        A row for each question, with an empty `answer`. `instance` is the position in the `bag`, or
        empty for a question on the whole bag. `guess` is the class that a yes or a no is about.
        `check` ties the row to its instance's features. For sound, a question is about the whole
        event from `start` to `end`.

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
    target = None if path is None else Path(path)
    if page.is_page(target):
        page.check_count(n_questions)
    candidates = candidates_of(predictions, seed=seed, groups=groups)
    asked = questions_for(predictions, candidates, n_questions, seed)
    table = question_table(predictions.bags, candidates, asked)
    if target is None or not page.is_page(target):
        return as_frame(table, target)
    refuse_overwriting(target)
    with atomic_write(target) as file:
        file.write(page.render(predictions, asked, table, target, Places()))
    return as_frame(table, None)
