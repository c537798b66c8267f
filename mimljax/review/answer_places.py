"""Finds the instance that an answer is about, even if the data was reordered after the question."""

import functools
import hashlib
from collections.abc import Sequence

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.words import name_key, plain_label
from mimljax.io.cells import as_text
from mimljax.io.common import DataError
from mimljax.io.labels.names import natural_order
from mimljax.review.answer_rows import AnswerRow

_LETTERS = 6


def letters(content: bytes) -> str:
    """A hash in consonants, which no spreadsheet reads as a number."""
    digest = hashlib.sha256(content).digest()
    return "".join("bcdfghjkmnpqstvz"[byte % 16] for byte in digest[:_LETTERS])


def check_codes(bags: Bags, rows: np.ndarray) -> list[str]:
    """A code for each of these instances, from its features. Named columns may come in any order.

    The first half hashes the sorted values, so all one-hot rows have the same. It stays because
    older tables hold only that half. The second half hashes the values in the columns' order.
    """
    values = np.asarray(bags.instances[rows], "<f4") + np.float32(0)  # -0.0 becomes 0.0.
    if bags.feature_names:
        keys = [natural_order(name_key(name)) for name in bags.feature_names]
        values = values[:, sorted(range(len(keys)), key=keys.__getitem__)]
    return [letters(np.sort(row.ravel()).tobytes()) + letters(row.tobytes()) for row in values]


class _Finder:
    def __init__(self, bags: Bags) -> None:
        self._bags = bags
        self._position = {name: bag for bag, name in enumerate(bags.ids)}
        self._codes = functools.cache(self._codes_in)

    def _codes_in(self, bag: int) -> dict[int, str]:
        rows = np.arange(*self._bags.offsets[bag : bag + 2])
        return dict(zip(rows.tolist(), check_codes(self._bags, rows), strict=True))

    def bag(self, row: AnswerRow) -> int:
        if row.bag not in self._position:
            raise DataError(
                f"{row.place}: the data has no bag {row.bag!r}. Give the data that the questions "
                "came from; add new bags to it with NA for their labels. Ids are text, so check "
                "that no spreadsheet has turned 007 into 7."
            )
        return self._position[row.bag]

    def stated(self, row: AnswerRow) -> int | None:
        """The instance at the row's position, if its bag is that long."""
        bag = self.bag(row)
        number = plain_label(row.instance)
        start, end = self._bags.offsets[bag : bag + 2].tolist()
        return start + int(number) if number.isdecimal() and start + int(number) < end else None

    def _agreeing(self, row: AnswerRow, instances: list[int]) -> list[set[int]]:
        """For each carried column in the row, such as a start time, the instances that match."""
        matches = []
        for name, cell in row.others:
            values = self._bags.columns.get(name)
            if values is not None:
                wanted = plain_label(cell)
                matches.append({i for i in instances if plain_label(as_text(values[i])) == wanted})
        return matches

    def _narrowed(self, row: AnswerRow, instances: list[int]) -> list[int]:
        """The instances that match the row's carried columns, or all of them if none does.

        A column that matches no instance is ignored: a spreadsheet may have rewritten its cells.
        """
        agreeing = filter(None, self._agreeing(row, instances))
        return sorted(set(instances).intersection(*agreeing)) or instances

    def _unchecked(self, row: AnswerRow, stated: int | None) -> int:
        """The instance for a row with no check code: the stated one, unless its columns differ."""
        bag = self.bag(row)
        if stated is None:
            raise DataError(
                f"{row.place}: the bag {row.bag!r} has no instance {row.instance!r}. Give a number "
                f"from 0 to {self._bags.sizes[bag] - 1}, or leave it empty for the whole bag."
            )
        if all(self._agreeing(row, [stated])):
            return stated
        found = self._narrowed(row, list(range(*self._bags.offsets[bag : bag + 2])))
        if stated not in found and len(found) > 1:
            raise DataError(
                f"{row.place}: its carried columns are not those of instance {row.instance} of the "
                f"bag {row.bag!r}. Give the data in the order that the questions came from."
            )
        return stated if stated in found else found[0]

    def candidates(self, row: AnswerRow) -> list[int]:
        """The instances that the row could be about. They all have the same features."""
        bag = self.bag(row)
        stated = self.stated(row)
        check = row.check.lower()
        if not check:
            return [self._unchecked(row, stated)]
        if stated is not None:
            is_unmoved = check_codes(self._bags, np.array([stated])) == [check]
            if is_unmoved and all(self._agreeing(row, [stated])):
                return [stated]
        codes = self._codes(bag)
        found = [instance for instance, code in codes.items() if check in (code, code[:_LETTERS])]
        found = self._narrowed(row, found)
        if not found:
            raise DataError(
                f"{row.place}: instance {row.instance} of the bag {row.bag!r} is not the one "
                "that was asked about. Give the data that the questions came from. If only its "
                "features have changed, delete the column 'check'."
            )
        if len({codes[instance] for instance in found}) > 1:
            raise DataError(
                f"{row.place}: its check fits {len(found)} different instances of the bag "
                f"{row.bag!r}. Give the data in the order that the questions came from, and delete "
                "the column 'check'; or carry along the same columns, such as a start time."
            )
        return found


def locate(bags: Bags, rows: Sequence[AnswerRow]) -> list[tuple[int, int | None]]:
    """Each row's bag, and its instance among all of them; None for the bag as a whole."""
    finder = _Finder(bags)
    questions = [row._replace(place="", answer="", guess="", why="") for row in rows]
    candidates = {
        question: finder.candidates(row)
        for question, row in zip(questions, rows, strict=True)
        if row.instance
    }
    chosen: dict[AnswerRow, int] = {}
    for question, instances in candidates.items():
        stated = finder.stated(question)
        if stated is not None and stated in instances:
            chosen[question] = stated
    taken = set(chosen.values())
    for question, instances in candidates.items():
        if question not in chosen:  # Two questions on identical instances get one each.
            free = (instance for instance in instances if instance not in taken)
            chosen[question] = next(free, instances[0])
            taken.add(chosen[question])
    return [
        (finder.bag(row), chosen.get(question))
        for question, row in zip(questions, rows, strict=True)
    ]
